"""F1 against the confidence threshold, and the threshold that gives the best."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from darknet_py.evaluation.matching import Matches

THRESHOLDS = np.arange(1, 100) / 100  # values that can be typed after -thresh
AT_ONCE = 1 << 16  # detections, of which there can be millions


class OperatingPoint(NamedTuple):
    """A confidence threshold, and the scores of the detections above it."""

    thresh: float
    f1: float
    precision: float
    recall: float

    def __str__(self) -> str:
        return f"{self.thresh:.2f} gives F1 {self.f1:.2f} (precision {self.precision:.2f}, recall {self.recall:.2f})"


class F1Curve(NamedTuple):
    """Scores of the detections above each of `thresholds`, which are 0.01, 0.02 and so on to 0.99."""

    thresholds: np.ndarray
    f1: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @property
    def best(self) -> OperatingPoint | None:
        """Where F1 is highest, or None if it is always 0. Of equally good thresholds, the middle one is safest."""
        if not self.f1.any():
            return None
        equally_good = np.flatnonzero(self.f1 == self.f1.max())
        step = equally_good[len(equally_good) // 2]
        return OperatingPoint(*(float(column[step]) for column in self))


@dataclass(frozen=True, repr=False, eq=False)
class F1Curves:
    """F1 against the confidence threshold.

    Attributes:
        names: The classes.
        overall: The curve of all classes together.
        classes: Each class's curve.
    """

    names: Sequence[str]
    overall: F1Curve
    classes: Sequence[F1Curve]

    def __repr__(self) -> str:
        return f"<F1Curves: best at {self.overall.best}>"

    def __str__(self) -> str:
        """The best thresholds, in words that no script which parses Darknet's lines looks for."""
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        if not self.overall.best:
            yield "No threshold is best, since nothing was found at any."
            return
        points = [(name, curve.best) for name, curve in zip(self.names, self.classes)]
        points = [(name, point) for name, point in points if point]
        if len(self.names) > 1:
            width = max(len(name) for name, _ in points)
            yield "Best threshold for each class that was found:"
            yield from (f"  {name:{width}}  {point}" for name, point in points)
        yield f"Best threshold: -thresh {self.overall.best}"


def f1_curves(matches: Matches, truth_counts: np.ndarray, names: Sequence[str]) -> F1Curves:
    """The curves of a dataset's matches, given how many truths each class has."""
    is_hit = matches.iou > 0
    detected = _counts_above(matches.class_id, matches.confidence, len(names))
    hits = _counts_above(matches.class_id[is_hit], matches.confidence[is_hit], len(names))
    overall = _curve(hits.sum(0), detected.sum(0), truth_counts.sum())
    return F1Curves(names, overall, list(map(_curve, hits, detected, truth_counts)))


def _counts_above(class_id: np.ndarray, confidence: np.ndarray, classes: int) -> np.ndarray:
    """(classes, thresholds) how many confidences are strictly above each threshold."""
    bins = len(THRESHOLDS) + 1
    histogram = np.zeros((classes, bins), int)
    for start in range(0, len(confidence), AT_ONCE):
        part = slice(start, start + AT_ONCE)
        thresholds_passed = np.searchsorted(THRESHOLDS.astype(confidence.dtype), confidence[part])
        np.add.at(histogram, (class_id[part], thresholds_passed), 1)
    at_least = histogram[:, ::-1].cumsum(1)[:, ::-1]
    return at_least[:, 1:]


def _curve(hits: np.ndarray, detected: np.ndarray, truths: int) -> F1Curve:
    f1 = 2 * hits / (detected + truths).clip(min=1)
    return F1Curve(THRESHOLDS, f1, hits / detected.clip(min=1), hits / max(truths, 1))
