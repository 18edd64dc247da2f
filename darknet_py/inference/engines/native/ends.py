"""The kernels before the first layer and after the last. Around a small network, these steps would take a third."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from darknet_py.heads import Yolo
from darknet_py.inference.engines.native.code import Code, Int, Pointer, Vector
from darknet_py.inference.engines.native.kernel import Kernel, Operands, exp, logistic

BGR_TO_RGB = (2, 1, 0)
LARGEST_EXPONENT = 87


@dataclass(frozen=True)
class Resize(Kernel):
    """Fits BGR bytes to the network's input. Its source is the table that `Workspace.aim_at` fills."""

    def emit(self, code: Code, operands: Operands, tasks: Iterator[Int]) -> None:
        _, height, width, _ = self.target
        offsets = operands.source  # two 64-bit integers for each row, and then for each column
        shares = offsets + 4 * (height + width)
        for task in tasks:
            with code.when(offsets.load_int64().differs_from(0)):  # or else the caller has fitted the image
                for y in self.rows_of(code, task):
                    rows = [(offsets + y * 4 + side * 2).load_int64() for side in (0, 1)]
                    down = [(shares + y * 2 + side).broadcast(3) for side in (0, 1)]
                    for x in code.loop(width):
                        columns = [(offsets + (x + height) * 4 + side * 2).load_int64() for side in (0, 1)]
                        across = [(shares + (x + height) * 2 + side).broadcast(3) for side in (0, 1)]
                        lines = [_blend([(row + column).bytes_at(3) for column in columns], across) for row in rows]
                        inside = (down[0] + down[1]) * (across[0] + across[1])  # 0 in a letterbox's grey margin
                        pixel = _blend(lines, down) * (1 / 255) + (inside * -0.5 + 0.5)
                        (operands.target + (y * width + x) * 3).store(pixel.shuffled(BGR_TO_RGB))


def _blend(values: list[Vector], shares: list[Vector]) -> Vector:
    return values[0] * shares[0] + values[1] * shares[1]


@dataclass(frozen=True)
class Decode(Kernel):
    """`Yolo.decode`. The target holds the boxes of all heads, then their scores, and then their objectness.

    Attributes:
        first: The number of this head's first predictor among those of all heads.
    """

    classes: int
    new_coords: bool
    first: int

    @property
    def tasks(self) -> int:
        return self.source.height

    def pack(self, head: Yolo, size: tuple[int, int]) -> Iterator[Tensor]:
        """Each side of a box is a line through its squashed entry. The head gives every line's slope and start."""

        def boxes_at(offset: float, side: float) -> Tensor:
            x = torch.zeros(1, len(head.mask), head.entries, *head.shape[1:])
            x[:, :, :2] = offset
            x[:, :, 2:4] = side
            return head.decode(x.flatten(1, 2), size).boxes[0]

        at_zero = boxes_at(0, 0) if self.new_coords else boxes_at(-math.inf, -math.inf)
        at_one = boxes_at(1, 1) if self.new_coords else boxes_at(math.inf, 0)
        yield torch.cat([at_one - at_zero, at_zero], 1)

    def emit(self, code: Code, operands: Operands, tasks: Iterator[Int]) -> None:
        entries = 5 + self.classes
        anchors = self.source.channels // entries
        width = self.source.width
        for y in tasks:
            for pixel in code.loop((y + 1) * width, start=y * width):
                for anchor in code.loop(anchors):
                    row = operands.source + pixel * self.source.stride + anchor * entries
                    self._decode(code, operands, row, pixel * anchors + anchor)

    def _decode(self, code: Code, operands: Operands, row: Pointer, predictor: Int) -> None:
        total = self.target.pixels
        number = predictor + self.first
        squash = (lambda x: x) if self.new_coords else logistic

        box = row.load(4)
        sides = box * box if self.new_coords else exp(box.at_least(-LARGEST_EXPONENT).at_most(LARGEST_EXPONENT))
        line = operands.weights + predictor * 8
        squashed = squash(box).shuffled((0, 1, 6, 7), sides)
        (operands.target + number * 4).store(squashed * line.load(4) + (line + 4).load(4))

        lanes = min(self.machine.lanes, 2 ** int(math.log2(self.classes)))
        objectness = squash((row + 4).broadcast(lanes))
        (operands.target + total * (4 + self.classes) + number).store(objectness.shuffled((0,)))
        scores = operands.target + total * 4 + number * self.classes
        for start in code.loop(self.classes, step=lanes):
            label = start.at_most(self.classes - lanes)  # the last vector overlaps, rather than pass the end
            (scores + label).store(squash((row + 5 + label).load(lanes)) * objectness)
