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
        self._beginnings = {words[:length] for words in self._labels for length in range(1, len(words) + 1)}

    def find(self, name: str) -> set[str]:
        """The labels in a name. One that lies inside a longer one does not count: `no_helmet` holds no `helmet`."""
        words = _words(name)
        found: set[str] = set()
        covered = 0  # the words before this one lie in, or before, a label that was found
        for start in range(len(words)):
            end = self._longest_label(words, start)
            if end > covered:
                covered = end
                alike = self._labels[words[start:end]]  # several, if labels differ only in case or separators
                found.update([label for label in alike if label in name] or alike)
        return found

    def _longest_label(self, words: Words, start: int) -> int:
        """Where the longest label that begins at word `start` ends, or 0 if none begins there."""
        longest = 0
        for end in range(start + 1, len(words) + 1):
            if words[start:end] not in self._beginnings:
                break
            if words[start:end] in self._labels:
                longest = end
        return longest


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
    shared = os.path.commonprefix([image.parts[:-1] for image in images])  # noqa: RUF071 - of parts

    @cache
    def held_by(folders: tuple[str, ...]) -> set[str]:
        """The labels in the last of these folders that holds any."""
        if not folders:
            return set()
        return finder.find(folders[-1]) or held_by(folders[:-1])

    def own_labels(image: Path) -> set[str]:
        folders = image.parts[:-1]
        if folders and folders[-1] in numbers:
            return {folders[-1]}
        own_folders = folders[len(shared) :]
        found = finder.find(image.stem) or held_by(own_folders)
        class_folders = [folder for folder in own_folders if folder in numbers]
        return found.union(class_folders[-1:])

    labels_found = [own_labels(image) for image in images]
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
