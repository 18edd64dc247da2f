"""Replaying a function as CUDA graphs, which saves launching each of its kernels from Python."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from darknet_py._utils import devices
from darknet_py._utils.torch_internals import stop_allocating_to
from darknet_py.notices import notice

Function = Callable[[Tensor], Sequence[Tensor]]
# A replay runs the kernels of the eager pass, so only the order of some sums may differ.
TOLERANCES = {"fp32": 1e-3, "fp16": 1e-2, "bf16": 5e-2}

# A process can capture one graph at a time, and meanwhile no thread may wait for the whole device or empty its cache.
_capture_lock = threading.Lock()


class Captured(NamedTuple):
    """A graph, and the tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: Tensor
    outputs: Sequence[Tensor]

    def replay(self, x: Tensor) -> list[Tensor]:
        self.inputs[: len(x)] = x
        self.graph.replay()
        # Copied at once, since the graphs share their memory.
        return [output[: len(x)].clone() for output in self.outputs]


class CudaGraphs:
    """Runs a function of a batch, with one graph for each batch size. Only one thread may call it at a time.

    If a graph cannot be captured, or its first replay differs from the eager pass, the eager pass runs from then on.
    """

    def __init__(self, function: Function, precision: str) -> None:
        self.function = function
        self.tolerance = TOLERANCES[precision]
        self.enabled = True
        self.captured: dict[int, Captured] = {}
        self.stream: torch.cuda.Stream | None = None  # graphs can share a pool only if they are captured on one stream
        self.pool: Any = None

    def __call__(self, x: Tensor, largest: int) -> Sequence[Tensor]:
        """Return `function(x)`. The batch is padded to a power of two, up to `largest`, so that few graphs are made."""
        if not self.enabled:
            return self.function(x)
        power_of_two = 1 << (len(x) - 1).bit_length()
        size = min(power_of_two, max(largest, len(x)))
        if size in self.captured:
            return self.captured[size].replay(x)
        # A capture in inference mode would make the host's own captures fail outside it (pytorch#166792).
        with _capture_lock, torch.inference_mode(False), torch.no_grad():
            return self._add(x, size)

    def clear(self) -> None:
        """Give the graphs' memory back to the device. They are captured again as needed."""
        with _capture_lock:
            self.captured.clear()
            torch.cuda.empty_cache()

    def _add(self, x: Tensor, size: int) -> Sequence[Tensor]:
        """Capture and check the graph for this batch size, and return `function(x)`."""
        inputs = x.new_zeros(size, *x.shape[1:]).contiguous(memory_format=torch.channels_last)
        inputs[: len(x)] = x
        self.stream = self.stream or torch.cuda.Stream()
        with self._on_own_stream():  # cuDNN picks its algorithms now, which it may not do while being recorded
            expected = [output[: len(x)] for output in self.function(inputs)]
        inputs.zero_()  # so that a value that is frozen into the graph shows in the replay

        failure = ""
        try:
            captured = self._capture(self.function, inputs)
            replayed = captured.replay(x)
        except Exception as error:  # a user's own layer may raise anything
            if devices.ran_out_of_memory(error) and size > 1:
                raise  # a smaller batch is the better remedy
            failure = devices.first_line(error.__context__ or error)  # ending a spoilt capture raises too
        if failure:  # out here the error has gone, and with it the graph that its traceback held
            self._disable(f"it cannot be captured: {failure}")
            self._repair(inputs)
            return expected

        for ours, eager in zip(replayed, expected):
            if not torch.allclose(ours, eager, self.tolerance, self.tolerance, equal_nan=True):
                self._disable("its replay gives other results")
                return expected
        self.captured[size] = captured
        return replayed

    def _capture(self, function: Function, inputs: Tensor) -> Captured:
        if not self.captured:  # a pool cannot be used again once its last graph has gone
            self.pool = None
            with suppress(RuntimeError):  # then each graph has a pool of its own
                self.pool = torch.cuda.graph_pool_handle()
        graph = torch.cuda.CUDAGraph()
        with (
            self._on_own_stream(),  # a capture that fails does not put the caller's stream back by itself
            torch.cuda.graph(graph, pool=self.pool, stream=self.stream, capture_error_mode="thread_local"),
        ):
            outputs = function(inputs)
        return Captured(graph, inputs, outputs)

    def _repair(self, inputs: Tensor) -> None:
        """Tell torch's allocator and random generator that a failed capture is over, which older releases do not.

        Otherwise all later dropout raises, and in torch 2.7 so does emptying the cache.
        """
        with suppress(Exception):  # newer releases have done it
            stop_allocating_to(self.pool)
        with suppress(Exception):  # only a capture that succeeds releases the generator
            self._capture(lambda x: [x + 1], inputs[:1])

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        """Queue the block's work on the graphs' stream, in order with the caller's work before and after it."""
        assert self.stream
        self.stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            torch.cuda.current_stream().wait_stream(self.stream)

    def _disable(self, reason: str) -> None:
        self.enabled = False
        self.captured.clear()
        notice(f"This network runs without a CUDA graph, and so a little more slowly, since {reason}.", "no-cuda-graph")
