"""PASCAL VOC's annotations: one XML file for each image."""

from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from darknet_py._utils import limits
from darknet_py._utils.files import legible, read_bytes, read_text
from darknet_py.datasets.importing.annotations import Box, one_line
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.labels import four_numbers

EDGES = ("xmin", "ymin", "xmax", "ymax")


class VocFile(NamedTuple):
    filename: str
    size: tuple[str, str]
    boxes: list[Box]


def read_voc(path: Path) -> VocFile | None:
    """None for XML of another kind. An object's parts, such as a person's head and hands, are not objects."""
    root = _parse(path)
    if root.tag != "annotation":
        return None
    boxes = []
    for number, element in enumerate(root.findall("object"), 1):
        where = f"{path}, object {number}"
        if not (name := one_line(legible(element.findtext("name", ""), Place(where)))):
            raise DarknetError(f"{where}: it has no <name>. Add its class.")
        edges = [element.findtext(f"bndbox/{edge}", "").replace(",", ".") for edge in EDGES]
        left, top, right, bottom = four_numbers(edges, where)
        difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
        # VOC counts pixels from 1. As in Darknet's own conversion, the box moves by one and keeps its size.
        boxes.append(Box(name, (left - 1, top - 1, right - 1, bottom - 1), difficult))
    size = root.findtext("size/width", ""), root.findtext("size/height", "")
    return VocFile(root.findtext("filename", "").strip(), size, boxes)


def _parse(path: Path) -> Element:
    try:
        try:
            return ElementTree.fromstring(read_bytes(path, limits.LABEL_BYTES))
        except (ParseError, LookupError, ValueError):
            # Tools write folder names in the local code page. That matters only if a class name has it too.
            return ElementTree.fromstring(read_text(path, limits.LABEL_BYTES).lstrip())
    except DefusedXmlException:
        raise DarknetError(f"{path}: XML entities are refused. Remove the <!DOCTYPE> part.") from None
    except ParseError as error:
        reason = str(error).partition(":")[0]
        raise DarknetError(f"{Place(path, error.position[0])}: this is not valid XML ({reason}). Correct it.") from None
