"""The labelled images that a .data file lists. Training, scoring, `check` and anchors all read them here."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from darknet_py import official
from darknet_py.datasets.difficult import difficult_boxes
from darknet_py.datasets.importing import up_to_date
from darknet_py.datasets.lists import listed_images
from darknet_py.datasets.path_labels import classes_of
from darknet_py.errors import DarknetError, Place, Report, refuse
from darknet_py.formats.data import Data, read_class_lines
from darknet_py.formats.labels import Labels, find_labels, label_candidates, read_labels
from darknet_py.formats.trees import read_map
from darknet_py.model_info import ModelInfo
from darknet_py.notices import Remarks, notice

if TYPE_CHECKING:
    from darknet_py.network import Network

NO_ROWS = np.zeros((0, 5), np.float32)


@dataclass(frozen=True)
class Samples:
    """Images and their labels.

    Attributes:
        paths: The images.
        rows: (N, 5) class, centre x, centre y, width and height, for all images end to end. Boxes are relative to
            the image. An all-zero box labels the whole image, as each of a classifier's rows does.
        starts: (images + 1,) where each image's rows begin, and lastly their number.
        weights: (images,) how likely each image is to be drawn in training, relative to the others.
        difficult: By path, the rows of the boxes that scoring ignores.
    """

    paths: list[str]
    rows: np.ndarray
    starts: np.ndarray
    weights: np.ndarray
    difficult: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, paths: Iterable[Path | str], labels: Sequence[np.ndarray], weights: Sequence[float]) -> "Samples":
        """Make samples from each image's path, (N, 5) rows and weight."""
        rows = np.concatenate([NO_ROWS, *labels])
        starts = np.cumsum([0, *map(len, labels)])
        return cls(list(map(str, paths)), rows, starts, np.array(weights, float))

    def __len__(self) -> int:
        return len(self.paths)

    def labels(self, index: int) -> np.ndarray:
        """The (N, 5) rows of one image."""
        return self.rows[self.starts[index] : self.starts[index + 1]]


def has_box(rows: np.ndarray) -> np.ndarray:
    """An (N,) mask of the (N, 5) rows that are boxes, and not labels of a whole image."""
    return rows[:, 3] > 0


def read_samples(
    data: Data, key: str, model: "Network | ModelInfo", report: Report = refuse, every_notice: bool = False
) -> Samples:
    """Read the images that a .data file lists, with labels that are checked against a model.

    Args:
        data: The .data file.
        key: "train" or "valid". Labels of `valid` are only scored, so they may be of whole images, and follow the
            .data file's `map` if it has one.
        model: The network, or the `info` of a `Detector` or `Classifier`.
        report: Gets each error. By default the first is raised; `check` collects them and goes on.
        every_notice: Give a notice for each image or line, and not one for each kind of problem.

    Returns:
        The images that exist, and their labels.
    """
    detects = model.detects if isinstance(model, ModelInfo) else bool(model.box_heads)
    if not detects:
        return class_samples(data, key, model.classes, report, every_notice)

    box_classes = whole_image_classes = model.classes
    if key == "valid" and data.map:
        box_classes = len(read_map(official.data_file(data, "map"), model.classes))
    elif key != "valid" and not isinstance(model, ModelInfo):
        box_classes = min(head.box_classes for head in model.box_heads)
        if not getattr(model.box_heads[-1], "tree", None):
            whole_image_classes = 0
    return box_samples(data, key, box_classes, whole_image_classes, report, every_notice)


