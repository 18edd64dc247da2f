"""Thresholds and `boxes.nms` in torch, for any device and for tracing. Nothing caps the number of boxes."""

from collections.abc import Callable

import torch
from torch import Tensor

from darknet_py import boxes
from darknet_py._utils.tracing import is_tracing
from darknet_py.export.graph import silence

Nms = Callable[[Tensor, Tensor], Tensor]
LEADERS = 64  # boxes of each group that one round can settle; memory is this times the number of boxes


def greedy_nms(thresh: float, beta: float | None = None, traceable: bool = False) -> Nms:
    """A function from (N, 4) corner boxes and their groups to a mask of the survivors, as `boxes.nms` gives.

    Each group lies together, best first. A `traceable` function keeps its loop in a traced graph.
    """

    def settle(xyxy: Tensor, groups: Tensor, undecided: Tensor) -> tuple[Tensor, Tensor]:
        """Hold each undecided box against the leaders of its group. Returns new survivors, and who is left."""
        rows = undecided.nonzero()[:, 0]
        edges, groups = xyxy[rows].unbind(1), groups[rows]
        place = torch.arange(rows.shape[0], device=rows.device)
        opens = _opens_run(groups)
        start = opens.nonzero()[:, 0][opens.cumsum(0) - 1]
        leaders = torch.minimum(start[:, None] + torch.arange(LEADERS, device=rows.device), place[:, None])
        close = boxes.overlap([edge[leaders] for edge in edges], [edge[:, None] for edge in edges], beta) > thresh
        rivals = (close & (leaders < place[:, None])).float()
        # A leader with no better rival left is certain to survive, so all such boxes strike at once.
        certain = ((place - start < LEADERS) & (rivals.amax(1) == 0)).float()
        left = 1 - certain - (rivals * certain[leaders]).amax(1)
        return torch.zeros_like(undecided).scatter(0, rows, certain), undecided.scatter(0, rows, left)

    with silence():
        step = torch.jit.trace(settle, (torch.eye(4), torch.arange(4), torch.ones(4))) if traceable else settle

        def nms(xyxy: Tensor, groups: Tensor) -> Tensor:
            kept, undecided = torch.zeros_like(xyxy[:, 0]), torch.ones_like(xyxy[:, 0])
            while bool(undecided.sum() > 0):
                survivors, undecided = step(xyxy, groups, undecided)
                kept = kept + survivors
            return kept > 0

        return torch.jit.script(nms) if traceable else nms


def select(centres: Tensor, scores: Tensor, thresh: float, nms: Nms | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The image, xyxy, confidence and class of each detection, best first over the whole batch.

    `centres` are (images, predictors, 4) in pixels, and `scores` are (images, predictors, classes).
    """
    _, predictors, classes = scores.shape
    sane = (centres.abs() < 1e9).float().amin(2, keepdim=True) > 0  # an untrained network's can overflow
    image, predictor, class_id = ((scores > thresh) & sane).nonzero().unbind(1)
    rows = image * predictors + predictor
    xyxy = torch.stack(boxes.corners(centres.flatten(0, 1)[rows]), 1)
    confidence = scores.flatten()[rows * classes + class_id]
    best = _ascending(-confidence)
    if nms is not None:
        groups = (image * classes + class_id)[best]
        order = _ascending(groups)
        kept = nms(xyxy[best[order]], groups[order])
        best = best[torch.zeros_like(order).scatter(0, order, kept.long()).nonzero()[:, 0]]
    return image[best], xyxy[best], confidence[best], class_id[best]


def _opens_run(values: Tensor) -> Tensor:
    """1 for the first value, and for each that differs from the one before."""
    place = torch.arange(values.shape[0], device=values.device)
    return ((place == 0) | (values != values[(place - 1).clamp(min=0)])).long()


def _ascending(values: Tensor) -> Tensor:
    """The order that sorts the values, and keeps equal ones as they are."""
    if not is_tracing():
        return values.sort(stable=True).indices
    # OpenVINO's sort is not stable, so a second one orders the ties, by keys that fit its 32-bit integers.
    ordered, order = values.sort()
    opens = _opens_run(ordered)
    room = (2**30 / (opens.sum() + 1)).floor()  # for each run of ties; in floats, as OpenVINO's integers misdivide
    within = order * (room / (order.shape[0] + 1)).clamp(max=1)
    return order[(opens.cumsum(0) * room.long() + within.long()).sort().indices]
