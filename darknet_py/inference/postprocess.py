"""From one image's raw predictions to its final boxes: threshold, undo the fit, suppress. Pure functions of arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from darknet_py import boxes
from darknet_py.dialect import DIALECTS, Fit
from darknet_py.errors import DarknetError
from darknet_py.images.io import Size
from darknet_py.images.resize import unfit_terms
from darknet_py.model_info import ModelInfo

LARGEST_COORDINATE = 1e9  # an untrained network's boxes can overflow


@dataclass(frozen=True)
class Selection:
    """Which predictions become detections.

    Attributes:
        thresh: A score must be strictly above this.
        nms: A box is dropped if a better one of its class overlaps it by more than this. 0 keeps every box.
        hier: The walk down a WordTree stops where the probability falls to this.
        classes: Only the first so many classes are reported. None reports all.
        class_map: Class k of the result is the network's class `class_map[k]`. It takes the place of `classes`.
        by_objectness: Boxes are ranked by objectness, and suppress those of any class.
        wanted: Only these classes of the result are kept, under the same numbers. None keeps all.
        agnostic: A box suppresses worse ones of any class.
    """

    thresh: float
    nms: float
    hier: float = 0.5
    classes: int | None = None
    class_map: Sequence[int] | None = None
    by_objectness: bool = False
    wanted: Sequence[int] | None = None
    agnostic: bool = False

    def __post_init__(self) -> None:
        for name, value in (("thresh", self.thresh), ("nms", self.nms), ("hier", self.hier)):
            if not isinstance(value, Real) or not 0 <= float(value) <= 1:
                raise DarknetError(f"{name} is a share from 0 to 1, such as 0.25, not {value!r}.")


class Boxes(NamedTuple):
    """One image's detections, best first."""

    xyxy: np.ndarray  # (N, 4) left, top, right, bottom in the image's pixels, unclipped
    confidence: np.ndarray  # (N,)
    class_id: np.ndarray  # (N,)

    def take(self, rows: np.ndarray) -> "Boxes":
        """The detections that a mask or row numbers pick."""
        return Boxes(self.xyxy[rows], self.confidence[rows], self.class_id[rows])


def postprocess(
    predictions: Sequence[np.ndarray], info: ModelInfo, fit: Fit, size: Size, selection: Selection
) -> Boxes:
    """Turn what an engine computed for one image into detections. Equal scores keep the order of their predictors.

    Args:
        predictions: For P predictors: (P, 4) centre boxes relative to the network's input, (P, classes) scores (with a
            WordTree, its logits), and (P,) objectness.
        info: The network's input size, WordTree and kind of NMS.
        fit: How the image was fitted to the network's input.
        size: The image's width and height.
        selection: The thresholds and classes.

    Returns:
        One row for each box and class that is kept.
    """
    centres, scores, objectness = predictions
    rows, class_id, confidence = _candidates(scores, objectness, info, selection)

    order = np.argsort(-confidence, kind="stable")
    largest = np.abs(centres[rows[order]]).max(1, initial=0)
    order = order[largest < LARGEST_COORDINATE]
    rows, class_id, confidence = rows[order], class_id[order], confidence[order]

    scale, shift = unfit_terms(fit, size, (info.width, info.height))
    xyxy = boxes.to_xyxy(centres[rows] * scale + shift)

    found = Boxes(xyxy, confidence, class_id)
    if not (selection.nms and selection.by_objectness):
        return suppress(only_wanted(found, selection), selection, info.nms_beta)
    keep = _nms_by_objectness(boxes.to_xyxy(centres), objectness, selection)[rows]
    found = only_wanted(found.take(keep), selection)
    return suppress(found, selection, info.nms_beta) if selection.agnostic else found


def only_wanted(found: Boxes, selection: Selection) -> Boxes:
    """The detections of the wanted classes."""
    return found if selection.wanted is None else found.take(np.isin(found.class_id, selection.wanted))


def suppress(found: Boxes, selection: Selection, beta: float | None) -> Boxes:
    """The detections that survive NMS, within each class or across them. `beta` is as for `boxes.overlap`."""
    if not selection.nms:
        return found
    groups = np.zeros_like(found.class_id) if selection.agnostic else found.class_id
    return found.take(boxes.nms(found.xyxy, groups, selection.nms, beta))


def _candidates(
    scores: np.ndarray, objectness: np.ndarray, info: ModelInfo, selection: Selection
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The predictor, class and score of everything above the threshold."""
    if info.tree_is_walked:
        passes = objectness > selection.thresh
        return _above(scores[:, : selection.classes] * passes[:, None], selection.thresh)
    if info.tree:
        return _tree_candidates(scores, objectness, info, selection)
    if selection.class_map is None:
        return _above(scores[:, : selection.classes], selection.thresh)
    return _above(scores[:, selection.class_map], selection.thresh)


def _above(scores: np.ndarray, thresh: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, columns = np.divmod(np.flatnonzero(scores > thresh), scores.shape[1])  # quicker than np.nonzero
    return rows, columns, scores[rows, columns]


def _tree_candidates(
    logits: np.ndarray, objectness: np.ndarray, info: ModelInfo, selection: Selection
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A WordTree has thousands of classes, so they are scored only for predictors whose objectness passes."""
    from darknet_py.inference import tree_scores  # imports torch

    assert info.tree
    rows = np.flatnonzero(objectness > selection.thresh)
    if selection.class_map is not None:
        scores = tree_scores.of_nodes(info.tree, logits[rows], objectness[rows], selection.class_map)
        passed, class_id, confidence = _above(scores, selection.thresh)
        return rows[passed], class_id, confidence

    dialect = DIALECTS[info.dialect]
    class_id, confidence = tree_scores.best_nodes(info.tree, logits[rows], objectness[rows], dialect, selection.hier)
    keep = confidence > selection.thresh
    if selection.classes is not None:
        keep &= class_id < selection.classes
    return rows[keep], class_id[keep], confidence[keep]


def _nms_by_objectness(xyxy: np.ndarray, objectness: np.ndarray, selection: Selection) -> np.ndarray:
    """A mask of all predictors. Any box whose objectness passes can suppress, whether or not a class of it does."""
    order = np.argsort(-objectness, kind="stable")
    competes = (objectness[order] > selection.thresh) & np.isfinite(xyxy[order]).all(1)
    order = order[competes]
    one_class = np.zeros(len(order))
    keep = objectness <= selection.thresh
    keep[order] = boxes.nms(xyxy[order], one_class, selection.nms)
    return keep
