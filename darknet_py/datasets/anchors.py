"""Anchors by k-means under 1 − IoU (Redmon and Farhadi, 2016, section 2)."""

from typing import TYPE_CHECKING

import numpy as np

from darknet_py.boxes import size_iou
from darknet_py.datasets.samples import Samples, has_box
from darknet_py.dialect import Fit
from darknet_py.errors import DarknetError
from darknet_py.images.io import Size, image_info
from darknet_py.images.resize import letterboxed_size, tile_height
from darknet_py.notices import notice

if TYPE_CHECKING:  # clustering alone has no need of torch
    from darknet_py.heads.anchored import AnchoredHead
    from darknet_py.network import Network

MOST_ANCHORS = 100
SAMPLE = 20_000  # more boxes than this no longer move the centres, and so only cost time
COMFORTABLE_PIXELS = 24  # the side of a box, in a network's input, that even a stride of 32 finds
RESTARTS = 6
ROUNDS = 60


def cluster(sizes: np.ndarray, k: int, seed: int = 0) -> np.ndarray:
    """Find anchors for boxes.

    Args:
        sizes: (N, 2) widths and heights, in any unit.
        k: How many anchors. With fewer different sizes than this, some repeat.
        seed: For the starting centres, and for the sample of a very large set.

    Returns:
        (k, 2) widths and heights, by rising area.
    """
    sizes = np.asarray(sizes, np.float32)
    if not 1 <= k <= MOST_ANCHORS:
        raise DarknetError(f"The number of anchors is from 1 to {MOST_ANCHORS}, not {k}.")
    if sizes.shape[1:] != (2,) or not len(sizes) or not (np.isfinite(sizes) & (sizes > 0)).all():
        raise DarknetError("Anchors need at least one box, as (N, 2) widths and heights above zero.")
    rng = np.random.default_rng(seed)
    if len(sizes) > SAMPLE:
        sizes = sizes[rng.choice(len(sizes), SAMPLE, replace=False)]
    sizes = np.asfortranarray(sizes)  # each column is then contiguous, which is faster
    runs = (_lloyd(sizes, _starting_centres(sizes, k, rng)) for _ in range(RESTARTS))
    best = max(runs, key=lambda anchors: average_iou(sizes, anchors))
    return best[best.prod(1).argsort(kind="stable")]


def average_iou(sizes: np.ndarray, anchors: np.ndarray) -> float:
    """The mean, over (N, 2) sizes, of the IoU with the nearest of (k, 2) anchors."""
    _, ious = _nearest(np.asarray(sizes), np.asarray(anchors))
    return float(ious.mean(dtype=np.float64))


