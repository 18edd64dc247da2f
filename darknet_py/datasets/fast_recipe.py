"""The fast recipe: the cfg keys with which a detector learns a dataset in few iterations.

Every value follows from the model and the data, and none from the machine. docs/own-detector.md lists the rules.
"""

import math
from collections.abc import Collection

import numpy as np

from darknet_py.datasets.samples import Samples, has_box
from darknet_py.dialect import ALEXEYAB
from darknet_py.heads import BoxHead, Region
from darknet_py.heads.yolo import NEIGHBOUR_REACH, Yolo
from darknet_py.images.io import Size, image_info
from darknet_py.layers.connected import Connected, Local
from darknet_py.network import Network
from darknet_py.transfer import feeders

Changes = dict[str, object]

PROBES = 64  # photos whose shape stands for the dataset's
SMALL_BOX_PIXELS = 24  # the side that the smaller boxes of every class should have in the input
LEAST_SIDE = 320  # an input is not shrunk below this
MOST_GROWTH = 1.25  # of the model's own side
MOST_ASPECT = 3

IMAGES_PER_ROOT = 600  # a run sees this many images, times the square root of the dataset's size
SCRATCH_LENGTH = 2.5  # times as many
USUAL_AREA = 0.8  # of the model's own input. A larger one sees fewer images, so that it takes no longer.
LARGE_DATASET = 2000  # images
MANY_EPOCHS = 50
HEAD_RATE = 5  # times the others', for the layers that start fresh


def input_size(network: Network, samples: Samples) -> Changes:
    """Return a width and a height in the photos' shape, no larger than their small boxes need."""
    layers = network.context.layers
    if any(isinstance(layer, Connected | Local) for layer in layers):  # their weights fit one size only
        return {}
    net = network.options
    own_side = math.sqrt(net.width * net.height)
    photo_width, photo_height = _photo_size(samples)
    needed_side = min(SMALL_BOX_PIXELS / _small_box_side(samples), math.sqrt(photo_width * photo_height))
    side = np.clip(needed_side, min(own_side, LEAST_SIDE), MOST_GROWTH * own_side)
    aspect = np.clip(photo_width / photo_height, 1 / MOST_ASPECT, MOST_ASPECT)

    step = max(32, *(round(net.width / head.shape.width) for head in network.box_heads))
    width = side * math.sqrt(aspect)
    height = side / math.sqrt(aspect)
    return {"net.width": step * max(round(width / step), 1), "net.height": step * max(round(height / step), 1)}


def _photo_size(samples: Samples) -> Size:
    """The geometric mean of the widths and of the heights, so that a mix of upright and wide photos gives a square."""
    probes = samples.paths[:: math.ceil(len(samples) / PROBES)]
    sizes = [image_info(path).size for path in probes]
    width, height = np.exp(np.log(sizes).mean(0))
    return round(width), round(height)


def _small_box_side(samples: Samples) -> float:
    """The lower quartile of the relative box side, in the class where that is smallest."""
    boxes = samples.rows[has_box(samples.rows)]
    sides = np.sqrt(boxes[:, 3] * boxes[:, 4])
    return min((float(np.quantile(sides[boxes[:, 0] == label], 0.25)) for label in np.unique(boxes[:, 0])), default=1)


def batch(images: int) -> int:
    """Return the batch for a dataset of this many images. Small ones give more updates for the same work."""
    return 8 if images < LARGE_DATASET else 16


def images_to_see(images: int, area: float, pretrained: bool) -> float:
    """Return the length of a run. `area` is that of the input, relative to the model's own."""
    length = IMAGES_PER_ROOT * math.sqrt(images) * min(USUAL_AREA / area, 1)
    return length if pretrained else SCRATCH_LENGTH * length


def optimiser(pretrained: bool) -> Changes:
    """Return AdamW's keys, with a rate that rises and then falls in straight lines, whatever `max_batches` is."""
    return {
        "net.adamw": 1,
        "net.B2": 0.99,
        "net.learning_rate": 0.0007 if pretrained else 0.002,
        "net.policy": "poly",
        "net.power": 1,
        "net.shuffle": 1,
        "net.bn_momentum": 0.05,
        "net.head_prior": 1,
    }


def freezing(network: Network, images: int, fresh: Collection[int]) -> Changes:
    """Return the keys that freeze the layers on the finest grids, which cost much and suit any photo.

    A large dataset can improve more of them. `fresh` are the layers that the starting weights do not cover.
    """
    stride = 8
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


def augmentation(network: Network, epochs: float) -> Changes:
    """Return mild changes, at one size. A short run has no time to overfit, nor to learn from distorted images."""
    changes: Changes = {"net.hue": 0.02, "net.saturation": 1.3, "net.exposure": 1.3}
    for head in network.box_heads:
        changes[f"{head.index}.jitter"] = 0.2 if epochs > MANY_EPOCHS else 0.1
        for key, off in (("random", 0), ("resize", 1)):
            if key in head.section.entries:
                changes[f"{head.index}.{key}"] = off
    return changes


def heads(network: Network, box_counts: np.ndarray) -> Changes:
    """Return the keys that let the heads learn more from every box. `box_counts` has an entry for each class."""
    changes: Changes = {f"{index}.learning_rate": HEAD_RATE for index in feeders(network)}
    for head in network.box_heads:
        changes |= {f"{head.index}.{key}": value for key, value in _head_keys(head, box_counts).items()}
    return changes


def _head_keys(head: BoxHead, box_counts: np.ndarray) -> Changes:
    if isinstance(head, Region):
        return {"anchor_images": 0}
    # A model of pjreddie's Darknet must still run there, which reads no scale_x_y.
    if not (isinstance(head, Yolo) and head.context.dialect.name == ALEXEYAB.name):
        return {}
    return {
        "neighbours": 1,
        "scale_x_y": NEIGHBOUR_REACH,
        "iou_thresh": min(head.options.iou_thresh, 0.5),
        "counters_per_class": softened(box_counts),
    }


def softened(box_counts: np.ndarray) -> list[int]:
    """Return the `counters_per_class` that give a class with a quarter of the boxes twice the weight."""
    return np.sqrt(box_counts).round().astype(int).tolist()
