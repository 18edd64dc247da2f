"""Darknet's update, on torch's fused SGD, Adam and AdamW: decay, per-layer rates, freezing, clipping and EMA."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from darknet_py._utils.torch_internals import foreach_copy_, foreach_lerp_, step_unless
from darknet_py.datasets.trainable import first_trained_layer
from darknet_py.formats.net import NetOptions
from darknet_py.layers.convolutional import Convolutional
from darknet_py.network import Network

EMA_ENDS = 1000  # iterations before the last: the average replaces the weights, and batch norm then catches up


class Optimiser:
    """Updates a network's weights as its cfg asks. Making one turns `requires_grad` off for the frozen layers."""

    def __init__(self, network: Network) -> None:
        self.network = network
        net = network.options
        groups = _parameter_groups(network)
        self.parameters: list[Tensor] = [parameter for group in groups for parameter in group["params"]]
        self.torch_optimiser = _adam(network, groups) if net.adam or net.adamw else _sgd(network, groups)

        convolutions = [layer for layer in network.context.layers if isinstance(layer, Convolutional)]
        self.clipped: list[tuple[Tensor, float]] = []
        for layer in convolutions:
            limit = layer.options.clip or net.clip
            if limit:
                self.clipped.append((layer.weight, limit))
        averaged = nn.ModuleList(convolutions).parameters()  # which lists a shared one once
        self.ema = MovingAverage(list(averaged) if net.ema_alpha else [], net.ema_alpha, net.max_batches)

    def zero_grad(self) -> None:
        self.torch_optimiser.zero_grad()

    def gradients(self) -> list[Tensor]:
        """Return the gradients that the last backward passes left."""
        return [parameter.grad for parameter in self.parameters if parameter.grad is not None]

    @torch.no_grad()
    def step(self, iteration: int, rate: float, skip: Tensor) -> None:
        """Update the weights, unless `skip`, a boolean scalar on the device, is true."""
        for group in self.torch_optimiser.param_groups:
            group["lr"] = rate * group["rate_factor"]
            for parameter in group["params"]:
                if iteration < group["first_iteration"]:
                    parameter.grad = None
                elif parameter.grad is None:  # behind stopbackward, weights still decay
                    parameter.grad = torch.zeros_like(parameter)
        step_unless(self.torch_optimiser, skip)
        for weight, limit in self.clipped:
            weight.clamp_(-limit, limit)
        self.ema.update(iteration)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the live tensors that a resumed run needs besides the weights, by their names in the state file."""
        names: dict[Tensor, str] = {parameter: name for name, parameter in self.network.named_parameters()}
        state = {}
        for parameter in self.parameters:
            for kind, value in self.torch_optimiser.state[parameter].items():
                state[f"{names[parameter]}.{kind}"] = value
        # Until averaging begins it holds the starting weights, which a resumed run with an earlier end must not take.
        if self.ema.has_begun(self.network.context.iteration):
            for parameter, average in zip(self.ema.parameters, self.ema.averages):
                state[f"{names[parameter]}.average"] = average
        return state


class MovingAverage:
    """AlexeyAB's exponential moving average (EMA) of weights, which begins half way through a run."""

    def __init__(self, parameters: list[Tensor], alpha: float, max_batches: int) -> None:
        self.parameters = parameters
        self.averages = [parameter.detach().clone() for parameter in parameters]
        self.alpha = alpha
        self.first_iteration = max_batches // 2
        self.last_iteration = max_batches - EMA_ENDS

    def has_begun(self, iteration: int) -> bool:
        return bool(self.parameters) and iteration >= self.first_iteration

    def update(self, iteration: int) -> None:
        """Follow the weights as they are after an iteration."""
        if not self.has_begun(iteration):
            return
        if iteration == self.first_iteration:
            foreach_copy_(self.averages, self.parameters)
        elif iteration < self.last_iteration:
            foreach_lerp_(self.averages, self.parameters, 1 - self.alpha)
        elif iteration == self.last_iteration:
            foreach_copy_(self.parameters, self.averages)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Let the network hold the average while the block runs."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for parameter, average in zip(self.parameters, self.averages):
            parameter.data, average.data = average.data, parameter.data


class _GroupSettings(NamedTuple):
    rate_factor: float
    weight_decay: float
    first_iteration: int


def _parameter_groups(network: Network) -> list[dict[str, Any]]:
    """Freeze what never changes, and return the other parameters as torch's groups, one for each set of settings."""
    net = network.options
    layers = network.context.layers
    first_trained = first_trained_layer(network)

    # A shared parameter belongs to the first layer that has it.
    owners = {parameter: layer for layer in reversed(layers) for parameter in layer.parameters()}
    groups: dict[_GroupSettings, list[Tensor]] = defaultdict(list)
    for parameter in network.parameters():
        layer = owners[parameter]
        parameter.requires_grad_(layer.index >= first_trained)
        if not parameter.requires_grad:
            continue
        is_filter = any(parameter is weight for weight in layer.decaying())
        settings = _GroupSettings(
            rate_factor=layer.options.learning_rate,
            weight_decay=_decay(net, is_filter),
            first_iteration=max(layer.options.dont_update + 1, layer.options.burnin_update * net.burn_in),
        )
        groups[settings].append(parameter)
    return [{"params": parameters, **settings._asdict()} for settings, parameters in groups.items()]


def _decay(net: NetOptions, is_filter: bool) -> float:
    """The weight decay of a parameter. Only Darknet's Adam also applies it to biases and batch norm's scales."""
    if net.adamw:
        return net.adamw_decay if is_filter else 0.0
    return net.decay if is_filter or net.adam else 0.0


def _sgd(network: Network, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    optimiser = torch.optim.SGD(groups, momentum=network.options.momentum, fused=True)
    # Made now, so that a skipped first step leaves the state zero and not unset, and a resumed run can fill it.
    for group in groups:
        for parameter in group["params"]:
            optimiser.state[parameter] = {"momentum_buffer": torch.zeros_like(parameter)}
    return optimiser


def _adam(network: Network, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    net = network.options
    eps = network.dialect.adam_eps if net.eps is None else net.eps
    eps /= net.images_per_iteration  # Darknet does not divide Adam's gradient by the batch, which only eps can tell
    kind = torch.optim.AdamW if net.adamw else torch.optim.Adam
    optimiser = kind(groups, betas=(net.B1, net.B2), eps=eps, fused=True)
    for group in groups:
        for parameter in group["params"]:
            optimiser.state[parameter] = {
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
                "step": parameter.new_zeros(()),
            }
    return optimiser
