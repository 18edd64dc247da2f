"""Finding every problem of a dataset, its cfg and its weights in one pass."""

from darknet_py.datasets.check.checker import check
from darknet_py.datasets.check.findings import Findings

__all__ = ["Findings", "check"]
