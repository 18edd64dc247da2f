"""source.json: what a project was made from, so that it can follow its dataset and be moved."""

import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from darknet_py._utils import limits
from darknet_py._utils.files import explained, read_text
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import Section

MARK = "# Written by `darknet-py data import`."  # how a project's obj.data starts
RECORD = "source.json"
VERSION_KEY = "darknet_py_project"
VERSION = 1
OWN_FILES = {  # by their keys in obj.data
    "names": "obj.names",
    "train": "train.txt",
    "valid": "valid.txt",
    "test": "test.txt",
    "difficult": "difficult.txt",
    "backup": "backup",
}


@dataclass
class Record:
    """A place is given as a list of paths to try: one from the project, which survives a move, then an absolute one."""

    source: list[str]
    images: list[str] = field(default_factory=list)  # if the user named their folder
    format: str = ""
    format_asked: bool = False
    classes: list[str] = field(default_factory=list)  # as the dataset calls them; obj.names may call them otherwise
    classes_chosen: bool = False  # by the user, so that other classes are left out
    valid_share: float = 0.2
    seed: int = 0
    resplit: bool = False
    homes: list[str] = field(default_factory=list)  # every folder that the project has been in
    model: dict[str, Any] = field(default_factory=dict)  # what `new` made the cfg from

    def text(self) -> str:
        return json.dumps({VERSION_KEY: VERSION, **asdict(self)}, indent=1) + "\n"


def read_record(folder: Path) -> Record | None:
    """None if the folder is no project, or one from 0.1.1."""
    path = folder / RECORD
    if not _starts_with(path, VERSION_KEY):
        return None
    text = read_text(path, limits.LIST_BYTES)
    try:
        values = json.loads(text)
        if values.pop(VERSION_KEY) != VERSION:
            raise DarknetError(f"{path}: a newer darknet-py made this project. Upgrade to open it.")
        return Record(**values)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise DarknetError(f"{path}: this file is damaged. Remove it, and run `darknet-py new` again.") from None


def has_mark(path: Path) -> bool:
    """Whether this is a .data file that an import wrote."""
    return _starts_with(path, MARK)


def _starts_with(path: Path, words: str) -> bool:
    """Whether a file has these words near its start. A stranger's file of the same name may be of any size."""
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises in a folder that is closed to us
        return False
    with explained(path, "read it"), path.open("rb") as file:
        return words.encode() in file.read(100)


def is_project(folder: Path) -> bool:
    return has_mark(folder / "obj.data") or read_record(folder) is not None


def own_path(folder: Path, name: str) -> str:
    """How obj.data names one of the project's files.

    Darknet drops the spaces from a value. So in a folder whose path has any, names are bare, and it is run from there.
    """
    return name if re.search(r"\s", str(folder)) else str(folder / name)


def project_of(data_file: Path) -> tuple[Path, Record] | None:
    """The folder and the record of the project that a .data file lies in."""
    folder = data_file.resolve().parent
    record = read_record(folder)
    return (folder, record) if record else None


def follow_project(section: Section) -> None:
    """Point the paths in a project's .data file at the folder that it is in now, which a move or a copy changes."""
    data_file = Path(section.place.file)
    project = project_of(data_file)
    if project:
        folder, record = project
        homes = record.homes
    elif data_file.name == "obj.data" and has_mark(data_file):
        folder = data_file.resolve().parent
        homes = _older_homes(section)
    else:
        return
    for key, entry in section.entries.items():
        section.entries[key] = entry._replace(value=moved(entry.value, homes, folder))


def _older_homes(section: Section) -> list[str]:
    """A project from 0.1.1 has no record. It was made in the folder that obj.data gives for all of its own files."""
    homes = set()
    for key in ("names", "train"):
        value = section.entries[key].value if key in section.entries else ""
        homes.add(re.sub(rf"[\\/]{re.escape(OWN_FILES[key])}$", "", value))
    return list(homes) if len(homes) == 1 and all(homes) else []


def moved(value: str, homes: list[str], folder: Path) -> str:
    """A value of obj.data, with the project's earlier folders replaced by its present one."""
    if value in OWN_FILES.values():
        return str(folder / value)
    longest_first = sorted({*homes, str(folder)}, key=len, reverse=True)
    earlier = "|".join(map(re.escape, longest_first))
    return re.sub(rf"(?<![^\s,])({earlier})[\\/]", lambda _: f"{folder}{os.sep}", value)
