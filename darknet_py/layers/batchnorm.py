"""Batch normalisation as cuDNN computes it, which is what the official weights were trained with."""

import torch.nn.functional as F
from torch import Tensor, nn

from darknet_py.layers import kernels
from darknet_py.layers.base import Layer, Shape

EPSILON = 1e-5


class Normalised(Layer):
    """A layer with a bias per channel and, if asked, batch normalisation whose shift is that bias."""

    bias: nn.Parameter
    scale: nn.Parameter | None
    mean: Tensor
    variance: Tensor

    def build_channels(self, channels: int, normalised: bool) -> None:
        """Make the bias and, if `normalised`, batch norm's scale and rolling statistics."""
        self.bias = nn.Parameter(self.allocate(channels))
        self.register_parameter("scale", nn.Parameter(self.allocate(channels)) if normalised else None)
        for name in ("mean", "variance"):
            self.register_buffer(name, self.allocate(channels) if normalised else None)

    def initialise(self) -> None:
        self.bias.zero_()
        if self.scale is not None:
            self.scale.fill_(1)
            self.mean.zero_()
            self.variance.zero_()  # not 1, as in torch

    def statistics(self) -> list[Tensor]:
        return [] if self.scale is None else [self.scale, self.mean, self.variance]

    def normalise(self, x: Tensor, shift: Tensor | None) -> Tensor:
        """Apply batch norm: with the batch's statistics in training, and with the rolling ones otherwise."""
        if not self.training:
            return F.batch_norm(x, self.mean, self.variance, self.scale, shift, eps=EPSILON)
        if x.numel() == x.shape[1]:
            raise self.error("batch_normalize needs more than one value per channel. Raise batch / subdivisions.")
        momentum = self.context.net.bn_momentum
        return kernels.batch_norm(x, self.mean, self.variance, self.scale, shift, momentum, EPSILON)

    def with_normalisation(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weight and the bias that do the work of `weight` and of the rolling statistics together."""
        if self.scale is None:
            return weight, self.bias
        factor = self.scale / (self.variance + EPSILON).sqrt()
        per_filter = (-1,) + (1,) * (weight.ndim - 1)
        return weight * factor.view(per_filter), self.bias - factor * self.mean

    def folded(self, weight: Tensor) -> nn.Parameter:
        """`weight` with the normalisation multiplied in. The bias takes the rest of it."""
        weight, bias = self.with_normalisation(weight)
        if self.scale is not None:
            self.bias = nn.Parameter(bias)
            self.scale = None
        return nn.Parameter(weight)


class BatchNorm(Normalised, section="batchnorm"):
    """Batch normalisation on its own."""

    def build(self, *shapes: Shape) -> None:
        self.build_channels(self.shape.channels, normalised=True)
        self.bias.data.zero_()  # a dialect that does not store it never loads it

    def stored(self, transposed: bool = False) -> list[Tensor]:
        if self.context.dialect.batchnorm_has_shift:
            return [self.bias, *self.statistics()]
        return self.statistics()

    def forward(self, x: Tensor) -> Tensor:
        # An unused shift is multiplied by 0, not left out, so that it still gets the gradient that DDP waits for.
        shift = self.bias if self.context.dialect.batchnorm_has_shift else self.bias * 0
        return self.normalise(x, shift)
