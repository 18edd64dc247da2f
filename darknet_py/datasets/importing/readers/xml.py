"""What the two XML formats share."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from darknet_py._utils.files import explained, read_bytes, read_text
from darknet_py.errors import DarknetError, Place


def root_tag(path: Path) -> str:
    """The first tag of a file, which tells its kind even if the rest is broken. Empty if there is none."""
    with explained(path, "read it"), path.open("rb") as file:
        start = file.read(8192).replace(b"\0", b"")  # these tags are ASCII, even in UTF-16
    found = re.search(rb"<([A-Za-z_][\w.:-]*)", re.sub(rb"(?s)<!--.*?-->", b"", start))
    return found[1].decode() if found else ""


def parse_xml(path: Path, limit: int) -> Element:
    try:
        try:
            return ElementTree.fromstring(read_bytes(path, limit))
        except (ParseError, LookupError, ValueError):
            # Tools write folder names in the local code page. That matters only if a class name has it too.
            return ElementTree.fromstring(read_text(path, limit).lstrip())
    except DefusedXmlException:
        raise DarknetError(f"{path}: XML entities are refused. Remove the <!DOCTYPE> part.") from None
    except ParseError as error:
        reason = str(error).partition(":")[0]
        raise DarknetError(f"{Place(path, error.position[0])}: this is not valid XML ({reason}). Correct it.") from None
