"""The processes of one run, and how they agree."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist

from darknet_py.notices import log
from darknet_py.training.signals import Interrupted

T = TypeVar("T")
PATIENCE = timedelta(hours=2)  # the others wait while the leader scores a validation set


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    here: int = 1  # how many of them share this machine
    meeting: str = ""  # the file through which they find each other, unless `torchrun` sees to that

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
    def joined(self) -> Iterator["World"]:
        current = torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()
        with current, self._group() if self.size > 1 else nullcontext():
            yield self

    @contextmanager
    def _group(self) -> Iterator[None]:
        # Imported later, its default arguments would keep the group's threads alive, and they can abort the exit.
        importlib.import_module("torch.distributed.nn")
        store = dist.FileStore(self.meeting, self.size) if self.meeting else None
        dist.init_process_group(self.backend, timeout=PATIENCE, world_size=self.size, rank=self.rank, store=store)
        disabled, log.disabled = log.disabled, log.disabled or not self.leads
        try:
            yield
        except BaseException as error:
            # From torch 2.7, leaving in order waits for the others, who only leave together with an interruption.
            if hasattr(dist.ProcessGroup, "abort") and not isinstance(error, Interrupted):
                dist.group.WORLD.abort()  # type: ignore[union-attr]
            raise
        finally:
            log.disabled = disabled
            dist.destroy_process_group()
