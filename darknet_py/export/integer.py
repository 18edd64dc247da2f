"""Full int8 for LiteRT: every layer in bytes, from the image to the last convolutions.

Unlike `quantise`, which rounds only what enters a convolution, this has to round every tensor, so it works on the
static graph. Three things keep the accuracy:

- Channels are equalised through pools, routes and shortcuts, so that one step suits all of a tensor's channels.
- Each bias takes up the mean error of its filter's rounding.
- Decoding stays in float32, and each of a head's channels gets a step of its own. With one step for all, the large
  logits of the classes would leave a box's width some twenty values.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from darknet_py._utils.disjoint_sets import DisjointSets
from darknet_py.export.quantise import COVERED, QUIETEST, TINY
from darknet_py.export.static_graph import Graph, Node, constant

CHANNELS = 2  # the axis
LARGEST_BIAS = 2**30  # in steps, so that a sum still fits in 32 bits


class Grid(NamedTuple):
    """The values that signed bytes stand for: `(byte - zero) * step`."""

    step: float
    zero: int

    @classmethod
    def covering(cls, low: float, high: float) -> "Grid":
        low, high = min(float(low), 0), max(float(high), 0)
        step = (high - low) / 255 if high - low > TINY else 1
        return cls(step, round(-low / step) - 128)

    def round(self, values: np.ndarray) -> np.ndarray:
        return np.clip(np.round(values.astype(float) / self.step) + self.zero, -128, 127).astype(np.int8)


# What LiteRT's kernels require
FIXED_GRIDS = {
    "input": Grid(1 / 255, -128),  # a pixel's byte, less 128
    "sigmoid": Grid(1 / 256, -128),
    "softmax": Grid(1 / 256, -128),
    "tanh": Grid(1 / 128, 0),
}
KEEP_CHANNELS = {"max_pool", "avg_pool", "upsample", "slice", "pad", "concat", "amax"}
SAME_GRID = {*KEEP_CHANNELS, "reshape", "transpose", "maximum", "minimum", "clamp"}  # for their inputs and output
HAVE_KERNELS = {*SAME_GRID, *FIXED_GRIDS, "conv", "leaky", "add", "sub", "mul", "div", "mean", "sum", "gelu", "abs"}


class Plan(NamedTuple):
    """The nodes that are computed in int8, and a grid for each of those and of their inputs."""

    integer: frozenset[Node]
    grids: Mapping[Node, Grid]


FLOAT = Plan(frozenset(), {})


class Stats(NamedTuple):
    """A tensor's values, each as (images, channels)."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray


Ranges = tuple[np.ndarray, np.ndarray]  # the lowest and the highest value of each channel
Run = Callable[[list[Node]], Iterable[Sequence[np.ndarray]]]  # for each image, the values of these nodes
HeadRanges = Callable[[Node, np.ndarray, np.ndarray], Ranges | None]


def to_int8(graph: Graph, run: Run, head_ranges: HeadRanges, integer_outputs: bool) -> Plan:
    """Rewrite a graph of NHWC maps for int8, in place, and return how to round it.

    Args:
        graph: Its activations are fused already.
        run: Runs the graph, as it is now, on the calibration images.
        head_ranges: Given a last convolution and the ranges that it was seen to give, the ranges that matter to its
            head. None if it feeds no head that knows.
        integer_outputs: Whether the nodes after the last convolutions are in int8 too.
    """
    nodes = graph.nodes()
    before_convolutions = _ancestors(source for node in nodes if node.kind == "conv" for source in node.inputs)
    last = [node for node in nodes if node.kind == "conv" and node not in before_convolutions]
    layers = [node for node in nodes if integer_outputs or node in before_convolutions or node in last]
    stats = _observe([node for node in layers if node.kind != "constant"], run)
    _equalise(graph, stats)

    ranges = {node: _usual_range(values) for node, values in stats.items()}
    for node in last:
        seen = stats[node].low.min(0), stats[node].high.max(0)
        wanted = head_ranges(node, *seen)
        low, high = wanted or seen
        ranges[node] = low.min(), high.max()
        if wanted and not integer_outputs and not node.options["activation"]:
            convolution = _normalise_channels(node, low, high)
            layers[layers.index(node)] = convolution
            ranges[convolution] = (-1, 1)

    integer = frozenset(node for node in layers if node.kind in HAVE_KERNELS)
    grids = _grids(layers, integer, ranges)
    for node in layers:
        if node.kind == "conv":
            _correct_bias(node, stats[node.inputs[0]].mean.mean(0), grids[node.inputs[0]])
    return Plan(integer, grids)


