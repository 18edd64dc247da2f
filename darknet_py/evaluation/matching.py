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


def match(
    found: np.ndarray,
    confidence: np.ndarray,
    truths: np.ndarray,
    difficult: np.ndarray,
    iou_thresh: float,
    thresh: float,
) -> tuple[Matches, np.ndarray]:
    """The image's matches, and (N, 2) pairs of true and detected class for the detections above `thresh`.

    A detection claims its nearest truth if their IoU is strictly above `iou_thresh`, even one that is taken. One that
    claims none but lies on a difficult object does not count.
    """
    truth, overlap = nearest(found, truths)
    close = overlap > iou_thresh
    hit = first_claims(truth, close)
    _, difficult_overlap = nearest(found, difficult)
    counted = close | (difficult_overlap <= iou_thresh)
    classes = found[:, 0].astype(np.int32)
    hit_overlap = np.where(hit, overlap, np.float32(0))
    matches = Matches(classes[counted], confidence[counted], hit_overlap[counted])

    confident = counted & (confidence > thresh)
    true_positive = confident & hit
    right_pairs = np.column_stack([classes[true_positive], classes[true_positive]])
    missed = np.delete(truths, truth[true_positive], 0)
    wrong_pairs = _mistakes(found[confident & ~hit], missed, iou_thresh)
    return matches, np.concatenate([right_pairs, wrong_pairs]).astype(np.int32)


def _mistakes(found: np.ndarray, missed: np.ndarray, iou_thresh: float) -> np.ndarray:
    """Pairs false positives with missed truths of other classes. What is left of either pairs with the background."""
    truth, overlap = nearest(found, missed, np.not_equal)
    confused = first_claims(truth, overlap > iou_thresh)
    actual = np.full(len(found), BACKGROUND)
    actual[confused] = missed[truth[confused], 0]
    unseen = np.delete(missed[:, 0], truth[confused])
    false_pairs = np.column_stack([actual, found[:, 0]])
    unseen_pairs = np.column_stack([unseen, np.full(len(unseen), BACKGROUND)])
    return np.concatenate([false_pairs, unseen_pairs])
