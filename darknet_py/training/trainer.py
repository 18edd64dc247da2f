"""One iteration: mini-batches forward and backward, then one update. Nothing in it waits for the device.

An iteration's `batch` images come as mini-batches, one for each of the cfg's subdivisions. Each goes through the
network in passes of `micro_batch` images: all at once, unless memory has run out.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from darknet_py._utils import devices
from darknet_py._utils.torch_internals import foreach_copy_, foreach_norm
from darknet_py.errors import DarknetError
from darknet_py.heads import Head
from darknet_py.layers.batchnorm import Normalised
from darknet_py.network import Network, execution
from darknet_py.training import schedule
from darknet_py.training.data.loader import MiniBatch
from darknet_py.training.distributed import World
from darknet_py.training.loss_scaler import LossScaler
from darknet_py.training.optimiser import Optimiser
from darknet_py.training.signals import StopReason

HeadStats = list[tuple[Head, dict[str, Tensor]]]  # what each head made of each pass


class StepResult(NamedTuple):
    """An iteration's numbers. All but `head_lines` are the same on every process."""

    iteration: int
    rate: float
    loss: float
    skipped: bool  # for a loss or gradient that was not finite; an overflow that only lowers the loss scale is not
    stop: StopReason  # the highest that any process gave
    micro_batch: int  # the lowest of any process
    head_lines: list[str]


class PendingResult:
    """An iteration's numbers on their way from the device, in one copy that the host does not wait for."""

    def __init__(self, iteration: int, rate: float, totals: Tensor, stats: HeadStats) -> None:
        """`totals` holds the loss, the stop reason, the micro-batch and whether the update was skipped."""
        self.iteration = iteration
        self.rate = rate
        self.stats = stats
        values = list(totals)
        for _, named in stats:
            values.extend(named.values())
        self.values = torch.stack(values).to("cpu", non_blocking=totals.is_cuda)
        self.arrived = torch.cuda.current_stream().record_event() if totals.is_cuda else None

    def wait(self) -> StepResult:
        """Block until the numbers are here, and return them."""
        if self.arrived:
            self.arrived.synchronize()
        loss, stop, micro_batch, skipped, *rest = self.values.tolist()
        values = iter(rest)
        lines = []
        for head, named in self.stats:
            line = head.report({name: next(values) for name in named})
            if line:
                lines.append(line)
        return StepResult(
            self.iteration, self.rate, loss, bool(skipped), StopReason(int(stop)), int(micro_batch), lines
        )


