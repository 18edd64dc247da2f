"""Darknet's update, on torch's fused SGD and Adam: decay, per-layer rates, freezing, clipping and EMA."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from darknet_py.layers.convolutional import Convolutional
from darknet_py.network import Network, execution

AVERAGE_ENDS = 1000  # iterations before the last: the average replaces the weights, and batch norm then catches up


class Optimiser:
    def __init__(self, network: Network) -> None:
        self.network, net, layers = network, network.options, network.context.layers
        still = max(
            [execution.frozen(network.context), *(layer.index + 1 for layer in layers if layer.options.train_only_bn)]
        )
        groups: dict[tuple[float, float, int], list[Tensor]] = defaultdict(list)
        owners = {parameter: layer for layer in reversed(layers) for parameter in layer.parameters()}  # if shared
        for parameter in network.parameters():
            layer = owners[parameter]
            parameter.requires_grad_(layer.index >= still)
            if parameter.requires_grad:
                decays = net.adam or any(parameter is weight for weight in layer.decaying())
                start = max(layer.options.dont_update + 1, layer.options.burnin_update * net.burn_in)
                groups[layer.options.learning_rate, net.decay * decays, start].append(parameter)
        if not groups:
            raise network.config.sections[0].error(
                "no layer has weights that may change, so there is nothing to train."
            )
        settings = [
            {"params": parameters, "factor": factor, "weight_decay": decay, "start": start}
            for (factor, decay, start), parameters in groups.items()
        ]
        self.torch: Any
        if net.adam:  # Darknet does not divide Adam's gradient by the batch, which only eps can tell
            eps = (network.dialect.adam_eps if net.eps is None else net.eps) / net.images_per_iteration
            self.torch = torch.optim.Adam(settings, betas=(net.B1, net.B2), eps=eps, fused=True)
        else:
            self.torch = torch.optim.SGD(settings, momentum=net.momentum, fused=True)
        self.parameters = [parameter for parameters in groups.values() for parameter in parameters]
        for learned in self.parameters:  # made now, so that a skipped first step leaves them zero and not unset
            moments = ("exp_avg", "exp_avg_sq") if net.adam else ("momentum_buffer",)
            self.torch.state[learned] = {name: torch.zeros_like(learned) for name in moments}
            self.torch.state[learned] |= {"step": learned.new_zeros(())} if net.adam else {}

        convolutions = [layer for layer in layers if isinstance(layer, Convolutional)]
        self.clipped = [(layer.weight, clip) for layer in convolutions if (clip := layer.options.clip or net.clip)]
        self.averaged: list[Tensor] = list(torch.nn.ModuleList(convolutions).parameters()) if net.ema_alpha else []
        self.average = [parameter.detach().clone() for parameter in self.averaged]

    def clear(self) -> None:
        self.torch.zero_grad()

    @torch.no_grad()
    def step(self, iteration: int, rate: float, loss: Tensor) -> Tensor:
        """Update, unless the loss or a gradient is not finite. Returns that verdict, without waiting for it."""
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        skipped = ~torch.stack([loss, *(torch._foreach_norm(gradients) if gradients else ())]).sum().isfinite()
        for group in self.torch.param_groups:
            group["lr"] = rate * group["factor"]
            for parameter in group["params"]:
                if iteration < group["start"]:
                    parameter.grad = None
                elif parameter.grad is None:  # behind stopbackward, weights still decay
                    parameter.grad = torch.zeros_like(parameter)
        if not skipped.is_mps:  # whose fused kernels cannot skip by themselves
            self.torch.found_inf, self.torch.grad_scale = skipped.float(), None
        if not (skipped.is_mps and skipped):
            self.torch.step()
        for weight, clip in self.clipped:
            weight.clamp_(-clip, clip)
        self._follow(iteration)
        return skipped

    def averages(self, iteration: int) -> bool:
        return bool(self.average) and iteration >= self.network.options.max_batches // 2

    def _follow(self, iteration: int) -> None:
        net = self.network.options
        if not self.averages(iteration):
            return
        if iteration == net.max_batches // 2:
            torch._foreach_copy_(self.average, self.averaged)
        elif iteration < net.max_batches - AVERAGE_ENDS:
            torch._foreach_lerp_(self.average, self.averaged, 1 - net.ema_alpha)
        elif iteration == net.max_batches - AVERAGE_ENDS:
            torch._foreach_copy_(self.averaged, self.average)

    @contextmanager
    def averaged_weights(self) -> Iterator[None]:
        """Let the network hold the moving average for a moment."""

        def swap() -> None:
            for parameter, average in zip(self.averaged, self.average):
                parameter.data, average.data = average.data, parameter.data

        swap()
        try:
            yield
        finally:
            swap()

    def memory(self) -> dict[str, Tensor]:
        """The live tensors that a resumed run needs besides the weights, by name."""
        names: dict[Tensor, str] = {parameter: name for name, parameter in self.network.named_parameters()}
        moments = {f"{names[p]}.{kind}": value for p in self.parameters for kind, value in self.torch.state[p].items()}
        # Until averaging begins it holds the starting weights, which a resumed run with an earlier end must not take.
        averages = zip(self.averaged, self.average) if self.averages(self.network.context.iteration) else ()
        return moments | {f"{names[p]}.average": average for p, average in averages}
