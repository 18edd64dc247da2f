"""The bridge between autograd and Darknet's deltas.

A delta is a negative gradient, summed over images. Heads write theirs directly, and a few layers pass them back by
rules that are not derivatives, or not even linear. So each loss records its `delta_scale`, the gradient that a delta
of 1 became, and those rules stay exact however the caller scales the loss.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

DeltaRule = Callable[[Tensor, Tensor], Tensor]  # (incoming delta, the layer's output) -> outgoing delta


class _Loss(torch.autograd.Function):
    """Its backward runs first, so it fills in `delta_scale` before any rule reads that."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, delta_scale: Tensor, deltas: Sequence[Tensor], *inputs: Tensor) -> Tensor:
        ctx.delta_scale = delta_scale
        ctx.deltas = deltas
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        images = len(ctx.deltas[0])
        ctx.delta_scale.copy_(-gradient / images)
        return None, None, None, *(delta * ctx.delta_scale for delta in ctx.deltas)


class _Ruled(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, function: Callable[[Tensor], Tensor], rule: DeltaRule, delta_scale: Tensor
    ) -> Tensor:
        y = function(x)
        ctx.rule = rule
        ctx.delta_scale = delta_scale
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (output,) = ctx.saved_tensors
        divisor = ctx.delta_scale.where(ctx.delta_scale != 0, 1)  # the caller may have scaled the loss by 0
        delta = gradient.float() / divisor
        return ctx.rule(delta, output.float()) * ctx.delta_scale, None, None, None


def as_loss(value: Tensor, delta_scale: Tensor, deltas: Sequence[Tensor], inputs: Sequence[Tensor]) -> Tensor:
    """A scalar that equals `value`, and whose gradient for each input is −delta per image."""
    return _Loss.apply(value, delta_scale, deltas, *inputs)


def with_delta_rule(x: Tensor, function: Callable[[Tensor], Tensor], rule: DeltaRule, delta_scale: Tensor) -> Tensor:
    """Return `function(x)`, whose backward pass applies `rule` to Darknet's delta in place of the derivative."""
    return _Ruled.apply(x, function, rule, delta_scale)
