"""What every way of scoring starts from: a .data file's `valid` images, their classes and their truths."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from tqdm import tqdm

from darknet_py._utils.files import PathLike
from darknet_py.datasets.samples import NO_ROWS, Samples, box_samples, listed_images
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.data import Data, read_data, read_list
from darknet_py.formats.labels import find_labels, read_labels
from darknet_py.formats.paths import plain, search_folders
from darknet_py.formats.trees import read_map
from darknet_py.inference.detector import Detector
from darknet_py.inference.results import Detections
from darknet_py.inference.sources import LISTS, VIDEOS
from darknet_py.notices import notice

T = TypeVar("T")


def as_data(data: Data | PathLike) -> Data:
    return data if isinstance(data, Data) else read_data(data)


def valid_images(data: Data) -> list[str]:
    return [str(path) for path in listed_images(data, "valid")[0]]


def stills(paths: Sequence[str]) -> list[Path]:
    """The paths as a source that gives exactly one result each."""
    images = [Path(path) for path in paths]
    if not images:
        raise DarknetError("There are no images to score. List some under `valid` in the .data file.")
    if other := next((image for image in images if image.suffix.lower() in LISTS | VIDEOS), None):
        raise DarknetError(f"{other}: only still images can be scored. Take it off the list.")
    return images


def with_progress(results: Iterable[T], total: int) -> Iterable[T]:
    """A bar on a terminal, and nothing elsewhere."""
    return tqdm(results, "Scoring", total, leave=False, unit="image", disable=None)


class Scored(NamedTuple):
    """A detector as a dataset sees it: with the .data file's `map`, class k is the network's class `map[k]`."""

    detector: Detector
    names: list[str]
    class_map: tuple[int, ...] | None

    @classmethod
    def of(cls, detector: Detector, data: Data) -> "Scored":
        if not data.map:
            return cls(detector, detector.names, None)
        classes = detector.info.classes
        class_map = read_map(data.file("map"), classes)
        if len(detector.names) == len(class_map) < classes:  # the dataset's names, not the network's
            names, detector = detector.names, copy.copy(detector)
            detector.names = [str(node) for node in range(classes)]
            return cls(detector, names, class_map)
        if max(class_map) >= len(detector.names):
            raise DarknetError(
                f"{data.place('map')}: class {max(class_map)} of the map has no name. "
                f"Give one name for each of the network's {classes} classes, or for each of the map's {len(class_map)}."
            )
        return cls(detector, [detector.names[node] for node in class_map], class_map)

    def detect(self, paths: Sequence[str], thresh: float, nms: float, hier: float) -> Iterable[Detections]:
        found = self.detector.stream(stills(paths), thresh, nms, hier, class_map=self.class_map)
        return with_progress(found, len(paths))

    def samples(self, data: Data) -> Samples:
        classes = self.detector.info.classes
        samples = box_samples(data, "valid", max(classes, len(self.names)), classes)
        highest = samples.rows[samples.rows[:, 3] > 0, 0].max(initial=0)
        if self.class_map and highest >= len(self.class_map):
            raise DarknetError(
                f"{data.place('map')}: a label has class {highest:g}, but the map has {len(self.class_map)} lines. "
                "Remove the map if the labels use the network's own class numbers."
            )
        return samples

    def truths(self, data: Data, samples: Samples) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each image's label rows, and its difficult ones: only boxes, and only of named classes."""

        def counted(rows: np.ndarray) -> np.ndarray:
            return rows[(rows[:, 3] > 0) & (rows[:, 0] < len(self.names))]

        if not len(counted(samples.rows)):
            raise DarknetError(f"{data.place('valid')}: no image has a box of a named class, so nothing can be scored.")
        difficult = _difficult(data, len(samples))
        return ((counted(samples.labels(index)), counted(rows)) for index, rows in enumerate(difficult))


def _difficult(data: Data, images: int) -> list[np.ndarray]:
    if not data.difficult:
        return [NO_ROWS] * images
    entries = [entry for path in data.lists("difficult") for entry in read_list(path)]
    if len(entries) != images:
        raise DarknetError(
            f"{data.place('difficult')}: this list has {len(entries):,} entries, and there are {images:,} images to "
            "score. Give one for each image of `valid`, in the same order."
        )
    files = [_labels_of(entry, place) for place, entry in entries]
    if not any(files):
        notice(f"{data.place('difficult')}: no entry has a label file, so no object counts as difficult.")
    return [read_labels(file).rows if file else NO_ROWS for file in files]


def _labels_of(entry: Path, place: Place) -> Path | None:
    """The entry's image need not exist, so its labels are sought wherever the image would be."""
    images = dict.fromkeys(Path(folder, plain(str(entry))) for folder in search_folders(place))
    return next(filter(None, map(find_labels, images)), None)
