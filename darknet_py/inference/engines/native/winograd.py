"""3×3 convolutions with fewer multiplications (Lavin and Gray, 2016).

The output is cut into tiles. Each is computed from a patch of the input, which is transformed. Each of its places
is then multiplied by transformed weights, and the products are transformed back.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from darknet_py.inference.engines.native.code import Code, Int, Pointer, Vector
from darknet_py.inference.engines.native.direct import Convolution
from darknet_py.inference.engines.native.kernel import Map, Operands, Window
from darknet_py.inference.engines.native.machine import LINE, round_up
from darknet_py.inference.engines.native.product import Product, spaced

POINTS = (0, 1, -1, 2, -0.5)  # where the polynomials are evaluated; these round less than the usual ±2
FEWEST_CHANNELS = {1: 16, 2: 32}  # by stride; below it, the transforms cost what the products save
WORTH_IT = 0.9  # the share of a direct convolution's cost above which the transforms eat the gain
WEIGHT_COST = 16  # multiplications that take as long as reading one weight from memory
CACHED_WEIGHTS = 1 << 18  # floats that stay in the cache from one block to the next


class Transforms(NamedTuple):
    """The matrices along one axis. A patch has as many places as pixels."""

    inputs: np.ndarray  # (places, pixels of a patch)
    filters: np.ndarray  # (places, taps)
    outputs: np.ndarray  # (tile, places)


def _toom_cook(tile: int, taps: int) -> Transforms:
    places = tile + taps - 1

    def evaluation(terms: int) -> np.ndarray:
        """The matrix that evaluates a polynomial at `POINTS` and at infinity."""
        return np.vstack([np.vander(POINTS[: places - 1], terms, increasing=True), np.eye(terms)[-1]])

    inputs = np.linalg.inv(evaluation(places)).T.round(12)
    # Each row is scaled to end in 1, which saves a multiplication. The filters make up for it, once.
    scales = np.array([row[np.flatnonzero(row)[-1]] for row in inputs])[:, None]
    return Transforms((inputs / scales).round(6), evaluation(taps) * scales, evaluation(tile).T)


@cache
def transforms(tile: int, stride: int) -> Transforms:
    """With a stride of 2, the outer taps meet only a patch's even pixels, and the middle tap only the odd ones."""
    if stride == 1:
        return _toom_cook(tile, 3)
    outer = _toom_cook(tile, 2)
    pixels = np.eye(2 * tile + 1)
    taps = np.eye(3)
    return Transforms(
        np.vstack([outer.inputs @ pixels[::2], pixels[1::2]]),
        np.vstack([outer.filters @ taps[::2], taps[[1] * tile]]),
        np.hstack([outer.outputs, np.eye(tile)]),
    )


def best_tile(source: Map, window: Window, pooled: bool) -> tuple[int, int] | None:
    """The tile for a convolution, or None if a direct one is faster.

    Larger tiles save more multiplications but have more weights, and on a small map reading those takes longest.
    """
    stride = window.strides[0]
    if window != Window(3, (stride, stride), 1) or stride not in FEWEST_CHANNELS:
        return None
    if source.channels < FEWEST_CHANNELS[stride] or source.channels % 8:
        return None
    height, width = _results(source, stride)

    def cost(tile: tuple[int, int]) -> float:
        tiles = math.ceil(height / tile[0]) * math.ceil(width / tile[1])
        places = math.prod(len(transforms(side, stride).inputs) for side in tile)
        return places * (tiles + WEIGHT_COST)

    sides = (2, 4) if pooled else (2, 3, 4)
    tile = min(((down, across) for down in sides for across in sides), key=cost)
    return tile if cost(tile) < WORTH_IT * 9 * (height * width + WEIGHT_COST) else None


def _results(source: Map, stride: int) -> tuple[int, int]:
    """The rows and columns of a convolution's results, before any pool."""
    return math.ceil(source.height / stride), math.ceil(source.width / stride)


def _apply(matrix: np.ndarray, values: Sequence[Vector]) -> list[Vector]:
    """A matrix times vectors, without the multiplications by 0 and 1."""
    results = []
    for row in matrix.tolist():
        terms = sorted(((factor, value) for factor, value in zip(row, values) if factor), key=lambda term: term[0] != 1)
        (factor, value), *others = terms
        total = value if factor == 1 else value * factor
        for factor, value in others:
            total = total + value if factor == 1 else total - value if factor == -1 else value * factor + total
        results.append(total)
    return results


