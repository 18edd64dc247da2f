"""What an engine must offer, and what it is built from."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from darknet_py.dialect import Fit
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
