"""A project's files: links to the images, their labels, the lists, obj.names and obj.data.

These are made from the dataset, but people edit them too. An edit is kept or is an error, and is never overwritten.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from darknet_py._utils import limits
from darknet_py._utils.files import atomic, explained, read_lines, read_text, write_text
from darknet_py.datasets.importing.annotations import Annotated
from darknet_py.datasets.importing.index import Entry, Index, digest, relative
from darknet_py.datasets.importing.source import IMAGE_SUFFIXES, portable, suffix_of
from darknet_py.datasets.importing.words import SPLITS, Split
from darknet_py.datasets.writing import as_lines
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import parse
from darknet_py.formats.project import MARK, OWN_FILES, moved, own_path
from darknet_py.notices import Remarks

# Both Darknets find the label of JPEGImages/a.png at labels/a.txt. For `images`, AlexeyAB's does not.
IMAGES = "JPEGImages"
LABELS = "labels"
DIFFICULT = "difficult"
OLD_IMAGES = "images"  # in 0.1.1


@dataclass
class Changes:
    """What is to be written. It is gathered first, so that an error leaves the project as it was."""

    texts: dict[Path, str] = field(default_factory=dict)
    links: dict[Path, Path] = field(default_factory=dict)
    removals: list[Path] = field(default_factory=list)

    def set_text(self, path: Path, text: str) -> None:
        if text_of(path) != text:
            self.texts[path] = text

    def apply(self) -> None:
        for folder in {path.parent for path in self.links}:
            with explained(folder, "write it"):
                folder.mkdir(parents=True, exist_ok=True)
        for link, image in self.links.items():
            _link(link, image)
        for path, text in self.texts.items():
            write_text(path, text)
        for path in self.removals:
            with explained(path, "remove it"):
                path.unlink(missing_ok=True)


def text_of(path: Path) -> str | None:
    return read_text(path, limits.LIST_BYTES) if os.path.isfile(path) else None  # noqa: PTH113 - far quicker


def plan_link(link: Path, image: Path, changes: Changes) -> None:
    try:
        ours = link.stat()
        original = image.stat()
    except OSError:
        changes.links[link] = image
        return
    is_copy = not link.is_symlink() and (ours.st_size, ours.st_mtime_ns) == (original.st_size, original.st_mtime_ns)
    if not (os.path.samestat(ours, original) or is_copy):
        changes.links[link] = image


def _link(link: Path, image: Path) -> None:
    """A symbolic link or else, as on Windows without the privilege, a hard link or else a copy."""
    with explained(link, "write it"):
        link.unlink(missing_ok=True)
    with suppress(OSError):
        link.symlink_to(Path(relative(image, link.parent)))
        if link.exists():  # Wine says that it has made one, and has not
            return
        link.unlink()
    with suppress(OSError):
        link.hardlink_to(image.resolve())
        return
    with atomic(link, durable=False) as draft:
        shutil.copyfile(image, draft)
        status = image.stat()
        os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))


def plan_label(path: Path, text: str, entry: Entry, item: Annotated, changes: Changes, remarks: Remarks) -> None:
    """The source's labels replace the project's copy, unless the user has edited that."""
    wanted = digest(text)
    existing = text_of(path)
    found = None if existing is None else digest(existing)
    if found is None or (found == entry.labels and found != wanted):
        changes.texts[path] = text
    elif found != wanted and entry.labels == wanted:
        remarks.add(
            "labels that were edited in the project, and not in its source, are used as they are", "edited-label", path
        )
    elif found != wanted and entry.labels:
        raise DarknetError(
            f"{path} has been edited, and so has its source, {item.origin}. Put the right boxes into the source, "
            "and remove the project's file."
        )
    elif found != wanted:
        raise DarknetError(f"{path}: it exists with other contents. Choose another folder, or remove what is there.")
    entry.labels = wanted


def plan_removal(project: Path, entry: Entry, changes: Changes) -> None:
    label = project / LABELS / f"{entry.stem}.txt"
    changes.removals += [project / IMAGES / entry.name, project / DIFFICULT / label.name]
    if digest(text_of(label) or "") == entry.labels:
        changes.removals.append(label)


def foreign_images(project: Path, index: Index) -> list[Path]:
    """The images that the user has put among the links."""
    ours = {entry.name for entry in index.values()}
    others = (path for path in sorted((project / IMAGES).glob("*")) if path.name not in ours)
    return [path for path in others if suffix_of(path.name) in IMAGE_SUFFIXES and path.is_file()]


def list_lines(project: Path) -> Iterator[tuple[Split, str]]:
    for split in SPLITS:
        path = project / OWN_FILES[split]
        if path.is_file():
            yield from ((split, line) for _, line in read_lines(path, limits.LIST_BYTES))


def link_name(line: str) -> str:
    """The name of the link that a line of a list gives, or "" for any other line."""
    folder, _, name = line.replace("\\", "/").rpartition("/")
    return name if folder.rpartition("/")[2] in (IMAGES, OLD_IMAGES) and not line.startswith("#") else ""


def adopt_edited_lists(project: Path, index: Index, homes: list[str]) -> dict[Split, list[str]]:
    """Follow the lines that the user has moved or removed. Returns those that were added, which are kept."""
    by_stem = {entry.stem: entry for entry in index.values()}
    own_folders = tuple(f"{portable(home)}/{name}/" for home in (*homes, str(project)) for name in (IMAGES, OLD_IMAGES))
    own_folders += tuple(folder.removeprefix("/") for folder in own_folders)  # as with a drive letter
    added: dict[Split, list[str]] = {split: [] for split in SPLITS}
    seen = set()
    for split, line in list_lines(project):
        entry = by_stem.get(link_name(line).rpartition(".")[0])
        is_own = line.replace("\\", "/").startswith(own_folders)
        if entry and (is_own or not Path(line).is_absolute()) and entry.stem not in seen:
            seen.add(entry.stem)
            entry.split = split
            entry.removed = False
        elif not is_own:
            added[split].append(line)
        elif entry:  # listed twice
            added[split].append(str(project / IMAGES / entry.name))
        elif (image := project / portable(line).parent.name / portable(line).name).is_file():
            added[split].append(str(image))
    lists = {split for split in SPLITS if (project / OWN_FILES[split]).is_file()}
    for entry in index.values():
        if entry.listed and entry.split in lists and entry.stem not in seen:
            entry.removed = True
    return added


def difficult_files(path: Path, labels: dict[Path, str]) -> dict[Path, str]:
    """AlexeyAB's `difficult` list: for each valid image, a made-up one whose label file has its difficult boxes."""
    if not any(labels.values()) and not path.exists():
        return {}
    files = {image.with_suffix(".txt"): text for image, text in labels.items()}
    files[path] = as_lines(labels)
    return files


