"""Making a project from a dataset, and keeping it up to date."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple, cast

from filelock import FileLock

from darknet_py import official
from darknet_py._utils.files import PathLike, explained
from darknet_py.datasets.importing import archives, older
from darknet_py.datasets.importing.annotations import class_number, one_line
from darknet_py.datasets.importing.classes import check_chosen, continued, numbers_of, own_classes, used_labels
from darknet_py.datasets.importing.index import relative
from darknet_py.datasets.importing.lists import ImageLists
from darknet_py.datasets.importing.pairing import ImageFinder
from darknet_py.datasets.importing.readers import READERS, Format, read_dataset
from darknet_py.datasets.importing.reading import Dataset, Reading
from darknet_py.datasets.importing.source import Source, normalised
from darknet_py.datasets.importing.stamp import is_current, write_stamp
from darknet_py.datasets.importing.store import IMAGES, LABELS, OLD_IMAGES
from darknet_py.datasets.importing.update import Outcome, update
from darknet_py.datasets.importing.words import SPLITS
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.data import Data, read_names
from darknet_py.formats.paths import find, output_path
from darknet_py.formats.project import OWN_FILES, Record, has_mark, is_project, read_record
from darknet_py.notices import log, notice, redirect_notices

LOCK = ".lock"


class Opened(NamedTuple):
    """A project's dataset, as it has just been read."""

    dataset: Dataset
    reading: Reading
    archive: Path | None


def import_dataset(
    source: PathLike,
    out: PathLike | None = None,
    *,
    names: PathLike | Sequence[str] | None = None,
    valid_share: float = 0.2,
    seed: int = 0,
    images: PathLike | None = None,
    format: Format | None = None,
    resplit: bool = False,
) -> Path:
    """Make a project that follows a dataset: labels, lists, names and a .data file. Run again, it refreshes them.

    The source is only read. When it is run again, `names`, `images` and `format` stay as they were unless given.

    Args:
        source: A folder, a zip, or one data.yaml, .data, json or XML file.
        out: The project's folder; by default `data/` and the source's name.
        names: The classes to keep, in order: a list, or a file with one a line.
        valid_share: The share of the images that is drawn for validation, if the dataset has no split of its own.
        seed: Of that draw.
        images: The folder of the images, if the annotations do not lead to it.
        format: The annotations to take, where there are several kinds.
        resplit: Draw a split even if the dataset has one.

    Returns:
        The path of `obj.data` in `out`.
    """
    if not 0 <= valid_share <= 1:
        raise DarknetError(f"The share of images to validate on is from 0 to 1, not {valid_share}.")
    path = _settled(find(source))
    image_folder = _settled(find(images)) if images else None
    out = output_path(Path("data", path.stem) if out is None else out)
    project = out.resolve()
    _check_place(project, path, image_folder)
    if isinstance(names, str | os.PathLike):
        names = read_names(official.find_file(names))

    with _locked(project), _undone_if_new(project):
        record = read_record(project)
        is_older = record is None and is_project(project)
        if record:
            _check_same_project(project, record, path, valid_share if resplit else None)
        else:
            record = _older_record(project) if is_older else Record([])
            record = replace(record, valid_share=valid_share, seed=seed, resplit=resplit)
        before = record.classes
        record.source = places(path, project)
        if image_folder:
            record.images = places(image_folder, project)
        if format:
            record.format = format
            record.format_asked = True
        if names is not None:
            record.classes = [one_line(name) for name in names]
            record.classes_chosen = True

        opened = open_source(project, record)
        if is_older and names is None:
            before = _adopt_classes(record, opened)
        record.classes = _classes(record, opened)
        outcome = _update(project, record, before, opened)
    _summarise(record, opened, outcome)
    if before:
        _tell_changes(out, outcome)
    return out / "obj.data"


def up_to_date(data: Data) -> Data:
    """Bring the project that a .data file belongs to into line with its dataset. Any other .data file is left alone.

    Several processes may call this at once. If nothing has changed, it costs one `stat` for each file of the dataset.

    Args:
        data: As `read_data` gives it.

    Returns:
        The same, with the project's `difficult` list if it has gained one.
    """
    project = data.path.resolve().parent
    if not data.path.is_file() or not (read_record(project) or has_mark(data.path)) or not is_project(project):
        return data
    difficult = project / OWN_FILES["difficult"]
    had_difficult = difficult.exists()
    refresh(project)
    if difficult.exists() and not had_difficult and not data.difficult:
        return replace(data, difficult=str(difficult))
    return data


