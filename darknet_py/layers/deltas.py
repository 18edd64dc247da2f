"""The bridge between autograd and Darknet's deltas.

A delta is a negative gradient, summed over images. Heads write theirs directly, and a few layers pass them back by
rules that are not derivatives, or not even linear. So each loss records its `unit`, the gradient that a delta of 1
became, and those rules stay exact however the caller scales the loss.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

DeltaRule = Callable[[Tensor, Tensor], Tensor]  # (incoming delta, the layer's output) -> outgoing delta


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, unit: Tensor, deltas: Sequence[Tensor], *inputs: Tensor) -> Tensor:
        ctx.unit, ctx.deltas = unit, deltas
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        ctx.unit.copy_(-gradient / len(ctx.deltas[0]))
        return None, None, None, *(delta * ctx.unit for delta in ctx.deltas)


class _Ruled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, function: Callable[[Tensor], Tensor], rule: DeltaRule, unit: Tensor) -> Tensor:
        y = function(x)
        ctx.rule, ctx.unit = rule, unit
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        delta = gradient.float() / ctx.unit.where(ctx.unit != 0, 1)
        return ctx.rule(delta, ctx.saved_tensors[0].float()) * ctx.unit, None, None, None


def as_loss(value: Tensor, unit: Tensor, deltas: Sequence[Tensor], inputs: Sequence[Tensor]) -> Tensor:
    """A scalar that equals `value`, and whose gradient for each input is −delta per image."""
    return _Loss.apply(value, unit, deltas, *inputs)


def with_delta_rule(x: Tensor, function: Callable[[Tensor], Tensor], rule: DeltaRule, unit: Tensor) -> Tensor:
    return _Ruled.apply(x, function, rule, unit)