class Trainer:
    """Trains a network one iteration at a time. Making one moves the network to the device, in train mode."""

    def __init__(self, network: Network, world: World, precision: str = "fp32", seed: int = 0) -> None:
        network.require_trainable()
        devices.move_module(network, world.device)
        network.train()
        self.network = network
        self.world = world
        self.precision = precision
        self.seed = seed
        self.optimiser = Optimiser(network)
        self.scaler = LossScaler(world.device) if precision == "fp16" else None
        self.batch_norm = _BatchNormStats(network, world.device)

        self.batch = network.options.images_per_iteration
        most_per_process = self.batch // world.world_size  # each needs a mini-batch of its own
        self.mini_batch = _largest_divisor(self.batch, min(network.options.mini_batch, most_per_process))
        if not self.mini_batch:
            raise DarknetError(
                f"{network.config.path}: batch={self.batch} is too small for {world.world_size} devices."
            )
        self.micro_batch = self.mini_batch
        self.parts = world.shard(self.batch // self.mini_batch)  # the numbers of this process's mini-batches
        self._proven_image_bytes = 0  # the largest image for which memory is known to last
        self._all_reduce_started = False

        self.module: nn.Module = _Loss(network)
        if world.is_distributed:
            has_idle_weights = execution.has_idle_weights(network.context)
            self.module = DistributedDataParallel(self.module, find_unused_parameters=has_idle_weights)

    def close(self) -> None:
        """Let go of DDP's threads, which a traceback would otherwise keep until the process exits."""
        del self.module

    def state_dict(self) -> dict[str, Tensor]:
        """Return the live tensors that a resumed run needs besides the weights, by their names in the state file."""
        state = self.optimiser.state_dict()
        if self.scaler:
            state |= self.scaler.state_dict()
        return state

    def load_state_dict(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take up a saved state. What it lacks, as after a change of optimiser or precision, starts fresh."""
        for name, tensor in self.state_dict().items():
            if name in arrays and arrays[name].shape == tensor.shape:
                tensor.copy_(torch.from_numpy(arrays[name]))

    def limit_micro_batch(self, most: int) -> None:
        """Put at most this many images through the network at once, from now on."""
        self.micro_batch = _largest_divisor(self.mini_batch, min(self.micro_batch, most))

    def step(self, batches: Sequence[MiniBatch], stop: StopReason = StopReason.NONE) -> PendingResult:
        """Train on this process's mini-batches of the next iteration. `stop` is passed on to every process."""
        seen = self.network.seen
        iteration = seen // self.batch + 1
        rate = schedule.rate(self.network.options, iteration, self.seed)
        with devices.cuda_settings(self.world.device):
            old_stats = self.batch_norm.read()
            if self.world.is_distributed:
                self._prove_memory(batches, seen, old_stats)
            loss, head_stats = self._backward_within_memory(batches, seen, old_stats, self.world.is_distributed)
            self.network.seen = seen + self.batch

            new_stats = self.batch_norm.read()
            totals = torch.stack([loss, loss.new_full((), int(stop)), loss.new_full((), self.micro_batch)])
            if self.world.is_distributed:
                totals, new_stats = self._combine_processes(totals, old_stats, new_stats)

            forward_finite = totals[0].isfinite() & new_stats.isfinite().all()  # on the device, so the host never waits
            updated, skipped = self._update(iteration, rate, forward_finite)
            self.batch_norm.write(torch.where(updated, new_stats, old_stats))
            return PendingResult(iteration, rate, torch.cat([totals, skipped[None]]), head_stats)

    def _update(self, iteration: int, rate: float, forward_finite: Tensor) -> tuple[Tensor, Tensor]:
        """Update the weights if all is finite. Returns whether that happened, and whether it counts as skipped."""
        gradients = self.optimiser.gradients()
        if self.scaler:
            self.scaler.unscale_(gradients)
        gradients_finite = _all_finite(gradients, self.world.device)
        finite = forward_finite & gradients_finite
        self.optimiser.step(iteration, rate, skip=~finite)
        if not self.scaler:
            return finite, ~finite
        overflowed = self.scaler.update(forward_finite, gradients_finite)
        return finite, ~finite & ~overflowed

    def _prove_memory(self, batches: Sequence[MiniBatch], seen: int, old_stats: Tensor) -> None:
        """Try a larger image size on this process alone, since a pass cannot be repeated once it has all-reduced."""
        image_bytes = batches[0].pixels[0].numel()
        if image_bytes > self._proven_image_bytes:
            self._backward_within_memory(batches, seen, old_stats, all_reduce=False)
            self.batch_norm.write(old_stats)
            self._proven_image_bytes = image_bytes

    def _backward_within_memory(
        self, batches: Sequence[MiniBatch], seen: int, old_stats: Tensor, all_reduce: bool
    ) -> tuple[Tensor, HeadStats]:
        """Run `_backward`, with a smaller micro-batch for as long as memory runs out."""
        while True:
            try:
                return self._backward(batches, seen, all_reduce)
            except RuntimeError as error:
                if not devices.ran_out_of_memory(error):
                    raise
            # Outside the except block, the traceback no longer holds the failed pass's tensors.
            smaller = _largest_divisor(self.mini_batch, self.micro_batch - 1)
            trouble = f"{self.world.device} ran out of memory"
            if not smaller:
                raise DarknetError(f"{trouble} with one image in a pass. Lower width and height.")
            if self._all_reduce_started:
                remedy = f"Resume from the last checkpoint with --set net.subdivisions={self.batch // smaller}"
                raise DarknetError(f"{trouble} while gradients were being exchanged. {remedy}.")
            self.micro_batch = smaller
            self.batch_norm.write(old_stats)

    def _backward(self, batches: Sequence[MiniBatch], seen: int, all_reduce: bool) -> tuple[Tensor, HeadStats]:
        """Accumulate the gradients of every pass. Returns this process's share of the iteration's loss."""
        network = self.network
        device = self.world.device
        iteration = seen // self.batch + 1
        share = self.micro_batch / self.batch
        passes = [piece for batch in batches for piece in batch.split(self.micro_batch)]
        total = torch.zeros((), device=device)
        head_stats: HeadStats = []

        self._all_reduce_started = False
        self.optimiser.zero_grad()
        network.seen = seen + self.parts.start * self.mini_batch  # as if the lower ranks' passes had run here
        for piece in passes:
            network.seen += self.micro_batch
            dropout_seed = schedule.generator(self.seed, "dropout", iteration, network.seen).getrandbits(63)
            devices.seed(device, dropout_seed)
            syncs = all_reduce and piece is passes[-1]
            with self._gradient_sync(syncs):
                with devices.autocast(device, self.precision):
                    loss = self.module(piece.images(device), piece.truths)
                self._all_reduce_started = syncs
                weighted = loss * (share * self.world.world_size)  # DDP takes the mean over processes
                if self.scaler:
                    weighted = weighted * self.scaler.scale
                if weighted.requires_grad:
                    weighted.backward()
            total += loss.detach() * share
            head_stats += network.stats
        return total, head_stats

    def _gradient_sync(self, enabled: bool) -> AbstractContextManager[object]:
        if isinstance(self.module, DistributedDataParallel) and not enabled:
            return self.module.no_sync()
        return nullcontext()

    def _combine_processes(self, totals: Tensor, old_stats: Tensor, new_stats: Tensor) -> tuple[Tensor, Tensor]:
        """Return the totals of all processes, and batch norm's statistics as one process would have left them.

        A process's passes turn the statistics `s` into `decay * s + gain`. Applying each process's map in turn gives
        the result of running all passes in order.
        """
        passes = len(self.parts) * self.mini_batch // self.micro_batch
        decay = totals.new_full([1], (1 - self.network.options.bn_momentum) ** passes)
        gain = new_stats - decay * old_stats
        mine = torch.cat([totals, decay, gain])
        rows = [torch.empty_like(mine) for _ in range(self.world.world_size)]
        dist.all_gather(rows, mine)
        losses, stops, micro_batches, decays, gains = torch.stack(rows).split([1, 1, 1, 1, len(gain)], 1)

        stats = old_stats
        for decay, gain in zip(decays, gains):
            stats = decay * stats + gain
        return torch.stack([losses.sum(), stops.max(), micro_batches.min()]), stats


class _Loss(nn.Module):
    """`Network.loss` as a `forward`, which is what DDP watches.

    DDP is shown no buffers, or it would broadcast them in each pass, and no process could repeat a pass on its own.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.learned = nn.ParameterList(network.parameters())
        self.loss = network.loss

    def forward(self, images: Tensor, truths: Tensor) -> Tensor:
        return self.loss(images, truths)


class _BatchNormStats:
    """The rolling means and variances that training moves, read and written as one flat tensor."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self.device = device
        self.arrays: list[Tensor] = []
        for layer in network.context.layers:
            if isinstance(layer, Normalised) and layer.scale is not None and layer.training:
                self.arrays += [layer.mean, layer.variance]

    def read(self) -> Tensor:
        return torch.cat(self.arrays) if self.arrays else torch.zeros(0, device=self.device)

    def write(self, flat: Tensor) -> None:
        if self.arrays:
            foreach_copy_(self.arrays, flat.split([len(array) for array in self.arrays]))


def _all_finite(tensors: Sequence[Tensor], device: torch.device) -> Tensor:
    """Return a boolean scalar. A norm is not finite if any element is not, and all norms take few kernels."""
    if not tensors:
        return torch.ones((), dtype=torch.bool, device=device)
    return torch.stack(foreach_norm(tensors)).isfinite().all()


def _largest_divisor(number: int, most: int) -> int:
    """Return the largest divisor of `number` that is at most `most`, or 0 if there is none."""
    return next((divisor for divisor in range(most, 0, -1) if number % divisor == 0), 0)
