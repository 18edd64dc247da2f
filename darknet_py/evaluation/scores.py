"""Precision, recall and average precision, from the matches of a whole dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from darknet_py.evaluation.matching import BACKGROUND, Matches


class Curve(NamedTuple):
    """A class's precision and recall at each of its true positives, best first. Between them precision only falls."""

    confidence: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @property
    def envelope(self) -> np.ndarray:
        """The best precision at each recall or a higher one."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    def average_precision(self, points: int = 0) -> float:
        """The area under the envelope, or its mean at that many even steps of recall from 0 to 1."""
        if not points:
            return float(np.diff(self.recall, prepend=0) @ self.envelope)
        steps = np.arange(points) / (points - 1)  # not linspace, whose 0.3 is a little above 3 / 10
        return float(np.append(self.envelope, 0)[np.searchsorted(self.recall, steps)].mean())


def curves(matches: Matches, truths: np.ndarray) -> list[Curve]:
    """One for each class, given how many truths each has."""
    order = np.lexsort((-matches.confidence, matches.class_id))
    found = []
    for rows, count in zip(np.split(order, np.bincount(matches.class_id, minlength=len(truths)).cumsum()), truths):
        ranks = np.flatnonzero(matches.iou[rows])
        hits = np.arange(1, len(ranks) + 1)
        found.append(Curve(matches.confidence[rows[ranks]], hits / (ranks + 1), hits / max(count, 1)))
    return found


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """A detector's scores. Shares are fractions, and arrays have one entry for each class of `names`.

    `thresh` has no bearing on `ap` and `map`. Everything else counts the detections above it.
    """

    names: Sequence[str]
    curves: Sequence[Curve]
    pairs: np.ndarray  # (N, 2) true and detected class; BACKGROUND stands for none
    detections: int
    average_iou: float  # as Darknet's: a false positive counts as 0
    iou_thresh: float
    thresh: float
    points: int

    @property
    def ap(self) -> np.ndarray:
        return np.array([curve.average_precision(self.points) for curve in self.curves])

    @property
    def map(self) -> float:
        """The mean over all classes. As in Darknet, one without truths counts as 0."""
        return float(self.ap.mean())

    def _count(self, classes: np.ndarray) -> np.ndarray:
        return np.bincount(classes[classes != BACKGROUND], minlength=len(self.names))

    @property
    def truths(self) -> np.ndarray:
        return self._count(self.pairs[:, 0])

    @property
    def tp(self) -> np.ndarray:
        return self._count(self.pairs[self.pairs[:, 0] == self.pairs[:, 1], 0])

    @property
    def fp(self) -> np.ndarray:
        return self._count(self.pairs[:, 1]) - self.tp

    @property
    def fn(self) -> np.ndarray:
        return self.truths - self.tp

    @property
    def precision(self) -> float:
        return float(self.tp.sum() / max((self.tp + self.fp).sum(), 1))

    @property
    def recall(self) -> float:
        return float(self.tp.sum() / max(self.truths.sum(), 1))

    @property
    def f1(self) -> float:
        return float(2 * self.tp.sum() / max((self.tp + self.fp + self.truths).sum(), 1))

    def confusion(self, classes: Sequence[int] | np.ndarray | None = None) -> np.ndarray:
        """Counts by true class (rows) and detected class (columns). The last of each is the background."""
        chosen = np.append(np.arange(len(self.names)) if classes is None else classes, BACKGROUND).astype(int)
        size, places = len(chosen), np.full(len(self.names) + 1, -1)
        places[chosen] = np.arange(size)
        cells = places[self.pairs]
        return np.bincount(cells[(cells >= 0).all(1)] @ [size, 1], minlength=size * size).reshape(size, size)

    def __repr__(self) -> str:
        return f"<Evaluation: mAP@{self.iou_thresh:.2f} {self.map:.2%} over {len(self.names)} classes>"

    def __str__(self) -> str:
        """AlexeyAB's console lines, blanks and all, since scripts parse them."""
        at, mean = f" for conf_thresh = {self.thresh:.2f}", self.map
        method = f"{self.points} Recall-points" if self.points else "Area-Under-Curve for each unique Recall"
        lines = [
            f" detections_count = {self.detections}, unique_truth_count = {self.truths.sum()}  ",
            *(
                f"class_id = {number}, name = {name}, ap = {ap:.2%}   \t (TP = {tp}, FP = {fp}) "
                for number, (name, ap, tp, fp) in enumerate(zip(self.names, self.ap, self.tp, self.fp))
            ),
            "",
            f"{at}, precision = {self.precision:.2f}, recall = {self.recall:.2f}, F1-score = {self.f1:.2f} ",
            f"{at}, TP = {self.tp.sum()}, FP = {self.fp.sum()}, FN = {self.fn.sum()}, "
            f"average IoU = {100 * self.average_iou:.2f} % ",
            "",
            f" IoU threshold = {100 * self.iou_thresh:2.0f} %, used {method} ",
            f" mean average precision (mAP@{self.iou_thresh:.2f}) = {mean:f}, or {100 * mean:.2f} % ",
        ]
        return "\n".join(lines)