def names_text(project: Path, before: list[str], classes: list[str]) -> str:
    """obj.names, in which a class keeps any name that the user has given it there."""
    lines = (text_of(project / OWN_FILES["names"]) or "").splitlines()
    shown = [line.strip() for line in lines if line.strip()]
    renamed = dict(zip(before, shown)) if len(shown) == len(before) else {}
    return as_lines(renamed.get(name, name) for name in classes)


def data_text(project: Path, homes: list[str], classes: int, keys: list[str], is_coco: bool) -> str:
    """obj.data, with its paths and class count brought up to date, and all else as the user left it.

    Args:
        project: The project's folder.
        homes: The folders that it has been in.
        classes: Their number.
        keys: Those of the lists that it has.
        is_coco: Whether its classes are COCO's.
    """
    path = project / "obj.data"
    existing = text_of(path)
    lines = (existing or MARK).rstrip("\n").split("\n")
    entries = parse(existing or "", path).preamble.entries
    values = {"classes": str(classes)}
    for key in ("names", *keys, "backup"):
        if key not in entries:
            values[key] = own_path(project, OWN_FILES[key])
    if is_coco and not existing:
        values["eval"] = "coco"
    for key, entry in entries.items():
        now = moved(entry.value, homes, project)
        if key != "classes":
            values[key] = own_path(project, Path(now).name) if Path(now).parent == project else now

    for key, value in values.items():
        if key not in entries:
            lines.append(f"{key} = {value}")
        elif value != entries[key].value:
            row = (entries[key].place.line or 1) - 1
            lines[row] = f"{key} = {value} {entries[key].comment}".rstrip()
    return as_lines(lines)
