"""A convolution of any size and stride, as a matrix product with one row for each result's window."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

import torch.nn.functional as F
from torch import Tensor

from darknet_py.inference.engines.native.code import Code, Int, Pointer, Variable, Vector
from darknet_py.inference.engines.native.kernel import TASKS, Kernel, Operands, Window
from darknet_py.inference.engines.native.machine import LINE, round_up
from darknet_py.inference.engines.native.product import Product, spaced

BLOCK_FLOATS = 1 << 13  # of inputs, which then stay in the first-level cache
FEWEST_ROWS = 48  # in a block, or else the weights could not be read fast enough
LONGEST_COPY = 4 * LINE  # floats of several pixels that are copied at once


@dataclass(frozen=True)
class Convolution(Kernel):
    """A task multiplies a block of rows by a panel of filters. The next panel finds that block already gathered.

    Attributes:
        pooled: Whether a 2×2 max pool follows. The target is then the pool's.
    """

    window: Window
    pooled: bool

    @cached_property
    def product(self) -> Product:
        raise NotImplementedError

    @property
    def tasks(self) -> int:
        return self.product.blocks * self.product.panels

    def pack(self, weight: Tensor, bias: Tensor) -> Iterator[Tensor]:
        """The kernel's weights, in pieces, from a layer's (filters, channels, size, size) and (filters,).

        The biases come first, and then each panel as (places, depth, filters).
        """
        yield F.pad(bias, (0, self._biases - len(bias)))
        filters = self.product.panel_filters
        for part in weight.split(filters):
            yield F.pad(self.arrange(part).permute(1, 2, 0), (0, filters - len(part)))

    @property
    def _biases(self) -> int:
        return round_up(self.channels, LINE)

    def emit(self, code: Code, operands: Operands, tasks: Iterator[Int]) -> None:
        product = self.product
        gathered = Variable(code.integer(-1))
        for task in tasks:
            block, panel = divmod(task, product.panels)
            with code.when(block.differs_from(gathered.value)):
                self.gather(code, operands, block)
                gathered.value = block
            weights = operands.weights + self._biases + panel * (product.places * product.panel_size)
            self.compute(code, operands, block, weights, panel * product.panel_filters)

    def arrange(self, weight: Tensor) -> Tensor:
        """Return a layer's weights as (filters, places, depth)."""
        raise NotImplementedError

    def gather(self, code: Code, operands: Operands, block: Int) -> None:
        """Put a block's rows into the scratch memory."""
        raise NotImplementedError

    def compute(self, code: Code, operands: Operands, block: Int, weights: Pointer, first_filter: Int) -> None:
        """Multiply the block by a panel, and finish the results."""
        raise NotImplementedError

    def pixel_or_zeros(self, operands: Operands, y: Int, x: Int) -> Pointer:
        """A pixel of the source, which has zeros all round it."""
        source = self.source
        inside = y.in_range(source.height) & x.in_range(source.width)
        return inside.choose(operands.source + (y * source.width + x) * source.stride, operands.zeros)


