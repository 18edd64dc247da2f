"""Precision against recall, and average precision."""

from typing import NamedTuple

import numpy as np

from darknet_py.evaluation.matching import Matches


class Curve(NamedTuple):
    """A class's precision and recall at each of its true positives, best first. Between them precision only falls."""

    confidence: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @classmethod
    def of(cls, ranks: np.ndarray, confidence: np.ndarray, truths: int) -> "Curve":
        """The curve whose true positives have these ranks among the class's detections, counted from 0."""
        hits = np.arange(1, len(ranks) + 1)
        return cls(confidence, hits / (ranks + 1), hits / max(truths, 1))

    @property
    def envelope(self) -> np.ndarray:
        """The best precision at each recall or a higher one."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    def average_precision(self, points: int = 0) -> float:
        """The area under the envelope, or its mean at that many even steps of recall from 0 to 1."""
        if not points:
            recall_gains = np.diff(self.recall, prepend=0)
            return float(recall_gains @ self.envelope)
        steps = np.arange(points) / (points - 1)  # not linspace, whose 0.3 is a little above 3 / 10
        return self.mean_precision(steps)

    def mean_precision(self, recalls: np.ndarray) -> float:
        """The mean of the envelope at these recalls."""
        precisions = np.append(self.envelope, 0)  # the 0 is for those past the highest recall
        return float(precisions[np.searchsorted(self.recall, recalls)].mean())


def curves(matches: Matches, truth_counts: np.ndarray) -> list[Curve]:
    """A curve for each class, given how many truths each has."""
    by_class_then_confidence = np.lexsort((-matches.confidence, matches.class_id))
    class_ends = np.bincount(matches.class_id, minlength=len(truth_counts)).cumsum()
    class_curves = []
    for rows, truths in zip(np.split(by_class_then_confidence, class_ends), truth_counts):
        ranks = np.flatnonzero(matches.iou[rows])
        class_curves.append(Curve.of(ranks, matches.confidence[rows[ranks]], truths))
    return class_curves
