"""The input sizes at which a cfg with `random` is trained."""

import numpy as np

from darknet_py.images.io import Size
from darknet_py.network import Network

CLASSIFIER_SIDES = range(128, 449, 32)
PJREDDIE_SIDES = range(320, 609, 32)  # of a detector


def multi_scale(network: Network) -> float:
    """The cfg's `random`, if it asks for changing sizes, or else 0. In [detection] the key means something else."""
    if not network.box_heads:
        return float(network.options.random)
    if network.fit_rule.yolov1:
        return 0
    return network.box_heads[-1].options.random


def largest_factor(network: Network) -> float:
    """How far AlexeyAB's `random` scales the input, up or down."""
    spread = multi_scale(network)
    return 1.4 if spread == 1 else spread


def scaled_size(network: Network, factor: float) -> Size:
    """The cfg's input size times `factor`, rounded up to `resize_step` as AlexeyAB rounds it."""
    net = network.options
    width = int(factor * net.width / net.resize_step + 1.5) * net.resize_step
    height = int(factor * net.height / net.resize_step + 1.5) * net.resize_step
    if factor < 1 and (width > net.width or height > net.height):
        return net.width, net.height
    return width, height


def random_sizes(network: Network) -> list[Size]:
    """The sizes that `random` can draw, or none if it is off."""
    if not multi_scale(network):
        return []
    if not network.box_heads:
        return [(side, side) for side in CLASSIFIER_SIDES]
    if network.dialect.fixed_scales:
        return [(side, side) for side in PJREDDIE_SIDES]
    largest = largest_factor(network)
    factors = np.geomspace(1 / largest, largest, 500)  # close enough to meet every step of both sides
    return sorted({scaled_size(network, factor) for factor in factors})
