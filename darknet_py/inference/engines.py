"""What runs a network, and which one to take."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from darknet_py.card import Card, describe
from darknet_py.formats.cfg import Overrides


class Engine(Protocol):
    name: str
    batch: int  # images that it likes to get at once

    def __call__(self, images: np.ndarray) -> list[np.ndarray]:
        """`Network.predict` of (N, H, W, C) floats from 0 to 255."""


@dataclass(frozen=True)
class Request:
    cfg: Path
    weights: Path
    dialect: str | None = None
    overrides: Overrides = field(default_factory=dict)
    device: str | None = None
    precision: str = "fp32"


def load_engine(request: Request) -> tuple[Card, Engine]:
    from darknet_py.inference.torch_engine import TorchEngine
    from darknet_py.network import Network

    network = Network.from_cfg(request.cfg, request.weights, request.dialect, request.overrides, whole=True)
    return describe(network, request.weights.stat().st_size), TorchEngine(network, request.device, request.precision)
