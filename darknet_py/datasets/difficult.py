"""AlexeyAB's `difficult` list: made-up images, whose label files hold the difficult boxes of the `valid` ones."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from darknet_py.errors import DarknetError, Place
from darknet_py.formats.data import Data, read_list
from darknet_py.formats.labels import find_labels, read_labels
from darknet_py.formats.paths import plain, search_folders
from darknet_py.notices import notice

Entry = tuple[Place, Path]


def difficult_boxes(data: Data) -> dict[str, np.ndarray]:
    """(N, 5) rows of difficult boxes, by the path of each `valid` image that has a file of them."""
    boxes = {}
    for image, entry in _pairs(data):
        file = _label_file(entry)
        if file:
            boxes[str(image)] = read_labels(file).rows
    if not boxes:
        message = "no entry has a label file, so no object counts as difficult."
        notice(message, "no-difficult-labels", data.place("difficult"))
    return boxes


def _pairs(data: Data) -> Iterator[tuple[Path, Entry]]:
    """Images and entries pair by name. Those of one name pair in order, and so do lists with no name in common."""
    images = [image for _, image in _entries(data, "valid")]  # with the missing ones, which keep their positions
    entries = _entries(data, "difficult")
    groups: defaultdict[str, tuple[list[Path], list[Entry]]] = defaultdict(lambda: ([], []))
    for image in images:
        groups[_name(image)][0].append(image)
    for place, path in entries:
        groups[_name(path)][1].append((place, path))
    namesakes = [group for group in groups.values() if all(group)]

    for some_images, some_entries in namesakes or [(images, entries)]:
        if some_images and some_entries and len(some_images) != len(some_entries):
            raise DarknetError(
                f"{data.place('difficult')}: {len(some_entries):,} entries, such as {some_entries[0][1]}, cannot be "
                f"paired with {len(some_images):,} images, such as {some_images[0]}. Name each entry after one image "
                "of `valid`, or give one for each image in the same order."
            )
        yield from zip(some_images, some_entries)


def _entries(data: Data, key: str) -> list[Entry]:
    return [entry for path in data.lists(key) for entry in read_list(path)]


def _name(image: Path) -> str:
    """The stem, less the prefix that AlexeyAB's voc_label_difficult.py gives an entry."""
    return Path(plain(str(image))).stem.removeprefix("difficult_")


def _label_file(entry: Entry) -> Path | None:
    """The entry's image need not exist, so its labels are sought wherever the image would be."""
    place, path = entry
    images = dict.fromkeys(Path(folder, plain(str(path))) for folder in search_folders(place))
    for image in images:
        file = find_labels(image)
        if file:
            return file
    return None
