"""Box labels: where an image's file lies, and what it holds."""

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_py import limits
from darknet_py.errors import DarknetError, Place, excerpt
from darknet_py.files import PathLike, read_lines

IMAGE_FOLDERS = {"images", "jpegimages", "raw"}
LARGEST = 1.5  # a coordinate above it is taken for pixels; below, for a box that sticks out


class Labels(NamedTuple):
    rows: np.ndarray  # (N, 5) class, centre x, centre y, width, height; an all-zero box labels the whole image
    places: list[Place]  # of each row
    remarks: list[tuple[str, Place]]  # what was mended, by kind


def label_candidates(image: PathLike) -> list[Path]:
    """Where either Darknet would look: in a `labels` folder that stands for an images folder, or beside the image."""
    beside = Path(os.path.abspath(image)).with_suffix(".txt")  # noqa: PTH100 - resolving would follow links
    parts = beside.parts
    swaps = [index for index in reversed(range(len(parts) - 1)) if parts[index].lower() in IMAGE_FOLDERS]
    return [*(Path(*parts[:index], "labels", *parts[index + 1 :]) for index in swaps), beside]


def find_labels(image: PathLike) -> Path | None:
    """The image's label file. Two that differ are an error, since the two Darknets would each take another."""
    found = [path for path in label_candidates(image) if os.path.isfile(path)]  # noqa: PTH113
    for other in found[1:]:
        if sorted(read_labels(other).rows.tolist()) != sorted(read_labels(found[0]).rows.tolist()):
            raise DarknetError(f"{image}: its label files {found[0]} and {other} differ. Remove the wrong one.")
    return found[0] if found else None


def read_labels(path: PathLike) -> Labels:
    rows: dict[tuple[float, ...], Place] = {}
    remarks = []
    for place, line in read_lines(path, limits.LABEL_BYTES):
        if not (numbers := _numbers(line, place)):
            continue
        row, remark = _row(numbers, place)
        if row in rows:
            remark = "repeated boxes are counted once"
        elif row:
            rows[row] = place
        if remark:
            remarks.append((remark, place))
    return Labels(np.array(list(rows), np.float32).reshape(-1, 5), list(rows.values()), remarks)


def _numbers(line: str, place: Place) -> list[float]:
    line = line.partition("#")[0]
    # Commas within numbers that spaces or semicolons set apart are decimal commas. Any others separate.
    line = re.sub(r"(?<=\d),(?=\d)", ".", line) if "," in line and re.search(r"\d[\s;]+[-\d]", line) else line
    try:
        numbers = [float(word) for word in line.replace(",", " ").replace(";", " ").split()]
    except ValueError:
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise DarknetError(f"{place}: expected the numbers class, x, y, width and height, but found {excerpt(line)}.")
    return numbers


def _row(numbers: list[float], place: Place) -> tuple[tuple[float, ...], str]:
    """A label, or () for one to skip, and a remark if it was mended."""
    label, *box = numbers
    remark = ""
    if label < 0 or label != int(label) or label >= 1 << 24:
        raise DarknetError(f"{place}: a line starts with a class number such as 0 or 1, not {label:g}.")
    if len(box) == 5:
        if not 0 <= box[4] <= 1 and box[4] != int(box[4]):
            raise DarknetError(f"{place}: the sixth number is neither a confidence nor a track number. Remove it.")
        box, remark = box[:4], "a sixth column (a confidence or a track number) is skipped, where Darknet misreads it"
    elif len(box) >= 6 and len(box) % 2 == 0:
        xs, ys = box[::2], box[1::2]
        box = [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]
        remark = "polygons are read as the box around them, where Darknet misreads them"
    elif len(box) != 4:
        raise DarknetError(
            f"{place}: expected class, x, y, width and height on one line, but found {len(numbers)} numbers."
        )

    x, y, width, height = box
    if max(box) > LARGEST:
        raise DarknetError(f"{place}: {max(box):g} looks like pixels. Divide by the image's width and height.")
    if width < 0 or height < 0:
        raise DarknetError(
            f"{place}: a box cannot have a negative size. Write class, centre x, centre y, width, height."
        )
    if not any(box):
        return (label, *box), remark
    left, top = max(x - width / 2, 0), max(y - height / 2, 0)
    right, bottom = min(x + width / 2, 1), min(y + height / 2, 1)
    if right <= left or bottom <= top:
        return (), "boxes with no area inside the image are skipped"
    if max(width - (right - left), height - (bottom - top)) > 0.01:  # less is rounding, or VOC's pixels from 1
        box = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
        remark = "boxes that reach past the image's edge are cut there"
    return (label, *box), remark


def format_labels(rows: Iterable[Iterable[float]]) -> str:
    return "".join(f"{int(label)} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n" for label, x, y, width, height in rows)
