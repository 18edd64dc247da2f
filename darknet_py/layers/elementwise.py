"""The layers that keep their input's shape: [activation], [empty] and [dropout]."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from darknet_py.formats.options import AlexeyAB, Amount, Range, Share, TrainingOnly
from darknet_py.layers import kernels
from darknet_py.layers.activations import Activation
from darknet_py.layers.base import Layer

DEFAULT_BLOCK = 7  # pixels on a side


class Activate(Layer, section="activation"):
    """An activation on its own."""

    @dataclass(frozen=True)
    class Options(Layer.Options):
        activation: Activation = "linear"

    options: Options

    def forward(self, x: Tensor) -> Tensor:
        return self.activate(self.options.activation, x)

    @property
    def detail(self) -> str:
        return self.options.activation


class Empty(Layer, section="empty"):
    """Passes its input on."""

    alexeyab_only = True

    def forward(self, x: Tensor) -> Tensor:
        return x


class Dropout(Layer, section="dropout"):
    """In training, zeroes single values or, with `dropblock`, squares of them (Ghiasi et al., 2018)."""

    @dataclass(frozen=True)
    class Options(Layer.Options):
        probability: TrainingOnly[Annotated[float, Range(0, 0.999999)] | None] = None  # the dialect's
        dropblock: AlexeyAB[TrainingOnly[bool]] = False
        dropblock_size_abs: AlexeyAB[TrainingOnly[Amount]] = 0
        dropblock_size_rel: AlexeyAB[TrainingOnly[Share]] = 0

    options: Options
    in_place = True

    @property
    def probability(self) -> float:
        """The cfg's, or else the dialect's."""
        return self.context.dialect.dropout if self.options.probability is None else self.options.probability

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        return self._drop_blocks(x) if self.options.dropblock else kernels.dropout(x, self.probability)

    def _drop_blocks(self, x: Tensor) -> Tensor:
        options = self.options
        images, channels, height, width = x.shape
        # Chance and size grow from nothing over the first 85% of training.
        ramp = min(self.context.iteration / max(0.85 * self.context.net.max_batches, 1), 1)
        relative_side = options.dropblock_size_rel * min(height, width)
        full_side = int(options.dropblock_size_abs) or relative_side or DEFAULT_BLOCK
        side = min(max(int(full_side * ramp), 1), height, width)

        # Each pixel may seed a block, and a channel keeps one seed at most.
        chance = 1 - (1 - self.probability * ramp / side**2) ** (height * width)
        dropped = torch.rand(images, channels, 1, 1, device=x.device) < chance
        for length, along_axis in ((height, (-1, 1)), (width, (1, -1))):
            seed = torch.randint(length, (images, channels, 1, 1), device=x.device)
            last_start = length - side
            start = torch.where(seed > last_start, seed - last_start, seed).clamp(max=last_start)
            offset = torch.arange(length, device=x.device).view(along_axis) - start
            dropped = dropped & (offset >= 0) & (offset < side)
        kept = (~dropped).float()
        kept_share = kept.mean((1, 2, 3), keepdim=True).clamp(min=1e-6)
        return x * (kept / kept_share).to(x.dtype)

    @property
    def detail(self) -> str:
        return f"p = {self.probability:g}"
