"""The matrix product inside every convolution, and how it is cut up for the registers and the caches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from darknet_py.inference.engines.native.code import Code, Int, Pointer, Variable, Vector
from darknet_py.inference.engines.native.machine import LINE, Machine

MOST_ROWS = 14
BUSY_SUMS = 10  # two multiply-adds start in each cycle and take four, so fewer sums than this wait for each other
CACHED_PANEL = 1 << 15  # floats of weights that stay in the second-level cache beside the next panel and the inputs
COLD_WEIGHTS = 1 << 14  # floats in a layer, from which it pays to prefetch them


def spaced(floats: int) -> int:
    """A stride for rows of that length, such that the rows do not all fall into the same sets of the cache."""
    return floats + LINE if floats % (8 * LINE) == 0 else floats


@dataclass(frozen=True)
class Product:
    """(rows, depth) inputs times (depth, filters) weights.

    A *group* of rows times a *panel* of filters is summed in registers. A task is a *block* of groups times a panel.

    Attributes:
        block_rows: How many rows a block should have. It gets about so many.
        row_multiple: Of which a group's rows are a multiple.
        places: How many such products there are side by side, each with its own inputs and weights.
    """

    machine: Machine
    rows: int
    depth: int
    filters: int
    block_rows: int
    row_multiple: int = 1
    places: int = 1

    @property
    def lanes(self) -> int:
        return self.machine.lanes_for(self.filters)

    @cached_property
    def _registers(self) -> tuple[int, int]:
        """The rows of a group and the vectors of a panel."""
        vectors = self.machine.padded(self.filters) // self.lanes
        registers = self.machine.registers
        heights = range(self.row_multiple, min(self.rows, MOST_ROWS) + 1, self.row_multiple)
        shapes = [
            (height, width)
            for height in heights
            for width in range(1, 6)
            if vectors % width == 0
            and (height + 1) * width < registers  # the sums, a row of weights, and one input
            and height * width <= registers * 3 // 4
        ]
        return min(shapes, key=lambda shape: self._cost(*shape))

    def _cost(self, height: int, width: int) -> float:
        """The relative time of the whole product, with sums for `height` rows and `width` vectors."""
        sums = height * width
        loads = height + width
        step = max(sums, loads, BUSY_SUMS) + 0.15 * loads
        if self.depth * width * self.lanes > CACHED_PANEL:
            step += 0.5 * width
        return math.ceil(self.rows / height) * step / width

    @property
    def group_rows(self) -> int:
        return self._registers[0]

    @property
    def panel_filters(self) -> int:
        return self._registers[1] * self.lanes

    @property
    def panel_size(self) -> int:
        """The floats of a panel's weights, for one place."""
        return self.depth * self.panel_filters

    @property
    def panels(self) -> int:
        return self.machine.padded(self.filters) // self.panel_filters

    @property
    def groups(self) -> int:
        return math.ceil(self.rows / self.group_rows)

    @property
    def blocks(self) -> int:
        return min(max(round(self.rows / self.block_rows), 1), self.groups)

    @property
    def block_groups(self) -> int:
        """The most groups in a block."""
        return math.ceil(self.groups / self.blocks)

    def groups_of(self, code: Code, block: Int) -> Iterator[tuple[Int, Int]]:
        """A loop over a block's groups, which gives each one's number in the block and its first row.

        The very last group overlaps the one before it, rather than pass the end.
        """
        first = block * self.groups // self.blocks
        stop = (block + 1) * self.groups // self.blocks
        for group in code.loop(stop - first):
            yield group, ((first + group) * self.group_rows).at_most(self.rows - self.group_rows)

    def multiply(self, code: Code, inputs: Pointer, stride: int, panel: Pointer, group: Int) -> list[list[Vector]]:
        """A group's rows, which lie `stride` apart, times a panel: for each row, its vectors of sums."""
        height, width = self._registers
        lanes = self.lanes
        sums = [[Variable(code.vector(0, lanes)) for _ in range(width)] for _ in range(height)]
        for k in code.loop(self.depth):
            self._prefetch(panel, group * self.depth + k)
            weights = panel + k * self.panel_filters
            factors = [(weights + offset).load(lanes) for offset in range(0, self.panel_filters, lanes)]
            for number, totals in enumerate(sums):
                value = (inputs + k + number * stride).broadcast(lanes)
                for factor, total in zip(factors, totals):
                    total.value = value * factor + total.value
        return [[total.value for total in totals] for totals in sums]

    def _prefetch(self, panel: Pointer, step: Int) -> None:
        """Fetch the next panel from memory, evenly over the steps of a block, so that nothing ever waits for it."""
        if self.panels * self.places * self.panel_size < COLD_WEIGHTS:
            return
        floats_per_step = math.ceil(self.panel_filters / (self.groups // self.blocks))
        ahead = panel + self.panel_size + step * floats_per_step
        for offset in range(0, floats_per_step, LINE):
            (ahead + offset).prefetch()