def _nearest(sizes: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each size's best anchor, and its IoU. One anchor at a time, so that memory does not grow with k."""
    owners = np.zeros(len(sizes), np.intp)
    best = np.zeros(len(sizes), np.float32)
    for number, anchor in enumerate(anchors):
        ious = size_iou(sizes, anchor)
        owners[ious > best] = number
        best = np.maximum(best, ious)
    return owners, best


def _starting_centres(sizes: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """k-means++: each starting centre is drawn by its squared distance from those before it."""
    chosen = []
    squared_distances = np.ones(len(sizes))
    for _ in range(k):
        centre = rng.choice(len(sizes), p=squared_distances / squared_distances.sum())
        chosen.append(centre)
        to_centre = (1 - size_iou(sizes, sizes[centre])) ** 2 + 1e-20  # never all zero, even if sizes run out
        squared_distances = np.minimum(squared_distances, to_centre)
    return sizes[chosen]


def _lloyd(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Lloyd's rounds. The mean does not minimise this distance, so the best round is kept and not the last."""
    best = anchors
    best_iou = 0.0
    for _ in range(ROUNDS):
        owners, ious = _nearest(sizes, anchors)
        if ious.mean() > best_iou:
            best = anchors
            best_iou = ious.mean()
        counts = np.bincount(owners, minlength=len(anchors))[:, None]
        sums = np.stack([np.bincount(owners, side, len(anchors)) for side in sizes.T], 1)
        means = sums / counts.clip(min=1)
        before = anchors
        anchors = np.where(counts, means, before).astype(np.float32)  # one that owns no box stays where it is
        if np.allclose(before, anchors, rtol=1e-3, atol=0):
            break
    return best


def box_sizes(samples: Samples, fit: Fit, input_size: Size, tile: int = 0) -> np.ndarray:
    """(N, 2) widths and heights of the boxes, relative to a network's input. Whole-image labels are left out.

    With `tile`, the network sees tiles of that width in place of whole images.
    """
    sizes = samples.rows[:, 3:]
    if fit == "letterbox" or tile:
        scales = np.ones((len(samples), 2))
        row_counts = np.diff(samples.starts)
        for index in np.flatnonzero(row_counts):
            scales[index] = input_scale(image_info(samples.paths[index]).size, fit, input_size, tile)
        sizes = (sizes * scales.repeat(row_counts, 0)).clip(max=1)
    if not sizes.any():
        raise DarknetError("The training images have no boxes to find anchors for. Label some first.")
    return sizes[has_box(samples.rows)]


def input_scale(image_size: Size, fit: Fit, input_size: Size, tile: int = 0) -> np.ndarray:
    """The (2,) factors from a size relative to an image to the same relative to the network's input."""
    seen = image_size
    if tile:
        seen = min(image_size[0], tile), min(image_size[1], tile_height(tile, input_size))
    fitted = letterboxed_size(seen, input_size) if fit == "letterbox" else input_size
    return np.divide(image_size, seen) * np.divide(fitted, input_size)


def tile_for(samples: Samples, input_size: Size) -> int:
    """The widest tile in which nine boxes in ten are comfortably large, but no narrower than the network's input."""
    sizes = samples.rows[:, 3:].copy()
    for index in np.flatnonzero(np.diff(samples.starts)):
        sizes[samples.starts[index] : samples.starts[index + 1]] *= image_info(samples.paths[index]).size
    sides = np.sqrt(sizes[has_box(samples.rows)].prod(1))
    if not len(sides):
        raise DarknetError("The training images have no boxes to choose a tile size for. Label some first.")
    shrink = np.percentile(sides, 10) / COMFORTABLE_PIXELS
    return round(input_size[0] * max(float(shrink), 1))


def anchored_heads(network: "Network") -> list["AnchoredHead"]:
    """The heads that predict from anchors. It is an error if there is none."""
    from darknet_py.heads.anchored import AnchoredHead

    heads = [head for head in network.heads if isinstance(head, AnchoredHead)]
    if not heads:
        raise DarknetError(f"{network.config.path}: it has no [region] or [yolo] section, and so no use for anchors.")
    return heads


def anchor_unit(network: "Network", head: "AnchoredHead") -> Size:
    """The input's width and height as the head measures anchors: in cells for [region], else in pixels."""
    return (head.shape.width, head.shape.height) if head.section.name == "region" else input_size(network)


def input_size(network: "Network") -> Size:
    """The cfg's width and height."""
    return network.options.width, network.options.height


def present_anchors(network: "Network") -> np.ndarray:
    """The anchors that the heads predict from, relative to the input."""
    heads = anchored_heads(network)
    return np.concatenate([head.anchors[head.own].cpu().numpy() / anchor_unit(network, head) for head in heads])


def tell_repeats(anchors: np.ndarray) -> None:
    """Give a notice if some of the (k, 2) anchors are the same."""
    different = len(np.unique(anchors, axis=0))
    if different < len(anchors):
        message = f"The boxes have too few sizes for {len(anchors)} anchors, so some repeat. {different} would do."
        notice(message, "repeated-anchors")


def anchors_for(network: "Network", samples: Samples, k: int | None = None, seed: int = 0) -> np.ndarray:
    """(k, 2) anchors in the head's unit, for images fitted as in training. `k` is the cfg's `num` unless given."""
    head = anchored_heads(network)[-1]
    sizes = box_sizes(samples, network.training_fit, input_size(network), network.options.tile)
    anchors = cluster(sizes, head.options.num if k is None else k, seed)
    tell_repeats(anchors)
    return anchors * anchor_unit(network, head)
