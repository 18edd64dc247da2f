"""A Darknet network as a torch module: building, running, loading and saving it."""

from darknet_py.network.module import Network

__all__ = ["Network"]
