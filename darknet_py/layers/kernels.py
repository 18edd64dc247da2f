"""Torch's functions for training, but with other means where its CPU kernels are many times too slow.

Each case is common in small networks of the MobileNet kind. The mathematics stays the same.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

LANES = 16  # channels in a vector
FEWEST_VALUES = 1 << 18  # below it, the extra calls cost what they save


def conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None, strides: tuple[int, int], padding: int, spacing: int, groups: int
) -> Tensor:
    """In bfloat16, the backward pass of a strided depthwise layer takes fifteen times as long as in float32."""
    if x.is_cpu and x.dtype != weight.dtype and x.requires_grad and groups == x.shape[1] > 1 and max(strides) > 1:
        with torch.autocast("cpu", enabled=False):
            return F.conv2d(x.to(weight.dtype), weight, bias, strides, padding, spacing, groups).to(x.dtype)
    return F.conv2d(x, weight, bias, strides, padding, spacing, groups)


def dropout(x: Tensor, probability: float) -> Tensor:
    """Raw random bits are drawn five times as fast as torch's coin tosses."""
    if not x.is_cpu:
        return F.dropout(x, probability)
    bits = torch.empty((x.numel() + 1) // 2, dtype=torch.int64).random_(-(2**63), None).view(torch.int32)
    kept = torch.empty_like(x)
    kept.copy_(bits.as_strided(kept.shape, kept.stride()) >= int((probability - 0.5) * 2**32))
    return x * kept.div_(1 - probability)


def batch_norm(
    x: Tensor, mean: Tensor, variance: Tensor, scale: Any, shift: Any, momentum: float, epsilon: float
) -> Tensor:
    """With the batch's statistics. Channels that fill no whole vectors are joined with those of the next pixels."""
    channels = x.shape[1]
    pixels, joined = x.numel() // channels, 2 * LANES // math.gcd(channels, 2 * LANES)
    ragged = channels % LANES and channels < 8 * LANES and x.numel() >= FEWEST_VALUES and not pixels % joined
    if not (x.is_cpu and ragged and x.is_contiguous(memory_format=torch.channels_last)):
        return F.batch_norm(x, mean, variance, scale, shift, True, momentum, epsilon)

    rows = x.permute(0, 2, 3, 1).view(-1, joined * channels)
    with torch.no_grad():
        unused = mean.repeat(joined)  # its type decides that of the results
        means, variances = (each.view(joined, -1) for each in torch.batch_norm_update_stats(rows, unused, unused, 0))
        spread, centre = torch.var_mean(means, 0, correction=0)
        spread += variances.mean(0)
        mean.lerp_(centre, momentum)
        variance.lerp_(spread * pixels / (pixels - 1), momentum)
    y = _Joined.apply(rows, *(each.repeat(joined) for each in (centre, spread, scale, shift)), joined, epsilon)
    return y.view(len(x), *x.shape[2:], channels).permute(0, 3, 1, 2)


class _Joined(torch.autograd.Function):
    """Normalises with given statistics, but has the gradient of having measured them."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, mean: Tensor, variance: Tensor, scale: Tensor, shift: Tensor, joined: int, eps: float
    ) -> Tensor:
        ctx.save_for_backward(rows, mean, variance, scale)
        ctx.joined, ctx.eps = joined, eps
        return F.batch_norm(rows, mean, variance, scale, shift, eps=eps)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, mean, variance, scale), joined, eps = ctx.saved_tensors, ctx.joined, ctx.eps
        gradient = gradient.contiguous()
        _, *sums = torch.ops.aten.native_batch_norm_backward(
            gradient, rows, scale, mean, variance, None, None, False, eps, [False, True, True]
        )
        gain = (scale * (variance + eps).rsqrt()).to(rows.dtype)
        slope, offset = (each.view(joined, -1).mean(0).repeat(joined) / -len(rows) * gain for each in sums)
        # The part through the statistics is small. Added to a product that was already rounded, it would vanish.
        total = F.batch_norm(rows, mean, variance, slope, offset, eps=eps).addcmul_(gradient, gain)
        return total, None, None, *sums, None, None
