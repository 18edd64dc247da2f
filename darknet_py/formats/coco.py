"""COCO's annotations: one json file for many images."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from darknet_py._utils import limits
from darknet_py._utils.files import read_text
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.labels import Four, four_numbers

Id = int | str
# The ids of COCO's 80 classes, in the order of cfg/coco.names.
COCO_CATEGORIES = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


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
    headings: frozenset[Id] = frozenset()  # categories that only head the others, as Roboflow's first does


def read_json(path: Path, limit: int, keys: Sequence[str]) -> dict[str, Any]:
    """A json file's object, without any masks. It is empty for a file of another kind, which has none of `keys`."""
    text = read_text(path, limit)
    if not any(re.search(rf'"{key}"\s*:\s*\[', text) for key in keys):
        return {}
    try:
        document = json.loads(text, object_hook=_without_masks)
    except (ValueError, RecursionError) as error:
        place = Place(path, getattr(error, "lineno", None))
        raise DarknetError(f"{place}: this is not valid json ({getattr(error, 'msg', error)}). Is it whole?") from None
    return document if isinstance(document, dict) else {}


def read_coco(path: Path) -> Coco | None:
    """None for json of another kind."""
    document = read_json(path, limits.LIST_BYTES, ["images", "annotations", "categories"])
    if not all(isinstance(document.get(key), list) for key in ("images", "categories")):
        return None

    entries = [entry for _, entry in _entries(document, "categories", ("id", "name"), path)]
    entries.sort(key=lambda entry: (isinstance(entry["id"], str), entry["id"]))  # numbers before texts
    categories = {entry["id"]: str(entry["name"]) for entry in entries}
    parents = {str(entry.get("supercategory")) for entry in entries}
    headings = {entry["id"] for entry in entries if entry.get("supercategory") == "none" and entry["name"] in parents}
    images = {}
    for where, entry in _entries(document, "images", ("id", "file_name"), path):
        if entry["id"] in images:
            raise DarknetError(f"{where}: the id {entry['id']!r} is used twice. Give each image its own.")
        images[entry["id"]] = CocoImage(str(entry["file_name"]), (entry.get("width"), entry.get("height")))
    boxes = None
    if isinstance(document.get("annotations"), list):
        annotations = _entries(document, "annotations", ("image_id", "category_id"), path)
        boxes = [_box(where, entry) for where, entry in annotations]
    return Coco(path, categories, images, boxes, frozenset(headings))


def _box(where: str, entry: dict[str, Any]) -> CocoBox:
    area = None
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        area = float(entry["area"])
    bbox = four_numbers(entry.get("bbox"), where)
    crowd = _is_set(entry.get("iscrowd"))
    ignore = _is_set(entry.get("ignore"))
    return CocoBox(entry["image_id"], entry["category_id"], bbox, area, crowd, ignore)


def _is_set(flag: object) -> bool:
    return flag not in (None, 0, "0", "", "false", "False")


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
