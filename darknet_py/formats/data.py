""".data files, and the names files and image lists that they point to."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from darknet_py._utils import limits
from darknet_py._utils.files import PathLike, read_lines, read_text
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.cfg import Section, parse
from darknet_py.formats.options import AlexeyAB, Factor, Ours, Pjreddie, Positive, Unused, read_options
from darknet_py.formats.paths import find, locate, locate_in, plain, search_folders
from darknet_py.images.io import SUFFIXES
from darknet_py.notices import notice

HOW_TO_GET = {
    "voc": "`darknet-py data voc` makes the lists that the packaged cfg/voc.data names. Or edit this line.",
    "coco": "`darknet-py data import` turns COCO's json into labels and lists.",
}


@dataclass(frozen=True)
class DataOptions:
    """Paths stay text until a command needs them, since detection has no use for a missing training list."""

    classes: Positive | None = None
    train: str = ""  # one list or folder, or several with commas between
    train_weights: Ours[tuple[Factor, ...]] = ()  # how many times each list's images count when drawing
    valid: str = ""
    names: str = ""
    labels: str = ""  # a classifier's: the part of a path that marks each class
    difficult: AlexeyAB[str] = ""
    map: str = ""
    leaves: str = ""
    backup: str = "backup"
    results: str = "results"
    eval: str = "voc"
    top: Positive = 1
    saveweights: AlexeyAB[Positive | None] = None
    savelast: AlexeyAB[Positive] = 100
    test: Unused[str] = ""
    tree: Pjreddie[Unused[str]] = ""
    tag: Pjreddie[Unused[int]] = 0


@dataclass(frozen=True)
class Data(DataOptions):
    section: Section = field(default_factory=lambda: Section("data", Place("the .data file")))

    @property
    def path(self) -> Path:
        return Path(self.section.place.file)

    def place(self, key: str) -> Place:
        return self.section.entries[key].place if key in self.section.entries else Place(self.path)

    def file(self, key: str) -> Path:
        """The file that a key names."""
        return self._find(key, getattr(self, key))

    def lists(self, key: str) -> list[Path]:
        """The lists or folders that a key such as `train` names."""
        value = getattr(self, key)
        parts = [value] if value and locate(value, self.place(key)) else value.removesuffix(",").split(",")
        return [self._find(key, part.strip()) for part in parts]

    def folder(self, key: str) -> Path:
        """Where output goes: like Darknet's, it is relative to the working directory."""
        return Path(plain(getattr(self, key)))

    def _find(self, key: str, name: str) -> Path:
        if not name:
            raise DarknetError(f"{self.path}: it has no {key} line. Add one, such as `{key} = data/{key}.txt`.")
        try:
            return find(name, self.place(key))
        except DarknetError as error:
            if key not in ("train", "valid"):
                raise
            remedy = HOW_TO_GET.get(self.path.stem, "It should list one image a line; `darknet-py new` can make it.")
            raise DarknetError(f"{error} {remedy}") from None


def read_data(path: PathLike) -> Data:
    found = find(path)
    config = parse(read_text(found, limits.CFG_BYTES), found)
    if config.sections:
        raise config.sections[0].error("a .data file belongs here, but this is a cfg. Check the order of arguments.")
    section = config.preamble
    section.name, section.place = "data", Place(found)
    options = read_options(DataOptions, section)
    if options == DataOptions():
        raise DarknetError(f"{found}: this is not a .data file, which has lines such as `names = obj.names`.")
    section.tell()
    return Data(**vars(options), section=section)


def read_names(path: PathLike) -> list[str]:
    """One class a line."""
    lines = list(read_lines(find(path), limits.LABEL_BYTES))
    if not lines:
        raise DarknetError(f"{path}: there are no names in it. Write one class a line.")
    if lines[0][1].lower().startswith(("<!doctype", "<html")):
        raise DarknetError(f"{lines[0][0]}: this is a web page. Download the raw file instead.")
    if lines[0][1] == "[net]" or any(re.match(r"(classes|names|width)\s*=", name) for _, name in lines):
        raise DarknetError(f"{path}: a file of one class a line belongs here, but this is a cfg or a .data file.")
    if gap := next((place for index, (place, _) in enumerate(lines, 1) if place.line != index), None):
        notice(
            f"{gap}: we skip the blank line before this name. Darknet counts it as a class, and so misnames the rest."
        )
    return [name for _, name in lines]


def images_in(folder: Path) -> list[Path]:
    """The images at any depth of a folder, in order, leaving out hidden files."""
    found = []
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [
            Path(parent, name) for name in sorted(files) if name[0] != "." and Path(name).suffix.lower() in SUFFIXES
        ]
    return found


def read_list(path: PathLike) -> list[tuple[Place, Path]]:
    """The images of a list file or a folder, each with the line that names it. Missing ones are kept as written.

    A line that starts with "#" and names no file is a comment.
    """
    found = find(path)
    if found.is_dir():
        return [(Place(found), image) for image in images_in(found)]
    folders, lines = search_folders(Place(found, 1)), read_lines(found, limits.LIST_BYTES)
    located = ((place, line, locate_in(folders, line)) for place, line in lines)
    return [(place, image or Path(line)) for place, line, image in located if image or not line.startswith("#")]