def box_samples(
    data: Data,
    key: str,
    classes: int,
    whole_image_classes: int = 0,
    report: Report = refuse,
    every_notice: bool = False,
) -> Samples:
    """`read_samples` for a detector. Boxes must have one of `classes`, and all-zero ones of `whole_image_classes`."""
    data = up_to_date(data)
    images, weights = listed_images(data, key, report, every_notice)
    mapped = key == "valid" and bool(data.map)
    rows = []
    unlabelled = []
    remarks = Remarks()
    for image in images:
        labels = Labels(NO_ROWS, [], [])
        try:
            file = find_labels(image)
            if file:
                labels = read_labels(file, report)
            else:
                unlabelled.append(image)
        except DarknetError as error:
            report(error)
        _check_classes(labels, classes, whole_image_classes, mapped, report)
        rows.append(labels.rows)
        for remark, place in labels.remarks:
            if every_notice:
                notice(f"{remark}.", remark.kind, place)
            else:
                remarks.add(remark.message, remark.kind, place)
    remarks.tell()
    if unlabelled:
        _tell_unlabelled(data, key, unlabelled, len(images), report, every_notice)

    samples = Samples.of(images, rows, weights)
    if key == "valid" and data.difficult:
        try:
            samples = replace(samples, difficult=difficult_boxes(data))
        except DarknetError as error:
            report(error)
    return samples


def _check_classes(labels: Labels, classes: int, whole_image_classes: int, mapped: bool, report: Report) -> None:
    for (label, _, _, width, _), place in zip(labels.rows.tolist(), labels.places):
        count = classes if width else whole_image_classes
        if label < count:
            continue
        if not count:
            message = f"{place}: an all-zero box labels the whole image, which needs a head with a tree."
            report(DarknetError(message, "whole-image-label"))
        elif width and mapped:
            message = (
                f"{place}: a label has class {label:g}, but the map has {count} lines. "
                "Remove `map` from the .data file if the labels use the network's own class numbers."
            )
            report(DarknetError(message, "class-outside-map"))
        else:
            message = (
                f"{place}: the label has class {label:g}, but the network has only {count} (0 to {count - 1}). "
                "Raise classes in the cfg, with the filters before each head, or correct the label."
            )
            report(DarknetError(message, "class-outside-network"))


def _tell_unlabelled(
    data: Data, key: str, unlabelled: list[Path], images: int, report: Report, every_notice: bool
) -> None:
    first = unlabelled[0]
    expected = " or ".join(map(str, label_candidates(first)))
    if len(unlabelled) == images:
        message = f"{data.place(key)}: no image has a label file. That of {first} should be {expected}."
        report(DarknetError(message, "no-label-files"))
    elif every_notice:
        for image in unlabelled:
            file = label_candidates(image)[0]
            message = f"it has no label file, and counts as background. Add {file}, empty if it shows nothing."
            notice(message, "no-label-file", Place(image))
    else:
        message = (
            f"{len(unlabelled):,} of {images:,} {key} images have no label file, and count as background. "
            f"The first is {first}: add {expected}, empty if it shows nothing."
        )
        notice(message, "no-label-file", data.place(key))


def class_labels(data: Data, classes: int | None = None) -> list[str]:
    """What marks each of a classifier's classes in a path: the `labels` file, the names, or the folders of `train`.

    `classes` is that of `read_names`. A class that a blank line stands for has the label "".
    """
    if data.labels or data.names:
        file = official.data_file(data, "labels" if data.labels else "names")
        return read_class_lines(file, classes or data.classes)
    folder = data.lists("train" if data.train else "valid")[0]
    if not folder.is_dir():
        raise DarknetError(f"{data.path}: add a `labels` line, or name a folder that holds one folder for each class.")
    return sorted(path.name for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))


def class_samples(data: Data, key: str, classes: int, report: Report = refuse, every_notice: bool = False) -> Samples:
    """`read_samples` for a classifier with that many outputs. Each image has one row, with an all-zero box."""
    labels = class_labels(data, classes)
    if len(labels) > classes:
        raise DarknetError(f"{data.path}: there are {len(labels)} labels, but the network has only {classes} outputs.")
    for label, count in Counter(labels).items():
        if label and count > 1:
            raise DarknetError(
                f"{data.path}: two classes have the label '{label}'. Give each its own in a labels file."
            )

    images, weights = listed_images(data, key, report, every_notice)
    rows = np.zeros((len(images), 5), np.float32)
    rows[:, 0] = classes_of(images, labels, report)
    starts = np.arange(len(images) + 1)
    return Samples(list(map(str, images)), rows, starts, np.array(weights, float))
