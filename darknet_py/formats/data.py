""".data files, and the names files and image lists that they point to."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from darknet_py._utils import limits
from darknet_py._utils.files import PathLike, legible, read_lines, read_text
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.cfg import Section, parse
from darknet_py.formats.data_yaml import parse_yaml, yaml_names
from darknet_py.formats.folders import walk
from darknet_py.formats.options import AlexeyAB, Factor, Ours, Pjreddie, Positive, TrainingOnly, Unused, read_options
from darknet_py.formats.paths import find, locate, locate_in, output_path, search_folders
from darknet_py.formats.project import follow_project
from darknet_py.images.io import SUFFIXES, undecodable_reason
from darknet_py.notices import notice

HOW_TO_GET = {
    "voc": "`darknet-py data voc` makes the lists that the packaged cfg/voc.data names. Or edit this line.",
    "coco": "`darknet-py data import` turns COCO's json into labels and lists.",
}
ANNOTATION_SUFFIXES = {".txt", ".xml", ".json"}
# What gives away a file that is passed for names by mistake. A lone bracket can be a class, as in reading text.
OTHER_FILES = {
    "a cfg or a .data file": r"\A\[net\]$|^(classes|names|width) *=",
    "json or a list in brackets": r"""\A[\[{][\[{\s]*(["'][^"'\n]+["']|\d+\s*:)""",
    "XML": r"\A<(\?xml|annotations?>)",
    "a TensorFlow label map": r"^item *\{",
    "a file of boxes": r"\A\d+([ \t]+\d*\.\d+){4}",
}


@dataclass(frozen=True)
class DataOptions:
    """Paths stay text until a command needs them, since detection has no use for a missing training list."""

    classes: Positive | None = None
    train: TrainingOnly[str] = ""  # one list or folder, or several with commas between
    train_weights: Ours[TrainingOnly[tuple[Factor, ...]]] = ()  # how many times each list's images count when drawing
    valid: str = ""
    names: str = ""
    labels: str = ""  # a classifier's: the part of a path that marks each class
    difficult: AlexeyAB[str] = ""
    map: str = ""
    leaves: str = ""
    backup: TrainingOnly[str] = "backup"
    results: str = "results"
    eval: str = "voc"
    top: Positive = 1
    saveweights: AlexeyAB[TrainingOnly[Positive | None]] = None
    savelast: AlexeyAB[TrainingOnly[Positive]] = 100
    test: Unused[str] = ""
    tree: Pjreddie[Unused[str]] = ""
    tag: Pjreddie[Unused[int]] = 0


@dataclass(frozen=True)
class Data(DataOptions):
    """A .data file's options, with the place of each, so that the files that they name can be found."""

    section: Section = field(default_factory=lambda: Section("data", Place("the .data file")))

    @property
    def path(self) -> Path:
        return Path(self.section.place.file)

    def place(self, key: str) -> Place:
        """The line that sets a key, or the file alone if none does."""
        return self.section.entries[key].place if key in self.section.entries else Place(self.path)

    def file(self, key: str) -> Path:
        """The file that a key names."""
        return self._find(key, getattr(self, key))

    def lists(self, key: str) -> list[Path]:
        """The lists or folders that a key such as `train` names."""
        value = getattr(self, key)
        if value and locate(value, self.place(key)):  # one name, even if it has a comma
            return [self._find(key, value)]
        parts = value.removesuffix(",").split(",")
        return [self._find(key, part.strip()) for part in parts]

    def folder(self, key: str) -> Path:
        """Where output goes: like Darknet's, it is relative to the working directory."""
        return output_path(getattr(self, key), self.place(key))

    def _find(self, key: str, name: str) -> Path:
        if key in self.section.training_errors:
            raise DarknetError(self.section.training_errors[key])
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
    """Read a .data file. The files that it names are not opened, and need not exist yet."""
    found = find(path)
    config = parse(read_text(found, limits.CFG_BYTES), found)
    if config.sections:
        raise config.sections[0].error("a .data file belongs here, but this is a cfg. Check the order of arguments.")
    section = config.preamble
    section.name = "data"
    section.place = Place(found)
    follow_project(section)
    options = read_options(DataOptions, section)
    if options == DataOptions() and not section.training_errors:
        raise DarknetError(f"{found}: this is not a .data file, which has lines such as `names = obj.names`.")
    section.tell()
    return Data(**vars(options), section=section)


def read_names(path: PathLike, classes: int | None = None) -> list[str]:
    """Read class names: one a line, or those of a data.yaml.

    Args:
        path: The file.
        classes: The network's class count. It decides what a blank line between names means: the line is skipped,
            unless the count fits only with it. Then it is a class, named by its number.

    Returns:
        The name of each class.
    """
    names = read_class_lines(path, classes)
    return [name or str(number) for number, name in enumerate(names)]


def read_class_lines(path: PathLike, classes: int | None = None) -> list[str]:
    """`read_names`, but a class that a blank line stands for is ""."""
    found = find(path)
    text = read_text(found, limits.LABEL_BYTES)
    if found.suffix.lower() in (".yaml", ".yml") or re.search(r"^names *:", text, re.MULTILINE):
        names = yaml_names(parse_yaml(text, found), found)
        if not names:
            raise DarknetError(f"{found}: it has no names. Add a line such as `names: [cat, dog]`.")
        return names

    lines = [legible(line.strip(), Place(found, number)) for number, line in enumerate(text.rstrip().split("\n"), 1)]
    names = [line for line in lines if line]
    _require_names(names, found)
    if len(names) == len(lines):
        return names
    blank = Place(found, lines.index("") + 1)
    if len(lines) == classes:
        message = f"this blank line counts as a class, since that gives the network's {classes}. Write its name here."
        notice(message, "blank-name", blank)
        return lines
    notice("this blank line is skipped. Darknet counts it as a class, and so misnames the rest.", "blank-name", blank)
    return names


def _require_names(lines: list[str], path: Path) -> None:
    """Refuse a file of another kind, whose lines would otherwise become classes."""
    if not lines:
        raise DarknetError(f"{path}: there are no names in it. Write one class a line.")
    if lines[0].lower().startswith(("<!doctype", "<html")):
        raise DarknetError(f"{path}: this is a web page. Download the raw file instead.")
    text = "\n".join(lines)
    for kind, pattern in OTHER_FILES.items():
        if re.search(pattern, text, re.MULTILINE):
            raise DarknetError(f"{path}: a file of one class a line belongs here, but this is {kind}.")
    if all(_split_name(line)[1] in SUFFIXES for line in lines):
        raise DarknetError(f"{path}: a file of one class a line belongs here, but this is a list of images.")
    if path.suffix.lower() in (".csv", ".tsv") and all(re.search(r"[,;\t]", line) for line in lines):
        raise DarknetError(f"{path}: a file of one class a line belongs here, but this table has several columns.")


def images_in(folder: Path) -> list[Path]:
    """The images at any depth of a folder, in order. Those that we cannot decode are left out with a notice."""
    images, others = scan_images(folder)
    tell_undecodable(others)
    return images


def scan_images(folder: Path) -> tuple[list[Path], list[Path]]:
    """A folder's images, and its other files that are no annotations and have no image of the same stem beside them."""
    images = []
    others = []
    for parent, names in walk(folder):
        parts = {name: _split_name(name) for name in names}
        stems = {stem for stem, suffix in parts.values() if suffix in SUFFIXES}
        for name, (stem, suffix) in parts.items():
            if suffix in SUFFIXES:
                images.append(parent / name)
            elif suffix not in ANNOTATION_SUFFIXES and stem not in stems:  # a camera saves a JPEG beside each raw file
                others.append(parent / name)
    return images, others


def tell_undecodable(files: list[Path]) -> None:
    """Give one notice for those of these files that are images in a format that we cannot decode."""
    images = [file for file in files if undecodable_reason(file)]
    if images:
        message = f"this image is left out ({len(images):,} in all): {undecodable_reason(images[0])}."
        notice(message, "undecodable-image", Place(images[0]))


def _split_name(name: str) -> tuple[str, str]:
    stem, suffix = os.path.splitext(name)  # noqa: PTH122 - far quicker than a Path over a large folder
    return stem, suffix.lower()


def read_list(path: PathLike) -> list[tuple[Place, Path]]:
    """The images of a list file or a folder, each with the line that names it. Missing ones are kept as written.

    A line that starts with "#" and names no file is a comment.
    """
    found = find(path)
    if found.is_dir():
        place = Place(found)
        return [(place, image) for image in images_in(found)]

    folders = search_folders(Place(found, 1))
    entries = []
    for place, line in read_lines(found, limits.LIST_BYTES):
        image = locate_in(folders, line)
        if image or not line.startswith("#"):
            entries.append((place, image or Path(line)))
    return entries
