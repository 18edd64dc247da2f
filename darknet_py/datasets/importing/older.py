"""Projects from 0.1.1, which kept copies of the labels and no record of their source.

Their links show where the images are, and the annotations lie at or above that folder.
"""

import math
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from darknet_py.datasets.importing.annotations import Annotated
from darknet_py.datasets.importing.index import (
    Entry,
    Index,
    darknet_suffix,
    digest,
    fingerprint,
    key_of,
    placeless_key,
    relative,
)
from darknet_py.datasets.importing.source import normalised, portable
from darknet_py.datasets.importing.store import LABELS, OLD_IMAGES, Changes, link_name, list_lines, text_of
from darknet_py.datasets.importing.words import IMAGE_WORDS, split_names
from darknet_py.formats.labels import read_labels
from darknet_py.notices import Remarks

FORMATS = ("coco", "voc", "darknet")  # 0.1.1 took the first that it found
SET_ASIDE = "labels-before-upgrade"
SAME_BOX = 1e-4  # a label has six decimals


def _links(project: Path) -> Iterator[tuple[Path, Entry]]:
    """Each listed image's link, and an entry for it."""
    for split, line in list_lines(project):
        if name := link_name(line):
            link = project / portable(line).parent.name / name
            if os.path.lexists(link):
                yield link, Entry(link.stem + darknet_suffix(link.suffix), "", split, listed=True)


def _target(link: Path, homes: list[str]) -> Path | None:
    """The image that a link leads to, or its copy if that has come along with the project from one of `homes`."""
    if not link.is_symlink():
        return None
    target = normalised(link.parent / str(link.readlink()).removeprefix("\\\\?\\"))
    project = link.parent.parent
    for home in homes:
        carried = normalised(project / relative(target, Path(home)))
        if carried == target or not carried.is_file():
            continue
        if not target.is_file() or fingerprint(carried) == fingerprint(target):
            return carried
    return target


def linked_images(project: Path) -> set[Path]:
    """The source's images that the project's links still lead to."""
    homes = homes_from_lists(project)
    targets = (_target(link, homes) for link, _ in _links(project))
    return {target for target in targets if target and target.is_file()}


def likely_sources(images: set[Path]) -> list[Path]:
    """The folder that holds the images, or that which holds it beside the annotations. The outermost comes first."""
    if not images:
        return []
    folder = Path(os.path.commonpath([image.parent for image in images]))
    found = [folder]
    too_wide = (Path.home(), Path(folder.anchor))
    while (folder.name.lower() in IMAGE_WORDS or split_names([folder.name])) and folder.parent not in too_wide:
        folder = folder.parent
        found.append(folder)
    return found[::-1]


def is_source(folder: Path, items: list[Annotated], images: set[Path]) -> bool:
    """Whether a folder's annotations are for most of the linked `images`, and for no other folders of images."""
    found = {item.image.resolve() for item in items}
    has_most = 2 * len(found & images) > len(images)
    has_no_others = {image.parent for image in found} <= {image.parent for image in images}
    return has_most and has_no_others and all(item.origin.is_relative_to(folder) for item in items)


def index_from_lists(project: Path, root: Path) -> Index:
    """The split and the link names of a project that has no splits.json."""
    index = {}
    real_root = root.resolve()
    homes = homes_from_lists(project)
    for link, entry in _links(project):
        target = _target(link, homes)
        entry.fingerprint = fingerprint(link) if link.is_file() else ""
        is_inside = target and target.is_relative_to(real_root)
        key = key_of(target, real_root) if target and is_inside else placeless_key(entry, (target or link).name)
        index[key] = entry
    return index


def homes_from_lists(project: Path) -> list[str]:
    """The folders that the lists say the project is in."""
    lines = (line for _, line in list_lines(project) if link_name(line))
    homes = {line[: -len(f"/{portable(line).parent.name}/{link_name(line)}")] for line in lines}
    stated = text_of(project / "obj.data") or ""
    return sorted(home for home in homes if home and (home in stated or Path(home) == project))


def dataset_names(project: Path, shown: list[str], items: list[Annotated]) -> list[str]:
    """What the dataset calls each class of obj.names. The copies of the labels show that for one that was renamed."""
    used = {box.label for item in items for box in item.boxes}
    unclaimed = {label for label in used.difference(shown) if isinstance(label, str)}
    votes: Counter[tuple[int, str]] = Counter()
    for item in items:
        boxes = [box for box in item.boxes if box.label in unclaimed]
        copy = project / LABELS / f"{item.image.stem}.txt"
        if boxes and copy.is_file():
            for number, *numbers in read_labels(copy, report=lambda _: None).rows.tolist():
                same = (box for box in boxes if math.dist(box.numbers, numbers) < SAME_BOX)
                votes.update((int(number), str(box.label)) for box in same)

    names = list(shown)
    for (number, label), _ in votes.most_common():
        if number < len(names) and names[number] not in used and label not in names:
            names[number] = label
    return names


def settle_label(path: Path, text: str, entry: Entry, item: Annotated, changes: Changes, remarks: Remarks) -> None:
    """Decide whose edit it is, where a copy of unknown history differs from its source.

    It is the user's, and stays, if only the copy is newer than the project. Otherwise the copy is set aside.
    """
    existing = text_of(path)
    if existing is None or digest(existing) == digest(text):
        return
    project = path.parent.parent
    made = (project / "obj.data").stat().st_mtime_ns
    if item.origin.stat().st_mtime_ns <= made < path.stat().st_mtime_ns and (project / OLD_IMAGES).is_dir():
        entry.labels = digest(text)
        return
    entry.labels = digest(existing)
    aside = project / SET_ASIDE / path.name
    changes.texts[aside] = existing
    remarks.add(
        "copies of labels that differ from the source's are no longer used, and are kept here",
        "labels-set-aside",
        aside,
    )
