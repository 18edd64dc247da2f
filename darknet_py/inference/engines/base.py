"""What runs a network, and which one to take."""

import ctypes
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from darknet_py.dialect import Fit
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import Overrides
from darknet_py.model_info import ModelInfo, describe

if TYPE_CHECKING:
    from darknet_py.network import Network

PRECISIONS = ("fp32", "bf16", "fp16", "int8")


class Engine(Protocol):
    name: str
    batch: int  # images that it likes to get at once
    concurrency: int  # batches that may be under way at once
    fused_postprocess: bool  # it has `TorchEngine.detect`, and that is the quicker way

    def __call__(self, images: np.ndarray) -> list[np.ndarray]:
        """`Network.predict` of (N, H, W, C) floats from 0 to 255. Any thread may call it."""

    def streaming(self) -> "Engine":
        """The engine for many images, where throughput counts and latency does not."""


@dataclass(frozen=True)
class EngineSpec:
    """Everything that shapes an engine."""

    cfg: Path
    weights: Path
    dialect: str | None
    overrides: Overrides
    precision: str
    fit: Fit | None  # of the calibration images
    calibration: Any
    threads: int | None = None  # on the CPU

    def load(self) -> tuple["Network", ModelInfo]:
        from darknet_py.network import Network

        network = Network.from_cfg(self.cfg, self.weights, self.dialect, self.overrides, whole=True)
        return network, describe(network, self.weights.stat().st_size)


def load_engine(request: EngineSpec, device: str | None, engine: str | None) -> tuple[ModelInfo, Engine]:
    """OpenVINO on the CPU and PyTorch on anything else, unless `engine` names one."""
    if request.precision not in PRECISIONS:
        raise DarknetError(f"The precision is one of {', '.join(PRECISIONS)}, not '{request.precision}'.")
    if engine not in (None, "openvino", "torch"):
        raise DarknetError(f"The engine is openvino or torch, not '{engine}'.")
    if engine == "openvino" and str(device or "cpu") != "cpu":
        raise DarknetError(f"OpenVINO runs on the CPU here, not on {device}.")
    on_cpu = str(device) == "cpu" or (device is None and (request.precision == "int8" or not _finds_gpu()))
    if engine == "openvino" or (engine is None and on_cpu):
        from darknet_py.inference.engines.openvino import load

        if loaded := load(request):
            return loaded
    from darknet_py.inference.engines.pytorch import TorchEngine

    network, info = request.load()
    return info, TorchEngine(network, device, request.precision)


def _finds_gpu() -> bool:
    """Ask torch, which takes a second to import, only on a machine that has a GPU's driver."""
    if platform.system() != "Darwin" and not Path("/dev/kfd").exists():  # Apple's, and AMD's
        try:
            ctypes.CDLL("nvcuda.dll" if platform.system() == "Windows" else "libcuda.so.1")
        except OSError:
            return False
    from darknet_py._utils.devices import choose_device

    return choose_device(None).type != "cpu"
