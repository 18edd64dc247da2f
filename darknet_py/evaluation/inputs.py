"""What every way of scoring starts from: a .data file's `valid` images, their classes and their truths."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from darknet_py._utils.files import PathLike
from darknet_py._utils.progress_bar import ProgressBar
from darknet_py.datasets.importing import up_to_date
from darknet_py.datasets.lists import listed_images
from darknet_py.datasets.samples import NO_ROWS, Samples, read_samples
from darknet_py.datasets.validation import require_truths, scored_classes, scored_rows
from darknet_py.errors import DarknetError
from darknet_py.formats.data import Data, read_data
from darknet_py.images.io import SUFFIXES
from darknet_py.inference.detector import Detector
from darknet_py.inference.results import Detections
from darknet_py.inference.sources import LISTS, VIDEOS

T = TypeVar("T")


def as_data(data: Data | PathLike) -> Data:
    """Read a .data file, unless it is already read."""
    return data if isinstance(data, Data) else read_data(data)


def valid_images(data: Data) -> list[str]:
    """The `valid` images that exist, for work that needs no labels."""
    images, _ = listed_images(up_to_date(data), "valid")
    return [str(image) for image in images]


def stills(paths: Sequence[str]) -> list[Path]:
    """The paths as a source that gives exactly one result each."""
    images = [Path(path) for path in paths]
    if not images:
        raise DarknetError("There are no images to score. List some under `valid` in the .data file.")
    not_stills = (LISTS | VIDEOS) - SUFFIXES
    for image in images:
        if image.suffix.lower() in not_stills:
            raise DarknetError(f"{image}: only still images can be scored. Take it off the list.")
    return images


def with_progress(results: Iterable[T], total: int) -> Iterable[T]:
    """Show a progress bar while the results are consumed, if the output is a terminal."""
    return ProgressBar(results, "Scoring", total, leave=False, unit="image", disable=None)


class Truths(NamedTuple):
    """One image's boxes of named classes, as (N, 5) rows of class, centre x, centre y, width and height."""

    ordinary: np.ndarray
    difficult: np.ndarray


class Scorer:
    """A detector as a dataset sees it: with the .data file's `map`, class k is the network's class `class_map[k]`."""

    def __init__(self, detector: Detector, data: Data | PathLike, tile: bool | int = False) -> None:
        self.detector = detector
        self.tile = tile
        self.data = as_data(data)
        self.names, self.class_map = scored_classes(self.data, detector.names, detector.info.classes)

    def samples(self, given: Samples | None = None) -> Samples:
        """The `valid` samples, unless some are given. They must hold a box to find."""
        samples = read_samples(self.data, "valid", self.detector.info) if given is None else given
        require_truths(self.data, samples, len(self.names))
        return samples

    def truths(self, samples: Samples) -> Iterator[Truths]:
        """What there is to find in each image."""
        for index, path in enumerate(samples.paths):
            ordinary = scored_rows(samples.labels(index), len(self.names))
            difficult = scored_rows(samples.difficult.get(path, NO_ROWS), len(self.names))
            yield Truths(ordinary, difficult)

    def detect(self, paths: Sequence[str], thresh: float, nms: float, hier: float) -> Iterable[Detections]:
        """Each image's detections, with the dataset's class numbers."""
        names = self.names if self.class_map else None
        images = stills(paths)
        found = self.detector.stream(images, thresh, nms, hier, tile=self.tile, class_map=self.class_map, names=names)
        return with_progress(found, len(paths))
