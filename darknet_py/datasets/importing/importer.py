"""Making a project from a dataset, or making it again with other settings."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from darknet_py import official
from darknet_py._utils.files import PathLike
from darknet_py.datasets.importing import archives
from darknet_py.datasets.importing.annotations import one_line
from darknet_py.datasets.importing.opening import Opened, locked, open_source, places, source_place
from darknet_py.datasets.importing.readers import READERS, Format
from darknet_py.datasets.importing.refreshing import (
    adopt_classes,
    apply_reading,
    current_classes,
    older_record,
    tell_changes,
)
from darknet_py.datasets.importing.source import normalised
from darknet_py.datasets.importing.store import IMAGES, LABELS, OLD_IMAGES
from darknet_py.datasets.importing.update import Outcome
from darknet_py.datasets.importing.words import SPLITS
from darknet_py.errors import DarknetError
from darknet_py.formats.data import read_names
from darknet_py.formats.paths import find, output_path
from darknet_py.formats.project import Record, is_project, read_record
from darknet_py.notices import counted, log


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

    with locked(project), _undone_if_new(project):
        record = read_record(project)
        is_older = record is None and is_project(project)
        if record:
            _check_same_project(project, record, path, valid_share if resplit else None)
        else:
            record = older_record(project) if is_older else Record([])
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
            before = adopt_classes(project, record, opened)
        record.classes = current_classes(record, opened)
        outcome = apply_reading(project, record, before, opened)
    _summarise(record, opened, outcome)
    if before:
        tell_changes(out, outcome)
    return out / "obj.data"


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
    earlier = source_place(project, record)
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


def _summarise(record: Record, opened: Opened, outcome: Outcome) -> None:
    reading = opened.reading
    title = READERS[cast("Format", record.format)].title
    classes_from = "as given" if record.classes_chosen else f"from {reading.classes_from or 'the annotations'}"
    shown = ", ".join(record.classes[:8]) + (", ..." if len(record.classes) > 8 else "")
    counts = ", ".join(f"{outcome.images[split]:,} {split}" for split in SPLITS if outcome.images[split])
    split_from = (
        f"the dataset's own, from {outcome.split_from}" if outcome.split_from else f"drawn with seed {record.seed}"
    )
    images = counted(outcome.images.total(), "image")
    log.info("Imported %s on %s: %s in %s", counted(outcome.boxes, "box"), images, title, record.source[-1])
    log.info("Classes: %s (%s), %s", len(record.classes), shown, classes_from)
    log.info("Split: %s; %s", counts, split_from)
