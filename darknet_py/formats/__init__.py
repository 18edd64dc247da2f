"""Darknet's files as typed values and back. Nothing here imports torch or downloads."""

from darknet_py._utils.lazy import submodules

__getattr__ = submodules(__name__)
