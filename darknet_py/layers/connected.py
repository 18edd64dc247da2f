"""[connected] and [local]: the layers whose weights are tied to one input size."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from darknet_py.formats.options import Count, Positive
from darknet_py.layers.activations import Activation
from darknet_py.layers.base import Layer, Shape
from darknet_py.layers.batchnorm import Normalised


def _require_built_size(layer: Layer, shape: Shape) -> None:
    if shape != layer.input_shapes[0]:
        net = layer.context.net
        raise layer.error(f"its weights fit only images of the cfg's size, {net.width} x {net.height}.")


class Connected(Normalised, section="connected"):
    """A fully connected layer over the input in C, H, W order."""

    @dataclass(frozen=True)
    class Options(Layer.Options):
        output: Positive = 1
        activation: Activation = "logistic"
        batch_normalize: bool = False

    options: Options

    def output_shape(self, *shapes: Shape) -> Shape:
        _require_built_size(self, shapes[0])
        return Shape(self.options.output, 1, 1)

    def build(self, *shapes: Shape) -> None:
        self.build_channels(self.options.output, self.options.batch_normalize)
        self.weight = nn.Parameter(self.allocate(self.options.output, shapes[0].size))

    def initialise(self) -> None:
        super().initialise()
        spread = math.sqrt(2 / self.weight.shape[1])
        self.weight.uniform_(-spread, spread)

    def stored(self, transposed: bool = False) -> list[Tensor]:
        return [self.bias, self.weight.T if transposed else self.weight, *self.statistics()]

    def decaying(self) -> list[Tensor]:
        return [self.weight]

    def fold(self) -> None:
        self.weight = self.folded(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        bias = self.bias if self.scale is None else None  # otherwise it is batch norm's shift
        y = F.linear(x.flatten(1), self.weight, bias)[..., None, None]
        if self.scale is not None:
            y = self.normalise(y, self.bias)
        y = self.activate(self.options.activation, y)
        return self.ruled(y, torch.clone, lambda delta, _: delta.clamp(-1, 1))  # as Darknet does on a GPU

    @property
    def flops(self) -> int:
        return 2 * self.weight.numel()

    @property
    def detail(self) -> str:
        activation = self.options.activation
        return f"bn {activation}" if self.options.batch_normalize else activation


class Local(Layer, section="local"):
    """A convolution with separate filters at every location."""

    @dataclass(frozen=True)
    class Options(Layer.Options):
        filters: Positive = 1
        size: Positive = 1
        stride: Positive = 1
        pad: Count = 0  # pixels, unlike a convolution's
        activation: Activation = "logistic"

    options: Options

    def output_shape(self, *shapes: Shape) -> Shape:
        options = self.options
        _require_built_size(self, shapes[0])
        if options.pad and options.size != 2 * options.pad + 1:
            raise self.error("pad counts pixels here, and must be 0 or (size - 1) / 2.", "pad")
        height, width = ((side + 2 * options.pad - options.size) // options.stride + 1 for side in shapes[0][1:])
        return Shape(options.filters, height, width)

    def build(self, *shapes: Shape) -> None:
        filters, height, width = self.shape
        self.bias = nn.Parameter(self.allocate(filters, height * width))
        self.weight = nn.Parameter(self.allocate(height * width, filters, shapes[0].channels * self.options.size**2))

    def initialise(self) -> None:
        spread = math.sqrt(2 / self.weight.shape[2])
        self.weight.uniform_(-spread, spread)
        self.bias.zero_()

    def stored(self, transposed: bool = False) -> list[Tensor]:
        return [self.bias, self.weight]

    def decaying(self) -> list[Tensor]:
        return [self.weight]

    def forward(self, x: Tensor) -> Tensor:
        options = self.options
        patches = F.unfold(x, options.size, padding=options.pad, stride=options.stride)
        by_location = patches.permute(2, 1, 0)  # (locations, patch, images)
        y = (self.weight @ by_location).permute(2, 1, 0) + self.bias
        return self.activate(options.activation, y.reshape(-1, *self.shape))

    @property
    def flops(self) -> int:
        return 2 * self.weight.numel()

    @property
    def detail(self) -> str:
        return f"{self.options.size}x{self.options.size}/{self.options.stride} {self.options.activation}"
