"""The fast recipe: the cfg keys with which a detector learns a dataset in few iterations.

Every value follows from the model and the data, and none from the machine. docs/own-detector.md lists the rules.
"""

import math
import statistics
from collections.abc import Collection

import numpy as np

from darknet_py.datasets.samples import Samples, has_box
from darknet_py.datasets.trainable import MAX_DELTA
from darknet_py.dialect import ALEXEYAB
from darknet_py.heads import BoxHead, Region
from darknet_py.heads.yolo import NEIGHBOUR_REACH, Yolo
from darknet_py.images.io import image_info
from darknet_py.layers.connected import Connected, Local
from darknet_py.network import Network
from darknet_py.transfer import feeders

Changes = dict[str, object]

PROBES = 64  # photos whose shape stands for the dataset's
SMALL_BOX_PIXELS = 23  # the side that the smaller boxes of every class should have in the input
LEAST_SIDE = 370  # an input is not shrunk below this
MOST_GROWTH = 1.25  # of the model's own side
MOST_ASPECT = 3

LENGTH_FACTOR = 125  # a run sees LENGTH_FACTOR * images**LENGTH_EXPONENT images: fewer epochs of a larger dataset
LENGTH_EXPONENT = 0.7
LEAST_LENGTH = 4000
LEAST_SCRATCH_LENGTH = 8000
SCRATCH_LENGTH = 2.5  # times as many
STEADY_LENGTH = 0.6  # likewise, under a fixed camera, where a longer run only overfits
USUAL_AREA = 0.8  # of the model's own input. A larger one sees fewer images, so that it takes no longer.
LARGE_DATASET = 2000  # images
STEADY_SIZES = 1.3  # the ratio of the upper quartile of a class's box sides to the lower
CROWDED = 5  # boxes in an image, on average
HEAD_RATE = 5  # times the others', for the layers that start fresh


def undoing(network: Network) -> Changes:
    """Return the keys that take back what this recipe chose for another dataset, and may not choose again."""
    changes: Changes = {}
    if network.options.photo_side:
        changes["net.photo_side"] = 0
    for layer in network.context.layers:
        if network.options.freeze and layer.options.stopbackward == 1:
            changes[f"{layer.index}.stopbackward"] = 0
        if layer.options.learning_rate == HEAD_RATE:
            changes[f"{layer.index}.learning_rate"] = 1
        if isinstance(layer, Yolo) and layer.options.neighbours:
            changes[f"{layer.index}.neighbours"] = 0
    return changes


def input_size(network: Network, samples: Samples) -> Changes:
    """Return a width and a height in the photos' shape, no larger than their small boxes need."""
    layers = network.context.layers
    if any(isinstance(layer, Connected | Local) for layer in layers):  # their weights fit one size only
        return {}
    net = network.options
    own_side = math.sqrt(net.width * net.height)
    photos = _photo_sizes(samples)
    photo_side = np.median(np.sqrt(photos.prod(1)))
    needed_side = min(SMALL_BOX_PIXELS / _small_box_side(samples), photo_side)
    side = np.clip(needed_side, min(own_side, LEAST_SIDE), MOST_GROWTH * own_side)
    aspect = _shared_aspect(photos)

    step = max(32, *(round(net.width / head.shape.width) for head in network.box_heads))
    width = side * math.sqrt(aspect)
    height = side / math.sqrt(aspect)
    return {"net.width": step * max(round(width / step), 1), "net.height": step * max(round(height / step), 1)}


def shrinking(network: Network, samples: Samples) -> Changes:
    """Return the key that keeps large photos at twice the input's size, so that they fit in memory once decoded."""
    side = 2 * max(network.options.width, network.options.height)
    return {"net.photo_side": side} if np.median(_photo_sizes(samples).max(1)) > side else {}


def _photo_sizes(samples: Samples) -> np.ndarray:
    """The (N, 2) widths and heights of some photos, from all through the list."""
    probes = samples.paths[:: math.ceil(len(samples) / PROBES)]
    return np.array([image_info(path).size for path in probes], float)


def _shared_aspect(photos: np.ndarray) -> float:
    """Width over height: the mean, moved towards a square by as much as the photos differ."""
    logs = np.log(photos[:, 0] / photos[:, 1])
    shared = np.clip(0, logs.mean() - logs.std(), logs.mean() + logs.std())
    return float(np.exp(shared).clip(1 / MOST_ASPECT, MOST_ASPECT))


def _sides_by_class(samples: Samples) -> list[np.ndarray]:
    """For each class that has boxes, their sides: the square roots of their shares of the image."""
    boxes = samples.rows[has_box(samples.rows)]
    sides = np.sqrt(boxes[:, 3] * boxes[:, 4])
    return [sides[boxes[:, 0] == label] for label in np.unique(boxes[:, 0])]


def _small_box_side(samples: Samples) -> float:
    """The lower quartile of the boxes' sides, in the class where that is smallest."""
    return min((float(np.quantile(sides, 0.25)) for sides in _sides_by_class(samples)), default=1)


