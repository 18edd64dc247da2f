"""COCO's annotations: one json file for many images."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from darknet_py._utils import limits
from darknet_py._utils.files import read_text
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.labels import Four, four_numbers

Id = int | str


class CocoImage(NamedTuple):
    file_name: str
    size: tuple[object, object]  # as stated


class CocoBox(NamedTuple):
    image: Id
    category: Id
    bbox: Four  # left, top, width, height
    area: float | None  # the mask's, which decides whether an object is small, medium or large
    crowd: bool
    ignore: bool


class Coco(NamedTuple):
    path: Path
    categories: dict[Id, str]  # by rising id
    images: dict[Id, CocoImage]
    boxes: list[CocoBox] | None  # a test set has none


def read_coco(path: Path) -> Coco | None:
    """None for json of another kind."""
    text = read_text(path, limits.LIST_BYTES)
    if not any(f'"{key}"' in text for key in ("images", "annotations", "categories")):
        return None
    try:
        document = json.loads(text, object_hook=_without_masks)
    except (ValueError, RecursionError) as error:
        place = Place(path, getattr(error, "lineno", None))
        raise DarknetError(f"{place}: this is not valid json ({getattr(error, 'msg', error)}). Is it whole?") from None
    if not (
        isinstance(document, dict) and all(isinstance(document.get(key), list) for key in ("images", "categories"))
    ):
        return None

    categories, images, boxes = {}, {}, None
    for _, entry in _entries(document, "categories", ("id", "name"), path):
        categories[entry["id"]] = str(entry["name"])
    for where, entry in _entries(document, "images", ("id", "file_name"), path):
        if entry["id"] in images:
            raise DarknetError(f"{where}: the id {entry['id']!r} is used twice. Give each image its own.")
        images[entry["id"]] = CocoImage(str(entry["file_name"]), (entry.get("width"), entry.get("height")))
    if isinstance(document.get("annotations"), list):
        boxes = [_box(*found) for found in _entries(document, "annotations", ("image_id", "category_id"), path)]
    return Coco(
        path, dict(sorted(categories.items(), key=lambda pair: (isinstance(pair[0], str), pair[0]))), images, boxes
    )


def _box(where: str, entry: dict[str, Any]) -> CocoBox:
    area = None
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        area = float(entry["area"])
    crowd, ignore = (entry.get(key) not in (None, 0, "0", "", "false", "False") for key in ("iscrowd", "ignore"))
    return CocoBox(entry["image_id"], entry["category_id"], four_numbers(entry.get("bbox"), where), area, crowd, ignore)


def _without_masks(entry: dict[str, Any]) -> dict[str, Any]:
    """Masks are most of a file, and would take gigabytes to keep."""
    entry.pop("segmentation", None)
    return entry


def _entries(document: dict[str, Any], part: str, keys: tuple[str, ...], path: Path) -> Iterator[tuple[str, Any]]:
    for number, entry in enumerate(document[part]):
        where = f"{path}, {part}[{number}]"
        if not isinstance(entry, dict) or not all(isinstance(entry.get(key), str | int | float) for key in keys):
            raise DarknetError(f"{where}: it needs {' and '.join(keys)}. Add them.")
        yield where, entry
