"""One iteration: mini-batches forward and backward, then one update. Nothing in it waits for the device."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from darknet_py import devices, flow
from darknet_py.errors import DarknetError, notice
from darknet_py.layers.batchnorm import MOMENTUM, Normalised
from darknet_py.network import Network
from darknet_py.training import schedule
from darknet_py.training.loader import MiniBatch
from darknet_py.training.optimiser import Optimiser
from darknet_py.training.team import Team


def fastest_precision(device: torch.device) -> str:
    """bfloat16 where the hardware computes in it. Emulated, it is slower than float32."""
    if device.type == "cpu":  # torch's own probe is private, and differs between its releases
        from darknet_py.export.runtimes import core

        return "bf16" if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "fp32"
    return "bf16" if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0) else "fp32"


class Outcome(NamedTuple):
    iteration: int
    rate: float
    loss: float
    skipped: bool  # for a loss or gradient that was not finite
    stop: int  # the highest of the team's requests
    head_lines: list[str]


class Pending:
    """An iteration's numbers on their way from the device."""

    def __init__(self, iteration: int, rate: float, totals: Tensor, figures: list) -> None:
        self.iteration, self.rate, self.figures = iteration, rate, figures
        values = torch.stack([*totals, *(value for _, named in figures for value in named.values())])
        self.values = values.to("cpu", non_blocking=values.is_cuda)
        self.arrived = torch.cuda.current_stream().record_event() if values.is_cuda else None

    def wait(self) -> Outcome:
        if self.arrived:
            self.arrived.synchronize()
        loss, stop, skipped, *rest = self.values.tolist()
        values = iter(rest)
        lines = [head.report({name: next(values) for name in named}) for head, named in self.figures]
        return Outcome(self.iteration, self.rate, loss, bool(skipped), int(stop), [line for line in lines if line])


class _Loss(nn.Module):
    """DDP watches `forward`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor, truths: Tensor) -> Tensor:
        return self.network.loss(images, truths)


class Learner:
    def __init__(self, network: Network, team: Team, precision: str = "fp32", seed: int = 0) -> None:
        network.require_trainable()
        network.to(team.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.network, self.team, self.precision, self.seed = network, team, precision, seed
        self.optimiser = Optimiser(network)
        self.batch = network.options.images_per_iteration
        # Every process needs a mini-batch of its own.
        self.mini_batch = _divisor(self.batch, min(network.options.mini_batch, self.batch // team.size))
        if not self.mini_batch:
            raise DarknetError(f"{network.config.path}: batch={self.batch} is too small for {team.size} devices.")
        self.at_once = self.mini_batch  # lowered if memory runs out
        normalised = [layer for layer in network.layers if isinstance(layer, Normalised) and layer.scale is not None]
        self.statistics = [array for layer in normalised if layer.training for array in (layer.mean, layer.variance)]

        self.module: nn.Module = _Loss(network)
        if team.size > 1:
            self.module = DistributedDataParallel(
                self.module, find_unused_parameters=flow.has_idle_weights(network.context)
            )

    @property
    def subdivisions(self) -> int:
        return self.batch // self.mini_batch

    def restore(self, memory: Mapping[str, np.ndarray], at_once: int | None) -> None:
        """Take up a saved state. What it lacks, as after a change of optimiser in the cfg, starts fresh."""
        self.at_once = _divisor(self.mini_batch, at_once or self.mini_batch)
        for name, tensor in self.optimiser.memory().items():
            if name in memory and memory[name].shape == tensor.shape:
                tensor.copy_(torch.from_numpy(memory[name]))

    def step(self, batches: Sequence[MiniBatch], stop: int = 0) -> Pending:
        """Train on this process's mini-batches of the next iteration. `stop` is passed on to the whole team."""
        network, seen = self.network, self.network.seen
        iteration, before = seen // self.batch + 1, self._flat_statistics()
        with devices.cuda_settings(self.team.device):
            while (learned := self._try(batches, iteration, seen)) is None:
                self._set_statistics(before)
                self._use_less_memory()
            network.seen, (loss, figures) = seen + self.batch, learned
            totals, statistics = torch.stack([loss, loss.new_full((), stop)]), self._flat_statistics()
            if self.team.size > 1:
                totals, statistics = self._combined(totals, before, statistics, len(batches))
            rate = schedule.rate(network.options, iteration, self.seed)
            skipped = self.optimiser.step(iteration, rate, totals[0] + 0 * statistics.sum())
            self._set_statistics(before.where(skipped, statistics))
            return Pending(iteration, rate, torch.cat([totals, skipped[None]]), figures)

    def _try(self, batches: Sequence[MiniBatch], iteration: int, seen: int) -> tuple[Tensor, list] | None:
        """Gather gradients, and return this process's share of the loss, or None if memory ran out."""
        network, team, share = self.network, self.team, self.at_once / self.batch
        pieces = [piece for batch in batches for piece in batch.split(self.at_once)]
        network.seen = seen + team.parts(self.subdivisions).start * self.mini_batch
        total, figures = torch.zeros((), device=team.device), []
        self.optimiser.clear()
        try:
            for piece in pieces:
                network.seen += self.at_once
                devices.seed(
                    team.device, schedule.generator(self.seed, "dropout", iteration, network.seen).getrandbits(63)
                )
                waits = isinstance(self.module, DistributedDataParallel) and piece is not pieces[-1]
                with self.module.no_sync() if waits else nullcontext():  # type: ignore[operator]
                    with devices.autocast(team.device, self.precision):
                        loss = self.module(piece.images(team.device), piece.truths)
                    if loss.requires_grad:
                        (loss * (share * team.size)).backward()  # DDP takes the mean over processes
                total += loss.detach() * share
                figures += network.figures
        except RuntimeError as error:
            # Only CUDA has a type for it.
            if not any(words in str(error) for words in ("out of memory", "allocate memory", "not enough memory")):
                raise
            return None
        return total, figures

    def _use_less_memory(self) -> None:
        smaller = _divisor(self.mini_batch, self.at_once - 1)
        if not smaller or self.team.size > 1:  # the others may already be exchanging this iteration's gradients
            remedy = f"Use --set net.subdivisions={self.batch // smaller}" if smaller else "Lower width and height"
            raise DarknetError(f"{self.team.device} ran out of memory with {self.at_once} images at once. {remedy}.")
        self.at_once = smaller
        notice(f"Out of memory: going on with subdivisions={self.batch // smaller}. The batch is still {self.batch}.")

    def _combined(self, totals: Tensor, before: Tensor, after: Tensor, done: int) -> tuple[Tensor, Tensor]:
        """Sum the team's losses, and leave the rolling statistics as one process would after all mini-batches."""
        keep, later = 1 - MOMENTUM, self.subdivisions - self.team.parts(self.subdivisions).stop
        flags = totals.new_zeros(self.team.size)
        flags[self.team.rank] = totals[1]
        summed = torch.cat([totals[:1], flags, (after - keep**done * before) * keep**later])
        dist.all_reduce(summed)
        loss, flags, gained = summed.split([1, self.team.size, len(before)])
        return torch.stack([loss[0], flags.max()]), gained + keep**self.subdivisions * before

    def _flat_statistics(self) -> Tensor:
        return torch.cat([torch.zeros(0, device=self.team.device), *self.statistics])

    def _set_statistics(self, flat: Tensor) -> None:
        if self.statistics:
            torch._foreach_copy_(self.statistics, flat.split([len(array) for array in self.statistics]))


def _divisor(number: int, most: int) -> int:
    """The largest that is at most `most`, or 0."""
    return next((divisor for divisor in range(most, 0, -1) if number % divisor == 0), 0)
