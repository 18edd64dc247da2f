"""Torch's functions for training, but with other means where its CPU kernels crash or are many times too slow.

The slow cases are common in small networks of the MobileNet kind. The mathematics stays the same.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py._utils.torch_internals import batch_norm_parameter_gradients

LANES = 16  # channels in a vector
FEWEST_VALUES = 1 << 18  # below it, the extra calls cost what they save


def conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None, strides: tuple[int, int], padding: int, spacing: int, groups: int
) -> Tensor:
    """Like `F.conv2d`. A strided depthwise layer leaves bfloat16, where its backward pass is fifteen times slower."""
    is_training_on_cpu = x.is_cpu and weight.requires_grad and torch.is_grad_enabled()
    if is_training_on_cpu and weight.shape[2:] == (1, 1) and max(strides) > 1 and weight.shape[1] < LANES:
        # oneDNN's backward pass for these overwrites other memory. The same pixels can be picked beforehand.
        x = F.pad(x, (padding,) * 4)[:, :, :: strides[0], :: strides[1]]
        strides = (1, 1)
        padding = 0
    is_autocast_training = x.is_cpu and x.dtype != weight.dtype and x.requires_grad
    if is_autocast_training and groups == x.shape[1] > 1 and max(strides) > 1:
        with torch.autocast("cpu", enabled=False):
            return F.conv2d(x.to(weight.dtype), weight, bias, strides, padding, spacing, groups).to(x.dtype)
    return F.conv2d(x, weight, bias, strides, padding, spacing, groups)


def dropout(x: Tensor, probability: float) -> Tensor:
    """Like `F.dropout`. On a CPU it draws raw random bits, which is five times as fast as torch's coin tosses."""
    if not x.is_cpu:
        return F.dropout(x, probability)
    pairs = torch.empty((x.numel() + 1) // 2, dtype=torch.int64).random_(-(2**63), None)
    draws = pairs.view(torch.int32)  # uniform over all of int32
    threshold = int((probability - 0.5) * 2**32)
    kept = torch.empty_like(x)
    kept.copy_(draws.as_strided(kept.shape, kept.stride()) >= threshold)
    return x * kept.div_(1 - probability)


def batch_norm(
    x: Tensor, mean: Tensor, variance: Tensor, scale: Any, shift: Any, momentum: float, epsilon: float
) -> Tensor:
    """Like `F.batch_norm` in training.

    On a CPU, channels that fill no whole vectors are slow. So several pixels are joined into one row of more channels,
    whose statistics are then combined.
    """
    channels = x.shape[1]
    pixels = x.numel() // channels
    joined = 2 * LANES // math.gcd(channels, 2 * LANES)  # pixels in a row
    is_ragged = channels % LANES != 0 and channels < 8 * LANES
    is_worth_it = x.is_cpu and is_ragged and x.numel() >= FEWEST_VALUES
    if not (is_worth_it and pixels % joined == 0 and x.is_contiguous(memory_format=torch.channels_last)):
        return F.batch_norm(x, mean, variance, scale, shift, True, momentum, epsilon)

    rows = x.permute(0, 2, 3, 1).view(-1, joined * channels)
    with torch.no_grad():
        unused = mean.repeat(joined)  # its type decides that of the results
        means, variances = torch.batch_norm_update_stats(rows, unused, unused, 0)
        between_columns, batch_mean = torch.var_mean(means.view(joined, -1), 0, correction=0)
        batch_variance = between_columns + variances.view(joined, -1).mean(0)
        mean.lerp_(batch_mean, momentum)
        variance.lerp_(batch_variance * pixels / (pixels - 1), momentum)
    per_column = [values.repeat(joined) for values in (batch_mean, batch_variance, scale, shift)]
    y = _Joined.apply(rows, *per_column, joined, epsilon)
    return y.view(len(x), *x.shape[2:], channels).permute(0, 3, 1, 2)


class _Joined(torch.autograd.Function):
    """Normalises with given statistics, but has the gradient of having measured them."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, mean: Tensor, variance: Tensor, scale: Tensor, shift: Tensor, joined: int, eps: float
    ) -> Tensor:
        ctx.save_for_backward(rows, mean, variance, scale)
        ctx.joined = joined
        ctx.eps = eps
        return F.batch_norm(rows, mean, variance, scale, shift, eps=eps)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, mean, variance, scale = ctx.saved_tensors
        gradient = gradient.contiguous()
        scale_gradient, shift_gradient = batch_norm_parameter_gradients(gradient, rows, scale, mean, variance, ctx.eps)
        gain = (scale * (variance + ctx.eps).rsqrt()).to(rows.dtype)

        def through_statistics(sums: Tensor) -> Tensor:
            per_channel = sums.view(ctx.joined, -1).mean(0)
            return per_channel.repeat(ctx.joined) / -len(rows) * gain

        # The part through the statistics is linear in the normalised input, so batch norm's own kernel computes it.
        # It is small, and would vanish if it were added to a product that was already rounded.
        slope = through_statistics(scale_gradient)
        offset = through_statistics(shift_gradient)
        total = F.batch_norm(rows, mean, variance, slope, offset, eps=ctx.eps).addcmul_(gradient, gain)
        return total, None, None, scale_gradient, shift_gradient, None, None
