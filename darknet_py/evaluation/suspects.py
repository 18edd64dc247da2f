"""Likely label mistakes: where a detector that is usually right disagrees with the labels."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from darknet_py.evaluation.diagnosis import Diagnosis, Kind
from darknet_py.evaluation.matching import Matching, nearest

Mistake = Literal["missing", "wrong_class", "misplaced", "nothing_there", "repeated"]

SAME_OBJECT_IOU = 0.3  # a box that overlaps a label of its class by more is taken to be about that object
ON_IOU = 0.5  # the same, for a box of any class
REPEATED_IOU = 0.9
FAINT = 0.05  # a confidence below it is no sign of an object


class Doubt(NamedTuple):
    """A disagreement in one image, with the detection and the truth that it is about, by index."""

    mistake: Mistake
    score: float
    detection: int | None
    truth: int | None


def doubts(matching: Matching, diagnosis: Diagnosis, difficult: np.ndarray, thresh: float) -> list[Doubt]:
    """An image's candidates. A label or a detection is in at most one.

    The score is the confidence of the detection that disagrees, less that of the one that agrees, if there is one.
    That of "nothing_there" is near 1, for the caller to lower by how often the detector overlooks real objects.
    """
    repeated = list(_repeated(matching.truths))
    disputed = _disputed(matching, diagnosis, thresh, {doubt.truth for doubt in repeated})
    explained = {doubt.truth for doubt in (*repeated, *disputed)}
    empty = [doubt for doubt in _nothing_there(matching) if doubt.truth not in explained]
    return [*repeated, *disputed, *empty, *_missing(matching, difficult, thresh, disputed)]


def _repeated(truths: np.ndarray) -> Iterator[Doubt]:
    """Labels that lie on an earlier one of their class."""
    numbered = np.column_stack([np.arange(len(truths)), truths[:, 1:]])  # positions stand where the classes do

    def is_earlier_namesake(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return (others < rows) & (truths[rows.astype(int), 0] == truths[:, 0])

    _, overlap = nearest(numbered, numbered, is_earlier_namesake)
    for truth in np.flatnonzero(overlap > REPEATED_IOU).tolist():
        yield Doubt("repeated", float(overlap[truth]), None, truth)


def _disputed(matching: Matching, diagnosis: Diagnosis, thresh: float, settled: set[int | None]) -> list[Doubt]:
    """Labels for which the detector's most confident answer has another class or another box."""
    support = np.zeros(len(matching.truths))
    support[matching.truth[matching.hit]] = matching.confidence[matching.hit]
    confident = matching.confidence > thresh
    other_truth, other_overlap = nearest(matching.found[confident], matching.truths, np.not_equal)

    found = []
    settled = set(settled)
    for detection in np.flatnonzero(confident & ~matching.hit).tolist():
        mistake: Mistake
        # In a crowd, a box on an object of another class also touches one of its own, and counts as localisation.
        if other_overlap[detection] > max(ON_IOU, matching.overlap[detection]):
            mistake, truth = "wrong_class", int(other_truth[detection])
        elif diagnosis.kind[detection] == Kind.LOCALISATION:
            mistake, truth = "misplaced", int(diagnosis.target[detection])
        else:
            continue
        lead = float(matching.confidence[detection] - support[truth])
        if lead > thresh and truth not in settled:
            settled.add(truth)
            found.append(Doubt(mistake, lead, detection, truth))
    return found


def _nothing_there(matching: Matching) -> Iterator[Doubt]:
    """Labels near which the detector sees nothing: no box of their class touches them, and no other lies on them."""
    visible = matching.found[matching.confidence > FAINT]
    _, own_class_overlap = nearest(matching.truths, visible)
    _, any_overlap = nearest(matching.truths, visible, None)
    for truth in np.flatnonzero((own_class_overlap < SAME_OBJECT_IOU) & (any_overlap < ON_IOU)).tolist():
        yield Doubt("nothing_there", float(1 - own_class_overlap[truth]), None, truth)  # a neighbour may hide it


def _missing(matching: Matching, difficult: np.ndarray, thresh: float, disputed: list[Doubt]) -> Iterator[Doubt]:
    """Confident detections that lie on no label."""
    confident = matching.found[matching.confidence > thresh]
    labels = np.concatenate([matching.truths, difficult])
    _, own_class_overlap = nearest(confident, labels)
    _, any_overlap = nearest(confident, labels, None)
    unlabelled = (own_class_overlap < SAME_OBJECT_IOU) & (any_overlap < ON_IOU) & ~matching.hit[: len(confident)]
    unlabelled[[doubt.detection for doubt in disputed]] = False
    for detection in np.flatnonzero(unlabelled).tolist():
        yield Doubt("missing", float(matching.confidence[detection]), detection, None)
