"""Replaying a function as CUDA graphs, which saves launching each of its kernels from Python."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from darknet_py._utils import devices
from darknet_py.notices import notice

Function = Callable[[Tensor], Sequence[Tensor]]
# A replay runs the kernels of the eager pass, so only the order of some sums may differ.
TOLERANCES = {"fp32": 1e-3, "fp16": 1e-2, "bf16": 5e-2}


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
        self.stream: torch.cuda.Stream | None = None

    def __call__(self, x: Tensor, largest: int) -> Sequence[Tensor]:
        """Return `function(x)`. The batch is padded to a power of two, up to `largest`, so that few graphs are made."""
        power_of_two = 1 << (len(x) - 1).bit_length()
        size = min(power_of_two, max(largest, len(x)))
        if self.enabled and size not in self.captured:
            self._add(x, size)
        return self.captured[size].replay(x) if self.enabled else self.function(x)

    def clear(self) -> None:
        """Free the graphs' memory. They are captured again as needed."""
        self.captured.clear()

    def _add(self, x: Tensor, size: int) -> None:
        try:
            captured = self._capture(x, size)
            # It was captured on zeros, so a value that was frozen into the graph shows now.
            replayed = captured.replay(x)
        except RuntimeError as error:
            if devices.ran_out_of_memory(error) and size > 1:
                raise  # a smaller batch is the better remedy
            self._disable("it cannot be captured: " + str(error).partition("\n")[0].rstrip("."))
            return
        for found, expected in zip(replayed, self.function(captured.inputs)):
            if not torch.allclose(found, expected[: len(x)], self.tolerance, self.tolerance, equal_nan=True):
                self._disable("its replay gives other results")
                return
        self.captured[size] = captured

    def _capture(self, like: Tensor, size: int) -> Captured:
        inputs = like.new_zeros(size, *like.shape[1:]).contiguous(memory_format=torch.channels_last)
        # Graphs can share one pool of memory only if they are captured on one stream.
        self.stream = stream = self.stream or torch.cuda.Stream()
        pool = next((captured.graph.pool() for captured in self.captured.values()), None)
        graph = torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(stream):  # a capture that fails does not put the caller's stream back by itself
                self.function(inputs)  # cuDNN picks its algorithms, which it may not do while being recorded
                with torch.cuda.graph(graph, pool=pool, stream=stream, capture_error_mode="thread_local"):
                    outputs = self.function(inputs)
        finally:
            torch.cuda.current_stream().wait_stream(stream)
        return Captured(graph, inputs, outputs)

    def _disable(self, reason: str) -> None:
        self.enabled = False
        self.clear()
        notice(f"This network runs without a CUDA graph, and so a little more slowly, since {reason}.", "no-cuda-graph")
