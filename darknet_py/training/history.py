"""A run's numbers, iteration by iteration."""

import math
from array import array
from typing import NamedTuple

import numpy as np


class Step(NamedTuple):
    """One iteration's numbers, as a callback gets them.

    Attributes:
        iteration: The first is 1.
        loss: The loss that Darknet logs, per image.
        average: Darknet's running average of the loss.
        rate: The learning rate.
        seconds: The iteration's time, with loading but without scoring and saving.
        images: How many the network has seen.
        score: mAP, or a classifier's top-1 accuracy, from 0 to 1. NaN if this iteration was not scored.
    """

    iteration: int
    loss: float
    average: float
    rate: float
    seconds: float
    images: int
    score: float

    @property
    def csv(self) -> str:
        """Its line in the log file."""
        score = "" if math.isnan(self.score) else f"{self.score:.6f}"
        floats = ",".join(f"{value:.6g}" for value in (self.loss, self.average, self.rate, self.seconds))
        return f"{self.iteration},{floats},{self.images},{score}\n"


COLUMNS = len(Step._fields)


class History:
    """The `Step` of every iteration, by index. They are packed, since a run can have half a million."""

    def __init__(self, table: np.ndarray | None = None) -> None:
        self.values = array("d")
        if table is not None:
            self.values.frombytes(table.astype(float).tobytes())

    def __len__(self) -> int:
        return len(self.values) // COLUMNS

    def __getitem__(self, index: int) -> Step:
        row = range(len(self))[index]  # counts a negative one from the end, and raises IndexError
        iteration, loss, average, rate, seconds, images, score = self.values[row * COLUMNS : (row + 1) * COLUMNS]
        return Step(int(iteration), loss, average, rate, seconds, int(images), score)

    @property
    def table(self) -> np.ndarray:
        """A copy as an (iterations, 7) array, with the fields of `Step` as its columns."""
        return np.array(self.values).reshape(-1, COLUMNS)

    @property
    def csv(self) -> str:
        """The text of the log file."""
        header = ",".join(Step._fields)
        return header + "\n" + "".join(self[index].csv for index in range(len(self)))

    def append(self, iteration: int, loss: float, rate: float, seconds: float, images: int) -> None:
        """Add an iteration, as yet unscored. A loss that is not finite leaves the average as it was."""
        average = self[-1].average if len(self) else math.nan
        if math.isfinite(loss):
            average = loss if math.isnan(average) else 0.9 * average + 0.1 * loss
        self.values.extend(Step(iteration, loss, average, rate, seconds, images, score=math.nan))

    def set_last_score(self, score: float) -> None:
        self.values[-1] = score

    def renumber(self, batch: int) -> bool:
        """Count iterations by this batch. Returns whether they were counted by another."""
        if not len(self) or self[-1].iteration == self[-1].images // batch:
            return False
        table = self.table
        table[:, Step._fields.index("iteration")] = table[:, Step._fields.index("images")] // batch
        self.values = History(table).values
        return True

    def continues(self, earlier: "History") -> bool:
        """Whether `earlier` is how this one began. Two branches of a run differ at least in the time of a step."""
        return 0 < len(earlier) <= len(self) and earlier[-1].seconds == self[len(earlier) - 1].seconds
