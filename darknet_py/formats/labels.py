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

IMAGE_FOLDERS = {"images", "jpegimages", "raw"}
LARGEST = 1.5  # a coordinate above it is taken for pixels; below, for a box that sticks out
SMALLEST = 1e-7  # a side below it has no length in float32
ROUNDING = 0.01  # a box that sticks out by less is left as it is: VOC counts pixels from 1
Four = tuple[float, float, float, float]


class Labels(NamedTuple):
    rows: np.ndarray  # (N, 5) class, centre x, centre y, width, height; an all-zero box labels the whole image
    places: list[Place]  # of each row
    remarks: list[tuple[str, Place]]  # what was mended, by kind


def label_candidates(image: PathLike) -> list[Path]:
    """Where either Darknet would look: in a `labels` folder that stands for an images folder, or beside the image."""
    return list(map(Path, _candidates(image)))


def _candidates(image: PathLike) -> list[str]:
    *folders, name = os.path.abspath(image).split(os.sep)  # resolving would follow links
    name = os.path.splitext(name)[0] + ".txt"
    swaps = [index for index in reversed(range(len(folders))) if folders[index].lower() in IMAGE_FOLDERS]
    places = [*([*folders[:index], "labels", *folders[index + 1 :]] for index in swaps), folders]
    return [os.sep.join([*parts, name]) for parts in places]


def find_labels(image: PathLike) -> Path | None:
    """The image's label file. Two that differ are an error, since the two Darknets would each take another."""
    found = [Path(path) for path in _candidates(image) if os.path.isfile(path)]
    for other in found[1:]:
        if sorted(read_labels(other).rows.tolist()) != sorted(read_labels(found[0]).rows.tolist()):
            raise DarknetError(f"{image}: its label files {found[0]} and {other} differ. Remove the wrong one.")
    return found[0] if found else None


def read_labels(path: PathLike, report: Report = refuse) -> Labels:
    rows: dict[tuple[float, ...], Place] = {}
    remarks: list[tuple[str, Place]] = []
    for place, line in read_lines(path, limits.LABEL_BYTES, comment="#"):
        mended: list[str] = []
        try:
            numbers = _numbers(line, place, mended)
            row = _row(numbers, place, mended) if numbers else ()
        except DarknetError as error:
            report(error)
            continue
        if row in rows:
            mended.append("repeated boxes are counted once")
        elif row:
            rows[row] = place
        if mended:
            remarks += [(remark, place) for remark in mended]
    return Labels(np.array(list(rows), np.float32).reshape(-1, 5), list(rows.values()), remarks)


def _numbers(line: str, place: Place, mended: list[str]) -> list[float]:
    text = line
    if "#" in text:
        text = text.partition("#")[0]
        mended.append("comments are skipped, where Darknet stops reading the file")
    if "," in text or ";" in text:
        # Commas within numbers that spaces or semicolons set apart are decimal commas. Any others separate.
        text = re.sub(r"(?<=\d),(?=\d)", ".", text) if re.search(r"\d[\s;]+[-\d]", text) else text
        text = text.replace(",", " ").replace(";", " ")
        mended.append("commas and semicolons are read as decimal points or separators, where Darknet misreads them")
    words = text.split()
    try:
        numbers = list(map(float, words))
    except ValueError:
        numbers = [math.nan]
    if not math.isfinite(sum(numbers)) or "_" in text:  # Python takes 1_0 for 10
        raise DarknetError(f"{place}: expected the numbers class, x, y, width and height, but found {excerpt(line)}.")
    if len(words) > 5 and len(words) % 5 == 0 and all(word.isdigit() for word in words[::5]):
        raise DarknetError(f"{place}: this line seems to hold {len(words) // 5} boxes. Write one box a line.")
    if words and not words[0].isdigit():
        mended.append("class numbers such as 1.0 are read as whole numbers, where Darknet misreads them")
    return numbers


def _row(numbers: list[float], place: Place, mended: list[str]) -> tuple[float, ...]:
    """A label, or () for one to skip."""
    label, *box = numbers
    if label < 0 or label != int(label) or label >= 1 << 24:
        raise DarknetError(f"{place}: a line starts with a class number such as 0 or 1, not {label:g}.")
    if len(box) == 5:
        sixth = box.pop()
        if not 0 <= sixth <= 1 and sixth != int(sixth):
            raise DarknetError(f"{place}: the sixth number is neither a confidence nor a track number. Remove it.")
        mended.append("a sixth column (a confidence or a track number) is skipped, where Darknet misreads it")
    if len(box) < 4 or len(box) % 2:
        raise DarknetError(
            f"{place}: expected class, x, y, width and height on one line, but found {len(numbers)} numbers."
        )
    if max(box) > LARGEST:
        raise DarknetError(f"{place}: {max(box):g} looks like pixels. Divide by the image's width and height.")
    if not any(box):
        return (label, 0, 0, 0, 0)
    if len(box) > 4:
        xs, ys = box[::2], box[1::2]
        box = [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]
        mended.append("polygons are read as the box around them, where Darknet misreads them")

    x, y, width, height = box
    if width < 0 or height < 0:
        raise DarknetError(
            f"{place}: a box cannot have a negative size. Write class, centre x, centre y, width, height."
        )
    left, top = max(x - width / 2, 0), max(y - height / 2, 0)
    right, bottom = min(x + width / 2, 1), min(y + height / 2, 1)
    if right - left < SMALLEST or bottom - top < SMALLEST:
        mended.append("boxes with no area inside the image are skipped")
        return ()
    if width - (right - left) > ROUNDING or height - (bottom - top) > ROUNDING or not (0 < x < 1 and 0 < y < 1):
        box = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
        mended.append("boxes that reach past the image's edge are cut there")
    return (label, *box)


def four_numbers(values: object, where: str) -> Four:
    try:
        a, b, c, d = map(float, values if isinstance(values, list) else [])
        if all(map(math.isfinite, (a, b, c, d))):
            return a, b, c, d
    except (TypeError, ValueError, OverflowError):
        pass
    raise DarknetError(f"{where}: a box needs four numbers, but this one has {str(values)[:80]}. Correct it.")


def format_labels(rows: Iterable[Iterable[float]]) -> str:
    return "".join(f"{int(label)} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n" for label, x, y, width, height in rows)
