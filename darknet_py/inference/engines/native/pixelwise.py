"""The kernels that treat each channel by itself: pools, depthwise convolutions, and those that only move values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py.inference.engines.native.code import Code, Int, Pointer, Variable, Vector
from darknet_py.inference.engines.native.kernel import Kernel, Operands, Window

LONGEST_RUN = 8  # pixels of a row that are worked on together
MOST_VECTORS = 4  # of one pixel, likewise
LARGEST_UNROLLED = 5  # window size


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
        inner = self._inner_columns()
        for task in tasks:
            for y in self.rows_of(code, task):
                run = min(len(inner), LONGEST_RUN)
                if run:
                    for x in code.loop(inner.stop, start=inner.start, step=run):
                        self._inner_run(code, operands, y, x.at_most(inner.stop - run), run)
                for number in code.loop(self.target.width - len(inner)):
                    self._edge_pixel(code, operands, y, (number < inner.start).choose(number, number + len(inner)))

    def _inner_columns(self) -> range:
        """Those of the target whose windows pass neither the left nor the right edge."""
        size, (_, stride), margin = self.window
        if size > LARGEST_UNROLLED:
            return range(0)
        return range(math.ceil(margin / stride), (self.source.width + margin - size) // stride + 1)

    def _window_rows(self, code: Code, operands: Operands, top: Int, left: Int) -> Iterator[tuple[Int, Pointer]]:
        """A loop over those rows of a window that lie in the source. It gives each one's first tap and first pixel."""
        source = self.source
        for down in code.loop((source.height - top).at_most(self.window.size), start=(0 - top).at_least(0)):
            yield down * self.window.size, operands.source + ((top + down) * source.width + left) * source.stride

    def _inner_run(self, code: Code, operands: Operands, y: Int, x: Int, run: int) -> None:
        """Neighbouring results together, since their windows share pixels and weights."""
        size, (_, stride), _ = self.window
        for channel in code.loop(self.channels, step=self.lanes):
            weights = operands.weights + channel
            totals = [Variable(self.start(code, weights)) for _ in range(run)]
            for first_tap, pixels in self._window_rows(code, operands, *self.window.corner(y, x)):
                pixels += channel
                for across in range(size):
                    for number, total in enumerate(totals):
                        value = (pixels + (number * stride + across) * self.source.stride).load(self.lanes)
                        total.value = self.add(total.value, value, weights, first_tap + across)
            first_pixel = y * self.target.width + x
            for number, total in enumerate(totals):
                self.finish(operands, total.value, first_pixel + number, channel)

    def _edge_pixel(self, code: Code, operands: Operands, y: Int, x: Int) -> None:
        """One result, from the part of its window that lies in the source."""
        top, left = self.window.corner(y, x)
        vectors = self.channels // self.lanes
        together = max(count for count in range(1, MOST_VECTORS + 1) if vectors % count == 0) * self.lanes
        for first in code.loop(self.channels, step=together):
            channels = [first + offset for offset in range(0, together, self.lanes)]
            totals = [Variable(self.start(code, operands.weights + channel)) for channel in channels]
            for first_tap, pixels in self._window_rows(code, operands, top, left):
                stop = (self.source.width - left).at_most(self.window.size)
                for across in code.loop(stop, start=(0 - left).at_least(0)):
                    for channel, total in zip(channels, totals):
                        value = (pixels + across * self.source.stride + channel).load(self.lanes)
                        total.value = self.add(total.value, value, operands.weights + channel, first_tap + across)
            for channel, total in zip(channels, totals):
                self.finish(operands, total.value, y * self.target.width + x, channel)


@dataclass(frozen=True)
class Maximum(Sliding):
    def start(self, code: Code, weights: Pointer) -> Vector:
        return code.vector(float("-inf"), self.lanes)

    def add(self, total: Vector, value: Vector, weights: Pointer, tap: Int) -> Vector:
        return value.at_least(total)


@dataclass(frozen=True)
class Depthwise(Sliding):
    def pack(self, weight: Tensor, bias: Tensor) -> Iterator[Tensor]:
        """The kernel's weights, from a layer's (channels, 1, size, size) and (channels,): the biases, then each tap."""
        rows = torch.cat([bias[None], weight.flatten(1).T])
        yield F.pad(rows, (0, self.channels - len(bias)))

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
