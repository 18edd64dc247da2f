"""[maxpool], [local_avgpool] and [avgpool]"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py._utils import limits
from darknet_py.formats.options import AlexeyAB, Count, Positive, Refused
from darknet_py.layers.base import Layer, Shape
from darknet_py.layers.window import WindowOptions


class Pool(Layer):
    """Darknet's pooling window, whose odd pixel of padding goes right and below."""

    @dataclass(frozen=True)
    class Options(WindowOptions):
        size: Positive | None = None  # the stride
        padding: Count | None = None  # the total along an axis: size − 1

    options: Options

    @property
    def size(self) -> int:
        """The window's side."""
        return self.options.size or self.options.stride

    @property
    def margins(self) -> tuple[int, int]:
        """The padding before and after the map, along either axis."""
        padding = self.size - 1 if self.options.padding is None else self.options.padding
        return padding // 2, padding - padding // 2

    def output_shape(self, *shapes: Shape) -> Shape:
        channels, height, width = shapes[0]
        if max(self.margins) >= self.size:
            raise self.error("padding is so wide that some windows hold no pixel. Lower it.", "padding")
        if channels * (height + sum(self.margins)) * (width + sum(self.margins)) > limits.LAYER_OUTPUTS:
            raise self.error(f"its padded input is over the limit of {limits.LAYER_OUTPUTS:,} values.", "size")
        return Shape(channels, *self.options.sides(height, width, self.size, sum(self.margins)))

    @property
    def detail(self) -> str:
        return self.options.describe(self.size)


class MaxPool(Pool, section="maxpool"):
    """The maximum over a window or, with `maxpool_depth`, over every `out_channels`-th channel."""

    @dataclass(frozen=True)
    class Options(Pool.Options):
        maxpool_depth: AlexeyAB[bool] = False
        out_channels: AlexeyAB[Positive] = 1
        maxpool_zero_nonmax: AlexeyAB[Refused[int]] = 0

    options: Options

    def output_shape(self, *shapes: Shape) -> Shape:
        options = self.options
        if not options.maxpool_depth:
            return super().output_shape(*shapes)
        if shapes[0].channels % options.out_channels:
            raise self.error(f"out_channels must divide the {shapes[0].channels} input channels.", "out_channels")
        return shapes[0]._replace(channels=options.out_channels)

    def forward(self, x: Tensor) -> Tensor:
        options = self.options
        before, after = self.margins
        if options.maxpool_depth:
            return torch.stack(x.split(options.out_channels, 1)).amax(0)
        if before <= self.size // 2:  # torch can pad by itself, without a copy
            if before == after:
                return options.blur(F.max_pool2d(x, self.size, options.window_strides, before))
            # OpenVINO refuses a window that is larger than the map.
            if options.window_strides == (2, 2) and min(self.input_shapes[0][1:]) + 2 * before >= self.size:
                return F.max_pool2d(x, self.size, 2, before, ceil_mode=True)
        edges = (before, after, before, after)
        # A repeated edge changes no maximum, and int8 can hold it. But torch.compile fails on its gradient.
        padded = F.pad(x, edges, value=-torch.inf) if x.requires_grad else F.pad(x, edges, mode="replicate")
        return options.blur(F.max_pool2d(padded, self.size, options.window_strides))


class LocalAvgPool(Pool, section="local_avgpool"):
    """The mean of those pixels of a window that lie inside the image."""

    alexeyab_only = True

    def forward(self, x: Tensor) -> Tensor:
        before, after = self.margins

        def pooled(values: Tensor) -> Tensor:
            padded = F.pad(values, (before, after, before, after))
            return F.avg_pool2d(padded, self.size, self.options.window_strides)

        share_inside = pooled(torch.ones_like(x[:1, :1]))
        return self.options.blur(pooled(x) / share_inside)


class AvgPool(Layer, section="avgpool"):
    """The mean of each channel."""

    def output_shape(self, *shapes: Shape) -> Shape:
        return Shape(shapes[0].channels, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3), keepdim=True)
