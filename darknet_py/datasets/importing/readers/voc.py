"""PASCAL VOC's annotations, as labelImg writes them too: one XML file for each image."""

from pathlib import Path
from xml.etree.ElementTree import Element

from darknet_py._utils import limits
from darknet_py.datasets.importing.annotations import Box, as_points, box_around, class_name
from darknet_py.datasets.importing.pairing import Wanted
from darknet_py.datasets.importing.readers.xml import parse_xml, root_tag
from darknet_py.datasets.importing.reading import Dataset, Description, Reading
from darknet_py.formats.labels import four_numbers

EDGES = ("xmin", "ymin", "xmax", "ymax")


def read(dataset: Dataset) -> Reading:
    reading = Reading()
    descriptions = []
    for path in dataset.source.annotation_files(".xml"):
        with reading.keeping_errors():
            if description := read_voc(path):
                descriptions.append(description)
    reading.add_all(descriptions, dataset.finder)
    return reading


def read_voc(path: Path) -> Description | None:
    """None for XML of another kind. An object's parts, such as a person's head and hands, are not objects."""
    if root_tag(path) not in ("annotation", ""):  # an empty file is one whose saving failed
        return None
    root = parse_xml(path, limits.LABEL_BYTES)
    boxes = [_box(element, f"{path}, object {number}") for number, element in enumerate(root.findall("object"), 1)]
    size = root.findtext("size/width", ""), root.findtext("size/height", "")
    written = root.findtext("filename", "").strip() or path.stem
    return Description(Wanted(path, written, root.findtext("folder", "").strip(), sidecar=True), size, boxes)


def _box(element: Element, where: str) -> Box:
    name = class_name(element.findtext("name"), where)
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    corners = element.findall("polygon/pt")
    if corners and element.find("bndbox") is None:  # the LabelMe web tool's
        points = as_points([(corner.findtext("x"), corner.findtext("y")) for corner in corners], where)
        return Box(name, box_around(points), difficult)
    edges = [element.findtext(f"bndbox/{edge}", "").replace(",", ".") for edge in EDGES]
    left, top, right, bottom = four_numbers(edges, where)
    # VOC counts pixels from 1. As in Darknet's own conversion, the box moves by one and keeps its size.
    return Box(name, (left - 1, top - 1, right - 1, bottom - 1), difficult)
