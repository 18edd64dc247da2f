"""COCO's annotations: one json file for many images."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from darknet_py import limits
from darknet_py.datasets.annotations import Box, four_numbers, one_line
from darknet_py.errors import DarknetError, Place
from darknet_py.files import legible, read_text

KEYS = ("images", "annotations", "categories")


class CocoImage(NamedTuple):
    file_name: str
    size: tuple[object, object]
    boxes: list[Box]


class CocoFile(NamedTuple):
    categories: dict[Any, str]  # by rising id
    images: list[CocoImage]


def read_coco(path: Path) -> CocoFile | None:
    """None for json of another kind. Crowds count as difficult."""
    text = read_text(path, limits.LIST_BYTES)
    if not any(f'"{key}"' in text for key in KEYS):
        return None
    try:
        document = json.loads(text, object_hook=_without_masks)
    except (ValueError, RecursionError) as error:
        place = Place(path, getattr(error, "lineno", None))
        raise DarknetError(f"{place}: this is not valid json ({getattr(error, 'msg', error)}). Is it whole?") from None
    if not isinstance(document, dict) or not all(isinstance(document.get(key), list) for key in KEYS):
        return None

    categories, images = {}, {}
    for where, entry in _entries(document, "categories", ("id", "name"), path):
        categories[entry["id"]] = one_line(legible(str(entry["name"]), Place(where))) or str(entry["id"])
    for where, entry in _entries(document, "images", ("id", "file_name"), path):
        if entry["id"] in images:
            raise DarknetError(f"{where}: the id {entry['id']!r} is used twice. Give each image its own.")
        images[entry["id"]] = CocoImage(str(entry["file_name"]), (entry.get("width"), entry.get("height")), [])
    for where, entry in _entries(document, "annotations", ("image_id", "category_id"), path):
        for key, known in (("image_id", images), ("category_id", categories)):
            if entry[key] not in known:
                raise DarknetError(f"{where}: its {key} {entry[key]!r} is not defined in this file. Correct it.")
        left, top, width, height = four_numbers(entry.get("bbox"), where)
        crowd = any(entry.get(key) in (1, "1") for key in ("iscrowd", "ignore"))
        box = Box(categories[entry["category_id"]], (left, top, left + width, top + height), crowd)
        images[entry["image_id"]].boxes.append(box)
    by_id = sorted(categories.items(), key=lambda pair: (isinstance(pair[0], str), pair[0]))
    return CocoFile(dict(by_id), list(images.values()))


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
