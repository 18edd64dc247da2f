"""Anchors by k-means under 1 − IoU (Redmon and Farhadi, 2016, section 2)."""

from typing import TYPE_CHECKING

import numpy as np

from darknet_py.boxes import size_iou
from darknet_py.datasets.samples import Samples
from darknet_py.dialect import Fit
from darknet_py.errors import DarknetError
from darknet_py.images.io import Size, image_info
from darknet_py.images.resize import letterboxed_size
from darknet_py.notices import notice

if TYPE_CHECKING:  # clustering alone has no need of torch
    from darknet_py.heads.anchored import AnchoredHead
    from darknet_py.network import Network

MOST_ANCHORS = 100
SAMPLE = 20_000  # more boxes than this no longer move the centres, and so only cost time
RESTARTS, ROUNDS = 6, 60


def cluster(sizes: np.ndarray, k: int, seed: int = 0) -> np.ndarray:
    """(k, 2) anchors for (N, 2) widths and heights, by rising area. With under k different sizes, some repeat."""
    sizes = np.asarray(sizes, np.float32)
    if not 1 <= k <= MOST_ANCHORS:
        raise DarknetError(f"The number of anchors is from 1 to {MOST_ANCHORS}, not {k}.")
    if sizes.shape[1:] != (2,) or not len(sizes) or not (np.isfinite(sizes) & (sizes > 0)).all():
        raise DarknetError("Anchors need at least one box, as (N, 2) widths and heights above zero.")
    random = np.random.default_rng(seed)
    if len(sizes) > SAMPLE:
        sizes = sizes[random.choice(len(sizes), SAMPLE, replace=False)]
    sizes = np.asfortranarray(sizes)  # widths and heights each lie together
    runs = (_settle(sizes, _spread(sizes, k, random)) for _ in range(RESTARTS))
    best = max(runs, key=lambda anchors: average_iou(sizes, anchors))
    return best[best.prod(1).argsort(kind="stable")]


def average_iou(sizes: np.ndarray, anchors: np.ndarray) -> float:
    """The mean, over (N, 2) sizes, of the IoU with the nearest of (k, 2) anchors."""
    return float(_nearest(np.asarray(sizes), np.asarray(anchors))[1].mean(dtype=np.float64))


def _nearest(sizes: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each size's best anchor, and its IoU. One anchor at a time, so that memory does not grow with k."""
    owners, best = np.zeros(len(sizes), np.intp), np.zeros(len(sizes), np.float32)
    for number, anchor in enumerate(anchors):
        ious = size_iou(sizes, anchor)
        owners[ious > best] = number
        best = np.maximum(best, ious)
    return owners, best


def _spread(sizes: np.ndarray, k: int, random: np.random.Generator) -> np.ndarray:
    """k-means++: each starting centre is drawn by its squared distance from those before it."""
    chosen, distance = [], np.ones(len(sizes))
    for _ in range(k):
        chosen.append(random.choice(len(sizes), p=distance / distance.sum()))
        distance = np.minimum(distance, (1 - size_iou(sizes, sizes[chosen[-1]])) ** 2 + 1e-20)
    return sizes[chosen]


def _settle(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Lloyd's rounds. The mean does not minimise this distance, so the best round is kept and not the last."""
    best, best_iou = anchors, 0.0
    for _ in range(ROUNDS):
        owners, ious = _nearest(sizes, anchors)
        if ious.mean() > best_iou:
            best, best_iou = anchors, ious.mean()
        counts = np.bincount(owners, minlength=len(anchors))[:, None]
        sums = np.stack([np.bincount(owners, side, len(anchors)) for side in sizes.T], 1)
        before, anchors = anchors, np.where(counts, sums / counts.clip(min=1), anchors).astype(np.float32)
        if np.allclose(before, anchors, rtol=1e-3, atol=0):
            break
    return best


def box_sizes(samples: Samples, fit: Fit, frame: Size) -> np.ndarray:
    """(N, 2) widths and heights of the boxes, relative to a network's input. Whole-image labels are left out."""
    sizes, counts = samples.rows[:, 3:], np.diff(samples.starts)
    if fit == "letterbox":
        inner = [letterboxed_size(image_info(path).size, frame) for path, n in zip(samples.paths, counts) if n]
        sizes = sizes * (np.reshape(inner, (-1, 2)) / frame).repeat(counts[counts > 0], 0)
    if not sizes.any():
        raise DarknetError("The training images have no boxes to find anchors for. Label some first.")
    return sizes[sizes.all(1)]


def anchored_heads(network: "Network") -> list["AnchoredHead"]:
    from darknet_py.heads.anchored import AnchoredHead

    if not (heads := [head for head in network.heads if isinstance(head, AnchoredHead)]):
        raise DarknetError(f"{network.config.path}: it has no [region] or [yolo] section, and so no use for anchors.")
    return heads


def anchor_unit(network: "Network", head: "AnchoredHead") -> Size:
    """The input's width and height as the head measures anchors: in cells for [region], else in pixels."""
    return (head.shape.width, head.shape.height) if head.section.name == "region" else input_size(network)


def input_size(network: "Network") -> Size:
    return network.options.width, network.options.height


def present_anchors(network: "Network") -> np.ndarray:
    """The anchors that the heads predict from, relative to the input."""
    heads = anchored_heads(network)
    return np.concatenate([head.anchors[head.own].cpu().numpy() / anchor_unit(network, head) for head in heads])


def tell_repeats(anchors: np.ndarray) -> None:
    if (different := len(np.unique(anchors, axis=0))) < len(anchors):
        notice(f"The boxes have too few sizes for {len(anchors)} anchors, so some repeat. {different} would do.")


def anchors_for(network: "Network", samples: Samples, k: int | None = None, seed: int = 0) -> np.ndarray:
    """(k, 2) anchors in the head's unit, for images fitted as in training. `k` is the cfg's `num` unless given."""
    head = anchored_heads(network)[-1]
    sizes = box_sizes(samples, network.training_fit, input_size(network))
    anchors = cluster(sizes, head.options.num if k is None else k, seed)
    tell_repeats(anchors)
    return anchors * anchor_unit(network, head)


def anchor_quality(network: "Network", samples: Samples) -> float:
    """The average IoU, from 0 to 1, between the boxes and the cfg's present anchors."""
    anchors = present_anchors(network)
    return average_iou(box_sizes(samples, network.training_fit, input_size(network)), anchors)
