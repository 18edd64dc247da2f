"""splits.json: every image that a project has ever had, so that none changes its split."""

import json
import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import xxhash

from darknet_py._utils import limits
from darknet_py._utils.files import explained, read_text
from darknet_py.datasets.importing.annotations import one_line
from darknet_py.datasets.importing.source import folded
from darknet_py.datasets.importing.words import Split
from darknet_py.errors import DarknetError

INDEX = "splits.json"
# AlexeyAB's Darknet finds no label for an image with any other suffix. Decoders go by the contents.
DARKNET_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".tiff"}
STAND_INS = {".tif": ".tiff", ".pgm": ".ppm", ".pnm": ".ppm"}
SAMPLE_BYTES = 4096


@dataclass(slots=True)
class Entry:
    name: str  # of its link
    fingerprint: str  # by which the image is known after it has been moved or renamed
    split: Split | None = None  # None while the dataset's own lists leave it out
    listed: bool = False  # it was written into its split's list
    removed: bool = False  # the user has taken it off that list
    labels: str = ""  # the digest of the label file that was written, which shows an edit

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0]


Index = dict[str, Entry]  # by the image's path from the dataset's folder


def read_index(project: Path) -> Index | None:
    path = project / INDEX
    if not path.is_file():
        return None
    try:
        return {key: Entry(*values) for key, values in json.loads(read_text(path, limits.LIST_BYTES)).items()}
    except (ValueError, TypeError, AttributeError):
        raise DarknetError(f"{path}: this file is damaged. Remove it, and it will be made from the lists.") from None


def index_text(index: Index) -> str:
    """One image a line."""
    lines = []
    for key, entry in index.items():
        values = [entry.name, entry.fingerprint, entry.split, entry.listed, entry.removed, entry.labels]
        lines.append(f"{json.dumps(key)}: {json.dumps(values)}")
    return "{\n" + ",\n".join(lines) + "\n}\n"


def digest(text: str) -> str:
    """Of a label file, whatever its line ends have become in a checkout on Windows."""
    return xxhash.xxh3_64_hexdigest(" ".join(text.split()).encode())


def fingerprint(image: Path) -> str:
    """A digest of the file's size, start, middle and end. Reading all of it would take minutes for a large dataset."""
    with explained(image, "read it"), image.open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        found = xxhash.xxh3_64(seed=size)
        for start in (0, size // 2, max(size - SAMPLE_BYTES, 0)):
            file.seek(start)
            found.update(file.read(SAMPLE_BYTES))
    return found.hexdigest()


def key_of(image: Path, root: Path) -> str:
    depth = len(root.parts)
    if image.parts[:depth] == root.parts:
        return "/".join(image.parts[depth:])
    return relative(image, root)


def relative(path: Path, start: Path) -> str:
    """A path from `start` with forward slashes, or an absolute one if it is on another of Windows' drives."""
    try:
        return os.path.relpath(path, start).replace(os.sep, "/")
    except ValueError:
        return path.as_posix()


def entries_of(images: list[Path], root: Path, index: Index) -> tuple[dict[Path, Entry], list[Path]]:
    """Each image's entry, and the images that are new. `index` gains those, and follows images that have moved."""
    keys = {image: key_of(image, root) for image in images}
    present = set(keys.values())
    gone: dict[tuple[str, str], list[str]] = defaultdict(list)
    for key, entry in index.items():
        if key not in present:
            name = key.rpartition("/")[2]
            gone[entry.fingerprint, name].append(key)
            gone[entry.fingerprint, ""].append(key)
    unknown = {image: fingerprint(image) for image, key in keys.items() if key not in index}

    def take_over(image: Path, clue: tuple[str, str]) -> None:
        earlier = gone.get(clue, [])
        while earlier and keys[image] not in index:
            if (key := earlier.pop()) in index:
                index[keys[image]] = index.pop(key)
                index[keys[image]].fingerprint = unknown[image]

    for image, own in unknown.items():
        take_over(image, (own, image.name))
    for image, own in unknown.items():
        take_over(image, (own, ""))
        take_over(image, ("", image.name))  # an entry from 0.1.1 whose link leads nowhere

    new = [image for image in unknown if keys[image] not in index]
    taken = Counter(folded(entry.stem) for entry in index.values())
    for image in new:
        index[keys[image]] = Entry(_free_stem(image, taken) + darknet_suffix(image.suffix), unknown[image])
    return {image: index[key] for image, key in keys.items()}, new


def _free_stem(image: Path, taken: Counter[str]) -> str:
    """a.jpg and a.png, or a.jpg in two folders, would share a label file. So the second becomes a-2."""
    base = one_line(image.stem) or "image"
    stem = base
    while taken[folded(stem)]:
        taken[folded(base)] += 1
        stem = f"{base}-{taken[folded(base)]}"
    taken[folded(stem)] += 1
    return stem


def darknet_suffix(suffix: str) -> str:
    lower = suffix.lower()
    if lower in DARKNET_SUFFIXES:
        return suffix if suffix.isupper() else lower
    return STAND_INS.get(lower, ".jpg")
