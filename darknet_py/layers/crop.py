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
        options = self.options
        if options.crop_height > shapes[0].height or options.crop_width > shapes[0].width:
            raise self.error(f"the crop is larger than its input, {shapes[0]}.", "crop_width")
        return Shape(shapes[0].channels, options.crop_height, options.crop_width)

    def forward(self, x: Tensor) -> Tensor:
        options = self.options
        x = x.detach()
        if self.training:
            shift = (torch.rand(x.shape[1], 1, 1, device=x.device) - 0.5) * options.shift
            shifted = self._adjusted(self._recoloured(x)) + shift
            return self._random_window(shifted).to(x.dtype)
        top = (x.shape[2] - options.crop_height) // 2
        left = (x.shape[3] - options.crop_width) // 2
        return self._adjusted(x[:, :, top : top + options.crop_height, left : left + options.crop_width])

    def _adjusted(self, x: Tensor) -> Tensor:
        return x if self.options.noadjust else 2 * x - 1

    def _recoloured(self, x: Tensor) -> Tensor:
        """Scale each image's saturation and exposure at random."""

        def random_scale(limit: float) -> Tensor:
            """From 1 to `limit`, or the inverse of that."""
            size, invert = torch.rand(2, len(x), 1, 1, 1, device=x.device)
            return (1 + size * (limit - 1)) ** torch.where(invert > 0.5, -1, 1)

        exposure = random_scale(self.options.exposure)
        saturation = random_scale(self.options.saturation)
        value = x.amax(1, keepdim=True)
        return exposure * (value - saturation * (value - x))

    def _random_window(self, x: Tensor) -> Tensor:
        """Cut a window from each image, at a random place, flip and angle."""
        options = self.options
        height, width = x.shape[2:]
        across, down, flip, turn = torch.rand(4, len(x), 1, 1, device=x.device)
        columns = torch.arange(options.crop_width, device=x.device) + across * (width - options.crop_width)
        rows = torch.arange(options.crop_height, device=x.device)[:, None] + down * (height - options.crop_height)
        if options.flip:
            columns = torch.where(flip > 0.5, width - 1 - columns, columns)

        right = columns - width / 2  # from the image's centre
        below = rows - height / 2
        angle = (2 * turn - 1) * math.radians(options.angle)
        turned_right = angle.cos() * right - angle.sin() * below
        turned_below = angle.sin() * right + angle.cos() * below
        grid = torch.stack([(2 * turned_right + 1) / width, (2 * turned_below + 1) / height], -1)
        return F.grid_sample(x.float(), grid, align_corners=False)
