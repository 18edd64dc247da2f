"""The layers that trade space for channels or resize a map: [reorg], [reorg3d] and [upsample]."""

from dataclasses import dataclass
from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor

from darknet_py.formats.options import Count, Pjreddie, Positive
from darknet_py.layers.base import Layer, Shape


class Reorg(Layer, section="reorg"):
    """YOLOv2's passthrough. Darknet's indexing mixes positions, and trained weights depend on just how."""

    @dataclass(frozen=True)
    class Options(Layer.Options):
        stride: Positive = 1
        reverse: bool = False
        flatten: Pjreddie[bool] = False
        extra: Pjreddie[Count] = 0

    options: Options
    keeps_positions: ClassVar[bool] = False  # going forward; reversed, each section undoes the other one

    def output_shape(self, *shapes: Shape) -> Shape:
        o, (channels, height, width) = self.options, shapes[0]
        s = o.stride
        if o.extra and shapes[0] != self.input_shapes[0]:
            raise self.error("extra fits only images of the cfg's size.", "extra")
        if o.extra:
            return Shape(shapes[0].size + o.extra, 1, 1)
        multiple = s ** (2 * o.reverse + 2 * (o.reverse == self.keeps_positions))
        if channels % multiple:
            raise self.error(f"stride={s} needs a multiple of {multiple} input channels, not {channels}.", "stride")
        if o.reverse:
            return Shape(channels // s**2, height * s, width * s)
        if height % s or width % s:
            raise self.error(
                f"stride={s} does not divide its input, {shapes[0]}. Make the network's width and height "
                "multiples of its total stride (usually 32).",
                "stride",
            )
        return Shape(channels * s**2, height // s, width // s)

    def forward(self, x: Tensor) -> Tensor:
        o, (_, height, width) = self.options, x.shape[1:]
        s, channels = o.stride, self.input_shapes[0].channels
        if o.extra:
            return F.pad(x.flatten(1), (0, o.extra))[..., None, None]
        sides = (height * s, width * s) if o.reverse else (height // s, width // s)
        if o.flatten:
            y = x.reshape(-1, height * width, channels).transpose(1, 2) if o.reverse else x.permute(0, 2, 3, 1)
        elif o.reverse:
            depth, rows, columns = (
                (channels // s**4, *sides) if self.keeps_positions else (channels // s**2, height, width)
            )
            y = x.reshape(-1, s, s, depth, rows, columns).permute(0, 3, 4, 1, 5, 2)
        else:
            depth, rows, columns = (channels, *sides) if self.keeps_positions else (channels // s**2, height, width)
            y = x.reshape(-1, depth, rows, s, columns, s).permute(0, 3, 5, 1, 2, 4)
        return y.reshape(-1, self.shape.channels, *sides)

    @property
    def detail(self) -> str:
        return f"{'x' if self.options.reverse else '/'}{self.options.stride}"


class Reorg3d(Reorg, section="reorg3d"):
    """True space to depth, ordered by offset and then by channel."""

    alexeyab_only = True
    keeps_positions = True


class Upsample(Layer, section="upsample"):
    """Nearest neighbour. A negative stride sums each block instead."""

    @dataclass(frozen=True)
    class Options(Layer.Options):
        stride: int = 2
        scale: float = 1

    options: Options

    def output_shape(self, *shapes: Shape) -> Shape:
        stride, (channels, *sides) = self.options.stride, shapes[0]
        if not stride:
            raise self.error("stride cannot be 0.", "stride")
        return Shape(channels, *(side * stride if stride > 0 else side // -stride for side in sides))

    def forward(self, x: Tensor) -> Tensor:
        stride, scale = self.options.stride, self.options.scale
        if stride < 0:
            return F.avg_pool2d(x, -stride) * (scale * stride**2)
        return F.interpolate(x if scale == 1 else x * scale, scale_factor=float(stride))

    @property
    def detail(self) -> str:
        return f"x{self.options.stride}"
