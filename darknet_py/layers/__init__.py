"""One class per section kind. Importing a module registers its classes in `KINDS`."""

from darknet_py.layers import batchnorm, connected, convolutional, crop, elementwise, joins, pooling, rearrange
from darknet_py.layers.base import KINDS, Context, Layer, Shape

__all__ = [
    "KINDS",
    "Context",
    "Layer",
    "Shape",
    "batchnorm",
    "connected",
    "convolutional",
    "crop",
    "elementwise",
    "joins",
    "pooling",
    "rearrange",
]
