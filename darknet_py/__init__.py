"""Darknet, the framework behind YOLO, in Python on PyTorch.

Everything here is imported on first use, so that `--help` and a cached model never pay for importing torch.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from darknet_py.errors import DarknetError

__version__ = "0.2.0"
__all__ = [
    "Classifier",
    "DarknetError",
    "Detections",
    "Detector",
    "Network",
    "check",
    "evaluate",
    "new_project",
    "prune",
    "train",
]

_HOMES = {
    "Classifier": "inference.classifier",
    "Detections": "inference.results",
    "Detector": "inference.detector",
    "Network": "network",
    "check": "datasets.check",
    "evaluate": "evaluation",
    "new_project": "datasets.project",
    "prune": "training",
    "train": "training",
}
_SUBMODULES = (
    "boxes",
    "darknet",
    "datasets",
    "derived",
    "dialect",
    "dnn",
    "doctor",
    "errors",
    "evaluation",
    "export",
    "formats",
    "heads",
    "inference",
    "layers",
    "network",
    "notices",
    "official",
    "summary",
    "training",
    "transfer",
)
_NEED_EXTRAS = ("serving",)  # left out of `dir`, since `help` imports all that it lists

if TYPE_CHECKING:
    from darknet_py.datasets.check import check
    from darknet_py.datasets.project import new_project
    from darknet_py.evaluation import evaluate
    from darknet_py.inference.classifier import Classifier
    from darknet_py.inference.detector import Detector
    from darknet_py.inference.results import Detections
    from darknet_py.network import Network
    from darknet_py.training import prune, train
else:  # hidden from type checkers, which would otherwise accept any misspelt name

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
        if name in _SUBMODULES or name in _NEED_EXTRAS:
            return _import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES, "__version__"])
