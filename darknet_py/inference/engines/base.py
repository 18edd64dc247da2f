"""What an engine must offer, and what it is built from."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol, get_args

import numpy as np

from darknet_py.dialect import Fit
from darknet_py.inference.sources import Source
from darknet_py.model_info import ModelInfo, ModelSpec

if TYPE_CHECKING:
    from darknet_py.network import Network

EngineName = Literal["openvino", "torch"]
Precision = Literal["fp32", "bf16", "fp16", "int8"]
PRECISIONS = get_args(Precision)


class Engine(Protocol):
    """Runs a network. Any thread may call it, also in a forked child, and it can be pickled.

    Attributes:
        name: For people.
        batch: The most images to give it at once. It may shrink while the engine runs.
        concurrency: How many threads can usefully call it at once.
        fused_postprocess: Whether it has `TorchEngine.detect`, and that is the quicker way.
    """

    name: str
    batch: int
    concurrency: int
    fused_postprocess: bool

    def __call__(self, images: np.ndarray, /) -> list[np.ndarray]:
        """Return `Network.predict` of (N, H, W, C) floats from 0 to 255."""

    def streaming(self) -> "Engine":
        """Return the engine for many images, where throughput counts and latency does not."""


@dataclass(frozen=True)
class EngineSpec:
    """Everything that shapes an engine."""

    model: ModelSpec
    precision: Precision
    calibration: Source | None = None
    threads: int | None = None  # on the CPU

    @property
    def fit(self) -> Fit | None:
        """The fit of the calibration images, unless the network's files decide it."""
        return self.model.fit or self.model.official_fit

    def load(self) -> tuple["Network", ModelInfo]:
        return self.model.load()
