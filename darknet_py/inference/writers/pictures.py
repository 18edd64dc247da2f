"""Drawn pictures, crops and videos.

A writer of many files hands the error of each one that fails to its `on_error`, and goes on. By default it is raised.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from darknet_py._utils.files import PathLike, file_name
from darknet_py.errors import DarknetError, Report, refuse
from darknet_py.formats.paths import output_path
from darknet_py.images.io import write_image
from darknet_py.inference.results import Detections
from darknet_py.inference.writers.base import Draw, Feed
from darknet_py.inference.writers.earlier import (
    MARK,
    is_unmarked_result,
    mark_picture,
    may_write,
    replaces_input,
    writable,
)
from darknet_py.notices import notice

VIDEO_FORMATS = {  # FFmpeg's container and codec
    ".mp4": ("mp4", "libx264"),
    ".m4v": ("mp4", "libx264"),
    ".mov": ("mov", "libx264"),
    ".mkv": ("matroska", "libx264"),
    ".ts": ("mpegts", "libx264"),
    ".flv": ("flv", "libx264"),
    ".webm": ("webm", "libvpx"),
    ".avi": ("avi", "mjpeg"),
}
MOST_WAITING = 4  # pictures that are not yet written


@contextmanager
def to_picture(path: PathLike, *, draw: Draw = Detections.draw) -> Iterator[Feed]:
    """One picture, replaced by each image in turn.

    Args:
        path: The picture, whose suffix gives its format.
        draw: Makes the picture of a result.

    Yields:
        The function to call with each `Detections`.
    """
    target = writable(path)

    def feed(found: Detections) -> None:
        _spare_source(found, target)
        _save(target, draw(found))

    yield feed


@contextmanager
def to_pictures(folder: PathLike, *, draw: Draw = Detections.draw, on_error: Report = refuse) -> Iterator[Feed]:
    """In a folder, a picture for each image and a video for each video, named after it.

    Args:
        folder: Where they go.
        draw: Makes the picture of a result.
        on_error: Takes the error of each file that cannot be written. By default it is raised.

    Yields:
        The function to call with each `Detections`.
    """
    names = _Names(output_path(folder))
    with _in_background(on_error) as later, ExitStack() as open_video:
        feed_video: Feed | None = None
        video_source = None

        def end_video() -> None:
            nonlocal feed_video
            feed_video = None
            with _reported(on_error):
                open_video.close()

        def feed(found: Detections) -> None:
            nonlocal feed_video, video_source
            starts_video = found.frame is not None and (found.frame == 0 or found.source != video_source)
            if starts_video or found.frame is None:
                end_video()
            with _reported(on_error):
                if found.frame is None:
                    _spare_source(found, names.folder)
                    path = names.claim(found, ".jpg")
                    later(lambda: _save(path, draw(found)))
                elif starts_video:
                    video_source = found.source
                    _spare_source(found, names.folder)
                    feed_video = open_video.enter_context(_recording(names.claim(found, ".mp4"), draw))
            try:
                if feed_video:
                    feed_video(found)
            except DarknetError as error:
                end_video()
                on_error(error)

        yield feed


@contextmanager
def to_crops(folder: PathLike, *, on_error: Report = refuse) -> Iterator[Feed]:
    """A picture of each detection, in a folder for each class.

    Args:
        folder: Where the folders of the classes go.
        on_error: Takes the error of each file that cannot be written. By default it is raised.

    Yields:
        The function to call with each `Detections`.
    """
    names = _Names(output_path(folder))
    with _in_background(on_error) as later:
        video_stem = ""
        source = None

        def feed(found: Detections) -> None:
            nonlocal video_stem, source
            if found.frame is None:
                stem = names.unique(_stem(found))
            else:
                if found.frame == 0 or found.source != source:
                    video_stem = names.unique(_stem(found))
                stem = names.of_frame(video_stem, found.frame)
            source = found.source
            for number, (name, crop) in enumerate(zip(found.names, found.crop()), 1):
                path = names.beside_others(names.folder / file_name(name) / f"{stem}_{number}.jpg")
                later(partial(_save, path, crop))

        yield feed


@contextmanager
def to_frames(prefix: PathLike, *, draw: Draw = Detections.draw, on_error: Report = refuse) -> Iterator[Feed]:
    """A picture of each result, as Darknet's `-prefix` names them: PREFIX_00000000.jpg and so on.

    Args:
        prefix: The start of each path.
        draw: Makes the picture of a result.
        on_error: Takes the error of each file that cannot be written. By default it is raised.

    Yields:
        The function to call with each `Detections`.
    """
    numbers = count()
    with _in_background(on_error) as later:

        def feed(found: Detections) -> None:
            name = f"{os.fspath(prefix)}_{next(numbers):08d}.jpg"
            later(lambda: _save(writable(name), draw(found)))

        yield feed


def to_video(path: PathLike, *, draw: Draw = Detections.draw) -> AbstractContextManager[Feed]:
    """The drawn frames, each at its own time and at the size of the first. An .mp4 is H.264, which browsers play.

    Args:
        path: The video, whose suffix gives its format.
        draw: Makes the picture of a result.

    Returns:
        A context that yields the function to call with each `Detections`.
    """
    return _recording(writable(path), draw)


@contextmanager
def _recording(target: Path, draw: Draw) -> Iterator[Feed]:
    from darknet_py.inference.video.encoding import VideoWriter

    if target.suffix.lower() not in VIDEO_FORMATS:
        raise DarknetError(f"{target}: end a video's name in one of {', '.join(VIDEO_FORMATS)}.")
    container, codec = VIDEO_FORMATS[target.suffix.lower()]
    with ExitStack() as stack:
        writer: VideoWriter | None = None

        def feed(found: Detections) -> None:
            nonlocal writer
            if not writer:
                _spare_source(found, target)
                writer = VideoWriter(target, container, codec, found.size, found.fps, MARK)
                stack.enter_context(closing(writer))
            writer.write(draw(found), found.time)

        yield feed


def _save(path: Path, picture: np.ndarray) -> None:
    write_image(path, picture)
    mark_picture(path)


def _stem(found: Detections) -> str:
    return file_name(Path(found.source or "image").stem)


def _spare_source(found: Detections, target: Path) -> None:
    """For sources that are not known beforehand, such as those on standard input."""
    if not found.source:
        return
    source = Path(os.path.realpath(found.source))
    if Path(os.path.realpath(target)) in (source, source.parent):
        raise replaces_input(target, found.source)


class _Names:
    """Paths in a folder that no other source of this run has, and that no file of the user's has."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._uses: dict[str, int] = {}  # in lower case, since some file systems ignore it
        self._videos: set[str] = set()  # the stems that `of_frame` has numbered
        self._has_told = False

    def unique(self, stem: str) -> str:
        """`stem`, with a number if it has been given out before."""
        name = stem
        while name.lower() in self._uses:
            self._uses[stem.lower()] += 1
            name = f"{stem}-{self._uses[stem.lower()]}"
        self._uses[name.lower()] = 1
        before, _, number = name.lower().rpartition("-")
        may_be_a_frames = before in self._videos and number.isdecimal()
        return self.unique(f"{name}b") if may_be_a_frames else name

    def of_frame(self, video_stem: str, frame: int) -> str:
        """A stem like clip-7. These are not remembered one by one, since a camera has no end."""
        self._videos.add(video_stem.lower())
        name = f"{video_stem}-{frame}"
        return self.unique(f"{name}b") if name.lower() in self._uses else name

    def claim(self, found: Detections, suffix: str) -> Path:
        """The path for an image's picture, or for the video that starts with it."""
        wanted = self.folder / f"{self.unique(_stem(found))}{suffix}"
        if may_write(wanted) or is_unmarked_result(wanted, found.image):
            return wanted
        return self.beside_others(wanted)

    def beside_others(self, wanted: Path) -> Path:
        """`wanted`, or a name like dog.detected.jpg if a file is there that is not an earlier output."""
        path = wanted
        while not may_write(path):
            path = path.with_suffix(f".detected{path.suffix}")
        if path != wanted and not self._has_told:
            self._has_told = True
            notice(f"{wanted} is not an earlier output, so it stays, and the result is {path.name}.", "name-taken")
        return path


@contextmanager
def _reported(on_error: Report) -> Iterator[None]:
    try:
        yield
    except DarknetError as error:
        on_error(error)


@contextmanager
def _in_background(on_error: Report) -> Iterator[Callable[[Callable[[], object]], None]]:
    """Encode and write while the next image is detected, a few at most."""
    waiting: deque[Future[object]] = deque()

    def wait_until(most: int) -> None:
        while len(waiting) > most:
            with _reported(on_error):
                waiting.popleft().result()

    with ThreadPoolExecutor(2) as pool:

        def later(job: Callable[[], object]) -> None:
            waiting.append(pool.submit(job))
            wait_until(MOST_WAITING)

        yield later
        wait_until(0)
