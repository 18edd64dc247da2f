"""Darknet's activations, and the backward rules of those whose rule is not their derivative."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py.formats.options import OneOf
from darknet_py.layers.deltas import DeltaRule


class Function(NamedTuple):
    """An activation, and Darknet's backward rule for it if that is not its derivative."""

    forward: Callable[[Tensor], Tensor]
    rule: DeltaRule | None = None


def _stair(x: Tensor) -> Tensor:
    step = x.floor()
    half = (step / 2).floor()
    return torch.where(step == 2 * half, half, x - step + half)


def _plse(x: Tensor) -> Tensor:
    middle = x.clamp(-4, 4)
    return 0.125 * middle + 0.5 + 0.01 * (x - middle)


def _lhtan(x: Tensor) -> Tensor:
    middle = x.clamp(0, 1)
    return middle + 0.001 * (x - middle)


def _gelu_rule(delta: Tensor, y: Tensor) -> Tensor:
    # The derivative's formula, which Darknet evaluates at the output.
    tanh = torch.tanh(0.0356774 * y**3 + 0.797885 * y)
    return delta * (0.5 * tanh + (0.0535161 * y**3 + 0.398942 * y) * (1 - tanh**2) + 0.5)


def _shares(x: Tensor) -> Tensor:
    """Each channel's share of the sum over channels."""
    return x / (1e-4 + x.sum(1, keepdim=True))


def _shares_rule(delta: Tensor, y: Tensor) -> Tensor:
    return torch.where(y > 0, delta * (y * delta).sum(1, keepdim=True), delta)


def _logistic_rule(delta: Tensor, y: Tensor) -> Tensor:
    return delta * y * (1 - y)


COMMON = {
    "linear": Function(lambda x: x),
    "leaky": Function(lambda x: F.leaky_relu(x, 0.1)),
    "logistic": Function(torch.sigmoid),
    "relu": Function(torch.relu),
    "relie": Function(lambda x: F.leaky_relu(x, 0.01)),
    "ramp": Function(lambda x: x.relu() + 0.1 * x),
    "tanh": Function(torch.tanh),
    "loggy": Function(lambda x: 2 * x.sigmoid() - 1),
    "elu": Function(F.elu),
    "selu": Function(lambda x: 1.0507 * F.elu(x, 1.6732)),
    "hardtan": Function(F.hardtanh),
    "lhtan": Function(_lhtan),
    "plse": Function(_plse),
    "stair": Function(_stair, lambda delta, y: delta * (y != y.floor())),
}
ALEXEYAB_ONLY = {
    "relu6": Function(F.relu6),
    "swish": Function(F.silu),
    "mish": Function(F.mish),
    "hard_mish": Function(lambda x: x * (x / 2 + 1).clamp(0, 1)),
    "gelu": Function(lambda x: F.gelu(x, approximate="tanh"), _gelu_rule),
    "revleaky": Function(lambda x: F.leaky_relu(x, 0.1), lambda delta, y: torch.where(y > 0, delta, delta * 10)),
    "normalize_channels": Function(lambda x: _shares(x.relu()), _shares_rule),
    "normalize_channels_softmax": Function(lambda x: _shares(x.exp()), _logistic_rule),
    "normalize_channels_softmax_maxval": Function(
        lambda x: _shares((x - x.amax(1, keepdim=True)).exp()), _logistic_rule
    ),
}
ACTIVATIONS = COMMON | ALEXEYAB_ONLY
Activation = Annotated[str, OneOf(tuple(COMMON), alexeyab=tuple(ALEXEYAB_ONLY))]
