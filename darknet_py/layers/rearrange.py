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
        options = self.options
        stride = options.stride
        channels, height, width = shapes[0]
        if options.extra:
            if shapes[0] != self.input_shapes[0]:
                raise self.error("extra fits only images of the cfg's size.", "extra")
            return Shape(shapes[0].size + options.extra, 1, 1)

        multiple = stride**2 if options.reverse else 1
        if options.reverse == self.keeps_positions:  # the mixing takes a block's worth of channels for one map
            multiple *= stride**2
        if channels % multiple:
            raise self.error(
                f"stride={stride} needs a multiple of {multiple} input channels, not {channels}.", "stride"
            )
        if options.reverse:
            return Shape(channels // stride**2, height * stride, width * stride)
        if height % stride or width % stride:
            raise self.error(
                f"stride={stride} does not divide its input, {shapes[0]}. Make the network's width and height "
                "multiples of its total stride (usually 32).",
                "stride",
            )
        return Shape(channels * stride**2, height // stride, width // stride)

    def forward(self, x: Tensor) -> Tensor:
        options = self.options
        if options.extra:
            return F.pad(x.flatten(1), (0, options.extra))[..., None, None]
        stride = options.stride
        channels = self.input_shapes[0].channels
        batch, _, height, width = x.shape
        sides = (height * stride, width * stride) if options.reverse else (height // stride, width // stride)

        # Either section is space to depth, or its inverse. They differ in the shape that they take the memory to have.
        if not self.keeps_positions:
            depth, rows, columns = Shape(channels // stride**2, height, width)
        elif options.reverse:
            depth, rows, columns = Shape(channels // stride**4, *sides)
        else:
            depth, rows, columns = Shape(channels, *sides)

        if options.flatten and options.reverse:
            y = x.reshape(batch, height * width, channels).transpose(1, 2)
        elif options.flatten:
            y = x.permute(0, 2, 3, 1)
        elif options.reverse:
            y = x.reshape(batch, stride, stride, depth, rows, columns).permute(0, 3, 4, 1, 5, 2)
        else:
            y = x.reshape(batch, depth, rows, stride, columns, stride).permute(0, 3, 5, 1, 2, 4)
        shape = (batch, self.shape.channels, *sides)
        # The expand only restates the shape. From the reshape, torch.export derives sides that fit just its example.
        return y.reshape(shape).expand(shape)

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
        stride = self.options.stride
        channels, height, width = shapes[0]
        if not stride:
            raise self.error("stride cannot be 0.", "stride")
        if stride < 0:
            return Shape(channels, height // -stride, width // -stride)
        return Shape(channels, height * stride, width * stride)

    def forward(self, x: Tensor) -> Tensor:
        stride = self.options.stride
        scale = self.options.scale
        if stride < 0:
            return F.avg_pool2d(x, -stride) * (scale * stride**2)
        return F.interpolate(x if scale == 1 else x * scale, scale_factor=float(stride))

    @property
    def detail(self) -> str:
        return f"x{self.options.stride}"
