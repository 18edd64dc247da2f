"""One iteration: mini-batches forward and backward, then one update. Nothing in it waits for the device."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from darknet_py._utils import devices
from darknet_py.errors import DarknetError
from darknet_py.layers.batchnorm import MOMENTUM, Normalised
from darknet_py.network import Network, execution
from darknet_py.training import schedule
from darknet_py.training.data.loader import MiniBatch
from darknet_py.training.distributed import World
from darknet_py.training.optimiser import Optimiser


def fastest_precision(device: torch.device) -> str:
    """bfloat16 where the hardware computes in it. Emulated, it is slower than float32."""
    if device.type == "cpu":  # torch's own probe is private, and differs between its releases
        from darknet_py._utils.runtimes import core

        return "bf16" if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "fp32"
    return "bf16" if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0) else "fp32"


class StepResult(NamedTuple):
    iteration: int
    rate: float
    loss: float
    skipped: bool  # for a loss or gradient that was not finite
    stop: int  # the highest of the team's requests
    at_once: int  # the lowest of the team's numbers of images in a pass
    head_lines: list[str]


class PendingResult:
    """An iteration's numbers on their way from the device."""

    def __init__(self, iteration: int, rate: float, totals: Tensor, figures: list) -> None:
        self.iteration, self.rate, self.figures = iteration, rate, figures
        values = torch.stack([*totals, *(value for _, named in figures for value in named.values())])
        self.values = values.to("cpu", non_blocking=values.is_cuda)
        self.arrived = torch.cuda.current_stream().record_event() if values.is_cuda else None

    def wait(self) -> StepResult:
        if self.arrived:
            self.arrived.synchronize()
        loss, stop, at_once, skipped, *rest = self.values.tolist()
        values = iter(rest)
        lines = [head.report({name: next(values) for name in named}) for head, named in self.figures]
        return StepResult(
            self.iteration, self.rate, loss, bool(skipped), int(stop), int(at_once), [line for line in lines if line]
        )


