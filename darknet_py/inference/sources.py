"""Everything that images can come from: files, folders, globs, lists, videos, cameras, streams and arrays."""

import glob
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from operator import length_hint
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union

import numpy as np

from darknet_py._utils import limits
from darknet_py._utils.addresses import as_address, public_name
from darknet_py._utils.files import PathLike, read_lines
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.data import read_list, scan_images, tell_undecodable
from darknet_py.formats.folders import walk
from darknet_py.formats.paths import find, locate
from darknet_py.images.io import SUFFIXES, UNDECODABLE_SUFFIXES, as_image
from darknet_py.inference.video.device import Camera, DeviceReader
from darknet_py.inference.video.frames import Frame
from darknet_py.inference.video.receiving import receive
from darknet_py.notices import notice

if TYPE_CHECKING:
    import PIL.Image

# An array is (H, W, 3) BGR, and bytes are an encoded file.
Image: TypeAlias = Union[PathLike, np.ndarray, bytes, bytearray, memoryview, "PIL.Image.Image"]
Source: TypeAlias = Image | int | Camera | Iterable["Source"]  # a number is a camera's

BEHIND_A_CAMERA = "behind-a-camera"  # a kind of notice
LISTS = {".txt", ".list", ".lst", ".part", ".files"}
VIDEOS = {
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".mkv", ".webm", ".avi", ".divx", ".wmv", ".asf"),
    *(".mpg", ".mpeg", ".m1v", ".m2v", ".vob", ".ts", ".mts", ".m2ts", ".m2t", ".flv", ".ogv", ".mxf", ".dv", ".gif"),
    *(".h264", ".264", ".avc", ".h265", ".265", ".hevc", ".mjpg", ".mjpeg", ".ivf", ".y4m", ".dav", ".rm", ".rmvb"),
}


class Item(NamedTuple):
    """One image, perhaps not yet read."""

    content: Any  # a path, an array, an encoded file, or the error that took its place
    source: str | None = None
    frame: int | None = None
    fps: float | None = None
    live: bool = False  # more may be long in coming, so nothing waits to fill a batch
    time: float | None = None  # seconds since the video's first frame


class Files(tuple[Path | str, ...]):
    """A source whose files have been listed already. A list file's addresses are among them as text."""


def is_stream(source: object) -> bool:
    """Whether this is a camera or an address, and so no file."""
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        return name.startswith(("/dev/video", "/dev/v4l/")) or bool(as_address(name))
    return isinstance(source, int | Camera)


def is_video(source: object) -> bool:
    """Whether this is a video file's name, a camera or an address."""
    return is_stream(source) or (isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in VIDEOS)


def is_one_image(name: str) -> bool:
    """Whether this names a file that is neither a list nor a video."""
    path = locate(name)
    return bool(path and path.is_file() and path.suffix.lower() not in LISTS | VIDEOS)


def items(source: Any) -> Generator[Item, None, None]:
    """The images of one source, or of any iterable of sources, lazily."""
    try:
        if is_stream(source):
            yield from _video_items(source)
        elif isinstance(source, Files):
            yield from _in_turn(source, _listed_items)
        elif isinstance(source, str | os.PathLike):
            yield from items(files_of(os.fspath(source)))
        elif _holds_several(source):
            yield from _in_turn(source, items)
        else:
            yield Item(_snapshot(source))
    except DarknetError as error:
        yield Item(error)


def _in_turn(sources: Iterable[Any], read: Callable[[Any], Generator[Item, None, None]]) -> Iterator[Item]:
    """The images of one source after another. A camera never ends, so a notice tells if others wait behind it."""
    remaining = iter(sources)
    for source in remaining:
        waiting = length_hint(remaining)
        with closing(read(source)) as own_items:
            for item in own_items:
                if item.live and waiting:
                    message = f"a camera never ends, so what follows it is not read ({waiting:,} in all)."
                    notice(f"{message} Give each camera a run of its own.", BEHIND_A_CAMERA, Place(str(item.source)))
                    waiting = 0
                yield item


