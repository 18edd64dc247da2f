"""Finding and reading a project's dataset, one process at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, cast

from filelock import FileLock

from darknet_py._utils.files import explained
from darknet_py.datasets.importing import archives
from darknet_py.datasets.importing.index import has_image_of, read_index, relative
from darknet_py.datasets.importing.lists import ImageLists
from darknet_py.datasets.importing.pairing import ImageFinder
from darknet_py.datasets.importing.readers import Format, read_dataset
from darknet_py.datasets.importing.reading import Dataset, Reading
from darknet_py.datasets.importing.source import Source, normalised
from darknet_py.errors import DarknetError
from darknet_py.formats.project import Record, is_project

LOCK = ".lock"


class Opened(NamedTuple):
    """A project's dataset, as it has just been read."""

    dataset: Dataset
    reading: Reading
    archive: Path | None


def places(path: Path, project: Path) -> list[str]:
    """How a record names a path."""
    return list(dict.fromkeys([relative(path, project), str(path)]))


def located(paths: list[str], project: Path) -> Path | None:
    """The first of a record's paths that exists."""
    candidates = (normalised(project / path) for path in paths)
    return next((path for path in candidates if os.path.exists(path)), None)  # noqa: PTH110


def source_place(project: Path, record: Record) -> Path | None:
    """Where the dataset is. A project that has moved alone may lie beside another dataset of the same name."""
    nearby = located(record.source, project)
    earlier = located(record.source[-1:], project)
    if not nearby or not earlier or nearby == earlier:
        return nearby
    index = read_index(project) or {}
    for path in (nearby, earlier):
        if has_image_of(path if path.is_dir() else path.parent, index):
            return path
    return nearby


def open_source(project: Path, record: Record) -> Opened:
    """Read a project's dataset. The record gains its format, and the place where it was found."""
    path = source_place(project, record)
    images = located(record.images, project)
    if record.images and not images:
        raise DarknetError(f"{record.images[-1]}: the images of {project} are gone. Run `new` again with --images.")
    if images:
        record.images = places(images, project)
    if path:
        record.source = places(path, project)
    archive = None
    if path is None or archives.is_zip(path):
        archive = path or Path(record.source[-1])
        if path:
            archives.unpack(path, project)
        path = archives.unpacked_root(project)
    source = Source(path, project, images, confined=archive is not None)
    finder = ImageFinder(source)
    given_names = record.classes if record.classes_chosen else ()
    dataset = Dataset(source, finder, ImageLists(source, finder), given_names)
    known = cast("Format", record.format) or None
    record.format, reading = read_dataset(dataset, known if record.format_asked else None, known)
    return Opened(dataset, reading, archive)


@contextmanager
def locked(project: Path) -> Iterator[None]:
    """A project that cannot be written needs no lock."""
    is_new = not project.exists()
    with explained(project, "write it"):
        project.mkdir(parents=True, exist_ok=True)
    if not os.access(project, os.W_OK):
        yield
        return
    lock = FileLock(project / LOCK)
    with explained(project, "lock it"):
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
        if not is_project(project):
            with suppress(OSError):
                (project / LOCK).unlink(missing_ok=True)
                if is_new:
                    project.rmdir()
