"""The labelled images that a .data file lists, read and checked once, for training and scoring alike."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from darknet_py.errors import DarknetError, Place, Report, refuse
from darknet_py.formats.data import Data, read_list, read_names
from darknet_py.formats.labels import find_labels, label_candidates, read_labels
from darknet_py.notices import Remarks, notice

NO_ROWS = np.zeros((0, 5), np.float32)
MISSING_SHARE = 0.25


@dataclass(frozen=True)
class Samples:
    """Images and their labels. Rows are class, centre x, centre y, width, height; a classifier's boxes are zero."""

    paths: list[str]
    rows: np.ndarray  # of all images, end to end
    starts: np.ndarray  # where each image's rows begin, and lastly their number
    weights: np.ndarray  # how likely each image is to be drawn, relative to the others

    @classmethod
    def of(cls, paths: Iterable[Path | str], labels: Sequence[np.ndarray], weights: Sequence[float]) -> "Samples":
        starts = np.cumsum([0, *map(len, labels)])
        return cls(list(map(str, paths)), np.concatenate([NO_ROWS, *labels]), starts, np.array(weights, float))

    def __len__(self) -> int:
        return len(self.paths)

    def labels(self, index: int) -> np.ndarray:
        return self.rows[self.starts[index] : self.starts[index + 1]]


def listed_images(data: Data, key: str, report: Report = refuse) -> tuple[list[Path], list[float]]:
    """The images that exist among those listed under `key`, and the sampling weight of each."""
    lists = data.lists(key)
    weights = data.train_weights if key == "train" and data.train_weights else [1.0] * len(lists)
    if len(weights) != len(lists):
        raise DarknetError(f"{data.place('train_weights')}: give one weight for each of the {len(lists)} train lists.")
    images, image_weights = [], []
    for path, weight in zip(lists, weights):
        entries = read_list(path)
        if not entries:
            report(DarknetError(f"{path}: there are no images in it. List one a line."))
        missing = []
        for place, image in entries:
            if os.path.isfile(image):  # noqa: PTH113 - Path.is_file raises for a name that is too long
                images.append(image)
                image_weights.append(weight)
            else:
                missing.append(f"{place}: there is no image {image}, from the working directory or near the list.")
        # Labelling tools keep deleted images in their lists. Many missing ones are a wrong path or a bad copy.
        if report is refuse and 0 < len(missing) <= MISSING_SHARE * len(entries):
            notice(f"{missing[0]} {len(missing):,} of the {len(entries):,} are missing, and are left out.")
            continue
        for message in missing:
            report(DarknetError(message))
    return images, image_weights


def box_samples(data: Data, key: str, classes: int, whole_image_classes: int = 0, report: Report = refuse) -> Samples:
    """A detector's samples. Boxes must have one of `classes`, and all-zero boxes one of `whole_image_classes`.

    `report` gets each error. By default the first is raised; `check` collects them and goes on.
    """
    images, weights = listed_images(data, key, report)
    labels, missing = [], []
    remarks = Remarks()
    for image in images:
        rows = NO_ROWS
        try:
            if file := find_labels(image):
                rows, places, mended = read_labels(file)
                for remark, place in mended:
                    remarks.add(remark, place)
                check_classes(rows, places, classes, whole_image_classes)
            else:
                missing.append(image)
        except DarknetError as error:
            report(error)
        labels.append(rows)

    remarks.tell()
    if missing:
        looked = " or ".join(map(str, label_candidates(missing[0])))
        if len(missing) == len(images):
            report(
                DarknetError(f"{data.place(key)}: no image has a label file. That of {missing[0]} should be {looked}.")
            )
        else:
            notice(
                f"{len(missing):,} of {len(images):,} {key} images have no label file, and count as background. "
                f"The first is {missing[0]}: add {looked}, empty if it shows nothing."
            )
    return Samples.of(images, labels, weights)


def check_classes(rows: np.ndarray, places: list[Place], classes: int, whole_image_classes: int) -> None:
    for (label, _, _, width, _), place in zip(rows.tolist(), places):
        count = classes if width else whole_image_classes
        if not count:
            raise DarknetError(f"{place}: an all-zero box labels the whole image, which needs a head with a tree.")
        if label >= count:
            raise DarknetError(
                f"{place}: the label has class {label:g}, but the network has only {count} (0 to {count - 1}). "
                "Raise classes in the cfg, with the filters before each head, or correct the label."
            )


def class_labels(data: Data) -> list[str]:
    """What marks each of a classifier's classes in a path: the `labels` file, the names, or the folders of `train`."""
    if data.labels or data.names:
        return read_names(data.file("labels" if data.labels else "names"))
    folder = data.lists("train" if data.train else "valid")[0]
    if not folder.is_dir():
        raise DarknetError(f"{data.path}: add a `labels` line, or name a folder that holds one folder for each class.")
    return sorted(path.name for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))


def class_samples(data: Data, key: str, classes: int, report: Report = refuse) -> Samples:
    """A classifier's samples. An image's folder decides, or else its file name, or else the folders above."""
    labels = class_labels(data)
    if len(labels) > classes:
        raise DarknetError(f"{data.path}: there are {len(labels)} labels, but the network has only {classes} outputs.")
    numbers = {label: number for number, label in enumerate(labels)}
    if len(numbers) < len(labels):
        twice = Counter(labels).most_common(1)[0][0]
        raise DarknetError(f"{data.path}: two classes have the label '{twice}'. Give each its own in a labels file.")
    lengths = sorted({len(label) for label in labels})

    def mentioned(text: str) -> set[str]:
        found = {
            part for n in lengths for start in range(len(text) - n + 1) if (part := text[start : start + n]) in numbers
        }
        return {label for label in found if not any(label in other for other in found - {label})}  # "cat" in "cattle"

    def label_of(image: Path) -> int:
        if image.parent.name in numbers:
            return numbers[image.parent.name]
        words = {word for word in re.split(r"[\W_]+", image.stem) if word in numbers}
        found = (
            words if len(words) == 1 else next(filter(None, map(mentioned, [image.stem, *image.parts[-2::-1]])), set())
        )
        if len(found) != 1:
            named = f"the labels {', '.join(sorted(found))}" if found else "no label"
            report(DarknetError(f"{image}: its path holds {named}. Put it in a folder that is named after its class."))
        return numbers[min(found)] if found else 0

    images, weights = listed_images(data, key, report)
    rows = np.zeros((len(images), 1, 5), np.float32)
    rows[:, 0, 0] = [label_of(image) for image in images]
    return Samples.of(images, list(rows), weights)
