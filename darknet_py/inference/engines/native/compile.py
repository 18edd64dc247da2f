"""From a plan to the files of a `Program`: a kernel for each step, and its weights in the order that it reads them."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py.inference.engines.native import winograd
from darknet_py.inference.engines.native.code import WORD
from darknet_py.inference.engines.native.direct import Convolution, Direct
from darknet_py.inference.engines.native.kernel import Kernel, Window
from darknet_py.inference.engines.native.machine import LINE, Machine, compile_ir, round_up
from darknet_py.inference.engines.native.pixelwise import Copy, Depthwise, Maximum, Shuffle
from darknet_py.inference.engines.native.plan import IMAGE, Operation, Output, Plan
from darknet_py.inference.engines.native.program import CODE, WEIGHTS, Layout, Program
from darknet_py.inference.engines.native.tasks import Step, write_ir
from darknet_py.layers.convolutional import Convolutional
from darknet_py.layers.pooling import MaxPool
from darknet_py.layers.rearrange import Reorg, Upsample
from darknet_py.network import Network

TOLERANCE = 1e-3  # of an output's largest value; rounding stays a hundred times lower
NEGLIGIBLE = 1e-30  # a weight; its products would be subnormal numbers, on which some processors are very slow


class Sample(NamedTuple):
    """An image, and what PyTorch makes of it: a program must match that on this machine before it is trusted."""

    images: np.ndarray  # (1, H, W, C) floats from 0 to 255
    outputs: list[np.ndarray]  # (1, rows, columns, channels) each

    @property
    def is_finite(self) -> bool:
        """Whether there is anything to match. Untrained weights can overflow."""
        return all(np.isfinite(output).all() for output in self.outputs)

    def is_matched_by(self, program: Program) -> bool:
        with program.run(self.images) as found:
            for padded, expected in zip(found, self.outputs):
                tolerance = TOLERANCE * np.abs(expected).max()
                if not np.allclose(padded[..., : expected.shape[3]], expected, rtol=0, atol=tolerance):
                    return False
        return True


@torch.no_grad()
def sample_of(network: Network, plan: Plan) -> Sample:
    channels, height, width = network.context.image_shape
    images = np.random.default_rng(0).random((1, height, width, channels), np.float32) * 255
    planes = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    outputs = {IMAGE: planes} | network.run(planes, set(plan.wanted) - {IMAGE})
    return Sample(images, [outputs[index].permute(0, 2, 3, 1).numpy() for index in plan.wanted])


@torch.no_grad()
def write_program(plan: Plan, folder: Path) -> None:
    """Compile the layers of a folded network into files that `Program.load` reads."""
    steps = []
    with (folder / WEIGHTS).open("wb") as file:
        for operation in plan.operations:
            kernel = _kernel_for(operation, plan.machine)
            addend = operation.addend.address if operation.addend else 0
            steps.append(Step(kernel, operation.source.address, operation.target.address, addend, file.tell() // WORD))
            for piece in _weights_for(operation, kernel):
                file.write(piece.contiguous().numpy().data)
            line = LINE * WORD
            file.write(bytes(line - file.tell() % line))  # never nothing, since an empty file cannot be mapped
    (folder / CODE).write_bytes(compile_ir(write_ir(steps), plan.machine))
    scratch = round_up(max(step.kernel.scratch for step in steps) + 1, LINE)
    outputs = [_place(plan.outputs[index]) for index in plan.wanted]
    image = _place(plan.outputs[IMAGE])
    Layout(sys.platform, plan.machine.level, len(steps), plan.size, scratch, image, outputs).save(folder)


def _place(output: Output) -> tuple[int, int, int, int]:
    return output.address, output.shape.height, output.shape.width, output.map.stride


def _kernel_for(operation: Operation, machine: Machine) -> Kernel:
    layer = operation.layer
    source = operation.source.map
    activation = getattr(layer.options, "activation", "linear")
    addend_stride = operation.addend.map.stride if operation.addend else None
    common = (machine, source, operation.target.map, activation, addend_stride)
    if isinstance(layer, MaxPool):
        return Maximum(*common, Window(layer.size, layer.options.strides, layer.margins[0]))
    if isinstance(layer, Reorg):
        return Shuffle(*common)
    if not isinstance(layer, Convolutional):
        return Copy(*common, layer.options.stride if isinstance(layer, Upsample) else 1)

    window = Window(layer.options.size, layer.options.strides, layer.options.margin)
    if layer.options.groups > 1:
        return Depthwise(*common, window)
    tile = winograd.best_tile(source, window, operation.pooled)
    if tile:
        return winograd.Winograd(*common, window, operation.pooled, tile)
    return Direct(*common, window, operation.pooled)


def _weights_for(operation: Operation, kernel: Kernel) -> Iterator[Tensor]:
    layer = operation.layer
    if isinstance(layer, Convolutional):
        assert isinstance(kernel, Convolution | Depthwise)
        yield from kernel.pack(F.hardshrink(layer.weight, NEGLIGIBLE), layer.bias)
    elif isinstance(layer, Reorg):  # the layer itself tells where each value comes from
        channels, height, width, stride = kernel.source
        offsets = torch.arange(height * width * stride, dtype=torch.int32).view(1, height, width, stride)
        yield layer(offsets[..., :channels].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
