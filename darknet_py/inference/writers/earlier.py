"""Telling an earlier output, which may be replaced, from any other file, which may not.

JSON and CSV are known by how they start. Pictures and videos carry a mark.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from darknet_py._utils.files import PathLike, explained
from darknet_py.errors import DarknetError
from darknet_py.formats.paths import output_path
from darknet_py.images.io import SUFFIXES, read_image

MARK = "darknet-py output"
DARKNETS_PICTURE = "predictions.jpg"  # Darknet itself writes it, without a mark
DEFAULT_FOLDER = "predictions"
JPEG_SETTINGS_BYTES = 158  # the start of a JPEG from OpenCV, up to its size
SAME_PIXELS = 8  # of 255: what compression may change
HEADER_BYTES = 16_384
JSON_START = rb'\s*\[\s*(\]\s*\Z|\{\s*"frame_id":\s*1,\s*"(filename|objects)")'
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


def is_unmarked_result(path: Path, image: np.ndarray) -> bool:
    """Whether a file in the default folder is `image` drawn on, as release 0.1.1 saved it: by OpenCV, with no mark."""
    if path.parent.name != DEFAULT_FOLDER:
        return False
    earlier = _first_frame_from_opencv(path) if path.suffix == ".mp4" else _picture_from_opencv(path)
    if earlier is None or earlier.shape != image.shape:
        return False
    return bool(np.median(cv2.absdiff(earlier, image)) <= SAME_PIXELS)


def _picture_from_opencv(path: Path) -> np.ndarray | None:
    _, sample = cv2.imencode(".jpg", np.zeros((8, 8, 3), np.uint8))
    with suppress(OSError, DarknetError), path.open("rb") as file:
        if file.read(JPEG_SETTINGS_BYTES) == sample[:JPEG_SETTINGS_BYTES].tobytes():  # so no camera's, and no editor's
            return read_image(path)
    return None


def _first_frame_from_opencv(path: Path) -> np.ndarray | None:
    import av

    from darknet_py.inference.video.decoding import ANY_TAGS

    with suppress(av.FFmpegError), av.open(f"file:{path}", **ANY_TAGS) as container:
        if [stream.codec_context and stream.codec_context.name for stream in container.streams] == ["mpeg4"]:
            for frame in container.decode(video=0):
                return frame.to_ndarray(format="bgr24")
    return None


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
