"""Box geometry and non-maximum suppression.

The measures take `Corners`: left, top, right and bottom as four arrays that broadcast together (`xyxy.T` will do).
They use only what NumPy arrays and torch tensors share, so losses, NMS and scoring all run the same code.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

Array = Any  # a NumPy array or a torch tensor
Corners = Any  # four of them
TINY = 1e-30


def corners(boxes: Array) -> Corners:
    """The corners of boxes given as (..., 4) centre x, centre y, width, height."""
    x, y, half_width, half_height = boxes[..., 0], boxes[..., 1], boxes[..., 2] / 2, boxes[..., 3] / 2
    return x - half_width, y - half_height, x + half_width, y + half_height


def to_xyxy(boxes: np.ndarray) -> np.ndarray:
    """(N, 4) centre boxes as (N, 4) left, top, right, bottom."""
    return np.concatenate([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], 1)


def to_centres(xyxy: np.ndarray) -> np.ndarray:
    """(N, 4) left, top, right, bottom as (N, 4) centre x, centre y, width, height."""
    return np.concatenate([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]], 1)


def area(a: Corners) -> Array:
    return (a[2] - a[0]) * (a[3] - a[1])


def intersection(a: Corners, b: Corners) -> Array:
    width = a[2].clip(max=b[2]) - a[0].clip(min=b[0])
    height = a[3].clip(max=b[3]) - a[1].clip(min=b[1])
    return width.clip(min=0) * height.clip(min=0)


def enclosure(a: Corners, b: Corners) -> tuple[Array, Array]:
    """Width and height of the smallest box around both."""
    return a[2].clip(min=b[2]) - a[0].clip(max=b[0]), a[3].clip(min=b[3]) - a[1].clip(max=b[1])


def iou(a: Corners, b: Corners) -> Array:
    """Intersection over union: continuous, with no +1, and 0 for boxes without area."""
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared).clip(min=TINY)


def size_iou(a: Array, b: Array) -> Array:
    """IoU of boxes that share a centre, given as (..., 2) width and height."""
    shared = a[..., 0].clip(max=b[..., 0]) * a[..., 1].clip(max=b[..., 1])
    return shared / (a[..., 0] * a[..., 1] + b[..., 0] * b[..., 1] - shared).clip(min=TINY)


def giou(a: Corners, b: Corners) -> Array:
    """IoU less the share of the enclosing box that neither covers (Rezatofighi et al., 2019)."""
    width, height = enclosure(a, b)
    union = area(a) + area(b) - intersection(a, b)
    return iou(a, b) - 1 + union / (width * height).clip(min=TINY)


def overlap(a: Corners, b: Corners, beta: float | None = None) -> Array:
    """What NMS compares with its threshold: IoU, or with `beta` Darknet's DIoU (Zheng et al., 2020)."""
    if beta is None:
        return iou(a, b)
    width, height = enclosure(a, b)
    distance = ((a[0] + a[2] - b[0] - b[2]) ** 2 + (a[1] + a[3] - b[1] - b[3]) ** 2) / 4
    return iou(a, b) - (distance / (width**2 + height**2).clip(min=TINY)) ** beta


def nms(xyxy: np.ndarray, groups: np.ndarray, thresh: float, beta: float | None = None) -> np.ndarray:
    """Greedy NMS of (N, 4) finite boxes that are sorted best first. Returns a mask of the survivors.

    A box falls to a better survivor of its group whose `overlap` with it is strictly above `thresh`.
    """
    keep = np.ones(len(xyxy), bool)
    if len(xyxy) < 2:
        return keep
    better, worse = np.concatenate(list(_rivals(xyxy, groups, thresh, beta)), axis=1)
    while len(better):
        # A box with no better rival left is certain to survive, so all such boxes strike at once.
        threatened = np.zeros_like(keep)
        threatened[worse] = True
        keep[worse[~threatened[better]]] = False
        undecided = keep[better] & keep[worse]
        better, worse = better[undecided], worse[undecided]
    return keep


def _rivals(xyxy: np.ndarray, groups: np.ndarray, thresh: float, beta: float | None) -> Iterator[np.ndarray]:
    """The pairs that overlap too much, in chunks of (2, pairs) with the lower index first."""
    # Complex numbers sort by their real part first: here by group, then by left edge.
    order = np.argsort(groups + 1j * xyxy[:, 0])
    edges, groups = np.ascontiguousarray(xyxy[order].T), groups[order]
    # A rival must start before the last `thresh` of a box's width, which rules most pairs out unseen.
    reach = edges[2] - 0.999 * thresh * (edges[2] - edges[0])
    rows = np.arange(len(order))
    counts = (np.searchsorted(groups + 1j * edges[0], groups + 1j * reach) - rows - 1).clip(min=0)
    ends = counts.cumsum()
    for chunk in np.split(rows, np.searchsorted(ends, np.arange(1 << 14, ends[-1], 1 << 14))):  # sized for the cache
        repeats = counts[chunk]
        a = chunk.repeat(repeats)
        b = np.arange(len(a)) + (chunk + 1 - repeats.cumsum() + repeats).repeat(repeats)
        close = overlap(edges[:, chunk].repeat(repeats, 1), edges.take(b, 1), beta) > thresh
        a, b = order[a[close]], order[b[close]]
        yield np.stack([np.minimum(a, b), np.maximum(a, b)])
