"""The geometry that convolution and pooling share: strides, and antialiasing (Zhang, 2019)."""

from dataclasses import dataclass
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py.formats.options import AlexeyAB, Positive, Range
from darknet_py.layers.base import Layer


@dataclass(frozen=True)
class WindowOptions(Layer.Options):
    """The keys of a layer that slides a window."""

    stride: Positive = 1
    stride_x: AlexeyAB[Positive | None] = None
    stride_y: AlexeyAB[Positive | None] = None
    antialiasing: AlexeyAB[Annotated[int, Range(0, 2)]] = 0

    @property
    def strides(self) -> tuple[int, int]:
        """The layer's strides down and across."""
        return self.stride_y or self.stride, self.stride_x or self.stride

    @property
    def window_strides(self) -> tuple[int, int]:
        """With antialiasing the window moves by 1, and the blur carries the stride."""
        return (1, 1) if self.antialiasing else self.strides

    def sides(self, height: int, width: int, size: int, padding: int) -> list[int]:
        """The output's height and width. `padding` is the total along one axis."""
        sides = [(side + padding - size) // stride + 1 for side, stride in zip((height, width), self.window_strides)]
        if self.antialiasing:
            return [(side - self.antialiasing) // stride + 1 for side, stride in zip(sides, self.strides)]
        return sides

    def blur(self, x: Tensor) -> Tensor:
        """Apply the antialiasing filter, if there is one."""
        if self.antialiasing == 2:
            return F.avg_pool2d(x, 2, self.strides)
        if self.antialiasing == 1:
            offsets = torch.arange(-1, 2, device=x.device, dtype=x.dtype)  # a CUDA graph cannot copy from the host
            taps = (2 - offsets.abs()) / 4  # 1/4, 1/2, 1/4
            channels = int(x.shape[1])
            kernel = torch.outer(taps, taps).repeat(channels, 1, 1, 1)
            return F.conv2d(x, kernel, stride=self.strides, padding=1, groups=channels)
        return x

    def describe(self, size: int) -> str:
        """The window in a few characters, such as 3x3/2."""
        down, across = self.strides
        return f"{size}x{size}/{across}" + (f"x{down}" if down != across else "")
