"""A detector's scores on a whole dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from darknet_py.evaluation.analysis import Analysis
from darknet_py.evaluation.curves import Curve
from darknet_py.evaluation.matching import BACKGROUND
from darknet_py.evaluation.sizes import SizeTable
from darknet_py.evaluation.thresholds import F1Curves


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """A detector's scores. Shares are fractions, and arrays have one entry for each class of `names`.

    `thresh` has no bearing on `ap` and `map`. Everything else counts the detections above it.

    Attributes:
        names: The classes that were scored.
        curves: Each class's precision and recall.
        pairs: (N, 2) true and detected class of each detection and each missed truth. -1 stands for none.
        detections: How many there were, at any confidence.
        average_iou: Of the detections with their truths. As in Darknet, a false positive counts as 0.
        iou_thresh: As given to `evaluate`.
        thresh: As given to `evaluate`.
        points: As given to `evaluate`.
        f1_curves: F1 against the confidence threshold, with the best threshold overall and for each class.
        analysis: What the detector gets wrong, if `analyse` or `report` was given.
        report: The page that was written, if `report` was given.
        sizes: Accuracy and speed at each input size, if `sizes` was given.
    """

    names: Sequence[str]
    curves: Sequence[Curve]
    pairs: np.ndarray
    detections: int
    average_iou: float
    iou_thresh: float
    thresh: float
    points: int
    f1_curves: F1Curves
    analysis: Analysis | None = None
    report: Path | None = None
    sizes: SizeTable | None = None

    @property
    def ap(self) -> np.ndarray:
        """(classes,) average precision."""
        return np.array([curve.average_precision(self.points) for curve in self.curves])

    @property
    def map(self) -> float:
        """The mean over all classes. As in Darknet, one without truths counts as 0."""
        return float(self.ap.mean())

    def _count(self, classes: np.ndarray) -> np.ndarray:
        return np.bincount(classes[classes != BACKGROUND], minlength=len(self.names))

    @property
    def truths(self) -> np.ndarray:
        """(classes,) how many objects there are to find."""
        return self._count(self.pairs[:, 0])

    @property
    def tp(self) -> np.ndarray:
        """(classes,) true positives."""
        true, detected = self.pairs.T
        return self._count(true[true == detected])

    @property
    def fp(self) -> np.ndarray:
        """(classes,) false positives."""
        return self._count(self.pairs[:, 1]) - self.tp

    @property
    def fn(self) -> np.ndarray:
        """(classes,) truths that were missed."""
        return self.truths - self.tp

    @property
    def precision(self) -> float:
        """The share of detections that are right, over all classes."""
        return float(self.tp.sum() / max((self.tp + self.fp).sum(), 1))

    @property
    def recall(self) -> float:
        """The share of truths that were found, over all classes."""
        return float(self.tp.sum() / max(self.truths.sum(), 1))

    @property
    def f1(self) -> float:
        """The harmonic mean of `precision` and `recall`."""
        return float(2 * self.tp.sum() / max((self.tp + self.fp + self.truths).sum(), 1))

    def confusion(self, classes: Sequence[int] | np.ndarray | None = None) -> np.ndarray:
        """The confusion matrix.

        Args:
            classes: The K classes to show, in order. By default all.

        Returns:
            (K + 1, K + 1) counts by true class (rows) and detected class (columns). The last of each is the background.
        """
        chosen = np.arange(len(self.names)) if classes is None else classes
        chosen = np.append(chosen, BACKGROUND).astype(int)
        size = len(chosen)
        positions = np.full(len(self.names) + 1, -1)  # BACKGROUND, which is -1, indexes the extra entry
        positions[chosen] = np.arange(size)
        cells = positions[self.pairs]
        rows, columns = cells[(cells >= 0).all(1)].T
        return np.bincount(rows * size + columns, minlength=size * size).reshape(size, size)

    def __repr__(self) -> str:
        return f"<Evaluation: mAP@{self.iou_thresh:.2f} {self.map:.2%} over {len(self.names)} classes>"

    def __str__(self) -> str:
        """AlexeyAB's console lines, blanks and all, since scripts parse them."""
        at = f" for conf_thresh = {self.thresh:.2f}"
        mean = self.map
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
