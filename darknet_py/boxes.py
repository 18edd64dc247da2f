"""Box geometry and non-maximum suppression.

The measures take `Corners`: left, top, right and bottom as four arrays that broadcast together (`xyxy.T` will do).
They use only what NumPy arrays and torch tensors share, so losses, NMS and scoring all run the same code.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")
Corners: TypeAlias = Sequence[Array] | Array  # four arrays, or one whose first axis has length 4
TINY = 1e-30  # the least divisor, so that boxes without area give 0 and not NaN
PAIRS_PER_CHUNK = 1 << 14  # their arrays fit in the processor's cache


def corners(boxes: Array) -> tuple[Array, Array, Array, Array]:
    """Convert boxes from centre x, centre y, width and height to their corners.

    Args:
        boxes: (..., 4), in any unit.

    Returns:
        Left, top, right and bottom, each (...), as the measures here take them.
    """
    x, y = boxes[..., 0], boxes[..., 1]
    half_width, half_height = boxes[..., 2] / 2, boxes[..., 3] / 2
    return x - half_width, y - half_height, x + half_width, y + half_height


def to_xyxy(boxes: np.ndarray) -> np.ndarray:
    """(N, 4) centre boxes as (N, 4) left, top, right, bottom."""
    return np.concatenate([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], 1)


def to_centres(xyxy: np.ndarray) -> np.ndarray:
    """(N, 4) left, top, right, bottom as (N, 4) centre x, centre y, width, height."""
    return np.concatenate([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]], 1)


def area(a: Corners[Array]) -> Array:
    """Width times height."""
    left, top, right, bottom = a
    return (right - left) * (bottom - top)


def intersection(a: Corners[Array], b: Corners[Array] | Sequence[float]) -> Array:
    """The area that both boxes cover. `x.clip(max=y)` is the elementwise minimum, in NumPy and torch alike."""
    width = a[2].clip(max=b[2]) - a[0].clip(min=b[0])
    height = a[3].clip(max=b[3]) - a[1].clip(min=b[1])
    return width.clip(min=0) * height.clip(min=0)


def enclosure(a: Corners[Array], b: Corners[Array]) -> tuple[Array, Array]:
    """Width and height of the smallest box around both."""
    width = a[2].clip(min=b[2]) - a[0].clip(max=b[0])
    height = a[3].clip(min=b[3]) - a[1].clip(max=b[1])
    return width, height


def iou(a: Corners[Array], b: Corners[Array]) -> Array:
    """Intersection over union: continuous, with no +1, and 0 for boxes without area.

    Args:
        a: Left, top, right and bottom, as `corners` gives them.
        b: Likewise, in a shape that broadcasts with that of `a`.

    Returns:
        The IoU of each pair, in the broadcast shape.
    """
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared).clip(min=TINY)


def size_iou(a: Array, b: Array) -> Array:
    """IoU of boxes that share a centre, given as (..., 2) width and height."""
    shared = a[..., 0].clip(max=b[..., 0]) * a[..., 1].clip(max=b[..., 1])
    return shared / (a[..., 0] * a[..., 1] + b[..., 0] * b[..., 1] - shared).clip(min=TINY)


def giou(a: Corners[Array], b: Corners[Array]) -> Array:
    """IoU less the share of the enclosing box that neither covers (Rezatofighi et al., 2019)."""
    width, height = enclosure(a, b)
    union = area(a) + area(b) - intersection(a, b)
    return iou(a, b) - 1 + union / (width * height).clip(min=TINY)


def overlap(a: Corners[Array], b: Corners[Array], beta: float | None = None) -> Array:
    """What NMS compares with its threshold: IoU, or with `beta` Darknet's DIoU (Zheng et al., 2020)."""
    if beta is None:
        return iou(a, b)
    width, height = enclosure(a, b)
    squared_centre_distance = ((a[0] + a[2] - b[0] - b[2]) ** 2 + (a[1] + a[3] - b[1] - b[3]) ** 2) / 4
    squared_diagonal = (width**2 + height**2).clip(min=TINY)
    return iou(a, b) - (squared_centre_distance / squared_diagonal) ** beta


def nms(xyxy: np.ndarray, groups: np.ndarray, thresh: float, beta: float | None = None) -> np.ndarray:
    """Greedy non-maximum suppression.

    A box is suppressed by a better box of its group that is kept, if their `overlap` is strictly above `thresh`.

    Args:
        xyxy: (N, 4) finite boxes as left, top, right, bottom, sorted best first.
        groups: (N,) integers, such as class ids. Boxes of different groups never suppress each other.
        thresh: The largest overlap that two kept boxes may have.
        beta: As for `overlap`.

    Returns:
        An (N,) mask of the boxes to keep.
    """
    keep = np.ones(len(xyxy), bool)
    if len(xyxy) < 2:
        return keep
    better, worse = np.concatenate(list(overlapping_pairs(xyxy, groups, thresh, beta)), axis=1)
    while len(better):
        # A box that no better one overlaps any more is certain to be kept, so all such boxes suppress at once.
        in_doubt = np.zeros_like(keep)
        in_doubt[worse] = True
        better_is_certain = ~in_doubt[better]
        keep[worse[better_is_certain]] = False
        undecided = keep[better] & keep[worse]
        better, worse = better[undecided], worse[undecided]
    return keep


def overlapping_pairs(
    xyxy: np.ndarray, groups: np.ndarray, thresh: float, beta: float | None = None
) -> Iterator[np.ndarray]:
    """The pairs of one group that overlap too much, in chunks of (2, pairs) with the lower index first.

    It sweeps from left to right, and compares each box only with the run of boxes that start soon after it.
    """
    # Complex numbers sort by their real part first: here by group, then by left edge.
    starts = groups + 1j * xyxy[:, 0]
    order = np.argsort(starts)
    edges = np.ascontiguousarray(xyxy[order].T)
    left, _, right, _ = edges
    # To overlap enough, a box must start before the last `thresh` of this one's width. 0.999 allows for rounding.
    reach = right - 0.999 * thresh * (right - left)
    run_ends = np.searchsorted(starts[order], groups[order] + 1j * reach)
    rows = np.arange(len(order))
    run_lengths = (run_ends - rows - 1).clip(min=0)
    pairs_so_far = run_lengths.cumsum()
    chunk_ends = np.searchsorted(pairs_so_far, np.arange(PAIRS_PER_CHUNK, pairs_so_far[-1], PAIRS_PER_CHUNK))
    for chunk in np.split(rows, chunk_ends):
        lengths = run_lengths[chunk]
        first = chunk.repeat(lengths)
        run_offsets = lengths.cumsum() - lengths
        second = np.arange(len(first)) + (chunk + 1 - run_offsets).repeat(lengths)  # row + 1, row + 2 … in each run
        too_close = overlap(edges[:, chunk].repeat(lengths, 1), edges.take(second, 1), beta) > thresh
        first, second = order[first[too_close]], order[second[too_close]]
        yield np.stack([np.minimum(first, second), np.maximum(first, second)])
