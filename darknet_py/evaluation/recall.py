"""`detector recall`: how many truths a detector's boxes cover, whatever their classes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darknet_py._utils.files import PathLike
from darknet_py.evaluation.inputs import Scorer, stills, with_progress
from darknet_py.evaluation.matching import nearest
from darknet_py.formats.data import Data
from darknet_py.inference.detector import Detector
from darknet_py.inference.proposals import stream_proposals

# Fixed in Darknet's `detector recall`.
MIN_OBJECTNESS = 0.001
NMS = 0.4
IOU_THRESH = 0.5


@dataclass(frozen=True, repr=False, eq=False)
class Recall:
    """How well a detector's boxes cover the truths.

    Attributes:
        totals: (images, 4) running sums of truths found, truths, proposals, and each truth's best IoU.
    """

    totals: np.ndarray

    @property
    def recall(self) -> float:
        """The share of truths that some box covers."""
        found, truths, _, _ = self.totals[-1]
        return float(found / truths)

    @property
    def proposals(self) -> float:
        """The mean number of boxes in an image."""
        _, _, proposals, _ = self.totals[-1]
        return float(proposals / len(self.totals))

    @property
    def average_iou(self) -> float:
        """The mean, over the truths, of the IoU with the nearest box."""
        _, truths, _, overlap = self.totals[-1]
        return float(overlap / truths)

    def _line(self, index: int) -> str:
        correct, total, proposals, overlap = self.totals[index]
        return (
            f"{index:5} {correct:5.0f} {total:5.0f}\tRPs/Img: {proposals / (index + 1):.2f}"
            f"\tIOU: {overlap / max(total, 1):.2%}\tRecall:{correct / max(total, 1):.2%}"
        )

    def lines(self) -> Iterator[str]:
        """Darknet's console lines: the figures so far, after each image."""
        return map(self._line, range(len(self.totals)))

    def __repr__(self) -> str:
        return f"<Recall: {self.recall:.2%} with {self.proposals:.1f} boxes an image>"

    def __str__(self) -> str:
        return self._line(len(self.totals) - 1)


def evaluate_recall(detector: Detector, data: Data | PathLike) -> Recall:
    """Score a detector's boxes alone, whatever their classes.

    Args:
        detector: The model.
        data: A .data file, whose `valid` images are scored.

    Returns:
        The share of truths that some box covers, and the number of boxes that this takes.
    """
    scorer = Scorer(detector, data)
    samples = scorer.samples()
    results = stream_proposals(detector, stills(samples.paths), MIN_OBJECTNESS, NMS)
    figures = []
    for found, truths in zip(with_progress(results, len(samples)), scorer.truths(samples)):
        rows = np.column_stack([found.class_id, found.relative])
        _, best_ious = nearest(truths.ordinary, rows, classes_fit=None)
        figures.append((np.sum(best_ious > IOU_THRESH), len(truths.ordinary), len(found), best_ious.sum()))
    return Recall(np.array(figures, float).cumsum(0))
