"""[crop]: the augmentation that the oldest networks do for themselves."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py.formats.options import Factor, Positive, TrainingOnly
from darknet_py.layers.base import Layer, Shape


class Crop(Layer, section="crop"):
    """A central crop, moved to the range −1 to 1. In training: a random crop, turned, flipped and recoloured."""

    @dataclass(frozen=True)
    class Options(Layer.Options):
        crop_width: Positive = 1
        crop_height: Positive = 1
        noadjust: bool = False
        flip: TrainingOnly[bool] = False
        angle: TrainingOnly[float] = 0
        saturation: TrainingOnly[Factor] = 1
        exposure: TrainingOnly[Factor] = 1
        shift: TrainingOnly[float] = 0

    options: Options

    def output_shape(self, *shapes: Shape) -> Shape:
        o = self.options
        if o.crop_height > shapes[0].height or o.crop_width > shapes[0].width:
            raise self.error(f"the crop is larger than its input, {shapes[0]}.", "crop_width")
        return Shape(shapes[0].channels, o.crop_height, o.crop_width)

    def forward(self, x: Tensor) -> Tensor:
        o, x = self.options, x.detach()
        if self.training:
            shift = (torch.rand(x.shape[1], 1, 1, device=x.device) - 0.5) * o.shift
            return self._random_window(self._adjusted(self._recoloured(x)) + shift)
        top, left = (x.shape[2] - o.crop_height) // 2, (x.shape[3] - o.crop_width) // 2
        return self._adjusted(x[:, :, top : top + o.crop_height, left : left + o.crop_width])

    def _adjusted(self, x: Tensor) -> Tensor:
        return x if self.options.noadjust else 2 * x - 1

    def _recoloured(self, x: Tensor) -> Tensor:
        def random_scale(limit: float) -> Tensor:
            size, invert = torch.rand(2, len(x), 1, 1, 1, device=x.device)
            return (1 + size * (limit - 1)) ** torch.where(invert > 0.5, -1, 1)

        value = x.amax(1, keepdim=True)
        return random_scale(self.options.exposure) * (value - random_scale(self.options.saturation) * (value - x))

    def _random_window(self, x: Tensor) -> Tensor:
        o, (height, width) = self.options, x.shape[2:]
        across, down, flip, turn = torch.rand(4, len(x), 1, 1, device=x.device)
        columns = torch.arange(o.crop_width, device=x.device) + across * (width - o.crop_width)
        rows = torch.arange(o.crop_height, device=x.device)[:, None] + down * (height - o.crop_height)
        u, v = torch.where((flip > 0.5) & o.flip, width - 1 - columns, columns) - width / 2, rows - height / 2
        angle = (2 * turn - 1) * math.radians(o.angle)
        u, v = angle.cos() * u - angle.sin() * v, angle.sin() * u + angle.cos() * v
        grid = torch.stack([(2 * u + 1) / width, (2 * v + 1) / height], -1)
        return F.grid_sample(x.float(), grid, align_corners=False)
