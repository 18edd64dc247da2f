"""Compile a network to the graph that the CPU's engine runs: OpenVINO's IR, for one image of the cfg's size."""

from pathlib import Path

import torch
from torch import Tensor

from darknet_py.errors import DarknetError
from darknet_py.export.quantise import quantise
from darknet_py.images.io import as_image
from darknet_py.images.resize import fit_image
from darknet_py.inference.engines import winograd
from darknet_py.inference.engines.base import EngineSpec
from darknet_py.inference.engines.calibration import Calibration
from darknet_py.inference.engines.convert import save_ir
from darknet_py.model_info import ModelInfo
from darknet_py.network import Network


class Unbuildable(Exception):
    """The network cannot be compiled, so PyTorch has to run it."""


def build(network: Network, info: ModelInfo, spec: EngineSpec, calibration: Calibration, path: Path) -> None:
    """Write `network.predict` as a graph whose input is (1, H, W, C) floats from 0 to 255.

    `path` ends in .xml, and the weights go beside it as .bin. The network is rewritten, and of no use afterwards.
    """
    network.fold()
    if spec.precision == "int8":
        frame = (info.width, info.height)
        fit = spec.fit or info.fit
        quantise(network, (fit_image(as_image(item.content), fit, frame, info.channels) for item in calibration.items))
    elif spec.precision == "fp32":  # in 16 bits, OpenVINO repacks a product's weights on every call
        winograd.rewrite(network)

    def predict(images: Tensor) -> tuple[Tensor, ...]:
        return network.predict(images.permute(0, 3, 1, 2) * (1 / 255))

    example = torch.zeros(1, info.height, info.width, info.channels)
    try:
        save_ir(predict, example, path)
    except DarknetError:
        raise
    except Exception as error:  # a full disk, or a layer of the user's that OpenVINO has no operator for
        raise Unbuildable(str(error).partition("\n")[0]) from error
