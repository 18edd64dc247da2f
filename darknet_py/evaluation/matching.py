"""Ties one image's detections to its truths, by PASCAL VOC's rule as AlexeyAB's `detector map` applies it.

Detections and truths are both (N, 5) rows of class, centre x, centre y, width, height. Detections come best first.
"""

from collections.abc import Callable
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


def nearest(
    rows: np.ndarray, others: np.ndarray, classes_fit: Callable[..., np.ndarray] | None = np.equal
) -> tuple[np.ndarray, np.ndarray]:
    """For each row: the first of the others with the highest IoU among those whose class fits, and that IoU."""
    index, best = np.zeros(len(rows), int), np.zeros(len(rows), np.float32)
    if not len(others):
        return index, best
    step = max(PAIRS_AT_ONCE // len(others), 1)
    for start in range(0, len(rows), step):
        part = np.s_[start : start + step]
        overlaps = iou(corners(rows[part, None, 1:]), corners(others[:, 1:]))
        if classes_fit:
            overlaps *= classes_fit(rows[part, :1], others[:, 0])
        index[part], best[part] = overlaps.argmax(1), overlaps.max(1)
    return index, best


def first_claims(truth: np.ndarray, close: np.ndarray) -> np.ndarray:
    """A mask of the detections that are the first of the `close` ones to claim their truth."""
    claims, first = np.flatnonzero(close), np.zeros_like(close)
    first[claims[np.unique(truth[claims], return_index=True)[1]]] = True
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
    counts = close | (nearest(found, difficult)[1] <= iou_thresh)

    sure = counts & (confidence > thresh)
    right = found[sure & hit, :1].repeat(2, 1)
    wrong = _mistakes(found[sure & ~hit], np.delete(truths, truth[sure & hit], 0), iou_thresh)
    matches = Matches(found[counts, 0].astype(np.int32), confidence[counts], (overlap * hit)[counts])
    return matches, np.concatenate([right, wrong]).astype(np.int32)


def _mistakes(found: np.ndarray, missed: np.ndarray, iou_thresh: float) -> np.ndarray:
    """Pairs false positives with missed truths of other classes. What is left of either pairs with the background."""
    truth, overlap = nearest(found, missed, np.not_equal)
    confused = first_claims(truth, overlap > iou_thresh)
    actual = np.full(len(found), BACKGROUND)
    actual[confused] = missed[truth[confused], 0]
    unseen = np.delete(missed[:, 0], truth[confused])
    return np.concatenate([np.stack([actual, found[:, 0]], 1), np.stack([unseen, np.full(len(unseen), BACKGROUND)], 1)])
