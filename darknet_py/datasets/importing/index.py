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


def entries_of(
    images: list[Path], root: Path, index: Index, foreign: list[Path]
) -> tuple[dict[Path, Entry], list[Path]]:
    """Each image's entry, and the images that are new. `index` gains those, and follows images that have moved.

    Args:
        images: The dataset's.
        root: Its folder.
        index: The project's.
        foreign: Files among the project's links that have no entry. A new link takes none of their names.
    """
    keys = {image: key_of(image, root) for image in images}
    fingerprints = {image: fingerprint(image) for image in images}
    earlier_keys = _recognised(keys, fingerprints, index)
    entries = {image: index.pop(key) for image, key in earlier_keys.items()}

    taken = Counter(folded(entry.stem) for entry in (*index.values(), *entries.values()))
    known = set(fingerprints.values())  # a run that was stopped may have left copies of the dataset's images
    taken.update(folded(path.stem) for path in foreign if fingerprint(path) not in known)
    new = [image for image in images if image not in entries]
    for image in new:
        entries[image] = Entry(_free_stem(image, taken) + darknet_suffix(image.suffix), "")
    for image, key in keys.items():
        if key in index:  # a deleted image, whose path another has taken
            displaced = index.pop(key)
            index[placeless_key(displaced, image.name)] = displaced
        entries[image].fingerprint = fingerprints[image]
        index[key] = entries[image]
    return {image: entries[image] for image in images}, new


def placeless_key(entry: Entry, file_name: str) -> str:
    """The key of an image that has no path in the dataset."""
    return f":{entry.stem}/{file_name}"


def _recognised(keys: dict[Path, str], fingerprints: dict[Path, str], index: Index) -> dict[Path, str]:
    """The key that each image had. Contents count before paths, since renumbering gives one image another's path."""
    found = {}
    for image, key in keys.items():
        if key in index and index[key].fingerprint == fingerprints[image]:
            found[image] = key
    free = index.keys() - found.values()

    by_clue: dict[tuple[str, str], list[str]] = defaultdict(list)
    for key in sorted(free, reverse=True):
        name = key.rpartition("/")[2]
        by_clue[index[key].fingerprint, name].append(key)
        by_clue[index[key].fingerprint, ""].append(key)

    def take(image: Path, candidates: list[str]) -> None:
        while candidates and image not in found:
            key = candidates.pop()
            if key in free:
                free.remove(key)
                found[image] = key

    others = [image for image in keys if image not in found]
    for image in others:  # moved
        take(image, by_clue[fingerprints[image], image.name])
    for image in others:  # renamed
        take(image, by_clue[fingerprints[image], ""])
    for image in others:
        take(image, [keys[image]])  # retouched or resized
        take(image, by_clue["", image.name])  # an entry from 0.1.1 whose link leads nowhere
    return found


def has_image_of(root: Path, index: Index) -> bool:
    """Whether a folder has any of a project's images in its place."""
    return any((root / key).is_file() and fingerprint(root / key) == entry.fingerprint for key, entry in index.items())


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
