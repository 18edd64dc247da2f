"""`detector map --sizes`: accuracy against speed, as in table 3 of the YOLO9000 paper."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from darknet_py.errors import DarknetError
from darknet_py.images.io import Size, read_image
from darknet_py.inference.detector import Detector
from darknet_py.model_info import ModelInfo

STRIDE = 32  # of every stock detector's coarsest grid
TIMED_IMAGES = 20


class SizeRow(NamedTuple):
    """A detector at one input size.

    Attributes:
        width: Of the network's input.
        height: Of the network's input.
        map: The mean average precision.
        seconds: The median time from one decoded image to its boxes, with one image at a time.
    """

    width: int
    height: int
    map: float
    seconds: float

    @property
    def fps(self) -> float:
        """Frames a second."""
        return 1 / self.seconds


@dataclass(frozen=True)
class SizeTable:
    """Accuracy against speed.

    Attributes:
        rows: One for each size, in the order given.
    """

    rows: list[SizeRow]

    def __str__(self) -> str:
        lines = [f"{'Input':>11}{'mAP %':>9}{'ms':>9}{'FPS':>9}"]
        for row in self.rows:
            size = f"{row.width}x{row.height}"
            lines.append(f"{size:>11}{100 * row.map:9.2f}{1000 * row.seconds:9.1f}{row.fps:9.1f}")
        return "\n".join(lines)


def input_sizes(info: ModelInfo, sizes: Sequence[int]) -> list[Size]:
    """Each size as a width and height. It is the longer side, and the other keeps the network's aspect."""
    if sizes and info.yolov1:
        raise DarknetError("YOLOv1's connected layers fit one input size only, so leave out --sizes.")
    longer = max(info.width, info.height)
    shapes = []
    for size in sizes:
        if size == longer:
            shapes.append((info.width, info.height))
            continue
        if size < STRIDE or size % STRIDE:
            nearest = max(round(size / STRIDE), 1) * STRIDE
            raise DarknetError(f"A size is a multiple of {STRIDE}, such as {nearest}, not {size}.")
        width, height = (max(round(side * size / longer / STRIDE), 1) * STRIDE for side in (info.width, info.height))
        shapes.append((width, height))
    return list(dict.fromkeys(shapes))


def seconds_per_image(detector: Detector, paths: Sequence[str], thresh: float, tile: bool | int) -> float:
    """The median over images from all through the list. Decoding is left out, since it is the same at every size."""
    step = max(len(paths) // TIMED_IMAGES, 1)
    detector(paths[0], thresh, tile=tile)  # the first call makes the engine ready
    times = []
    for path in paths[::step][:TIMED_IMAGES]:
        image = read_image(path)
        start = time.perf_counter()
        detector(image, thresh, tile=tile)
        times.append(time.perf_counter() - start)
    return statistics.median(times)