@dataclass(frozen=True)
class Direct(Convolution):
    """With a pool, each four rows in turn are the windows of one pooled result."""

    @cached_property
    def product(self) -> Product:
        depth = self.window.size**2 * self.source.channels
        rows = self.target.pixels * self._rows_per_pixel
        block_rows = max(min(BLOCK_FLOATS // depth, rows // TASKS), FEWEST_ROWS)
        return Product(self.machine, rows, depth, self.target.channels, block_rows, self._rows_per_pixel)

    @property
    def _rows_per_pixel(self) -> int:
        return 4 if self.pooled else 1

    @property
    def _reads_in_place(self) -> bool:
        """Whether the source's pixels are the rows already."""
        return self.window == Window(1, (1, 1), 0) and not self.pooled

    @property
    def _row_stride(self) -> int:
        if self._reads_in_place:
            return self.source.stride
        return spaced(round_up(self.product.depth, LINE))

    @property
    def _sums(self) -> int:
        """The floats of a group's results, which come first in the scratch memory."""
        return round_up(self.product.group_rows * self.product.panel_filters, LINE)

    @property
    def scratch(self) -> int:
        return self._sums + self.product.block_groups * self.product.group_rows * self._row_stride + LINE

    def arrange(self, weight: Tensor) -> Tensor:
        return weight.permute(0, 2, 3, 1).reshape(len(weight), 1, -1)

    def gather(self, code: Code, operands: Operands, block: Int) -> None:
        if self._reads_in_place:
            return
        product = self.product
        for group, first_row in product.groups_of(code, block):
            for row in code.loop(product.group_rows):
                pixel, quarter = divmod(first_row + row, self._rows_per_pixel)
                y, x = divmod(pixel, self.target.width)
                if self.pooled:
                    down, across = divmod(quarter, 2)
                    y = y * 2 + down
                    x = x * 2 + across
                copy = operands.scratch + self._sums + (group * product.group_rows + row) * self._row_stride
                self._copy_window(code, operands, *self.window.corner(y, x), copy)

    def _copy_window(self, code: Code, operands: Operands, top: Int, left: Int, copy: Pointer) -> None:
        size = self.window.size
        channels = self.source.channels
        is_image = self.source.stride == channels and size * channels <= LONGEST_COPY
        if is_image and size <= self.source.width:  # a row of the window is one short run of floats
            with code.either(left.in_range(self.source.width - size + 1)) as (inside, at_the_edge):
                with inside:
                    for down in range(size):
                        pixels = self.pixel_or_zeros(operands, top + down, left)
                        self._copy(code, pixels, copy + down * size * channels, size * channels)
                with at_the_edge:
                    self._copy_pixels(code, operands, top, left, copy)
        else:
            self._copy_pixels(code, operands, top, left, copy)

    def _copy_pixels(self, code: Code, operands: Operands, top: Int, left: Int, copy: Pointer) -> None:
        size = self.window.size
        channels = self.source.channels
        for down in code.loop(size):
            for across in code.loop(size):
                pixel = self.pixel_or_zeros(operands, top + down, left + across)
                self._copy(code, pixel, copy + (down * size + across) * channels, channels)

    def _copy(self, code: Code, source: Pointer, target: Pointer, floats: int) -> None:
        """Whole vectors are copied. What passes the end is overwritten by the next copy."""
        lanes = self.machine.lanes_for(floats)
        offsets = range(0, floats, lanes) if floats <= 8 * lanes else code.loop(floats, step=lanes)
        for offset in offsets:
            (target + offset).store((source + offset).load(lanes))

    def compute(self, code: Code, operands: Operands, block: Int, weights: Pointer, first_filter: Int) -> None:
        product = self.product
        for group, first_row in product.groups_of(code, block):
            if self._reads_in_place:
                inputs = operands.source + first_row * self._row_stride
            else:
                inputs = operands.scratch + self._sums + group * (product.group_rows * self._row_stride)
            sums = product.multiply(code, inputs, self._row_stride, weights, group)

            # The sums go through memory, so that the activation's instructions are written for one pixel only.
            step = self._rows_per_pixel
            for pixel, start in enumerate(range(0, len(sums), step)):
                for vector, pooled in enumerate(zip(*sums[start : start + step])):
                    offset = pixel * product.panel_filters + vector * self.lanes
                    (operands.scratch + offset).store(reduce(Vector.at_least, pooled))
            first_pixel = first_row // step
            for number in code.loop(len(sums) // step):
                for offset in range(0, product.panel_filters, self.lanes):
                    channel = first_filter + offset
                    value = (operands.scratch + number * product.panel_filters + offset).load(self.lanes)
                    bias = (operands.weights + channel).load(self.lanes)
                    self.finish(operands, value + bias, first_pixel + number, channel)
