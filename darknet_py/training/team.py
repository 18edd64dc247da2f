"""The processes of one run, and how they agree."""

import importlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist

from darknet_py.errors import log

T = TypeVar("T")
PATIENCE = timedelta(hours=2)  # the others wait while the leader scores a validation set


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1
    here: int = 1  # how many of them share this machine
    address: str = "env://"

    @property
    def leads(self) -> bool:
        """Only the leader writes and speaks."""
        return self.rank == 0

    @property
    def backend(self) -> str:
        return "nccl" if self.device.type == "cuda" and dist.is_nccl_available() else "gloo"

    def parts(self, count: int) -> range:
        """This process's mini-batches among those of an iteration."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def agree(self, value: T) -> T:
        """The leader's value."""
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values)
        return values[0]

    def collect(self, value: T) -> list[T]:
        """Everyone's value."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    @contextmanager
    def joined(self) -> Iterator["Team"]:
        if self.size == 1:
            yield self
            return
        # Imported later, its default arguments would keep the group's threads alive, and they can abort the exit.
        importlib.import_module("torch.distributed.nn")
        with ExitStack() as stack:
            if self.device.type == "cuda":
                stack.enter_context(torch.cuda.device(self.device))
            dist.init_process_group(self.backend, self.address, PATIENCE, self.size, self.rank)
            stack.callback(dist.destroy_process_group)
            stack.callback(setattr, log, "disabled", log.disabled)
            log.disabled = not self.leads
            try:
                yield self
            except Exception:
                if hasattr(dist.ProcessGroup, "abort"):  # from torch 2.7, where leaving in order waits for the others
                    dist.group.WORLD.abort()  # type: ignore[union-attr]
                raise
