"""Darknet, the framework behind YOLO, in Python on PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from darknet_py.errors import DarknetError

if TYPE_CHECKING:
    from darknet_py.inference.classifier import Classifier
    from darknet_py.inference.detector import Detector
    from darknet_py.inference.results import Detections
    from darknet_py.network import Network

__all__ = ["Classifier", "DarknetError", "Detections", "Detector", "Network"]

# Loaded on first use, so that --help and a cached model never pay for importing torch.
_HOMES = {
    "Classifier": "inference.classifier",
    "Detections": "inference.results",
    "Detector": "inference.detector",
    "Network": "network.module",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
