"""Labelled images: importing, checking and listing them, and making projects, anchors and WordTrees."""

from darknet_py._utils.lazy import submodules

__getattr__ = submodules(__name__)