def _listed_items(entry: Path | str) -> Generator[Item, None, None]:
    if isinstance(entry, str):
        yield from items(entry)
    elif is_video(entry):
        yield from _video_items(entry)
    else:
        yield Item(entry, str(entry))


def _holds_several(source: object) -> bool:
    if hasattr(source, "ndim"):
        return source.ndim == 4  # a batch; any other array is one image
    return isinstance(source, Iterable) and not isinstance(source, bytes | bytearray)


def _snapshot(image: Any) -> Any:
    """An image as it is now. Before its turn comes, its owner may refill it, close it or turn to its next page."""
    if isinstance(image, np.ndarray):
        return image.copy()
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    return as_image(image)


def files_of(name: str) -> Files:
    """The images and videos that a file, folder, list file or glob stands for."""
    path = locate(name)
    is_pattern = not path and glob.has_magic(name)
    matches = _matches(name) if is_pattern else []
    if not path and not matches and public_name(name) != name:
        raise DarknetError(f"{public_name(name)}: this is no file. Start an address with rtsp:// or http://.")
    files = matches if is_pattern else _files_at(path or find(name))
    if not files:
        raise DarknetError(f"{name}: there are no images or videos in it.")
    return Files(files)


def _matches(pattern: str) -> list[Path]:
    names = glob.glob(os.path.expanduser(pattern), recursive=True)  # noqa: PTH111, PTH207
    matches = [Path(name) for name in sorted(names)]
    tell_undecodable([match for match in matches if match.suffix.lower() in UNDECODABLE_SUFFIXES])
    readable = SUFFIXES | VIDEOS
    return [match for match in matches if match.suffix.lower() in readable]


def _files_at(path: Path) -> Sequence[Path | str]:
    if path.is_dir():
        images, undecodable = scan_images(path)
        tell_undecodable(undecodable)
        endings = tuple(VIDEOS - SUFFIXES)
        return images + [
            folder / name for folder, names in walk(path) for name in names if name.lower().endswith(endings)
        ]
    if path.suffix.lower() in LISTS:
        lines = {place.line: line for place, line in read_lines(path, limits.LIST_BYTES)}
        return [_file_or_address(image, lines[place.line]) for place, image in read_list(path)]
    return [path]


def _file_or_address(file: Path, line: str) -> Path | str:
    """An address stays as it was written. A path would lose its last slash, and on Windows turn the others round."""
    is_address = as_address(line) or public_name(line) != line  # a mistyped one may hold a password too
    return line if is_address and not os.path.exists(file) else file  # noqa: PTH110 - Path.exists may raise


def _video_items(source: PathLike | int | Camera) -> Iterator[Item]:
    name, frames = _open_video(source)
    try:
        with closing(frames):
            for frame in frames:
                yield Item(frame.pixels(), name, frame.number, frame.fps, frame.live, frame.time)
    except DarknetError as error:
        yield Item(error)


def _open_video(source: PathLike | int | Camera) -> tuple[str, Generator[Frame, None, None]]:
    """A video's name, which holds no credentials, and its frames."""
    location = source if isinstance(source, int | Camera) else os.fspath(source)
    address = as_address(location) if isinstance(location, str) else None
    if address:
        from darknet_py.inference.video.decoding import VideoReader

        name = public_name(str(location))
        return name, receive(lambda again: VideoReader(address, name, is_address=True, known_live=again), name)
    if isinstance(location, str) and not is_stream(location):
        return location, _file_frames(location)
    camera = location if isinstance(location, Camera) else Camera(location)
    return str(camera), receive(lambda _: DeviceReader(camera), str(camera))


def _file_frames(path: str) -> Generator[Frame, None, None]:
    from darknet_py.inference.video.decoding import VideoReader

    with closing(VideoReader(path, path)) as reader:
        yield from reader.frames()
