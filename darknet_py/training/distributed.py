"""The processes of one run, and how they exchange values."""

import importlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist

from darknet_py.notices import redirect_notices
from darknet_py.training.signals import Interrupted

T = TypeVar("T")
TIMEOUT = timedelta(hours=2)  # the others wait while rank 0 scores a validation set


@dataclass(frozen=True)
class World:
    """One process's place among those that train together. The defaults describe a process on its own."""

    device: torch.device
    rank: int = 0
    world_size: int = 1
    local_world_size: int = 1  # how many of them share this machine
    store_path: str = ""  # the file through which they find each other, unless `torchrun` sees to that

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, which alone writes files and prints."""
        return self.rank == 0

    @property
    def is_distributed(self) -> bool:
        return self.world_size > 1

    @property
    def backend(self) -> str:
        return "nccl" if self.device.type == "cuda" and dist.is_nccl_available() else "gloo"

    def shard(self, count: int) -> range:
        """Return the numbers of this process's mini-batches, among the `count` of an iteration."""
        start = count * self.rank // self.world_size
        stop = count * (self.rank + 1) // self.world_size
        return range(start, stop)

    def broadcast(self, value: T) -> T:
        """Return rank 0's `value` on every process. Blocks until all have called it."""
        values = [value]
        if self.is_distributed:
            dist.broadcast_object_list(values)
        return values[0]

    def all_gather(self, value: T) -> list[T]:
        """Return every process's `value`, in the order of their ranks. Blocks until all have called it."""
        values = [value] * self.world_size
        if self.is_distributed:
            dist.all_gather_object(values, value)
        return values

    @contextmanager
    def joined(self) -> Iterator["World"]:
        """Make this process's device the current one and join the process group, while the block runs."""
        with ExitStack() as stack:
            if self.device.type == "cuda":
                stack.enter_context(torch.cuda.device(self.device))
            if self.is_distributed:
                stack.enter_context(self._process_group())
            if not self.is_main:
                stack.enter_context(redirect_notices(lambda notice: None))  # rank 0 gives the same ones
            yield self

    @contextmanager
    def _process_group(self) -> Iterator[None]:
        # Imported later, its default arguments would keep the group's threads alive, and they can abort the exit.
        importlib.import_module("torch.distributed.nn")
        store = dist.FileStore(self.store_path, self.world_size) if self.store_path else None
        dist.init_process_group(self.backend, timeout=TIMEOUT, world_size=self.world_size, rank=self.rank, store=store)
        try:
            yield
        except BaseException as error:
            # Leaving in order waits for the others, and only an interruption makes all of them leave together.
            if not isinstance(error, Interrupted):
                dist.group.WORLD.abort()  # type: ignore[union-attr]
            raise
        finally:
            dist.destroy_process_group()
