"""CVAT's own XML, for images and for video: one file for a whole task or project."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from darknet_py._utils import limits
from darknet_py.datasets.importing.annotations import Box, as_points, box_around, class_name, one_line
from darknet_py.datasets.importing.pairing import Wanted
from darknet_py.datasets.importing.readers.xml import parse_xml, root_tag
from darknet_py.datasets.importing.reading import Dataset, Description, Reading
from darknet_py.datasets.importing.words import names_a_split
from darknet_py.errors import DarknetError
from darknet_py.formats.labels import Four, four_numbers
from darknet_py.notices import Remarks

# The attributes that give each shape's place. A polygon has `points` instead.
ATTRIBUTES = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
}
LABELS_WITHOUT_AREA = ("tag", "points", "polyline", "skeleton", "cuboid")


def read(dataset: Dataset) -> Reading:
    reading = Reading()
    descriptions: list[Description] = []
    for path in dataset.source.annotation_files(".xml"):
        with reading.keeping_errors():
            if root_tag(path) == "annotations":
                root = parse_xml(path, limits.LIST_BYTES)
                reading.declare(dict.fromkeys(_declared(root)), path)
                descriptions += _images(root, path, reading.remarks)
                descriptions += _frames(root, path, reading.remarks)
    for description, image in zip(descriptions, reading.add_all(descriptions, dataset.finder)):
        subset = names_a_split(description.wanted.hint)
        if image and subset:
            reading.splits[image] = subset
            reading.splits_from = description.wanted.origin
    return reading


def _declared(root: Element) -> Iterator[str]:
    for label in root.findall("meta/*/labels/label"):
        name = one_line(label.findtext("name", ""))
        if name and label.findtext("type") not in LABELS_WITHOUT_AREA:
            yield name


def _images(root: Element, path: Path, remarks: Remarks) -> Iterator[Description]:
    for image in root.findall("image"):
        name = image.get("name", "")
        boxes = [_box(shape, shape.get("label"), f"{path}, image {name}", remarks) for shape in image]
        wanted = Wanted(path, name, image.get("subset", ""))
        yield Description(wanted, (image.get("width"), image.get("height")), list(filter(None, boxes)))


def _frames(root: Element, path: Path, remarks: Remarks) -> Iterator[Description]:
    """The frames that any track passes through, by the names that CVAT saves them under."""
    tracks = root.findall("track")
    if len({track.get("task_id") for track in tracks}) > 1:
        raise DarknetError(f"{path}: it has the tracks of several videos. Export it again as 'CVAT for images'.")
    frames: dict[str, list[Box | None]] = defaultdict(list)
    for track in tracks:
        for shape in track:
            frame = shape.get("frame", "")
            if frame and shape.get("outside") != "1":
                frames[frame].append(_box(shape, track.get("label"), f"{path}, frame {frame}", remarks))
    size = root.findtext("meta//original_size/width"), root.findtext("meta//original_size/height")
    for frame, boxes in frames.items():
        yield Description(Wanted(path, f"frame_{frame.zfill(6)}"), size, list(filter(None, boxes)))


def _box(shape: Element, label: str | None, where: str, remarks: Remarks) -> Box | None:
    if shape.tag != "polygon" and shape.tag not in ATTRIBUTES:
        remarks.add("points, lines, cuboids and tags are no boxes, and are passed over", "not-a-box", where)
        return None
    if shape.tag != "box" or shape.get("rotation"):
        remarks.add("polygons and other shapes are read as the box around them", "polygon", where)
    return Box(class_name(label, where), _edges(shape, where))


def _edges(shape: Element, where: str) -> Four:
    if shape.tag == "polygon":
        return box_around(as_points([point.split(",") for point in shape.get("points", "").split(";")], where))
    numbers = four_numbers([shape.get(key) for key in ATTRIBUTES[shape.tag]], where)
    if shape.tag == "mask":
        left, top, width, height = numbers
        return left, top, left + width, top + height
    degrees = four_numbers([shape.get("rotation") or 0, 0, 0, 0], where)[0]
    cos = abs(math.cos(math.radians(degrees)))
    sin = abs(math.sin(math.radians(degrees)))
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = numbers
        reach_x = math.hypot(radius_x * cos, radius_y * sin)
        reach_y = math.hypot(radius_x * sin, radius_y * cos)
    else:
        left, top, right, bottom = numbers
        x = (left + right) / 2
        y = (top + bottom) / 2
        reach_x = (abs(right - left) * cos + abs(bottom - top) * sin) / 2
        reach_y = (abs(right - left) * sin + abs(bottom - top) * cos) / 2
    return x - reach_x, y - reach_y, x + reach_x, y + reach_y
