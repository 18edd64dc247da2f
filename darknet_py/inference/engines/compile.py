"""Compile a network to the files that the CPU's engines run, for one image of the cfg's size."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from darknet_py.errors import DarknetError
from darknet_py.export.quantise import quantise
from darknet_py.images.io import as_image
from darknet_py.images.resize import fit_image
from darknet_py.inference.engines.base import EngineSpec
from darknet_py.inference.engines.calibration import Calibration
from darknet_py.inference.engines.convert import save_ir
from darknet_py.inference.engines.native.compile import write_program
from darknet_py.inference.engines.native.machine import Machine
from darknet_py.inference.engines.native.plan import IMAGE, Plan, plan_for
from darknet_py.inference.engines.native.sample import Sample, sample_of
from darknet_py.inference.engines.openvino import MODEL
from darknet_py.model_info import ModelInfo
from darknet_py.network import Network


class Unbuildable(Exception):
    """The network cannot be compiled, so PyTorch has to run it."""


def build(
    network: Network, info: ModelInfo, spec: EngineSpec, calibration: Calibration, machine: Machine | None, folder: Path
) -> Sample | None:
    """Write `network.predict` to `folder`. The network is rewritten, and of no use afterwards.

    With a `machine`, and layers that suit its kernels, those become a `Program`, and any others a graph for OpenVINO
    that takes its outputs. Otherwise the graph takes (1, H, W, C) floats from 0 to 255.

    Returns:
        What the program should compute for one image, if there is a program.
    """
    network.require_predictable()
    network.fold()
    if spec.precision == "int8":
        frame = (info.width, info.height)
        fit = spec.fit or info.fit
        quantise(network, (fit_image(as_image(item.content), fit, frame, info.channels) for item in calibration.items))

    def predict(images: Tensor) -> tuple[Tensor, ...]:
        return network.predict(images.permute(0, 3, 1, 2) * (1 / 255))

    plan = plan_for(network, machine) if machine else None
    try:
        sample = sample_of(network, plan) if plan else None
        if not (plan and sample and sample.is_finite):
            save_ir(predict, [torch.zeros(1, info.height, info.width, info.channels)], folder / MODEL)
            return None
        write_program(plan, folder)
        if not plan.heads:
            maps = [plan.outputs[index].map for index in plan.wanted]
            examples = [torch.zeros(1, output.height, output.width, output.stride) for output in maps]
            save_ir(_rest_of(network, plan), examples, folder / MODEL)
        return sample
    except DarknetError:
        raise
    except Exception as error:  # a full disk, or a layer of the user's that OpenVINO has no operator for
        raise Unbuildable(str(error).partition("\n")[0]) from error


def _rest_of(network: Network, plan: Plan) -> Callable[..., Sequence[Tensor]]:
    """`network.predict`, as a function of the program's outputs."""
    unused = torch.zeros(1, *network.context.image_shape)

    def predict(*maps: Tensor) -> Sequence[Tensor]:
        given = dict.fromkeys(plan.outputs, unused)
        for index, pixels in zip(plan.wanted, maps):
            given[index] = pixels[..., : plan.outputs[index].shape.channels].permute(0, 3, 1, 2)
        for index in plan.outputs.keys() - {IMAGE}:  # the program's layers only hand over what it has computed
            network.layers[index].forward = lambda *_, index=index: given[index]
        return network.predict(given[IMAGE])

    return predict
