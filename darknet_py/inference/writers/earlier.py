"""Telling an earlier output, which may be replaced, from any other file, which may not.

JSON and CSV are known by how they start. Pictures and videos carry a mark.
"""

import os
import re
from pathlib import Path

from darknet_py._utils.files import PathLike, explained
from darknet_py.errors import DarknetError
from darknet_py.formats.paths import output_path
from darknet_py.images.io import SUFFIXES

MARK = "darknet-py output"
DARKNETS_PICTURE = "predictions.jpg"  # Darknet itself writes it, without a mark
HEADER_BYTES = 16_384
JSON_START = rb'\s*\[\s*(\]\s*\Z|\{\s*"frame_id")'
CSV_START = rb"source,frame,class_id,name,confidence,left,top,right,bottom(,time,track_id,crossed)?\r?\n"
JPEG_COMMENT = b"\xff\xfe"
JPEG_END = b"\xff\xd9"


def mark_picture(path: Path) -> None:
    """Put the mark at a picture's end, where decoders pass over it and a photo editor does not keep it."""
    if not path.is_file():
        return
    mark = MARK.encode()
    with explained(path, "write it"), path.open("r+b") as file:
        is_jpeg = file.read(2) == b"\xff\xd8"
        if is_jpeg:
            file.seek(-len(JPEG_END), os.SEEK_END)
            file.write(JPEG_COMMENT + (2 + len(mark)).to_bytes(2, "big") + mark + JPEG_END)
        else:
            file.seek(0, os.SEEK_END)
            file.write(mark)


def is_earlier_output(path: Path) -> bool:
    """Whether a file is plainly one that a writer made."""
    if path.name == DARKNETS_PICTURE:
        return True
    try:
        with path.open("rb") as file:
            if path.suffix.lower() in SUFFIXES:
                file.seek(-len(MARK) - len(JPEG_END), os.SEEK_END)
                return MARK.encode() in file.read()
            header = file.read(HEADER_BYTES)
    except OSError:
        return False
    is_marked_video = b"\0" in header and MARK.encode() in header
    return is_marked_video or bool(re.match(JSON_START, header) or re.match(CSV_START, header))


def may_write(path: Path) -> bool:
    """Whether writing there loses nothing but an earlier output."""
    if os.path.isdir(path):  # noqa: PTH112 - which, unlike Path's, never raises
        return False
    holds_data = os.path.isfile(path) and path.stat().st_size > 0  # noqa: PTH113
    return not holds_data or is_earlier_output(path)


def writable(name: PathLike) -> Path:
    """The path of an output file, as a user spelled it. An error if something else is there."""
    path = output_path(name)
    if not may_write(path):
        message = f"{path}: this is not an earlier output, so it is not replaced. Name another output, or remove it."
        raise DarknetError(message, "not-an-output")
    return path


def replaces_input(output: PathLike, source: PathLike) -> DarknetError:
    return DarknetError(f"{output}: writing there would replace the input {source}. Name another output.")
