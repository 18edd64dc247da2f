"""Bringing a project's files into line with a reading of its dataset. A new project is the case with no files yet."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from darknet_py._utils.files import explained
from darknet_py.datasets.importing import older, store
from darknet_py.datasets.importing.annotations import label_texts
from darknet_py.datasets.importing.classes import are_cocos, numbers_of
from darknet_py.datasets.importing.index import INDEX, Entry, Index, entries_of, index_text, read_index
from darknet_py.datasets.importing.reading import Dataset, Reading
from darknet_py.datasets.importing.splits import StatedSplit, drawn_split, stated_split
from darknet_py.datasets.importing.words import SPLITS, Split
from darknet_py.datasets.writing import as_lines, refuse_clashes
from darknet_py.errors import DarknetError
from darknet_py.formats.project import OWN_FILES, RECORD, Record, is_project
from darknet_py.notices import Remarks


class Outcome(NamedTuple):
    """What a project has now, and what that took."""

    images: Counter[Split | None]
    boxes: int
    split_from: str  # what states the split, or "" if it was drawn
    added: int
    removed: int
    relabelled: int


def update(project: Path, record: Record, classes_before: list[str], dataset: Dataset, reading: Reading) -> Outcome:
    """Write whatever differs, or nothing if there is an error.

    Args:
        project: The project's folder, which may not exist yet.
        record: Its settings and classes, as they are to be.
        classes_before: Its classes so far.
        dataset: Its source.
        reading: What that holds.
    """
    remarks = reading.remarks
    is_new = not is_project(project)
    index = read_index(project)
    has_history = index is not None
    if index is None:
        index = {} if is_new else older.index_from_lists(project, dataset.source.root)
    added_lines = {} if is_new else store.adopt_edited_lists(project, index, record.homes)
    was_listed = {entry.name for entry in index.values() if entry.listed}

    foreign = [] if is_new else store.foreign_images(project, index)
    entries, new = entries_of(list(reading.items), dataset.source.root, index, foreign)
    if was_listed and len(new) == len(entries):
        raise DarknetError(
            f"{dataset.source.path}: it has none of the images of {project}. Make another project for it."
        )
    stated = stated_split(reading, dataset)
    is_drawn = _assign_splits(entries, set(new) if has_history else set(), stated, record, remarks)
    used = {image: entry for image, entry in entries.items() if entry.split and not entry.removed}

    changes = store.Changes()
    numbers = numbers_of(record.classes)
    lists: dict[Split | None, list[str]] = {split: [] for split in SPLITS}
    difficult = {}
    boxes = 0
    relabelled = 0
    for image, entry in used.items():
        item = reading.items[image]
        link = project / store.IMAGES / entry.name
        label = project / store.LABELS / f"{entry.stem}.txt"
        ordinary, hard = label_texts(item, numbers, remarks)
        if not has_history and not is_new:
            older.settle_label(label, ordinary, entry, item, changes, remarks)
        store.plan_link(link, image, changes)
        store.plan_label(label, ordinary, entry, item, changes, remarks)
        lists[entry.split].append(str(link))
        if entry.split == "valid":
            difficult[project / store.DIFFICULT / entry.name] = hard
        boxes += ordinary.count("\n")
        if entry.listed and label in changes.texts:
            relabelled += 1
    now_listed = {entry.name for entry in used.values()}
    for entry in index.values():
        if entry.listed and entry.name not in now_listed and not entry.removed:
            store.plan_removal(project, entry, changes)
        entry.listed = entry.name in now_listed

    # A run that was stopped may have listed these already.
    new_links = {str(project / store.IMAGES / entries[image].name) for image in new}
    files = store.difficult_files(project / OWN_FILES["difficult"], difficult)
    for split in SPLITS:
        path = project / OWN_FILES[split]
        if lists[split] or path.exists():
            added = [line for line in added_lines.get(split, []) if line not in new_links]
            files[path] = as_lines([*lists[split], *added])
    _write(project, record, classes_before, index, files, changes, are_cocos(record.classes, reading))
    counts = Counter(entry.split for entry in used.values())
    split_from = "" if is_drawn else stated.origin
    return Outcome(counts, boxes, split_from, len(now_listed - was_listed), len(was_listed - now_listed), relabelled)


def _assign_splits(
    entries: dict[Path, Entry], later: set[Path], stated: StatedSplit, record: Record, remarks: Remarks
) -> bool:
    """Give a split to each image that has none. Returns whether they are drawn.

    Args:
        entries: Of the dataset's images.
        later: The images that have just been added to an existing project.
        stated: The dataset's own split.
        record: The project's settings.
        remarks: Takes what is left out.
    """
    is_drawn = record.resplit or not stated.is_usable
    waiting = []
    for image, entry in entries.items():
        own = stated.splits.get(image)
        if entry.split:
            if not is_drawn and own and own != entry.split:
                remarks.add(
                    "images keep their split, though the dataset has another; a new project takes that",
                    "split-kept",
                    image,
                )
        elif own or record.resplit:
            waiting.append(image)
        elif image in later:
            remarks.add("images that were added without a line in ImageSets/Main are used too", "added-unlisted", image)
            waiting.append(image)
        else:
            remarks.add("images that ImageSets/Main does not list are left out", "unlisted-image", image)
    splits = stated.splits
    if is_drawn:
        present = [entry.split for entry in entries.values() if entry.split and not entry.removed]
        splits = drawn_split(waiting, present, record.valid_share, record.seed)
    for image in waiting:
        entries[image].split = splits.get(image, "train")
    return is_drawn


def _write(
    project: Path,
    record: Record,
    classes_before: list[str],
    index: Index,
    lists: dict[Path, str],
    changes: store.Changes,
    is_coco: bool,
) -> None:
    """Add the files that describe the project, and write all. The index comes last, so a stopped run is done again."""
    keys = [key for key, name in OWN_FILES.items() if project / name in lists]
    files = dict(lists)
    files[project / OWN_FILES["names"]] = store.names_text(project, classes_before, record.classes)
    if not is_project(project):
        refuse_clashes({**files, **changes.links, project / "obj.data": "", project / RECORD: "", project / INDEX: ""})
    files[project / "obj.data"] = store.data_text(project, record.homes, len(record.classes), keys, is_coco)
    files[project / RECORD] = record.text()
    files[project / INDEX] = index_text(index)
    for path, text in files.items():
        changes.set_text(path, text)
    changes.apply()
    with explained(project, "write it"):
        (project / OWN_FILES["backup"]).mkdir(exist_ok=True)  # Darknet does not make it
