"""`detector recall`: how many truths a detector's boxes cover, whatever their classes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darknet_py._utils.files import PathLike
from darknet_py.evaluation.inputs import Scored, as_data, stills, with_progress
from darknet_py.evaluation.matching import nearest
from darknet_py.formats.data import Data
from darknet_py.inference.detector import Detector
from darknet_py.inference.proposals import stream_proposals

OBJECTNESS, NMS, IOU = 0.001, 0.4, 0.5  # fixed in Darknet


@dataclass(frozen=True, repr=False, eq=False)
class Recall:
    totals: np.ndarray  # (images, 4) running sums of truths found, truths, proposals, and each truth's best IoU

    @property
    def recall(self) -> float:
        return float(self.totals[-1, 0] / self.totals[-1, 1])

    @property
    def proposals(self) -> float:
        """The mean number of boxes in an image."""
        return float(self.totals[-1, 2] / len(self.totals))

    @property
    def average_iou(self) -> float:
        return float(self.totals[-1, 3] / self.totals[-1, 1])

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
    """Score the boxes alone, on the `valid` images of a .data file."""
    data = as_data(data)
    scored = Scored.of(detector, data)
    samples = scored.samples(data)
    labels, images = scored.truths(data, samples), []
    results = with_progress(stream_proposals(detector, stills(samples.paths), OBJECTNESS, NMS), len(samples))
    for found, (truths, _) in zip(results, labels):
        _, best = nearest(truths, np.column_stack([found.class_id, found.relative]), classes_fit=None)
        images.append((np.sum(best > IOU), len(truths), len(found), best.sum()))
    return Recall(np.array(images, float).cumsum(0))