def refresh(project: Path) -> None:
    """Read a project's dataset again if it has changed. The classes cannot grow here, since the cfg would have to."""
    if is_current(project):
        return
    with _locked(project):
        if is_current(project):  # another process has done it while this one waited
            return
        record = read_record(project)
        if record is None:
            _upgrade(project)
            return
        if not located(record.source, project) and not _has_unpacked(record, project):
            _go_on_without_source(project, record)
            return
        opened = open_source(project, record)
        before = record.classes
        record.classes = _classes(record, opened)[: len(before)]
        _refuse_new_classes(project, record, opened.reading)
        _tell_changes(project, _update(project, record, before, opened))


def places(path: Path, project: Path) -> list[str]:
    """How a record names a path."""
    return list(dict.fromkeys([relative(path, project), str(path)]))


def located(paths: list[str], project: Path) -> Path | None:
    """The first of a record's paths that exists."""
    candidates = (normalised(project / path) for path in paths)
    return next((path for path in candidates if os.path.exists(path)), None)  # noqa: PTH110


def open_source(project: Path, record: Record) -> Opened:
    """Read a project's dataset. The record gains its format, and the place where it was found."""
    path = located(record.source, project)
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
    dataset = Dataset(source, finder, ImageLists(source, finder), record.classes)
    known = cast("Format", record.format) or None
    record.format, reading = read_dataset(dataset, known if record.format_asked else None, known)
    return Opened(dataset, reading, archive)


def _settled(path: Path) -> Path:
    """An absolute path whose folders are no links, so that ".." from it means one thing."""
    absolute = normalised(path)
    return absolute.parent.resolve() / absolute.name


def _check_place(project: Path, source: Path, images: Path | None) -> None:
    if re.search(r"[\r\n\ud800-\udfff]", str(project)):
        raise DarknetError(f"{project}: a list cannot name a path with a line break or odd bytes. Choose another.")
    folders = [] if archives.is_zip(source) else [source if source.is_dir() else source.parent]
    for folder in [*folders, images] if images else folders:
        real = folder.resolve()
        if real == project or any(real.is_relative_to(project / name) for name in (IMAGES, OLD_IMAGES, LABELS)):
            raise DarknetError(f"{project}: importing to here would write into the source. Choose a new folder.")


def _check_same_project(project: Path, record: Record, source: Path, valid_share: float | None) -> None:
    earlier = located(record.source, project)
    if earlier and not earlier.samefile(source):
        is_part = earlier.is_relative_to(source) or source.is_relative_to(earlier)
        is_packed_copy = earlier.is_relative_to(project)
        if not (is_part or is_packed_copy):
            raise DarknetError(f"{project}: this is a project of {earlier}. Choose another folder with --out.")
    if valid_share is not None and (valid_share != record.valid_share or not record.resplit):
        raise DarknetError(
            f"{project}: its images keep their split, or it would be scored on ones that it has trained on. "
            "For another split, choose another folder with --out."
        )


@contextmanager
def _locked(project: Path) -> Iterator[None]:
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


@contextmanager
def _undone_if_new(project: Path) -> Iterator[None]:
    """A zip that turns out to hold no dataset leaves nothing behind."""
    had_any = any(os.path.lexists(project / name) for name in (archives.UNPACKED, archives.CHECKSUM))
    try:
        yield
    except DarknetError:
        if not had_any:
            shutil.rmtree(project / archives.UNPACKED, ignore_errors=True)
            with suppress(OSError):
                (project / archives.CHECKSUM).unlink()
        raise


def _has_unpacked(record: Record, project: Path) -> bool:
    return record.source[-1].lower().endswith(".zip") and (project / archives.UNPACKED).is_dir()


def _go_on_without_source(project: Path, record: Record) -> None:
    """That is possible only where the project has its own copies of the images, and is still where its lists say."""
    remedy = f"Move it back, or run `darknet-py new DATASET --out {project}` with its new place."
    some_image = next((project / IMAGES).glob("*"), None)
    if not (some_image and some_image.is_file() and older.homes_from_lists(project) == [str(project)]):
        raise DarknetError(f"{record.source[-1]}: the dataset of {project} is gone. {remedy}")
    message = f"the dataset is gone, so the project's copies of the labels are used. {remedy}"
    notice(message, "source-missing", Place(record.source[-1]))


