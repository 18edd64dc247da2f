"""The IoU family as AlexeyAB's Darknet uses it: to match anchors, and as a box delta."""

import math

import torch
from torch import Tensor

from darknet_py import boxes


def _aspect_gap(predicted: Tensor, truth: Tensor) -> Tensor:
    """The difference between the boxes' diagonal angles, from which CIoU's v is made."""
    return torch.atan(truth[..., 2] / truth[..., 3]) - torch.atan(predicted[..., 2] / predicted[..., 3])


def _aspect_weight(gap: Tensor, iou: Tensor) -> Tensor:
    """CIoU's alpha (Zheng et al., 2020)."""
    v = 4 / math.pi**2 * gap**2
    return v / (1 - iou + v + 1e-6)


def size_likeness(kind: str, anchors: Tensor, sizes: Tensor) -> Tensor:
    """`iou_thresh_kind` for (..., 2) widths and heights. With one centre, DIoU is IoU."""
    anchor_boxes = torch.cat([torch.zeros_like(anchors), anchors], -1)
    true_boxes = torch.cat([torch.zeros_like(sizes), sizes], -1)
    if kind == "giou":
        return boxes.giou(boxes.corners(anchor_boxes), boxes.corners(true_boxes))
    iou = boxes.size_iou(anchors, sizes)
    if kind != "ciou":
        return iou
    gap = _aspect_gap(anchor_boxes, true_boxes)
    return iou - _aspect_weight(gap, iou) * 4 / math.pi**2 * gap**2


def iou_direction(kind: str, predicted: Tensor, truth: Tensor) -> Tensor:
    """Darknet's (N, 4) "gradient" of an IoU measure for x, y, w and h.

    It is not autograd's: sizes get twice the derivative, one DIoU term has the opposite sign, and the intersection
    is not clamped at zero. Tuned cfgs depend on all three.
    """
    size = predicted[:, 2:]
    true_size = truth[:, 2:]
    low = predicted[:, :2] - size / 2
    high = predicted[:, :2] + size / 2
    true_low = truth[:, :2] - true_size / 2
    true_high = truth[:, :2] + true_size / 2
    inner = high.minimum(true_high) - low.maximum(true_low)
    outer = high.maximum(true_high) - low.minimum(true_low)
    shared = inner.prod(1, keepdim=True)
    enclosing = outer.prod(1, keepdim=True)
    union = size.prod(1, keepdim=True) + true_size.prod(1, keepdim=True) - shared

    # Rates of change as each edge moves outward: (2, N, 2) for the low and high edge along x and y.
    inside = torch.stack([low > true_low, high < true_high])
    outside = torch.stack([low < true_low, high > true_high])
    d_shared = inside * inner.flip(1)
    d_union = size.flip(1) - d_shared
    edges = ((union * d_shared - shared * d_union) / union**2).where(union > 0, 0)
    if kind != "iou":
        edges = edges.where((inner > 0).all(1, keepdim=True), 0)
    if kind == "giou":
        edges = edges + (enclosing * d_union - union * outside * outer.flip(1)) / enclosing**2
    d_centre = edges[1] - edges[0]
    d_size = edges[1] + edges[0]

    if kind in ("diou", "ciou"):
        shift = truth[:, :2] - predicted[:, :2]
        sticks_out = outside.float()
        distance = shift.square().sum(1, keepdim=True)
        diagonal = outer.square().sum(1, keepdim=True)
        d_centre = d_centre + 2 * (shift * diagonal - outer * (sticks_out[1] - sticks_out[0]) * distance) / diagonal**2
        d_size = d_size + outer * sticks_out.sum(0) * distance / diagonal**2
    if kind == "ciou":
        gap = _aspect_gap(predicted, truth)[:, None]
        pull = _aspect_weight(gap, shared / union) * 8 / math.pi**2 * gap
        d_size = d_size + pull * torch.stack([size[:, 1], -size[:, 0]], 1)
    return torch.cat([d_centre, d_size], 1)
