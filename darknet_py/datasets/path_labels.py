"""A classifier's labels, which are written in the paths of its images."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from darknet_py.errors import DarknetError, Report

# A run of letters, a run of digits, or one sign that does not merely separate words.
WORD = re.compile(r"[^\W\d_]+|\d+|[^\w\s./\\-]")
Words = tuple[str, ...]


class LabelFinder:
    """Finds labels in a name, as whole words, at a cost that does not grow with the number of labels."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels: defaultdict[Words, list[str]] = defaultdict(list)
        for label in labels:
            self._labels[_words(label)].append(label)
        lengths: defaultdict[str, set[int]] = defaultdict(set)
        for words in filter(None, self._labels):
            lengths[words[0]].add(len(words))
        # How many words the labels that begin with each word have, most first.
        self._lengths = {word: sorted(counts, reverse=True) for word, counts in lengths.items()}

    def find(self, name: str) -> set[str]:
        """The labels in a name. One that lies inside a longer one does not count: `no_helmet` holds no `helmet`."""
        words = _words(name)
        found: set[str] = set()
        covered = 0  # the words before this one lie in, or before, a label that was found
        for start, word in enumerate(words):
            for length in self._lengths.get(word, ()):
                end = start + length
                alike = self._labels.get(words[start:end])  # several, if labels differ only in case or separators
                if alike and covered < end <= len(words):
                    covered = end
                    spelled_so = [label for label in alike if label in name]
                    found.update(spelled_so or alike)
        return found


def _words(name: str) -> Words:
    return tuple(WORD.findall(unicodedata.normalize("NFC", name).casefold()))  # macOS stores accents apart


def classes_of(images: Sequence[Path], labels: Sequence[str], report: Report) -> list[int]:
    """The class of each image. `report` gets an error for each path that holds no label, or several.

    A folder that is named exactly after a label decides for the images directly in it. Otherwise the file's name
    decides, or else the nearest folder that holds a label; but not against a folder that is named after another.
    The folders that all images share, such as /home/cat, count only if no image has another label.
    """
    numbers = {label: number for number, label in enumerate(labels) if label}
    finder = LabelFinder(list(numbers))
    folders = [os.path.dirname(image) for image in images]  # noqa: PTH120 - far quicker than Path.parent
    folder_parts = {folder: Path(folder).parts for folder in set(folders)}
    shared = os.path.commonprefix(list(folder_parts.values()))  # noqa: RUF071 - of parts, not of characters

    @cache
    def held_by(parts: tuple[str, ...]) -> set[str]:
        """The labels in the last of these folder names that holds any."""
        if not parts:
            return set()
        return finder.find(parts[-1]) or held_by(parts[:-1])

    def own_labels(image: Path, parts: tuple[str, ...]) -> set[str]:
        if parts and parts[-1] in numbers:
            return {parts[-1]}
        own_parts = parts[len(shared) :]
        found = finder.find(image.stem) or held_by(own_parts)
        for part in reversed(own_parts):
            if part in numbers:
                return found | {part}
        return found

    labels_found = [own_labels(image, folder_parts[folder]) for image, folder in zip(images, folders)]
    shared_labels = held_by(tuple(shared))
    if all(found <= shared_labels for found in labels_found):
        labels_found = [found or shared_labels for found in labels_found]

    classes = []
    for image, found in zip(images, labels_found):
        if len(found) != 1:
            held = f"the labels {', '.join(sorted(found))}" if found else "no label as a whole word"
            message = f"{image}: its path holds {held}. Put it in a folder that is named after its class."
            report(DarknetError(message, "several-labels" if found else "no-label"))
        classes.append(numbers[min(found)] if found else 0)
    return classes