class _Loss(nn.Module):
    """DDP watches `forward`. It is shown no buffers, or it would broadcast them, and no pass could be tried again."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.learned, self.loss = nn.ParameterList(network.parameters()), network.loss

    def forward(self, images: Tensor, truths: Tensor) -> Tensor:
        return self.loss(images, truths)


class Trainer:
    def __init__(self, network: Network, team: World, precision: str = "fp32", seed: int = 0) -> None:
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
        self.fitted = 0  # the largest image, in bytes, for which memory is known to last
        self.exchanging = False
        normalised = [layer for layer in network.layers if isinstance(layer, Normalised) and layer.scale is not None]
        self.statistics = [array for layer in normalised if layer.training for array in (layer.mean, layer.variance)]

        self.module: nn.Module = _Loss(network)
        if team.size > 1:
            self.module = DistributedDataParallel(
                self.module, find_unused_parameters=execution.has_idle_weights(network.context)
            )

    def close(self) -> None:
        """Let go of the team's threads, which a traceback would otherwise keep until the process exits."""
        del self.module

    @property
    def subdivisions(self) -> int:
        return self.batch // self.mini_batch

    def restore(self, memory: Mapping[str, np.ndarray], at_once: int | None) -> None:
        """Take up a saved state. What it lacks, as after a change of optimiser in the cfg, starts fresh."""
        self.at_once = _divisor(self.mini_batch, at_once or self.mini_batch)
        for name, tensor in self.optimiser.memory().items():
            if name in memory and memory[name].shape == tensor.shape:
                tensor.copy_(torch.from_numpy(memory[name]))

    def step(self, batches: Sequence[MiniBatch], stop: int = 0) -> PendingResult:
        """Train on this process's mini-batches of the next iteration. `stop` is passed on to the whole team."""
        network, seen, size = self.network, self.network.seen, batches[0].pixels[0].numel()
        iteration, before, together = seen // self.batch + 1, self._flat_statistics(), self.team.size > 1
        with devices.cuda_settings(self.team.device):
            if together and size > self.fitted:  # an exchange cannot be taken back, so a larger size is tried alone
                self._gather(batches, seen, before, exchange=False)
                self._set_statistics(before)
                self.fitted = size
            loss, figures = self._gather(batches, seen, before, exchange=together)
            network.seen, statistics = seen + self.batch, self._flat_statistics()
            totals = torch.stack([loss, loss.new_full((), stop), loss.new_full((), self.at_once)])
            if together:
                passes = len(batches) * self.mini_batch // self.at_once
                totals, statistics = self._combined(totals, before, statistics, passes)
            rate = schedule.rate(network.options, iteration, self.seed)
            skipped = self.optimiser.step(iteration, rate, totals[0] + 0 * statistics.sum())
            self._set_statistics(before.where(skipped, statistics))
            return PendingResult(iteration, rate, torch.cat([totals, skipped[None]]), figures)

    def _gather(self, batches: Sequence[MiniBatch], seen: int, before: Tensor, exchange: bool) -> tuple[Tensor, list]:
        """Gather gradients, in smaller passes for as long as memory runs out. Returns this process's loss."""
        while True:
            try:
                return self._passes(batches, seen, exchange)
            except RuntimeError as error:
                if not devices.ran_out_of_memory(error):
                    raise
            smaller, trouble = _divisor(self.mini_batch, self.at_once - 1), f"{self.team.device} ran out of memory"
            if not smaller:
                raise DarknetError(f"{trouble} with one image in a pass. Lower width and height.")
            if self.exchanging:
                remedy = f"Resume from the last checkpoint with --set net.subdivisions={self.batch // smaller}"
                raise DarknetError(f"{trouble} while gradients were being exchanged. {remedy}.")
            self.at_once = smaller
            self._set_statistics(before)

    def _passes(self, batches: Sequence[MiniBatch], seen: int, exchange: bool) -> tuple[Tensor, list]:
        network, team, share = self.network, self.team, self.at_once / self.batch
        pieces = [piece for batch in batches for piece in batch.split(self.at_once)]
        iteration, self.exchanging = seen // self.batch + 1, False
        network.seen = seen + team.parts(self.subdivisions).start * self.mini_batch
        total, figures = torch.zeros((), device=team.device), []
        self.optimiser.clear()
        for piece in pieces:
            network.seen += self.at_once
            devices.seed(team.device, schedule.generator(self.seed, "dropout", iteration, network.seen).getrandbits(63))
            shared = exchange and piece is pieces[-1]
            with self.module.no_sync() if team.size > 1 and not shared else nullcontext():  # type: ignore[operator]
                with devices.autocast(team.device, self.precision):
                    loss = self.module(piece.images(team.device), piece.truths)
                self.exchanging = shared
                if loss.requires_grad:
                    (loss * (share * team.size)).backward()  # DDP takes the mean over processes
            total += loss.detach() * share
            figures += network.stats
        return total, figures

    def _combined(self, totals: Tensor, before: Tensor, after: Tensor, passes: int) -> tuple[Tensor, Tensor]:
        """The team's totals, and the rolling statistics as one process would leave them after everyone's passes."""
        kept = totals.new_full([1], (1 - MOMENTUM) ** passes)
        mine = torch.cat([totals, kept, after - kept * before])
        rows = [torch.empty_like(mine) for _ in range(self.team.size)]
        dist.all_gather(rows, mine)
        losses, stops, at_once, kept, gained = torch.stack(rows).split([1, 1, 1, 1, len(before)], 1)
        for factor, gain in zip(kept, gained):
            before = factor * before + gain
        return torch.stack([losses.sum(), stops.max(), at_once.min()]), before

    def _flat_statistics(self) -> Tensor:
        return torch.cat([torch.zeros(0, device=self.team.device), *self.statistics])

    def _set_statistics(self, flat: Tensor) -> None:
        if self.statistics:
            torch._foreach_copy_(self.statistics, flat.split([len(array) for array in self.statistics]))


def _divisor(number: int, most: int) -> int:
    """The largest that is at most `most`, or 0."""
    return next((divisor for divisor in range(most, 0, -1) if number % divisor == 0), 0)
