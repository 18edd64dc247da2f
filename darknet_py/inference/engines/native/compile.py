"""From a plan to the files of a `Program`: a kernel for each step, and its weights in the order that it reads them."""

import math
import sys
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py.inference.engines.native import winograd
from darknet_py.inference.engines.native.code import WORD
from darknet_py.inference.engines.native.direct import Convolution, Direct
from darknet_py.inference.engines.native.ends import Decode, Resize
from darknet_py.inference.engines.native.kernel import Kernel, Map, Window
from darknet_py.inference.engines.native.machine import LINE, Machine, compile_ir, round_up
from darknet_py.inference.engines.native.pixelwise import Copy, Depthwise, Maximum, Shuffle
from darknet_py.inference.engines.native.plan import IMAGE, Operation, Output, Plan
from darknet_py.inference.engines.native.program import CODE, WEIGHTS
from darknet_py.inference.engines.native.tasks import Step, write_ir
from darknet_py.inference.engines.native.workspace import TABLE_WORDS, Layout, Region
from darknet_py.layers.convolutional import Convolutional
from darknet_py.layers.pooling import MaxPool
from darknet_py.layers.rearrange import Reorg, Upsample

NEGLIGIBLE = 1e-30  # a weight; its products would be subnormal numbers, on which some processors are very slow


@torch.no_grad()
def write_program(plan: Plan, folder: Path) -> None:
    """Compile the layers of a folded network into files that `Program.load` reads."""
    image = plan.outputs[IMAGE]
    outputs = [_region(plan.outputs[index]) for index in plan.wanted]
    steps: list[Step] = []
    with (folder / WEIGHTS).open("wb") as file:

        def add(kernel: Kernel, source: int, target: int, addend: int = 0, weights: Iterable[Tensor] = ()) -> None:
            steps.append(Step(kernel, source, target, addend, file.tell() // WORD))
            for piece in weights:
                file.write(piece.contiguous().numpy().data)
            line = LINE * WORD
            file.write(bytes(line - file.tell() % line))  # never nothing, since an empty file cannot be mapped

        table = round_up(plan.size, LINE)
        size = table + TABLE_WORDS * (image.shape.height + image.shape.width)
        if image.shape.channels == 3:
            add(Resize(plan.machine, image.map, image.map, "linear", None), table, image.address)

        for operation in plan.operations:
            kernel = _kernel_for(operation, plan.machine)
            addend = operation.addend.address if operation.addend else 0
            add(kernel, operation.source.address, operation.target.address, addend, _weights_for(operation, kernel))

        predictions = size
        for head, decode in zip(plan.heads, _decoders(plan)):
            lines = decode.pack(head, (image.shape.width, image.shape.height))
            add(decode, plan.outputs[head.index - 1].address, predictions, weights=lines)
        if plan.heads:
            predictors = decode.target.pixels
            for shape in ((1, predictors, 4), (1, predictors, decode.classes), (1, predictors)):
                outputs.append((size, shape))
                size += math.prod(shape)

    (folder / CODE).write_bytes(compile_ir(write_ir(steps), plan.machine))
    scratch = round_up(max(step.kernel.scratch for step in steps) + 1, LINE)
    Layout(sys.platform, plan.machine.level, len(steps), size, scratch, table, _region(image), outputs).save(folder)


def _region(output: Output) -> Region:
    return output.address, (1, output.shape.height, output.shape.width, output.map.stride)


def _decoders(plan: Plan) -> Iterator[Decode]:
    counts = [head.shape.size // head.entries for head in plan.heads]
    for head, first in zip(plan.heads, accumulate(counts, initial=0)):
        source = plan.outputs[head.index - 1].map
        target = Map(head.entries, sum(counts), 1, head.entries)
        yield Decode(plan.machine, source, target, "linear", None, head.classes, head.options.new_coords, first)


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