@dataclass(frozen=True)
class Winograd(Convolution):
    """A row of the product is a tile. The source's channels must fill whole vectors."""

    tile: tuple[int, int]  # rows and columns

    @property
    def _down(self) -> Transforms:
        return transforms(self.tile[0], self.window.strides[0])

    @property
    def _across(self) -> Transforms:
        return transforms(self.tile[1], self.window.strides[1])

    @property
    def _patch(self) -> tuple[int, int]:
        return len(self._down.inputs), len(self._across.inputs)

    @property
    def _size(self) -> tuple[int, int]:
        return _results(self.source, self.window.strides[0])

    @property
    def _tiles_across(self) -> int:
        return math.ceil(self._size[1] / self.tile[1])

    @cached_property
    def product(self) -> Product:
        tiles = math.ceil(self._size[0] / self.tile[0]) * self._tiles_across
        places = math.prod(self._patch)
        channels = self.source.channels
        filters = self.target.channels
        block_rows = 12 if places * channels * filters <= CACHED_WEIGHTS else 48
        return Product(self.machine, tiles, channels, filters, block_rows, places=places)

    # The scratch memory holds a half-transformed patch or tile, a block's products, and the block's inputs.

    @property
    def _input_stride(self) -> int:
        return spaced(self.source.channels)

    def _place_stride(self, row_stride: int) -> int:
        return spaced(round_up(self.product.block_groups * self.product.group_rows * row_stride, LINE))

    @property
    def _products_start(self) -> int:
        return round_up(self.product.places * max(self._input_stride, self.product.panel_filters), LINE)

    @property
    def _inputs_start(self) -> int:
        return self._products_start + self.product.places * self._place_stride(self.product.panel_filters)

    @property
    def scratch(self) -> int:
        return self._inputs_start + self.product.places * self._place_stride(self._input_stride)

    def arrange(self, weight: Tensor) -> Tensor:
        both_axes = np.kron(self._down.filters, self._across.filters)
        taps = weight.flatten(2).transpose(1, 2).numpy()
        # Not with torch, whose products `set_float32_matmul_precision` may have lowered to bfloat16.
        return torch.from_numpy(both_axes.astype(np.float32) @ taps)

    def gather(self, code: Code, operands: Operands, block: Int) -> None:
        product = self.product
        for group, first_tile in product.groups_of(code, block):
            for row in code.loop(product.group_rows):
                inputs = operands.scratch + self._inputs_start + (group * product.group_rows + row) * self._input_stride
                self._transform_patch(code, operands, *self.window.corner(*self._corner(first_tile + row)), inputs)

    def _corner(self, tile: Int) -> tuple[Int, Int]:
        down, across = divmod(tile, self._tiles_across)
        return down * self.tile[0], across * self.tile[1]

    def _transform_patch(self, code: Code, operands: Operands, top: Int, left: Int, inputs: Pointer) -> None:
        rows, columns = self._patch
        channels = self.source.channels
        lanes = math.gcd(channels, self.machine.lanes)
        stride = self._input_stride
        place_stride = self._place_stride(stride)
        for column in code.loop(columns):
            pixels = [self.pixel_or_zeros(operands, top + row, left + column) for row in range(rows)]
            for channel in code.loop(channels, step=lanes):
                half = operands.scratch + column * stride + channel
                values = [(pixel + channel).load(lanes) for pixel in pixels]
                for row, value in enumerate(_apply(self._down.inputs, values)):
                    (half + row * columns * stride).store(value)
        for line in code.loop(rows):
            for channel in code.loop(channels, step=lanes):
                half = operands.scratch + line * (columns * stride) + channel
                whole = inputs + line * (columns * place_stride) + channel
                values = [(half + place * stride).load(lanes) for place in range(columns)]
                for place, value in enumerate(_apply(self._across.inputs, values)):
                    (whole + place * place_stride).store(value)

    def compute(self, code: Code, operands: Operands, block: Int, weights: Pointer, first_filter: Int) -> None:
        product = self.product
        filters = product.panel_filters
        for place in code.loop(product.places):
            inputs = operands.scratch + self._inputs_start + place * self._place_stride(self._input_stride)
            products = operands.scratch + self._products_start + place * self._place_stride(filters)
            panel = weights + place * product.panel_size
            for group, _ in product.groups_of(code, block):
                row = group * product.group_rows
                sums = product.multiply(code, inputs + row * self._input_stride, self._input_stride, panel, group)
                stored = products + row * filters
                for number, value in enumerate(value for vectors in sums for value in vectors):
                    (stored + number * self.lanes).store(value)

        for group, first_tile in product.groups_of(code, block):
            for row in code.loop(product.group_rows):
                products = operands.scratch + self._products_start + (group * product.group_rows + row) * filters
                self._transform_columns(code, operands, products)
                self._finish_tile(code, operands, *self._corner(first_tile + row), first_filter)

    def _transform_columns(self, code: Code, operands: Operands, products: Pointer) -> None:
        """Take a tile's products halfway back, to the start of the scratch memory."""
        rows, columns = self._patch
        filters = self.product.panel_filters
        place_stride = self._place_stride(filters)
        for column in code.loop(columns):
            for offset in code.loop(filters, step=self.lanes):
                first = products + column * place_stride + offset
                values = [(first + row * columns * place_stride).load(self.lanes) for row in range(rows)]
                half = operands.scratch + column * filters + offset
                for row, value in enumerate(_apply(self._down.outputs, values)):
                    (half + row * columns * filters).store(value)

    def _finish_tile(self, code: Code, operands: Operands, top: Int, left: Int, first_filter: Int) -> None:
        columns = self._patch[1]
        filters = self.product.panel_filters
        side = 2 if self.pooled else 1  # of the results that become one pixel of the target
        height, width = self._size
        last_tiles_width = width - (self._tiles_across - 1) * self.tile[1]
        for line in code.loop((height - top).at_most(self.tile[0]), step=side):
            first_pixel = (top + line) // side * self.target.width + left // side
            for offset in code.loop(filters, step=self.lanes):
                results = []
                for row in range(side):
                    half = operands.scratch + (line + row) * (columns * filters) + offset
                    values = [(half + column * filters).load(self.lanes) for column in range(columns)]
                    results.append(_apply(self._across.outputs, values))
                channel = first_filter + offset
                bias = (operands.weights + channel).load(self.lanes)
                for column in range(0, self.tile[1], side):
                    value = reduce(Vector.at_least, [part for row in results for part in row[column : column + side]])
                    with nullcontext() if column < last_tiles_width else code.when(left + column < width):
                        self.finish(operands, value + bias, first_pixel + column // side, channel)
