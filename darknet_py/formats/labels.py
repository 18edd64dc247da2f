"""Box labels: where an image's file lies, and what it holds."""

# Over a long list, Path objects would cost more than reading the files.
# ruff: noqa: PTH100, PTH113, PTH118, PTH122, PTH206

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_py._utils import limits
from darknet_py._utils.files import PathLike, read_lines
from darknet_py.errors import DarknetError, Place, Report, excerpt, refuse
from darknet_py.notices import Notice

IMAGE_FOLDERS = {"images", "jpegimages", "raw"}
LARGEST = 1.5  # a coordinate above it is taken for pixels; below, for a box that sticks out
SMALLEST = 1e-7  # a side below it has no length in float32
ROUNDING = 0.01  # a box that sticks out by less is left as it is: VOC counts pixels from 1
CLASS_LIMIT = 1 << 24  # float32 holds every whole number below it
Four = tuple[float, float, float, float]

# What reading can mend.
REPEATED = Notice("repeated boxes are counted once", "repeated-box")
COMMENT = Notice("comments are skipped, where Darknet stops reading the file", "label-comment")
COMMAS = Notice(
    "commas and semicolons are read as decimal points or separators, where Darknet misreads them", "label-commas"
)
FLOAT_CLASS = Notice("class numbers such as 1.0 are read as whole numbers, where Darknet misreads them", "float-class")
SIXTH_COLUMN = Notice(
    "a sixth column (a confidence or a track number) is skipped, where Darknet misreads it", "sixth-column"
)
POLYGON = Notice("polygons are read as the box around them, where Darknet misreads them", "polygon")
KEYPOINTS = Notice("keypoints after a box are skipped, where Darknet misreads them", "keypoints")
NO_AREA = Notice("boxes with no area inside the image are skipped", "empty-box")
PAST_EDGE = Notice("boxes that reach past the image's edge are cut there", "box-past-edge")


class Labels(NamedTuple):
    """What one label file holds."""

    rows: np.ndarray  # (N, 5) class, centre x, centre y, width, height; an all-zero box labels the whole image
    places: list[Place]  # of each row
    remarks: list[tuple[Notice, Place]]  # what was mended, and where


def label_candidates(image: PathLike) -> list[Path]:
    """Where either Darknet would look: in a `labels` folder that stands for an images folder, or beside the image."""
    return list(map(Path, _candidates(image)))


def _candidates(image: PathLike) -> list[str]:
    *folders, name = os.path.abspath(image).split(os.sep)  # resolving would follow links
    name = os.path.splitext(name)[0] + ".txt"
    candidates = [
        os.sep.join([*folders[:index], "labels", *folders[index + 1 :], name])
        for index in reversed(range(len(folders)))
        if folders[index].lower() in IMAGE_FOLDERS
    ]
    beside = os.sep.join([*folders, name])
    return [*candidates, beside]


def find_labels(image: PathLike) -> Path | None:
    """The image's label file. Two that differ are an error, since the two Darknets would each take another."""
    found = [Path(path) for path in _candidates(image) if os.path.isfile(path)]
    for other in found[1:]:
        if sorted(read_labels(other).rows.tolist()) != sorted(read_labels(found[0]).rows.tolist()):
            message = f"{image}: its label files {found[0]} and {other} differ. Remove the wrong one."
            raise DarknetError(message, "two-label-files")
    return found[0] if found else None


def read_labels(path: PathLike, report: Report = refuse, keypoints: bool = False) -> Labels:
    """Read a file of one box a line.

    Args:
        path: The file.
        report: Gets the error of each bad line, and by default raises the first.
        keypoints: The dataset says that each box is followed by keypoints, so only a line's first five numbers count.

    Returns:
        The boxes, each with its line, and what had to be mended.
    """
    places: dict[tuple[float, ...], Place] = {}  # by row
    remarks: list[tuple[Notice, Place]] = []
    for place, line in read_lines(path, limits.LABEL_BYTES, comment="#"):
        mended: list[Notice] = []
        try:
            numbers = _numbers(" ".join(line.split()[:5]) if keypoints else line, place, mended)
            row = _row(numbers, place, mended) if numbers else None
        except DarknetError as error:
            report(error)
            continue
        if row in places:
            mended.append(REPEATED)
        elif row:
            places[row] = place
        if mended:
            remarks += [(remark, place) for remark in mended]
    rows = np.array(list(places), np.float32).reshape(-1, 5)
    return Labels(rows, list(places.values()), remarks)


