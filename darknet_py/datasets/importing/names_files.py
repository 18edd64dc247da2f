"""Which file names the class numbers of Darknet labels."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from darknet_py._utils import limits
from darknet_py._utils.files import read_text
from darknet_py.datasets.importing.annotations import one_line
from darknet_py.datasets.importing.reading import Dataset
from darknet_py.datasets.importing.source import NAMES_SUFFIXES, YAML_SUFFIXES, Source, suffix_of
from darknet_py.datasets.importing.words import IMAGE_WORDS
from darknet_py.errors import DarknetError
from darknet_py.formats.data import read_names
from darknet_py.notices import Remarks

NAMES_FILES = ("classes.txt", "labels.txt", "names.txt", "obj.names.txt", "class_list.txt", "class_names.txt")
Names = dict[Path, list[str]]  # by file


def is_names_file(path: Path) -> bool:
    return suffix_of(path.name) in NAMES_SUFFIXES or path.name.lower() in NAMES_FILES


def names_files(source: Source, folders: set[Path], count: int | None = None) -> Names:
    """The names files of the dataset, and of label `folders` that lie outside it.

    `count` is the number of classes, if it is stated. It tells whether a blank line stands for a class.
    """
    nearby = [path for folder in sorted(folders) if not source.holds(folder) for path in source.listing(folder).files]
    if source.is_folder:
        nearby += source.side_files(".txt", *NAMES_SUFFIXES, *YAML_SUFFIXES)
    else:
        nearby += [path for folder in sorted(folders) for path in source.listing(folder).files]
    found = {}
    errors = []
    for path in nearby:
        is_yaml = suffix_of(path.name) in YAML_SUFFIXES
        if is_yaml or path.name.lower() == "labels.txt":
            try:
                found[path] = _read(path, count)
            except DarknetError as error:  # most of these are about something else
                if is_yaml and _is_meant_for_names(path):
                    errors.append(error)
        elif is_names_file(path):
            found[path] = _read(path, count)
    if errors and not found:
        raise errors[0]
    return found or {path: _read(path, count) for path in _beside_root(source)}


def _is_meant_for_names(path: Path) -> bool:
    with suppress(DarknetError):
        return re.search(r"^names *:", read_text(path, limits.LABEL_BYTES), re.MULTILINE) is not None
    return False


def _beside_root(source: Source) -> list[Path]:
    """A folder such as `images` or `obj` is only a part of its dataset, whose names lie beside it."""
    is_part = source.is_folder and source.root.name.lower() in (*IMAGE_WORDS, "obj")
    files = source.listing(source.root.parent).files if is_part else []
    return [path for path in files if path.name.lower() in ("obj.names", "classes.txt")]


def _read(path: Path, count: int | None) -> list[str]:
    return [one_line(name) for name in read_names(path, count)]


def names_of_folders(
    folders: set[Path], stated: Names, dataset: Dataset, remarks: Remarks
) -> dict[Path, tuple[Path, list[str]]]:
    """For each folder of labels, the file that names its classes, and those names.

    A file counts if a data.yaml or a .data file states it, or if it lies in the folder or above it. Others count only
    if there is none of these. Two that count and disagree are an error, unless the user's names are those of one.
    """
    source = dataset.source
    count = dataset.lists.stated_class_count
    stated = stated or {path: _read(path, count) for path in dataset.lists.stated_in_data_files("names")}
    found = names_files(source, folders, count)
    if stated:  # a data.yaml that is not the one being read has no say
        found = {path: names for path, names in found.items() if suffix_of(path.name) not in YAML_SUFFIXES}
    by_folder: dict[Path, Names] = defaultdict(dict)
    for path, names in found.items():
        by_folder[path.parent][path] = names
    distinct = {path: list(names) for names, path in {tuple(names): path for path, names in found.items()}.items()}

    chosen = {}
    for folder in sorted(folders):
        near = {path: names for above in (folder, *folder.parents) for path, names in by_folder.get(above, {}).items()}
        if stated:
            # Other spellings do no harm, but a name with another number does. A file that the user named has its way.
            near = {path: names for path, names in near.items() if source.is_folder and _renumbers(names, stated)}
        if candidates := (stated | near) or distinct:
            chosen[folder] = _agreed(candidates, list(dataset.names), folder)

    taken = {tuple(names) for _, names in chosen.values()}
    for path, names in found.items():
        if tuple(names) not in taken:
            remarks.add("files with other class names are passed over", "unused-names", path)
    return {folder: (path, _distinct(names)) for folder, (path, names) in chosen.items()}


def _renumbers(names: list[str], stated: Names) -> bool:
    numbers = {name: number for own in stated.values() for number, name in enumerate(own)}
    return names not in stated.values() and any(
        numbers.get(name, number) != number for number, name in enumerate(names)
    )


def _agreed(candidates: Names, given: list[str], folder: Path) -> tuple[Path, list[str]]:
    """The longest of lists that start alike, as when classes were added later."""
    longest = max(candidates, key=lambda path: len(candidates[path]))
    other = next((path for path, names in candidates.items() if names != candidates[longest][: len(names)]), None)
    if other is None:
        return longest, candidates[longest]

    conflict = f"{longest} and {other} name the classes differently."
    picked = [path for path, names in candidates.items() if names == given]
    if not picked:
        raise DarknetError(f"{conflict} Remove the wrong one, or give the right one with --names.")
    # The same names in another order may be the order that the user wants, and not that of the labels.
    reordered = [path for path, names in candidates.items() if names != given and sorted(names) == sorted(given)]

    def nearness(paths: list[Path]) -> int:
        return max(len(path.parts) if folder.is_relative_to(path.parent) else 0 for path in paths)

    if reordered and nearness(reordered) >= nearness(picked):
        raise DarknetError(
            f"{picked[0]} and {reordered[0]} have the classes in different orders, and either may be that of the "
            "labels. Keep only the labels' own in the dataset. A file for --names can lie anywhere else."
        )
    return picked[0], given


def _distinct(names: list[str]) -> list[str]:
    """Classes go by name from here on, so two of one name become `crane` and `crane (2)`."""
    seen: Counter[str] = Counter()
    found = []
    for name in names:
        seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return found
