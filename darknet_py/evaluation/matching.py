"""Ties one image's detections to its truths, by PASCAL VOC's rule as AlexeyAB's `detector map` applies it.

Detections and truths are both (N, 5) rows of class, centre x, centre y, width, height. Detections come best first.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from darknet_py.boxes import corners, iou

BACKGROUND = -1
PAIRS_AT_ONCE = 1 << 18


class Matches(NamedTuple):
    """One entry for each detection that counts."""

    class_id: np.ndarray
    confidence: np.ndarray
    iou: np.ndarray  # with the truth that it found; 0 for a false positive

    @classmethod
    def joined(cls, parts: Sequence["Matches"]) -> "Matches":
        """The matches of several images, end to end."""
        return cls(*(np.concatenate(column) for column in zip(*parts)))


def nearest(
    rows: np.ndarray, others: np.ndarray, classes_fit: Callable[..., np.ndarray] | None = np.equal
) -> tuple[np.ndarray, np.ndarray]:
    """For each row: the first of the others with the highest IoU among those whose class fits, and that IoU."""
    index = np.zeros(len(rows), int)
    best = np.zeros(len(rows), np.float32)
    if not len(others):
        return index, best
    step = max(PAIRS_AT_ONCE // len(others), 1)
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        overlaps = iou(corners(rows[part, None, 1:]), corners(others[:, 1:]))
        if classes_fit:
            overlaps *= classes_fit(rows[part, :1], others[:, 0])
        index[part] = overlaps.argmax(1)
        best[part] = overlaps.max(1)
    return index, best


def first_claims(truth: np.ndarray, close: np.ndarray) -> np.ndarray:
    """A mask of the detections that are the first of the `close` ones to claim their truth."""
    claims = np.flatnonzero(close)
    _, first_of_each_truth = np.unique(truth[claims], return_index=True)
    first = np.zeros_like(close)
    first[claims[first_of_each_truth]] = True
    return first


class Matching(NamedTuple):
    """One image's detections that count, tied to its truths.

    Attributes:
        found: (N, 5) the detections.
        confidence: (N,) their scores.
        truths: (T, 5) the truths.
        truth: (N,) each detection's nearest truth of its class.
        overlap: (N,) its IoU with that truth, or 0 if there is none.
        hit: (N,) whether it is a true positive.
    """

    found: np.ndarray
    confidence: np.ndarray
    truths: np.ndarray
    truth: np.ndarray
    overlap: np.ndarray
    hit: np.ndarray

    @property
    def matches(self) -> Matches:
        """What AP needs of it."""
        hit_overlap = np.where(self.hit, self.overlap, np.float32(0))
        return Matches(self.found[:, 0].astype(np.int32), self.confidence, hit_overlap)


class Confusion(NamedTuple):
    """Where an image's boxes lie in the confusion matrix.

    Attributes:
        actual: (confident detections,) the class of the object that each lies on, or `BACKGROUND`.
        detected_as: (T,) the class that each truth was detected as, or `BACKGROUND`.
    """

    actual: np.ndarray
    detected_as: np.ndarray


def match(
    found: np.ndarray, confidence: np.ndarray, truths: np.ndarray, difficult: np.ndarray, iou_thresh: float
) -> Matching:
    """Tie an image's detections to its truths.

    A detection claims its nearest truth if their IoU is strictly above `iou_thresh`, even one that is taken. One that
    claims none but lies on a difficult object does not count.
    """
    truth, overlap = nearest(found, truths)
    close = overlap > iou_thresh
    hit = first_claims(truth, close)
    _, difficult_overlap = nearest(found, difficult)
    counted = close | (difficult_overlap <= iou_thresh)
    return Matching(found[counted], confidence[counted], truths, truth[counted], overlap[counted], hit[counted])


def confusion(matching: Matching, iou_thresh: float, thresh: float) -> Confusion:
    """Pair false positives above `thresh` with missed truths of other classes. The rest pair with the background."""
    confident = matching.confidence > thresh
    found = matching.found[confident]
    hit = matching.hit[confident]
    actual = np.where(hit, found[:, 0], BACKGROUND).astype(np.int32)
    detected_as = np.full(len(matching.truths), BACKGROUND, np.int32)
    detected_as[matching.truth[confident][hit]] = actual[hit]

    false = np.flatnonzero(~hit)
    missed = np.flatnonzero(detected_as == BACKGROUND)
    nearest_missed, overlap = nearest(found[false], matching.truths[missed], np.not_equal)
    confused = first_claims(nearest_missed, overlap > iou_thresh)
    confused_truths = missed[nearest_missed[confused]]
    actual[false[confused]] = matching.truths[confused_truths, 0]
    detected_as[confused_truths] = found[false[confused], 0]
    return Confusion(actual, detected_as)


def class_pairs(matching: Matching, cells: Confusion) -> np.ndarray:
    """(N, 2) true and detected class of each confident detection and each truth that was not seen."""
    detected = matching.found[: len(cells.actual), 0]  # the confident ones come first
    unseen = matching.truths[cells.detected_as == BACKGROUND, 0]
    true_classes = np.concatenate([cells.actual, unseen])
    detected_classes = np.concatenate([detected, np.full(len(unseen), BACKGROUND)])
    return np.column_stack([true_classes, detected_classes]).astype(np.int32)