def _numbers(line: str, place: Place, mended: list[Notice]) -> list[float]:
    """The numbers on a line. What had to be mended is added to `mended`."""
    text = line
    if "#" in text:
        text = text.partition("#")[0]
        mended.append(COMMENT)
    if "," in text or ";" in text:
        # Commas within numbers that spaces or semicolons set apart are decimal commas. Any others separate.
        if re.search(r"\d[\s;]+[-\d]", text):
            text = re.sub(r"(?<=\d),(?=\d)", ".", text)
        text = text.replace(",", " ").replace(";", " ")
        mended.append(COMMAS)

    words = text.split()
    try:
        numbers = list(map(float, words))
        readable = math.isfinite(sum(numbers)) and "_" not in text  # Python takes 1_0 for 10
    except ValueError:
        readable = False
    if not readable:
        message = f"{place}: expected the numbers class, x, y, width and height, but found {excerpt(line)}."
        raise DarknetError(message, "label-not-numbers")
    starts_with_classes = len(words) > 5 and len(words) % 5 == 0 and all(word.isdigit() for word in words[::5])
    if starts_with_classes and not _are_keypoints(numbers[5:]):
        message = f"{place}: this line seems to hold {len(words) // 5} boxes. Write one box a line."
        raise DarknetError(message, "boxes-on-one-line")
    if words and not words[0].isdigit():
        mended.append(FLOAT_CLASS)
    return numbers


def _row(numbers: list[float], place: Place, mended: list[Notice]) -> tuple[float, ...] | None:
    """Class, centre x, centre y, width and height, or None for a box to skip."""
    label, *box = numbers
    if not 0 <= label < CLASS_LIMIT or label != int(label):
        message = f"{place}: a line starts with a class number such as 0 or 1, not {label:g}."
        raise DarknetError(message, "label-without-class")
    if len(box) > 6 and _are_keypoints(box[4:]):
        box = box[:4]
        mended.append(KEYPOINTS)
    if len(box) == 5:
        sixth = box.pop()
        if not 0 <= sixth <= 1 and sixth != int(sixth):
            message = f"{place}: the sixth number is neither a confidence nor a track number. Remove it."
            raise DarknetError(message, "sixth-column")
        mended.append(SIXTH_COLUMN)
    if len(box) < 4 or len(box) % 2:
        message = f"{place}: expected class, x, y, width and height on one line, but found {len(numbers)} numbers."
        raise DarknetError(message, "label-columns")
    if max(box) > LARGEST:
        message = f"{place}: {max(box):g} looks like pixels. Divide by the image's width and height."
        raise DarknetError(message, "label-in-pixels")
    if not any(box):
        return (label, 0, 0, 0, 0)
    if len(box) > 4:
        xs = box[::2]
        ys = box[1::2]
        box = _centre_box(min(xs), min(ys), max(xs), max(ys))
        mended.append(POLYGON)

    x, y, width, height = box
    if width < 0 or height < 0:
        message = f"{place}: a box cannot have a negative size. Write class, centre x, centre y, width, height."
        raise DarknetError(message, "negative-box")
    left = max(x - width / 2, 0)
    top = max(y - height / 2, 0)
    right = min(x + width / 2, 1)
    bottom = min(y + height / 2, 1)
    if right - left < SMALLEST or bottom - top < SMALLEST:
        mended.append(NO_AREA)
        return None
    sticks_out = width - (right - left) > ROUNDING or height - (bottom - top) > ROUNDING
    centre_inside = 0 < x < 1 and 0 < y < 1
    if sticks_out or not centre_inside:
        box = _centre_box(left, top, right, bottom)
        mended.append(PAST_EDGE)
    return (label, *box)


def _are_keypoints(numbers: list[float]) -> bool:
    """Whether these are triples of x, y and visibility (0, 1 or 2) that no polygon could end with."""
    visibilities = set(numbers[2::3])
    if len(numbers) % 3 or not visibilities <= {0, 1, 2}:
        return False
    return 2 in visibilities or len(numbers) % 2 == 1 or not any(numbers)


def _centre_box(left: float, top: float, right: float, bottom: float) -> list[float]:
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]


def four_numbers(values: object, where: str) -> Four:
    """A list of four finite numbers, or of their texts, as floats. `where` starts the error for anything else."""
    try:
        a, b, c, d = map(float, values if isinstance(values, list) else [])
        if all(map(math.isfinite, (a, b, c, d))):
            return a, b, c, d
    except (TypeError, ValueError, OverflowError):
        pass
    raise DarknetError(f"{where}: a box needs four numbers, but this one has {str(values)[:80]}. Correct it.")


def format_labels(rows: Iterable[Iterable[float]]) -> str:
    """Write boxes as the text of a label file.

    Args:
        rows: (N, 5) class, and centre x, centre y, width and height as shares of the image.

    Returns:
        A line for each row.
    """
    return "".join(f"{int(label)} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n" for label, x, y, width, height in rows)