def _classes(record: Record, opened: Opened) -> list[str]:
    if record.classes_chosen:
        check_chosen(record.classes, opened.reading)
        return record.classes
    return continued(record.classes, own_classes(opened.reading, opened.dataset.source), opened.reading)


def _refuse_new_classes(project: Path, record: Record, reading: Reading) -> None:
    if record.classes_chosen:
        return
    numbers = numbers_of(record.classes)
    for label, origin in used_labels(reading).items():
        number = class_number(label, numbers)
        if number is None or number >= len(record.classes):
            raise DarknetError(
                f"{origin}: the class {label!r} is new to the project. Correct the label or, to add the class, "
                f"run `darknet-py new {record.source[-1]} --out {project}` again."
            )


def _update(project: Path, record: Record, classes_before: list[str], opened: Opened) -> Outcome:
    source = opened.dataset.source
    if str(project) not in record.homes:
        record.homes.append(str(project))
    outcome = update(project, record, classes_before, opened.dataset, opened.reading)
    for folder in list(source.listings):
        for images in source.images_in(folder).values() if source.holds(folder) else ():
            for image in images:
                if image not in opened.reading.items:
                    source.remarks.add("images with no usable annotation are left out", image)
    if os.access(project, os.W_OK):
        write_stamp(project, source, opened.archive)
    opened.reading.remarks.tell()
    source.remarks.tell()
    return outcome


def _older_record(project: Path) -> Record:
    """What a project from 0.1.1 shows of itself."""
    return Record([], classes=read_names(project / OWN_FILES["names"]), homes=older.homes_from_lists(project))


def _adopt_classes(record: Record, opened: Opened) -> list[str]:
    """Work out how a project from 0.1.1 got its names. Returns the dataset's name for each line of obj.names."""
    shown = record.classes
    classes = continued(shown, own_classes(opened.reading, opened.dataset.source), opened.reading)
    record.classes = classes[: len(shown)]
    record.classes_chosen = len(classes) > len(shown)
    are_numbers = all(name.isdecimal() for name in shown)
    return shown if are_numbers else record.classes


def _upgrade(project: Path) -> None:
    """Tie a project from 0.1.1 to the dataset that its links lead to, if that has just the images that it had."""
    images = older.linked_images(project)
    paths = older.likely_sources(images) if os.access(project, os.W_OK) else []
    for path, format in product(paths, older.FORMATS):
        record = replace(_older_record(project), source=places(path, project), format=format)
        try:
            with redirect_notices(lambda _: None):
                opened = open_source(project, record)
                before = _adopt_classes(record, opened)
                check_chosen(record.classes, opened.reading)
        except DarknetError:
            continue
        if older.is_source(path, list(opened.reading.items.values()), images):
            notice(f"this project now follows its dataset, {path}.", "project-upgraded", Place(project))
            _tell_changes(project, _update(project, record, before, opened))
            return
    message = (
        "this project has copies of its labels, and we cannot tell which files they came from, so later corrections "
        f"are not seen. To tie it to its dataset, run `darknet-py new DATASET --out {project}`."
    )
    notice(message, "source-unknown", Place(project))


def _summarise(record: Record, opened: Opened, outcome: Outcome) -> None:
    reading = opened.reading
    title = READERS[cast("Format", record.format)].title
    classes_from = "as given" if record.classes_chosen else f"from {reading.classes_from or 'the annotations'}"
    shown = ", ".join(record.classes[:8]) + (", ..." if len(record.classes) > 8 else "")
    counts = ", ".join(f"{outcome.images[split]:,} {split}" for split in SPLITS if outcome.images[split])
    split_from = (
        f"the dataset's own, from {outcome.split_from}" if outcome.split_from else f"drawn with seed {record.seed}"
    )
    total = outcome.images.total()
    log.info("Imported %s boxes on %s images: %s in %s", f"{outcome.boxes:,}", f"{total:,}", title, record.source[-1])
    log.info("Classes: %s (%s), %s", len(record.classes), shown, classes_from)
    log.info("Split: %s; %s", counts, split_from)


def _tell_changes(project: Path, outcome: Outcome) -> None:
    if outcome.added or outcome.removed or outcome.relabelled:
        counts = outcome.added, outcome.removed, outcome.relabelled
        log.info("Refreshed %s from its dataset. Images added: %d, removed: %d, relabelled: %d.", project, *counts)
