"""Keeping a project up to date with its dataset, whenever it is used."""

import os
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from darknet_py.datasets.importing import archives, older
from darknet_py.datasets.importing.annotations import class_number
from darknet_py.datasets.importing.classes import check_chosen, continued, numbers_of, own_classes, used_labels
from darknet_py.datasets.importing.losses import refuse_losses
from darknet_py.datasets.importing.opening import Opened, located, locked, open_source, places
from darknet_py.datasets.importing.reading import Reading
from darknet_py.datasets.importing.stamp import is_current, write_stamp
from darknet_py.datasets.importing.store import IMAGES
from darknet_py.datasets.importing.update import Outcome, update
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.data import Data, read_names
from darknet_py.formats.project import OWN_FILES, Record, has_mark, is_project, read_record
from darknet_py.notices import log, notice, redirect_notices


def up_to_date(data: Data) -> Data:
    """Bring the projects that a .data file lies in, or takes its lists from, into line with their datasets.

    Several processes may call this at once. If nothing has changed, it costs one `stat` for each file of the dataset.

    Args:
        data: As `read_data` gives it.

    Returns:
        The same, with the project's `difficult` list if it has gained one.
    """
    project = data.path.resolve().parent
    if data.path.is_file() and (read_record(project) or has_mark(data.path)) and is_project(project):
        data = _with_own_project_refreshed(data, project)
    for other in _projects_of_lists(data):
        if other != project:
            refresh(other)
    return data


def _with_own_project_refreshed(data: Data, project: Path) -> Data:
    difficult = project / OWN_FILES["difficult"]
    had_difficult = difficult.exists()
    refresh(project)
    if difficult.exists() and not had_difficult and not data.difficult:
        return replace(data, difficult=str(difficult))
    return data


def _projects_of_lists(data: Data) -> list[Path]:
    folders: set[Path] = set()
    for key in ("train", "valid"):
        with suppress(DarknetError):  # told by whoever needs that list
            folders.update(path.resolve().parent for path in data.lists(key) if path.name in OWN_FILES.values())
    return sorted(folder for folder in folders if is_project(folder))


def refresh(project: Path) -> None:
    """Read a project's dataset again if it has changed. The classes cannot grow here, since the cfg would have to."""
    if is_current(project):
        return
    with locked(project):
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
        refuse_losses(project, opened)
        before = record.classes
        record.classes = current_classes(record, opened)[: len(before)]
        _refuse_new_classes(project, record, opened.reading)
        tell_changes(project, apply_reading(project, record, before, opened))


def current_classes(record: Record, opened: Opened) -> list[str]:
    """Those that the user chose, or else the project's, followed by any that are new in the dataset."""
    if record.classes_chosen:
        check_chosen(record.classes, opened.reading)
        return record.classes
    return continued(record.classes, own_classes(opened.reading, opened.dataset.source), opened.reading)


def apply_reading(project: Path, record: Record, classes_before: list[str], opened: Opened) -> Outcome:
    """Write the project's files, and tell what was mended or passed over."""
    source = opened.dataset.source
    if str(project) not in record.homes:
        record.homes.append(str(project))
    outcome = update(project, record, classes_before, opened.dataset, opened.reading)
    for folder in filter(source.holds, source.listings):
        for image in chain.from_iterable(source.images_in(folder).values()):
            if image not in opened.reading.items:
                source.remarks.add("images with no usable annotation are left out", "image-without-annotation", image)
    if os.access(project, os.W_OK):
        write_stamp(project, source, opened.archive)
    opened.reading.remarks.tell()
    source.remarks.tell()
    return outcome


def tell_changes(project: Path, outcome: Outcome) -> None:
    if outcome.added or outcome.removed or outcome.relabelled:
        counts = outcome.added, outcome.removed, outcome.relabelled
        log.info("Refreshed %s from its dataset. Images added: %d, removed: %d, relabelled: %d.", project, *counts)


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


def older_record(project: Path) -> Record:
    """What a project from 0.1.1 shows of itself."""
    return Record([], classes=read_names(project / OWN_FILES["names"]), homes=older.homes_from_lists(project))


def adopt_classes(project: Path, record: Record, opened: Opened) -> list[str]:
    """Work out how a project from 0.1.1 got its names. Returns the dataset's name for each line of obj.names."""
    earlier = record.classes
    are_numbers = all(name.isdecimal() for name in earlier)
    shown = older.dataset_names(project, earlier, list(opened.reading.items.values()))
    classes = continued(shown, own_classes(opened.reading, opened.dataset.source), opened.reading)
    record.classes = classes[: len(shown)]
    record.classes_chosen = len(classes) > len(shown)
    return earlier if are_numbers else record.classes


def _open_as_older(project: Path, record: Record) -> Opened | None:
    """Read a folder in the format that 0.1.1 would have taken, or give None if it cannot be read."""
    for format in older.FORMATS:
        record.format = format
        with suppress(DarknetError), redirect_notices(lambda _: None):
            return open_source(project, record)
    return None


def _upgrade(project: Path) -> None:
    """Tie a project from 0.1.1 to the dataset that its links lead to, if that has just the images that it had."""
    images = older.linked_images(project)
    for path in older.likely_sources(images) if os.access(project, os.W_OK) else ():
        record = replace(older_record(project), source=places(path, project))
        opened = _open_as_older(project, record)
        if opened and older.is_source(path, list(opened.reading.items.values()), images):
            try:
                before = adopt_classes(project, record, opened)
                check_chosen(record.classes, opened.reading)
            except DarknetError:  # these are annotations of other classes
                continue
            notice(f"this project now follows its dataset, {path}.", "project-upgraded", Place(project))
            tell_changes(project, apply_reading(project, record, before, opened))
            return
    message = (
        "this project has copies of its labels, and we cannot tell which files they came from, so later corrections "
        f"are not seen. To tie it to its dataset, run `darknet-py new DATASET --out {project}`."
    )
    notice(message, "source-unknown", Place(project))
