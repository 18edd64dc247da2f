"""What the annotation formats share: boxes in pixels become Darknet's, relative to the upright image."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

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
    label: str | int  # a class's name or, from Darknet's own labels, its number
    numbers: Four  # as read: left, top, right, bottom in pixels; once placed: relative centre x, y, width, height
    difficult: bool = False


@dataclass
class Annotated:
    image: Path
    origin: Path  # the file that describes it
    boxes: list[Box]


def one_line(text: str) -> str:
    """Text that a names file or a list can hold."""
    return " ".join(re.sub("[\0-\x1f\ud800-\udfff\ufeff\ufffd]", " ", text).split())


def placed(item: Annotated, stated: Sequence[object], remarks: Remarks) -> Annotated | None:
    """The item with its boxes relative to the upright image, or None if there is no telling where they lie.

    `stated` is the width and height that the annotation gives, which shows what its author saw.
    """
    (width, height), orientation = image_info(item.image)
    size, turn = _stated_size(stated), 1
    if size and size != (width, height) and size == (height, width):
        if orientation == 1:
            remarks.add("images whose annotation has width and height swapped are left out", item.image)
            return None
        turn = orientation
        remarks.add("boxes drawn before EXIF rotation are turned with their image", item.image)
    elif size and size != (width, height):
        remarks.add("images of another size than their annotation states are taken to have been resized", item.image)
    elif orientation > 1 and not (size and width != height and orientation > 4):
        remarks.add("boxes are taken to be drawn after EXIF rotation, which the size cannot confirm", item.image)
    width, height = size or (width, height)

    boxes = []
    for box in item.boxes:
        (left, right), (top, bottom) = sorted(box.numbers[::2]), sorted(box.numbers[1::2])
        beyond = max(-left, -top, right - width, bottom - height)
        left, top, right, bottom = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
        centre = (left + right) / 2 / width, (top + bottom) / 2 / height
        sides = (right - left) / width, (bottom - top) / height
        if min(sides) < 1e-6:  # a label has six decimals
            remarks.add("boxes with no area inside the image are skipped", item.origin)
            continue
        if beyond > 1:
            remarks.add("boxes that reach past the image's edge are cut there", item.origin)
        boxes.append(box._replace(numbers=_turned(*centre, *sides, turn)))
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
    return 1 - y if turn in (6, 7) else y, 1 - x if turn in (7, 8) else x, height, width


def label_texts(item: Annotated, numbers: dict[str, int], remarks: Remarks) -> tuple[str, str]:
    """The label files of the item's ordinary boxes and of its difficult ones. `numbers` gives each name's class."""
    rows: tuple[list[tuple[float, ...]], ...] = [], []
    for label, box, difficult in item.boxes:
        number = label if isinstance(label, int) else numbers.get(label, numbers.get(VOC_SPELLING.get(label, "")))
        if number is None:
            remarks.add(f"boxes of the class {label!r} are left out, since it is not among the names", item.origin)
        else:
            rows[difficult].append((number, *box))
    return format_labels(dict.fromkeys(rows[0])), format_labels(dict.fromkeys(rows[1]))
