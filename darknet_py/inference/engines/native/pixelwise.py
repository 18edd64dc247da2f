"""The kernels that treat each channel by itself: pools, depthwise convolutions, and those that only move values."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py.inference.engines.native.code import Code, Int, Pointer, Variable, Vector
from darknet_py.inference.engines.native.kernel import Kernel, Operands, Window

MOST_VECTORS = 6  # that are worked on together
LARGEST_UNROLLED = 3  # window size


@dataclass(frozen=True)
class Sliding(Kernel):
    """Reduces a window of pixels to one."""

    window: Window

    def start(self, code: Code, weights: Pointer) -> Vector:
        """The result for an empty window."""
        raise NotImplementedError

    def add(self, total: Vector, value: Vector, weights: Pointer, tap: Int) -> Vector:
        """Take in the value from one place in the window."""
        raise NotImplementedError

    def emit(self, code: Code, operands: Operands, tasks: Iterator[Int]) -> None:
        vectors = self.channels // self.lanes
        together = max(count for count in range(1, MOST_VECTORS + 1) if vectors % count == 0) * self.lanes
        for task in tasks:
            for y in self.rows_of(code, task):
                for x in code.loop(self.target.width):
                    for first in code.loop(self.channels, step=together):
                        channels = [first + offset for offset in range(0, together, self.lanes)]
                        totals = self._reduce(code, operands, *self.window.corner(y, x), channels)
                        for channel, total in zip(channels, totals):
                            self.finish(operands, total, y * self.target.width + x, channel)

    def _reduce(self, code: Code, operands: Operands, top: Int, left: Int, channels: list[Int]) -> list[Vector]:
        source = self.source
        size = self.window.size
        totals = [Variable(self.start(code, operands.weights + channel)) for channel in channels]

        def take_in(down: Int, across: Int) -> None:
            pixel = operands.source + ((top + down) * source.width + left) * source.stride + across * source.stride
            for channel, total in zip(channels, totals):
                value = (pixel + channel).load(self.lanes)
                total.value = self.add(total.value, value, operands.weights + channel, down * size + across)

        for down in code.loop((source.height - top).at_most(size), start=(0 - top).at_least(0)):
            with code.either(left.in_range(max(source.width - size + 1, 0))) as (inside, at_the_edge):
                with inside:
                    for across in map(code.integer, range(size)) if size <= 5 else code.loop(size):
                        take_in(down, across)
                with at_the_edge:
                    for across in code.loop((source.width - left).at_most(size), start=(0 - left).at_least(0)):
                        take_in(down, across)
        return [total.value for total in totals]


@dataclass(frozen=True)
class Maximum(Sliding):
    def start(self, code: Code, weights: Pointer) -> Vector:
        return code.vector(float("-inf"), self.lanes)

    def add(self, total: Vector, value: Vector, weights: Pointer, tap: Int) -> Vector:
        return value.at_least(total)


@dataclass(frozen=True)
class Depthwise(Sliding):
    def pack(self, weight: Tensor, bias: Tensor) -> Tensor:
        """The kernel's weights, from a layer's (channels, 1, size, size) and (channels,): the biases, then each tap."""
        rows = torch.cat([bias[None], weight.flatten(1).T])
        return F.pad(rows, (0, self.channels - len(bias))).flatten()

    def start(self, code: Code, weights: Pointer) -> Vector:
        return weights.load(self.lanes)

    def add(self, total: Vector, value: Vector, weights: Pointer, tap: Int) -> Vector:
        return value * (weights + (tap + 1) * self.channels).load(self.lanes) + total


@dataclass(frozen=True)
class Copy(Kernel):
    """Copies a map, with each pixel repeated `factor` times down and across. With an addend, it is a shortcut."""

    factor: int
    adds_first = True

    def emit(self, code: Code, operands: Operands, tasks: Iterator[Int]) -> None:
        for task in tasks:
            for y in self.rows_of(code, task):
                for x in code.loop(self.target.width):
                    original = y // self.factor * self.source.width + x // self.factor
                    pixel = operands.source + original * self.source.stride
                    for channel in code.loop(self.channels, step=self.lanes):
                        self.finish(operands, (pixel + channel).load(self.lanes), y * self.target.width + x, channel)


@dataclass(frozen=True)
class Shuffle(Kernel):
    """Takes each value from anywhere in the source. Its weights are the offsets, as 32-bit integers."""

    def emit(self, code: Code, operands: Operands, tasks: Iterator[Int]) -> None:
        target = self.target
        for task in tasks:
            for y in self.rows_of(code, task):
                for pixel in code.loop((y + 1) * target.width, start=y * target.width):
                    for channel in code.loop(target.channels):
                        offset = (operands.weights + pixel * target.channels + channel).load_index()
                        (operands.target + pixel * target.stride + channel).store((operands.source + offset).load(1))
