"""Running compiled layers. This needs neither torch nor the kernels' Python."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.errors import DarknetError
from darknet_py.inference.engines.native.machine import LINE, link, usable_machines
from darknet_py.inference.engines.native.pool import Pool
from darknet_py.inference.engines.native.workspace import Layout, Photo, Workspace, aligned_zeros

ENTRY = "run"
SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5, ctypes.c_int64, ctypes.c_int64)
CODE = "native.o"
WEIGHTS = "native.bin"


class Program:
    """A network's compiled layers. Any thread may call it, also in a forked child, and it can be pickled.

    Args:
        layout: Its sizes.
        code: An object file, whose `ENTRY` takes the maps, the weights, a thread's scratch memory, zeroed counters,
            the system's function for giving up a core, the thread's number, and the number of threads.
        weights: Floats, in the order in which the kernels read them.
        threads: The most threads that share one image.
    """

    def __init__(self, layout: Layout, code: bytes, weights: np.ndarray, threads: int) -> None:
        machine = next((machine for machine in usable_machines() if machine.level == layout.level), None)
        if not machine or layout.system != sys.platform:
            raise DarknetError(
                f"This model was compiled for {layout.system} on {layout.level} processors. "
                "Load it from its files again."
            )
        self._arguments = (layout, code, weights, threads)
        self.layout = layout
        self._weights = weights
        self._threads = threads
        self._linked = link(code, machine)
        self._function = SIGNATURE(self._linked.get_function_address(ENTRY))
        sched_yield = ctypes.CDLL("kernel32").SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield
        self._sched_yield = ctypes.cast(sched_yield, ctypes.c_void_p)
        self._idle: list[Workspace] = []
        self._pool = Pool(threads)

    @classmethod
    def load(cls, folder: Path, threads: int, mapped: bool = True) -> "Program":
        """Read what `write_program` wrote. If `mapped`, the weights stay in their file, which processes then share."""
        layout = Layout.load(folder)
        weights = np.memmap(folder / WEIGHTS, np.float32, "r")
        return cls(layout, (folder / CODE).read_bytes(), weights if mapped else _aligned_copy(weights), threads)

    @contextmanager
    def run(self, image: np.ndarray | Photo, alone: bool = False) -> Iterator[list[np.ndarray]]:
        """Run the layers on one image. Threads share the work, unless `alone` or other calls keep the cores busy.

        Args:
            image: (1, H, W, C) floats from 0 to 255, or a photo that is yet to be fitted.
            alone: Compute on the calling thread only.

        Yields:
            `Layout.outputs`. A layer's is (1, rows, columns, channels and padding). They last until the block ends.
        """
        if self._pool.process != os.getpid():  # forked
            self._pool = Pool(self._threads)
        pool = self._pool
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self.layout, self._threads)
        try:
            pool.busy.add(workspace)
            threads = 1 if alone else max(pool.threads // len(pool.busy), 1)
            if isinstance(image, Photo):
                workspace.aim_at(image)
            else:
                workspace.fill(image)
            # New for each call: a helper that starts only after the end finds no task left, and touches nothing else.
            counters = aligned_zeros(self.layout.steps * (threads + 1) * LINE)
            for thread in range(1, threads):
                pool.submit(partial(self._work, workspace, counters, thread, threads))
            self._work(workspace, counters, 0, threads)
            workspace.photo = None
            yield workspace.outputs
        finally:
            pool.busy.discard(workspace)
        self._idle.append(workspace)  # not after Ctrl-C, when helpers may still be writing to it

    def _work(self, workspace: Workspace, counters: np.ndarray, thread: int, threads: int) -> None:
        arrays = (workspace.maps, self._weights, workspace.scratch[thread], counters)
        self._function(*(array.ctypes.data for array in arrays), self._sched_yield, thread, threads)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, self._arguments


def _unpickle(layout: Layout, code: bytes, weights: np.ndarray, threads: int) -> Program:
    return Program(layout, code, _aligned_copy(weights), threads)


def _aligned_copy(floats: np.ndarray) -> np.ndarray:
    copy = aligned_zeros(len(floats))
    copy[:] = floats
    return copy
