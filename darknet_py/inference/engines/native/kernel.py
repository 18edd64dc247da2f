"""What all kernels share: the maps that they read and write, and how they finish a vector of results."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from darknet_py.inference.engines.native.code import Code, Int, Pointer, Vector
from darknet_py.inference.engines.native.machine import Machine

TASKS = 32  # that a layer is cut into, where it can be, so that threads finish together
LOWEST, HIGHEST = -60, 20  # beyond these, the smooth activations are as good as straight
ROUNDER = 1.5 * 2**23 + 127  # a float this large has no fraction, and its last bits are then a float's exponent


class Map(NamedTuple):
    """The layout of a layer's output: pixel after pixel, each with its channels side by side."""

    channels: int
    height: int
    width: int
    stride: int  # floats from one pixel to the next; more than `channels` if the map is padded, or part of a route

    @property
    def pixels(self) -> int:
        return self.height * self.width


class Operands(NamedTuple):
    """Where a kernel finds its data."""

    source: Pointer
    target: Pointer
    addend: Pointer  # a shortcut's other input
    weights: Pointer
    scratch: Pointer  # the thread's own
    zeros: Pointer  # a pixel of them, for what lies beyond a map's edge


def exp(x: Vector) -> Vector:
    """e to the x, for x within ±87, as 2 to a whole number times a Taylor series for the rest."""
    rounded = x * math.log2(math.e) + ROUNDER
    rest = x - (rounded - ROUNDER) * math.log(2)
    series = rest * (1 / math.factorial(6))
    for power in range(5, 0, -1):
        series = (series + 1 / math.factorial(power)) * rest
    two_to_the_whole = rounded.shifted_left(23)
    return series * two_to_the_whole + two_to_the_whole


def logistic(x: Vector) -> Vector:
    e = exp(x.at_least(LOWEST).at_most(HIGHEST))
    return e / (e + 1)


def _swish(x: Vector) -> Vector:
    return x.at_least(LOWEST) * logistic(x)


def _mish(x: Vector) -> Vector:
    x = x.at_least(LOWEST)
    e = exp(x.at_most(HIGHEST))
    n = e * (e + 2)  # tanh(ln(1 + e)) is n / (n + 2)
    return x * (n / (n + 2))


RISING: dict[str, Callable[[Vector], Vector]] = {  # so a max pool can go before them
    "linear": lambda x: x,
    "leaky": lambda x: x.at_least(x * 0.1),
    "relu": lambda x: x.at_least(0),
    "relu6": lambda x: x.at_least(0).at_most(6),
    "logistic": logistic,
}
ACTIVATIONS = RISING | {"swish": _swish, "mish": _mish}


@dataclass(frozen=True)
class Kernel:
    """One step of a network, cut into tasks that may run in any order. Equal kernels share their machine code.

    It writes whole vectors, so up to `machine.padded(target.channels)` channels of each pixel.
    """

    machine: Machine
    source: Map
    target: Map
    activation: str
    addend_stride: int | None  # that of a shortcut's other input
    adds_first: ClassVar[bool] = False  # whether the activation is the shortcut's, and not that of a layer before it

    @property
    def lanes(self) -> int:
        return self.machine.lanes_for(self.target.channels)

    @property
    def channels(self) -> int:
        """How many are written for each pixel."""
        return self.machine.padded(self.target.channels)

    @property
    def tasks(self) -> int:
        return min(self.target.height, TASKS)

    @property
    def scratch(self) -> int:
        """How many floats each thread needs for itself."""
        return 0

    def emit(self, code: Code, operands: Operands, tasks: Iterator[Int]) -> None:
        """Write the instructions. Those in a loop over `tasks` run for each task that a thread takes."""
        raise NotImplementedError

    def rows_of(self, code: Code, task: Int) -> Iterator[Int]:
        """A loop over a task's share of the target's rows."""
        height = self.target.height
        return code.loop((task + 1) * height // self.tasks, start=task * height // self.tasks)

    def finish(self, operands: Operands, value: Vector, pixel: Int, channel: Int) -> None:
        """Store a vector of results, after the activation and the shortcut."""
        activate = ACTIVATIONS[self.activation]
        if self.addend_stride is None:
            value = activate(value)
        else:
            addend = (operands.addend + pixel * self.addend_stride + channel).load(self.lanes)
            value = activate(value + addend) if self.adds_first else activate(value) + addend
        (operands.target + pixel * self.target.stride + channel).store(value)


class Window(NamedTuple):
    """The pixels that a convolution or a pool reads for one result."""

    size: int
    strides: tuple[int, int]  # down and across
    margin: int  # the padding above and on the left

    def corner(self, y: Int, x: Int) -> tuple[Int, Int]:
        """The row and column of the source at which the window for a result starts."""
        return y * self.strides[0] - self.margin, x * self.strides[1] - self.margin
