"""Pruning: `prune` makes a detector faster by removing channels, and leaves it a plain Darknet model."""

from darknet_py.training.pruning.job import Measurement, Pruning, prune

__all__ = ["Measurement", "Pruning", "prune"]
