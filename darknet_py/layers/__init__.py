"""One class for each kind of cfg section. Importing a module registers its classes in `KINDS`.

A new kind is a subclass of `Layer`, in a module that is imported here. Sections that end a network are in `heads`.
"""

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
