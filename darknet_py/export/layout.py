"""Torch's tensors as views of a static graph's nodes.

A view knows the order in which its axes lie in memory. So a permute or a reshape adds nothing to the graph, and values
are moved only when an operator cannot take them as they lie. That is how a network traced in NCHW becomes one in NHWC
with no transposes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from darknet_py.export.static_graph import Node, Shape, Unsupported, constant

RANK = 3
MOST_TRANSPOSED_AXES = 4  # in ncnn, and on a phone's GPU
Order = tuple[int, ...]  # axes, from the outermost in memory to the innermost


class View(NamedTuple):
    """A tensor of `shape`, whose values are those of `node` with the axes in `order`."""

    node: Node
    shape: Shape
    order: Order


Operand = View | np.ndarray


def pick(values: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    return tuple(values[axis] for axis in order)


def permuted(view: View, axes: Sequence[int]) -> View:
    axes = [axis % len(axes) for axis in axes]
    return View(view.node, pick(view.shape, axes), tuple(axes.index(axis) for axis in view.order))


def reshaped(view: View, shape: Shape) -> View:
    old_axes = _long_axes(view.shape, range(len(view.shape)))
    new_axes = _long_axes(shape, range(len(shape)))
    if pick(view.shape, old_axes) != pick(shape, new_axes):
        return View(_in_order(view, range(len(view.shape))), shape, tuple(range(len(shape))))
    # Only axes of length 1 come or go, so the others can stay where they lie.
    renumbered = dict(zip(old_axes, new_axes))
    units = [axis for axis in range(len(shape)) if axis not in new_axes]
    return View(view.node, shape, (*units, *(renumbered[axis] for axis in _long_axes(view.shape, view.order))))


def as_node(operand: Operand, order: Order, shape: Shape) -> Node:
    """Return a node of `shape` that holds the operand's values with its axes in `order`."""
    if isinstance(operand, np.ndarray):
        return constant(operand.transpose(order).reshape(shape))
    return _with_shape(_in_order(operand, order), shape)


def three_axes(shapes: Sequence[Shape], kept: int | None = None) -> tuple[list[Shape], int]:
    """Bring shapes of one rank to three axes, by joining neighbours.

    Args:
        shapes: They broadcast against each other, except along `kept`.
        kept: An axis that is joined only to axes of length 1.

    Returns:
        The new shapes, and where `kept` now is.
    """
    missing = max(RANK - len(shapes[0]), 0)
    shapes = [(1,) * missing + shape for shape in shapes]
    axis = -1 if kept is None else kept + missing
    while len(shapes[0]) > RANK:
        first = next((index for index in range(len(shapes[0]) - 1) if _can_join(shapes, index, axis)), None)
        if first is None:
            raise Unsupported(f"broadcasting between {' and '.join(map(str, shapes))}")
        shapes = [(*shape[:first], shape[first] * shape[first + 1], *shape[first + 2 :]) for shape in shapes]
        if axis > first:
            axis -= 1
    return shapes, axis


def _can_join(shapes: Sequence[Shape], first: int, kept: int) -> bool:
    second = first + 1
    if kept in (first, second):
        other = first if kept == second else second
        return all(shape[other] == 1 for shape in shapes)
    pairs = {(shape[first], shape[second]) for shape in shapes}
    return len(pairs - {(1, 1)}) <= 1


def _long_axes(shape: Shape, order: Sequence[int]) -> list[int]:
    return [axis for axis in order if shape[axis] > 1]


def _with_shape(node: Node, shape: Shape) -> Node:
    if node.kind == "reshape":
        node = node.inputs[0]
    return node if node.shape == shape else Node("reshape", [node], shape)


def _in_order(view: View, order: Sequence[int]) -> Node:
    """Return a node, of any shape, whose memory has the view's axes in `order`."""
    source = _long_axes(view.shape, view.order)
    runs: list[list[int]] = []  # of axes that stay together, and so can move as one
    for axis in _long_axes(view.shape, order):
        if runs and source.index(axis) == source.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    if len(runs) <= 1:
        return view.node
    if len(runs) > MOST_TRANSPOSED_AXES:
        raise Unsupported(f"a transpose of {len(runs)} axes")

    source_runs = sorted(runs, key=lambda run: source.index(run[0]))
    missing = max(RANK - len(runs), 0)
    shape = (1,) * missing + tuple(math.prod(pick(view.shape, run)) for run in source_runs)
    axes = (*range(missing), *(missing + source_runs.index(run) for run in runs))
    return Node("transpose", [_with_shape(view.node, shape)], pick(shape, axes), {"order": axes})