def round_filters(weight: np.ndarray, bias: np.ndarray, input_grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return (filters, C, H, W) signed bytes, and the (filters,) steps that they are multiplied by."""
    steps = np.maximum(np.abs(weight).max((1, 2, 3)) / 127, np.abs(bias) / (input_grid.step * LARGEST_BIAS))
    steps = steps.clip(min=TINY).astype(np.float32)
    return np.round(weight / steps[:, None, None, None]).astype(np.int8), steps


def _ancestors(nodes: Iterable[Node]) -> set[Node]:
    found: set[Node] = set()
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if node not in found:
            found.add(node)
            waiting.extend(node.inputs)
    return found


def _observe(nodes: list[Node], run: Run) -> dict[Node, Stats]:
    seen = defaultdict(list)
    for tensors in run(nodes):
        for node, tensor in zip(nodes, tensors):
            values = tensor.reshape(-1, node.shape[-1])
            seen[node].append([values.min(0), values.max(0), values.mean(0)])
    stats = {node: np.stack(rows, 1) for node, rows in seen.items()}
    if not all(np.isfinite(values).all() for values in stats.values()):
        raise OverflowError
    return {node: Stats(*values) for node, values in stats.items()}


def _usual_range(stats: Stats) -> tuple[float, float]:
    return np.quantile(stats.low.min(1), 1 - COVERED), np.quantile(stats.high.max(1), COVERED)


def _commutes_with_scaling(node: Node) -> bool:
    """Whether a positive factor on a channel of the inputs comes out as the same factor on the output."""
    if node.kind == "clamp":
        return (node.options["low"], node.options["high"]) == (0, np.inf)
    if node.kind in ("pad", "amax", "mean"):
        return node.options["axis"] != CHANNELS
    if node.kind == "add":
        return node.inputs[0].shape == node.inputs[1].shape
    return node.kind in KEEP_CHANNELS or node.kind == "leaky"


def _tied_channels(graph: Graph) -> dict[Node, np.ndarray]:
    """Number every node's channels, so that those that must be scaled alike have one number. Number 0 cannot be."""
    sets = DisjointSets()
    pinned = sets.add()
    channels: dict[Node, list[int]] = {}

    def pin(node: Node) -> None:
        sets.join(pinned, *channels[node])

    for node in graph.nodes():
        inputs = [channels[source] for source in node.inputs]
        along_channels = node.options.get("axis") == CHANNELS
        if node.kind == "conv":
            channels[node] = [sets.add() for _ in range(node.shape[-1])]
            if node.options["activation"] and not _commutes_with_scaling(node.options["activation"]):
                pin(node)
        elif not _commutes_with_scaling(node):
            channels[node] = [pinned] * node.shape[-1]
            for source in node.inputs:
                pin(source)
        elif along_channels:  # a concat or a slice
            start = node.options.get("start", 0)
            channels[node] = [channel for each in inputs for channel in each][start : start + node.shape[-1]]
        else:
            channels[node] = inputs[0]
            for other in inputs[1:]:
                for pair in zip(inputs[0], other):
                    sets.join(*pair)
    for node in graph.outputs.values():
        pin(node)

    numbers = {pinned: 0}
    return {
        node: np.array([numbers.setdefault(sets.find(channel), len(numbers)) for channel in each])
        for node, each in channels.items()
    }


def _per_weight(node: Node, values: np.ndarray) -> np.ndarray:
    """Lay out a value for each input channel of a convolution, so that it multiplies that channel's weights."""
    groups = node.options["groups"]
    return values.reshape(groups, -1).repeat(node.shape[-1] // groups, 0)[:, :, None, None]


def _equalise(graph: Graph, stats: dict[Node, Stats]) -> None:
    """Grow the quiet channels, and shrink the weights that read them. `stats` follow."""
    channels = _tied_channels(graph)
    count = max(numbers.max() for numbers in channels.values()) + 1
    convolutions = [node for node in stats if node.kind == "conv"]
    loudness = np.zeros(count)
    for node, values in stats.items():
        np.maximum.at(loudness, channels[node], np.maximum(values.high, -values.low).max(0))

    # A filter that reads several channels has one step too, so there the channel and its weights meet halfway.
    weight_size = np.zeros(count)
    for node in convolutions:
        weight = np.abs(node.options["weight"])
        if weight.shape[1] > 1:
            relative = weight / weight.max((1, 2, 3), keepdims=True).clip(min=TINY)
            by_group = relative.reshape(node.options["groups"], -1, *weight.shape[1:])
            rms = np.sqrt(np.square(by_group).mean((1, 3, 4))).ravel()
            np.maximum.at(weight_size, channels[node.inputs[0]], np.maximum(rms / (rms.max() + TINY), QUIETEST))

    factors = np.ones(count)
    for node in convolutions:
        own = channels[node][channels[node] > 0]
        if len(own):
            share = np.maximum(loudness[own] / (loudness[own].max() + TINY), QUIETEST)
            factor = np.where(weight_size[own] > 0, np.sqrt(share / weight_size[own].clip(min=TINY)), share)
            factors[own] = factor / factor.max()

    for node in convolutions:
        own = factors[channels[node]].astype(np.float32)
        read = factors[channels[node.inputs[0]]].astype(np.float32)
        node.options["weight"] = node.options["weight"] * _per_weight(node, read) / own[:, None, None, None]
        node.options["bias"] = node.options["bias"] / own
    for node, values in stats.items():
        stats[node] = Stats(*(each / factors[channels[node]] for each in values))


def _normalise_channels(node: Node, low: np.ndarray, high: np.ndarray) -> Node:
    """Return a convolution whose channels each run from −1 to 1. `node` becomes what restores them."""
    middle = ((high + low) / 2).astype(np.float32)
    reach = ((high - low) / 2).clip(min=1e-3).astype(np.float32)
    weight = node.options["weight"] / reach[:, None, None, None]
    bias = (node.options["bias"] - middle) / reach
    convolution = Node("conv", node.inputs, node.shape, node.options | {"weight": weight, "bias": bias})
    scaled = Node("mul", [convolution, constant(reach[None, None])], node.shape)
    node.kind = "add"
    node.inputs = [scaled, constant(middle[None, None])]
    node.options = {}
    return convolution


def _grids(layers: list[Node], integer: frozenset[Node], ranges: dict[Node, tuple[float, float]]) -> dict[Node, Grid]:
    """Choose each tensor's grid. Those that only move values between them share one, so nothing is rounded twice."""
    sets = DisjointSets()
    numbers: dict[Node, int] = defaultdict(sets.add)
    for node in layers:
        if node.kind == "constant":
            ranges[node] = node.options["value"].min(), node.options["value"].max()
        if node in integer and node.kind in SAME_GRID:
            for source in node.inputs:
                sets.join(numbers[source], numbers[node])
    members = defaultdict(list)
    for node in layers:
        members[sets.find(numbers[node])].append(node)

    grids: dict[Node, Grid] = {}
    for group in members.values():
        producers = [node for node in group if node.kind not in SAME_GRID]
        lows, highs = zip(*(ranges[node] for node in producers))
        shared = Grid.covering(min(lows), max(highs))
        if len(producers) == 1:
            shared = FIXED_GRIDS.get(producers[0].kind, shared)
        grids |= {node: FIXED_GRIDS.get(node.kind, shared) for node in group}
    return grids


def _correct_bias(node: Node, input_mean: np.ndarray, input_grid: Grid) -> None:
    weight = node.options["weight"]
    integers, steps = round_filters(weight, node.options["bias"], input_grid)
    errors = integers * steps[:, None, None, None] - weight
    drift = (errors * _per_weight(node, input_mean.astype(np.float32))).sum((1, 2, 3))
    node.options["bias"] = node.options["bias"] - drift
