"""What kind of error each of an image's detections is.

The kinds are those of the YOLO paper (Redmon et al., 2016, section 4.2), split and tested in the order of TIDE
(Bolya et al., 2020).
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from darknet_py.evaluation.matching import Matching, first_claims, nearest

TOUCHING_IOU = 0.1  # a box that overlaps an object by less has nothing to do with it


class Kind(IntEnum):
    """What a detection is. `MISSED` is for truths."""

    CORRECT = 0
    LOCALISATION = 1  # the right class, and too little overlap
    WRONG_CLASS = 2  # enough overlap with an object of another class
    CLASS_AND_PLACE = 3  # too little overlap, and that with an object of another class
    DUPLICATE = 4  # a more confident detection has found the object
    BACKGROUND = 5
    MISSED = 6

    @property
    def word(self) -> str:
        """Its name in results, such as "wrong_class"."""
        return self.name.lower()


class Diagnosis(NamedTuple):
    """For each of an image's N detections and T truths, what is wrong with it.

    Attributes:
        kind: (N,) values of `Kind`.
        target: (N,) the truth that each detection is about. It means nothing for `BACKGROUND`.
        overlap: (N,) its IoU with that truth.
        repairable: (N,) whether it would be a true positive, were it given its target's box and class.
        unreached: (T,) whether no detection, at any confidence, is or could be repaired into its true positive.
    """

    kind: np.ndarray
    target: np.ndarray
    overlap: np.ndarray
    repairable: np.ndarray
    unreached: np.ndarray


def diagnose(matching: Matching, iou_thresh: float) -> Diagnosis:
    """Sort an image's detections into kinds."""
    other_truth, other_overlap = nearest(matching.found, matching.truths, np.not_equal)
    close = matching.overlap > iou_thresh
    first_that_holds = {
        Kind.CORRECT: matching.hit,
        Kind.LOCALISATION: ~close & (matching.overlap >= TOUCHING_IOU),
        Kind.WRONG_CLASS: other_overlap > iou_thresh,
        Kind.DUPLICATE: close,
        Kind.CLASS_AND_PLACE: other_overlap > TOUCHING_IOU,
    }
    kind = np.select(list(first_that_holds.values()), list(first_that_holds), Kind.BACKGROUND).astype(np.int8)
    about_other_class = (kind == Kind.WRONG_CLASS) | (kind == Kind.CLASS_AND_PLACE)
    target = np.where(about_other_class, other_truth, matching.truth)
    overlap = np.where(about_other_class, other_overlap, matching.overlap)

    unreached = np.ones(len(matching.truths), bool)
    unreached[target[matching.hit]] = False
    near_miss = (kind == Kind.LOCALISATION) | (kind == Kind.WRONG_CLASS)
    near_miss[near_miss] = unreached[target[near_miss]]  # only those whose object is still to be found
    repairable = first_claims(target, near_miss)
    unreached[target[repairable]] = False
    return Diagnosis(kind, target, overlap, repairable, unreached)
