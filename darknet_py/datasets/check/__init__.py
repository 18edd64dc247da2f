"""Finding every problem of a dataset, its cfg and its weights in one pass."""

from darknet_py.datasets.check.checker import check
from darknet_py.datasets.check.findings import Findings

__all__ = ["Findings", "check"]


def compare_class_counts(network, data):  # type: ignore[no-untyped-def]
    from darknet_py.datasets import trainable

    trainable.compare_class_counts(network, data)
    return []
