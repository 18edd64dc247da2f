"""What the annotation formats share: boxes in pixels become Darknet's, relative to the upright image."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from darknet_py._utils.files import legible
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.labels import Four, format_labels
from darknet_py.images.io import image_info
from darknet_py.notices import Remarks

# COCO's names for the classes that Darknet's coco.names spells as VOC does.
VOC_SPELLING = {
    "airplane": "aeroplane",
    "couch": "sofa",
    "dining table": "diningtable",
    "motorcycle": "motorbike",
    "potted plant": "pottedplant",
    "tv": "tvmonitor",
}


class Box(NamedTuple):
    label: str | int  # a class's name, or its number in Darknet labels that have no names
    numbers: Four  # as read: left, top, right, bottom in pixels; once placed: relative centre x, y, width, height
    difficult: bool = False


@dataclass
class Annotated:
    image: Path
    origin: Path  # the file that describes it
    boxes: list[Box]


def box_around(points: Sequence[tuple[float, float]]) -> Four:
    """The left, top, right and bottom of a polygon."""
    xs = [x for x, _ in points]
    ys = [y for _, y in points]
    return min(xs), min(ys), max(xs), max(ys)


def as_points(values: object, where: str) -> list[tuple[float, float]]:
    """Pairs of numbers, or of their texts, as points."""
    try:
        points = [(float(x), float(y)) for x, y in values] if isinstance(values, list) else []
    except (TypeError, ValueError, OverflowError):
        points = []
    if not points or not all(math.isfinite(x + y) for x, y in points):
        raise DarknetError(f"{where}: a shape needs points of two numbers, but this one has {str(values)[:80]}.")
    return points


def class_name(text: object, where: str) -> str:
    """A shape's class, which it must have."""
    name = one_line(legible(str(text), Place(where))) if isinstance(text, str | int) else ""
    if not name:
        raise DarknetError(f"{where}: it has no class name. Add one.")
    return name


def one_line(text: str) -> str:
    """Text that a names file or a list can hold."""
    return " ".join(re.sub("[\0-\x1f\ud800-\udfff\ufeff\ufffd]", " ", text).split())


def placed(item: Annotated, stated: Sequence[object], remarks: Remarks) -> Annotated | None:
    """The item with its boxes relative to the upright image, or None if there is no telling where they lie.

    `stated` is the width and height that the annotation gives, which shows what its author saw.
    """
    actual, orientation = image_info(item.image)
    size = _stated_size(stated)
    is_square = actual[0] == actual[1]
    turn = 1
    if size and size != actual:
        if size != actual[::-1]:
            remarks.add(
                "images of another size than their annotation states are taken to have been resized",
                "resized-image",
                item.image,
            )
        elif orientation == 1:
            remarks.add("images whose annotation has width and height swapped are left out", "swapped-size", item.image)
            return None
        else:
            turn = orientation
            remarks.add("boxes drawn before EXIF rotation are turned with their image", "turned-boxes", item.image)
    elif orientation > 1:
        size_confirms = size and not is_square and orientation > 4
        if not size_confirms:
            remarks.add(
                "boxes are taken to be drawn after EXIF rotation, which the size cannot confirm",
                "exif-unconfirmed",
                item.image,
            )
    width, height = size or actual

    boxes = []
    for box in item.boxes:
        left, right = sorted(box.numbers[::2])
        top, bottom = sorted(box.numbers[1::2])
        overhang = max(-left, -top, right - width, bottom - height)
        left = max(left, 0)
        top = max(top, 0)
        right = min(right, width)
        bottom = min(bottom, height)
        centre = (left + right) / 2 / width, (top + bottom) / 2 / height
        sides = (right - left) / width, (bottom - top) / height
        if min(sides) < 1e-6:  # a label has six decimals
            remarks.add("boxes with no area inside the image are skipped", "empty-box", item.origin)
            continue
        if overhang > 1:
            remarks.add("boxes that reach past the image's edge are cut there", "box-past-edge", item.origin)
        numbers = _turned(*centre, *sides, turn)
        boxes.append(Box(box.label, numbers, box.difficult))
    return Annotated(item.image, item.origin, boxes)


def _stated_size(stated: Sequence[object]) -> tuple[int, int] | None:
    """Some tools write 0 or nothing."""
    try:
        width, height = (round(float(str(side))) for side in stated)
    except (ValueError, OverflowError):
        return None
    return (width, height) if width > 0 and height > 0 else None


def _turned(x: float, y: float, width: float, height: float, turn: int) -> Four:
    """A box on the stored pixels, on the upright image. Orientations 5 to 8 transpose it, and then mirror it."""
    if turn < 5:
        return x, y, width, height
    upright_x = 1 - y if turn in (6, 7) else y
    upright_y = 1 - x if turn in (7, 8) else x
    return upright_x, upright_y, height, width


def class_number(label: str | int, numbers: dict[str, int]) -> int | None:
    """A label's class in the project, or None if it is not kept. `numbers` gives each name's class."""
    if isinstance(label, int):
        return label
    return numbers.get(label, numbers.get(VOC_SPELLING.get(label, "")))


def label_texts(item: Annotated, numbers: dict[str, int], remarks: Remarks) -> tuple[str, str]:
    """The label files of the item's ordinary boxes and of its difficult ones. `numbers` gives each name's class."""
    ordinary: list[tuple[float, ...]] = []
    difficult: list[tuple[float, ...]] = []
    for box in item.boxes:
        number = class_number(box.label, numbers)
        if number is None:
            remarks.add(
                f"boxes of the class {box.label!r} are left out, since it is not among the names",
                "class-left-out",
                item.origin,
            )
        elif box.difficult:
            difficult.append((number, *box.numbers))
        else:
            ordinary.append((number, *box.numbers))
    return format_labels(dict.fromkeys(ordinary)), format_labels(dict.fromkeys(difficult))