def _is_steady(samples: Samples) -> bool:
    """Whether the boxes of a typical class are all much of one size, as under a fixed camera."""
    quartiles = [np.quantile(sides, [0.25, 0.75]) for sides in _sides_by_class(samples)]
    return statistics.median([upper / lower for lower, upper in quartiles] or [1]) <= STEADY_SIZES


def _is_crowded(samples: Samples) -> bool:
    return len(samples.rows) > CROWDED * len(samples)


def batch(images: int) -> int:
    """Return the batch for a dataset of this many images. Small ones give more updates for the same work."""
    return 8 if images < LARGE_DATASET else 16


def images_to_see(samples: Samples, area: float, pretrained: bool) -> float:
    """Return the length of a run. `area` is that of the input, relative to the model's own."""
    length = LENGTH_FACTOR * len(samples) ** LENGTH_EXPONENT
    length *= min(USUAL_AREA / area, 1)
    if not pretrained:
        return max(SCRATCH_LENGTH * length, LEAST_SCRATCH_LENGTH)
    if _is_steady(samples):
        length *= STEADY_LENGTH
    return max(length, LEAST_LENGTH)


def optimiser(samples: Samples, pretrained: bool) -> Changes:
    """Return AdamW's keys, with a rate that rises and then falls in straight lines, whatever `max_batches` is."""
    fine_tuning_rate = 0.001 if _is_crowded(samples) else 0.0007  # more boxes make a less noisy gradient
    return {
        "net.adamw": 1,
        "net.B2": 0.99,
        "net.learning_rate": fine_tuning_rate if pretrained else 0.004,
        "net.policy": "poly",
        "net.power": 1,
        "net.shuffle": 1,
        "net.bn_momentum": 0.05,
        "net.head_prior": 1,
    }


def freezing(network: Network, samples: Samples, fresh: Collection[int]) -> Changes:
    """Return the keys that freeze the layers on the finest grids, which cost much and suit any photo.

    Small objects need one more grid to learn, and a large dataset can afford it. `fresh` are the layers that the
    starting weights do not cover.
    """
    input_side = math.sqrt(network.options.width * network.options.height)
    has_small_boxes = _small_box_side(samples) * input_side < 2 * SMALL_BOX_PIXELS
    stride = 8 if has_small_boxes or len(samples) >= LARGE_DATASET else 16
    layers = network.context.layers
    coarse = [layer for layer in layers if round(network.options.width / layer.shape.width) >= stride]
    has_own_stop = any(layer.options.stopbackward for layer in layers)
    if not coarse or has_own_stop:
        return {}
    last = coarse[0].index
    is_before_heads = last + 1 < network.box_heads[0].index - 1
    if not is_before_heads or any(index <= last for index in fresh):
        return {}
    return {"net.freeze": 1, f"{last}.stopbackward": 1}


def augmentation(network: Network, samples: Samples) -> Changes:
    """Return mild changes, at one input size, since a short run has no time to learn from distorted images."""
    is_steady = _is_steady(samples)
    colour_factor = 1.3 if is_steady else 1.5
    changes: Changes = {"net.hue": 0.02, "net.saturation": colour_factor, "net.exposure": colour_factor}
    for head in network.box_heads:
        changes[f"{head.index}.jitter"] = 0.1 if is_steady else 0.2
        for key, off in (("random", 0), ("resize", 1)):
            if key in head.section.entries:
                changes[f"{head.index}.{key}"] = off
    return changes


def heads(network: Network, samples: Samples, box_counts: np.ndarray, pretrained: bool) -> Changes:
    """Return the keys that let the heads learn more from every box. `box_counts` has an entry for each class."""
    changes: Changes = {}
    if pretrained:
        changes |= {f"{index}.learning_rate": HEAD_RATE for index in feeders(network)}
    is_crowded = _is_crowded(samples)
    for head in network.box_heads:
        changes |= {f"{head.index}.{key}": value for key, value in _head_keys(head, box_counts, is_crowded).items()}
    return changes


def _head_keys(head: BoxHead, box_counts: np.ndarray, is_crowded: bool) -> Changes:
    if isinstance(head, Region):
        return {"anchor_images": 0}
    # A model of pjreddie's Darknet must still run there, which reads none of the keys below.
    if not (isinstance(head, Yolo) and head.context.dialect.name == ALEXEYAB.name):
        return {}
    balance: Changes = {"counters_per_class": softened(box_counts), "max_delta": min(head.options.max_delta, MAX_DELTA)}
    if not is_crowded:
        return balance | {"iou_thresh": 0.5, "neighbours": 1, "scale_x_y": NEIGHBOUR_REACH}
    # There are positives enough. What matters is tight boxes, so that NMS can tell objects that touch apart.
    return balance | {"iou_thresh": 0.7, "iou_normalizer": max(head.iou_normalizer, 0.15)}


def softened(box_counts: np.ndarray) -> list[int]:
    """Return the `counters_per_class` that give a class with a quarter of the boxes twice the weight."""
    return np.sqrt(box_counts).round().astype(int).tolist()
