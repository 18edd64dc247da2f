"""Thresholds and `boxes.nms` in torch, for any device and for tracing. Nothing caps the number of boxes."""

from collections.abc import Callable

import torch
from torch import Tensor

from darknet_py import boxes
from darknet_py._utils.tracing import is_tracing

Nms = Callable[[Tensor, Tensor], Tensor]  # from (N, 4) corner boxes and (N,) groups to an (N,) mask of survivors
LEADERS = 64  # boxes of each group that one round can settle; memory is this times the number of boxes
LARGEST_COORDINATE = 1e9  # an untrained network's boxes can overflow, and those are dropped


def greedy_nms(thresh: float, beta: float | None = None) -> Nms:
    """Return a function that marks the boxes that survive greedy NMS, as `boxes.nms` does.

    Its boxes must be sorted by group, and best first within each. One falls to a better survivor of its group whose
    overlap with it is strictly above `thresh`. The overlap is IoU or, with `beta`, DIoU.
    """

    def nms(xyxy: Tensor, groups: Tensor) -> Tensor:
        kept = torch.zeros_like(xyxy[:, 0])
        undecided = torch.ones_like(kept)
        while undecided.sum() > 0:
            survivors, undecided = nms_round(xyxy, groups, undecided, thresh, beta)
            kept = kept + survivors
        return kept > 0

    return nms


def nms_round(
    xyxy: Tensor, groups: Tensor, undecided: Tensor, thresh: float, beta: float | None
) -> tuple[Tensor, Tensor]:
    """Compare each undecided box with the leaders of its group, which are its best undecided boxes.

    Masks are (N,) floats of 0 or 1, which every ONNX runtime can scatter and reduce. At least one box is undecided.

    Returns:
        The mask of the boxes that are now certain to survive, and the mask of those still undecided.
    """
    rows = undecided.nonzero()[:, 0]
    edges = xyxy[rows].unbind(1)
    position = torch.arange(rows.shape[0], device=rows.device)
    opens_group = _opens_run(groups[rows])
    group_start = opens_group.nonzero()[:, 0][opens_group.cumsum(0) - 1]

    # (boxes, LEADERS). A box that has fewer leaders before it fills its row with itself.
    leaders = torch.minimum(group_start[:, None] + torch.arange(LEADERS, device=rows.device), position[:, None])
    overlaps = boxes.overlap([edge[leaders] for edge in edges], [edge[:, None] for edge in edges], beta)
    rivals = ((overlaps > thresh) & (leaders < position[:, None])).float()

    # A leader with no better rival left is certain to survive, so all such boxes suppress their rivals at once.
    is_leader = position - group_start < LEADERS
    certain = (is_leader & (rivals.amax(1) == 0)).float()
    suppressed = (rivals * certain[leaders]).amax(1)
    survivors = torch.zeros_like(undecided).scatter(0, rows, certain)
    return survivors, undecided.scatter(0, rows, 1 - certain - suppressed)


def select(centres: Tensor, scores: Tensor, thresh: float, nms: Nms | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Turn a batch's predictions into detections.

    Args:
        centres: (images, predictors, 4) centre x, centre y, width and height, in pixels.
        scores: (images, predictors, classes).
        thresh: A score must be strictly above it.
        nms: Applied to each class of each image. None keeps every box.

    Returns:
        The image's number (N,), xyxy (N, 4), confidence (N,) and class (N,) of each detection, best first over the
        whole batch. Equal scores keep the order of their image, predictor and class.
    """
    _, predictors, classes = scores.shape
    in_range = (centres.abs() < LARGEST_COORDINATE).float().amin(2, keepdim=True) > 0
    image, predictor, class_id = ((scores > thresh) & in_range).nonzero().unbind(1)
    rows = image * predictors + predictor
    xyxy = torch.stack(boxes.corners(centres.flatten(0, 1)[rows]), 1)
    confidence = scores.flatten()[rows * classes + class_id]
    best = _stable_argsort(-confidence)
    if nms is not None:
        groups = (image * classes + class_id)[best]
        by_group = _stable_argsort(groups)
        kept_by_group = nms(xyxy[best[by_group]], groups[by_group])
        kept = torch.zeros_like(by_group).scatter(0, by_group, kept_by_group.long())
        best = best[kept.nonzero()[:, 0]]
    return image[best], xyxy[best], confidence[best], class_id[best]


def _opens_run(values: Tensor) -> Tensor:
    """Return 1 for the first value and for each that differs from the one before, and 0 for the others."""
    position = torch.arange(values.shape[0], device=values.device)
    previous = values[(position - 1).clamp(min=0)]
    return ((position == 0) | (values != previous)).long()


def _stable_argsort(values: Tensor) -> Tensor:
    """Return the order that sorts the values upwards, and keeps equal ones as they are."""
    if not is_tracing():
        return values.sort(stable=True).indices
    # OpenVINO's sort is not stable, so a second one orders the ties, by keys that fit its 32-bit integers.
    ordered, order = values.sort()
    opens = _opens_run(ordered)
    keys_per_run = (2**30 / (opens.sum().float() + 1)).floor()  # in floats, as OpenVINO's integers misdivide
    count = torch.ones_like(order).sum().float()
    key_in_run = order.float() * (keys_per_run / (count + 1)).clamp(max=1)
    keys = opens.cumsum(0) * keys_per_run.long() + key_in_run.long()
    return order[keys.sort().indices]
