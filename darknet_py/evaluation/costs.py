"""The mAP that each kind of error costs, and AP by the size of the object."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from darknet_py.evaluation.curves import curves
from darknet_py.evaluation.diagnosis import Diagnosis, Kind
from darknet_py.evaluation.matching import Matches, Matching
from darknet_py.images.io import Size

BOX_SIZES = ("small", "medium", "large")
AREA_LIMITS = (32**2, 96**2)  # between them, in the image's pixels, as in COCO
DETECTION = np.dtype(
    [
        ("class_id", np.int32),
        ("confidence", np.float32),
        ("kind", np.int8),
        ("size", np.int8),  # that of its truth, if it found one
        ("repaired_class", np.int32),  # NOT_REPAIRABLE, or that of the truth which it would find
    ]
)
TRUTH = np.dtype([("class_id", np.int32), ("size", np.int8), ("unreached", bool)])
NOT_REPAIRABLE = -1


class Ledger(NamedTuple):
    """Detections at any confidence, as `DETECTION` rows, and truths as `TRUTH` rows. It has no boxes, to stay small."""

    detections: np.ndarray
    truths: np.ndarray

    @classmethod
    def of_image(cls, matching: Matching, diagnosis: Diagnosis, size: Size) -> "Ledger":
        truths = np.empty(len(matching.truths), TRUTH)
        truths["class_id"] = matching.truths[:, 0]
        truths["size"] = box_sizes(matching.truths, size)
        truths["unreached"] = diagnosis.unreached

        detections = np.empty(len(matching.found), DETECTION)
        detections["class_id"] = matching.found[:, 0]
        detections["confidence"] = matching.confidence
        detections["kind"] = diagnosis.kind
        detections["size"] = box_sizes(matching.found, size)
        detections["size"][matching.hit] = truths["size"][matching.truth[matching.hit]]
        detections["repaired_class"] = NOT_REPAIRABLE
        repaired_truths = diagnosis.target[diagnosis.repairable]
        detections["repaired_class"][diagnosis.repairable] = truths["class_id"][repaired_truths]
        return cls(detections, truths)

    @classmethod
    def joined(cls, parts: Sequence["Ledger"]) -> "Ledger":
        """Those of many images, with the detections best first, which makes every later sort quick."""
        detections = np.concatenate([part.detections for part in parts])
        best_first = np.argsort(-detections["confidence"], kind="stable")
        return cls(detections[best_first], np.concatenate([part.truths for part in parts]))


class SizeScore(NamedTuple):
    """The scores on objects of one size.

    Attributes:
        truths: How many such objects there are.
        map: The mean AP of the classes that have any, or NaN if none has.
        ap: (classes,) each class's AP, or NaN if it has no such object.
    """

    truths: int
    map: float
    ap: np.ndarray


def box_sizes(rows: np.ndarray, size: Size) -> np.ndarray:
    """(N,) indices into `BOX_SIZES` for (N, 5) rows of relative boxes in an image of that size."""
    width, height = size
    return np.searchsorted(AREA_LIMITS, rows[:, 3] * rows[:, 4] * width * height, side="right")


def error_costs(ledger: Ledger, classes: int, points: int) -> dict[Kind, float]:
    """How far mAP would rise if the errors of one kind alone were put right, as TIDE measures it.

    A repairable detection becomes a true positive, and any other of the kind is dropped. Missed objects are taken
    out of the truths.
    """
    detections, truths = ledger
    truth_counts = np.bincount(truths["class_id"], minlength=classes)
    is_hit = detections["kind"] == Kind.CORRECT
    before = _average_precisions(detections, is_hit, truth_counts, points).mean()

    costs: dict[Kind, float] = {}
    for kind in Kind:
        if kind in (Kind.CORRECT, Kind.MISSED):
            continue
        is_repairable = detections["repaired_class"] != NOT_REPAIRABLE
        kept = detections[(detections["kind"] != kind) | is_repairable]
        repaired = kept["kind"] == kind
        kept["class_id"][repaired] = kept["repaired_class"][repaired]
        after = _average_precisions(kept, repaired | (kept["kind"] == Kind.CORRECT), truth_counts, points)
        costs[kind] = float(after.mean() - before)

    reached_counts = np.bincount(truths["class_id"][~truths["unreached"]], minlength=classes)
    after = _average_precisions(detections, is_hit, reached_counts, points)
    emptied = (truth_counts > 0) & (reached_counts == 0)  # such a class has no AP any more, and leaves the mean
    costs[Kind.MISSED] = float((1 if emptied.all() else after[~emptied].mean()) - before)
    return costs


def ap_by_size(ledger: Ledger, classes: int, points: int) -> dict[str, SizeScore]:
    """AP on the objects of each size. As in COCO, a false positive counts against the size of its own box."""
    scores = {}
    for index, name in enumerate(BOX_SIZES):
        truth_counts = np.bincount(ledger.truths["class_id"][ledger.truths["size"] == index], minlength=classes)
        detections = ledger.detections[ledger.detections["size"] == index]
        ap = _average_precisions(detections, detections["kind"] == Kind.CORRECT, truth_counts, points)
        ap[truth_counts == 0] = np.nan
        mean = np.nanmean(ap) if truth_counts.any() else np.nan
        scores[name] = SizeScore(int(truth_counts.sum()), float(mean), ap)
    return scores


def _average_precisions(
    detections: np.ndarray, is_hit: np.ndarray, truth_counts: np.ndarray, points: int
) -> np.ndarray:
    matches = Matches(detections["class_id"], detections["confidence"], is_hit)  # AP asks only whether an IoU is 0
    return np.array([curve.average_precision(points) for curve in curves(matches, truth_counts)])
