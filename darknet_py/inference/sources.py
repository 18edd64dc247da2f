"""Everything that images can come from: files, folders, globs, lists, videos, cameras, streams and arrays."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union

import cv2
import numpy as np

from darknet_py._utils.files import PathLike
from darknet_py.errors import DarknetError
from darknet_py.formats.data import images_in, read_list
from darknet_py.formats.paths import find, locate
from darknet_py.images.io import SUFFIXES

if TYPE_CHECKING:
    import PIL.Image

Image: TypeAlias = Union[PathLike, np.ndarray, "PIL.Image.Image"]  # an array is (H, W, 3) BGR bytes
Source: TypeAlias = Image | int | Iterable["Source"]  # a number is a camera's

LISTS = {".txt", ".list", ".lst", ".part", ".files"}
VIDEOS = {".mp4", ".m4v", ".avi", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv", ".ts", ".gif"}


class Item(NamedTuple):
    """One image, perhaps not yet read."""

    content: Any  # a path, an array, a PIL image, or the error that took its place
    source: str | None = None
    frame: int | None = None
    fps: float | None = None
    live: bool = False  # more may be long in coming, so nothing waits to fill a batch


def is_live(source: object) -> bool:
    """Whether this is a camera's number or a stream's address."""
    if isinstance(source, str):
        return bool(re.match(r"[a-z]{3,6}://|/dev/video", source))
    return isinstance(source, int)


def is_video(source: object) -> bool:
    """Whether this is a video file's name, a camera or a stream."""
    return is_live(source) or (isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in VIDEOS)


def is_one_image(name: str) -> bool:
    """Whether this names a file that is neither a list nor a video."""
    path = locate(name)
    return bool(path and path.is_file() and path.suffix.lower() not in LISTS | VIDEOS)


def items(source: Any) -> Iterator[Item]:
    """The images of one source, or of any iterable of sources, lazily."""
    try:
        if is_live(source):
            yield from _frames(source)
        elif isinstance(source, str | os.PathLike):
            yield from _named(os.fspath(source))
        elif _holds_several(source):
            for part in source:
                yield from items(part)
        else:
            yield Item(source.copy() if isinstance(source, np.ndarray) else source)  # its owner may reuse it
    except DarknetError as error:
        yield Item(error)


def _holds_several(source: object) -> bool:
    if hasattr(source, "ndim"):
        return source.ndim == 4  # a batch; any other array is one image
    return isinstance(source, Iterable) and not isinstance(source, bytes)


def files_of(name: str) -> list[Path]:
    """The images and videos that a file, folder, list file or glob stands for."""
    if not locate(name) and glob.has_magic(name):
        matches = map(Path, sorted(glob.glob(os.path.expanduser(name), recursive=True)))  # noqa: PTH111, PTH207
        files = [match for match in matches if match.suffix.lower() in SUFFIXES | VIDEOS]
    else:
        files = _files_at(find(name))
    if not files:
        raise DarknetError(f"{name}: there are no images in it.")
    return files


def _files_at(path: Path) -> list[Path]:
    if path.is_dir():
        return images_in(path)
    if path.suffix.lower() in LISTS:
        return [image for _, image in read_list(path)]
    return [path]


def _named(name: str) -> Iterator[Item]:
    for path in files_of(name):
        if is_video(path):
            yield from _frames(str(path))
        else:
            yield Item(path, str(path))


def opencv_name(path: PathLike) -> Any:
    """A name for OpenCV's video classes. Text that is not UTF-8 crashes them, and 4.10 and 4.11 take no bytes."""
    name = os.fspath(path)
    is_utf8 = not re.search("[\ud800-\udfff]", name)
    return name if is_utf8 else os.fsencode(name)


def open_video(source: str | int) -> cv2.VideoCapture:
    with suppress(cv2.error):
        capture = cv2.VideoCapture(source if isinstance(source, int) else opencv_name(source))
        if capture.isOpened():
            return capture
    kind = "camera" if isinstance(source, int) else "video"
    raise DarknetError(f"{public_name(source)}: this {kind} cannot be opened. Check that another program can play it.")


def public_name(source: str | int) -> str:
    """A source's name without the password that a camera's address often holds."""
    return f"camera {source}" if isinstance(source, int) else re.sub(r"://[^/]*@", "://", source)


def _frames(source: str | int) -> Iterator[Item]:
    try:
        capture = open_video(source)
    except DarknetError as error:
        yield Item(error)
        return
    number = 0
    try:
        while True:
            was_read, frame = capture.read()
            if not was_read:
                break
            yield Item(frame, public_name(source), number, capture.get(cv2.CAP_PROP_FPS), is_live(source))
            number += 1
    finally:
        capture.release()
    if not number:
        raise DarknetError(f"{public_name(source)}: there is no frame that can be read.")
