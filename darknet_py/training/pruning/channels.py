"""Which channels can be removed, and which must go together.

A *unit* is a set of channels, across layers, that stay or go as one: a filter's output, its copies behind routes and
pools, and whatever a shortcut adds to it. Units that pass through the same layers form a *bundle*. Where a layer cuts
its channels into equal slices, the bundles in them form a *family*, and each must keep the same share of its units.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from darknet_py._utils.disjoint_sets import DisjointSets
from darknet_py.layers import Layer
from darknet_py.layers.batchnorm import BatchNorm
from darknet_py.layers.convolutional import Convolutional
from darknet_py.layers.elementwise import Activate, Dropout, Empty
from darknet_py.layers.joins import Route, Sam, ScaleChannels, Shortcut
from darknet_py.layers.pooling import AvgPool, LocalAvgPool, MaxPool
from darknet_py.layers.rearrange import Reorg, Reorg3d, Upsample
from darknet_py.network import Network

VECTOR = 16  # channels that an engine computes at once
FEWEST = 8  # channels in a pruned layer
FIXED = 0  # the unit of every channel that must stay
IMAGE = -1  # in place of a layer's number

CHANNELWISE = (Activate, AvgPool, BatchNorm, Dropout, Empty, LocalAvgPool, MaxPool, Upsample)
KNOWN = (*CHANNELWISE, Convolutional, Reorg, Reorg3d, Route, Sam, ScaleChannels, Shortcut)


@dataclass(frozen=True, eq=False)
class Family:
    """Bundles that shrink in proportion.

    Attributes:
        bundles: The units of each.
        parts: The number of equal parts into which every bundle divides.
        levels: The numbers of parts that it may keep, falling from `parts`.
    """

    bundles: list[list[int]]
    parts: int
    levels: list[int]


class ChannelMap:
    """The units of a network.

    Attributes:
        units: For each layer's number, and for `IMAGE`, the unit of each output channel.
        families: Those that can shrink.
    """

    def __init__(self, network: Network) -> None:
        layers = network.context.layers
        self._sets = DisjointSets()
        self.units = {IMAGE: [self._sets.add()] * network.options.channels}
        self._slices: list[tuple[int, int]] = []  # a layer's number, and into how many slices its output is cut

        shared = _sharing_weights(layers)
        for layer in layers:
            inputs = [self.units[source] for source in layer.sources]
            if _is_understood(layer) and layer.index not in shared:
                self.units[layer.index] = self._follow(layer, inputs)
            else:
                self._sets.join(FIXED, *(unit for units in inputs for unit in units))
                self.units[layer.index] = [FIXED] * layer.shape.channels
        self._sets.join(FIXED, *self.units[layers[-1].index])

        self.units = {index: [self._sets.find(unit) for unit in units] for index, units in self.units.items()}
        self.families = list(self._find_families(layers))

    def kept(self, index: int, removed: set[int]) -> list[int]:
        """Return the numbers of a layer's output channels that are left without these units."""
        return [channel for channel, unit in enumerate(self.units[index]) if unit not in removed]

    def _follow(self, layer: Layer, inputs: list[list[int]]) -> list[int]:
        """Return the units of a layer's output, and note what the layer asks of those of its inputs."""
        first = inputs[0]
        if isinstance(layer, Convolutional):
            return self._follow_convolution(layer, first)
        if isinstance(layer, Route):
            groups = layer.options.groups
            self._slices += [(source, groups) for source in layer.sources]
            return [unit for units in inputs for unit in _split(units, groups)[layer.options.group_id]]
        if isinstance(layer, ScaleChannels) and layer.options.scale_wh:
            self._sets.join(FIXED, *first)
            return inputs[1]
        if isinstance(layer, Shortcut | Sam):
            for other in inputs[1:]:
                for pair in zip(first, other):  # of unequal inputs, only the leading channels meet
                    self._sets.join(*pair)
        if isinstance(layer, Reorg):
            block = layer.options.stride**2
            if not layer.keeps_positions:  # it reads each block of channels as one map
                for units in _split(first, len(first) // block):
                    self._sets.join(*units)
            return first * block
        return first

    def _follow_convolution(self, layer: Convolutional, inputs: list[int]) -> list[int]:
        options = layer.options
        if is_depthwise(layer):
            return [unit for unit in inputs for _ in range(options.filters // options.groups)]
        self._slices += [(layer.sources[0], options.groups), (layer.index, options.groups)]
        return [self._sets.add() for _ in range(options.filters)]

    def _find_families(self, layers: Sequence[Layer]) -> Iterator[Family]:
        places: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        links = DisjointSets(len(self._sets))
        for index, count in sorted({*self._slices, *((index, 1) for index in self.units)}):
            for number, units in enumerate(_split(self.units[index], count)):
                for unit in units:
                    places[unit].append((index, count, number))
            if count > 1:
                links.join(*self.units[index])

        bundles = defaultdict(list)
        for unit, where in places.items():
            bundles[tuple(where)].append(unit)
        for bundle in bundles.values():
            links.join(*bundle)
        families = defaultdict(list)
        for bundle in bundles.values():
            families[links.find(bundle[0])].append(bundle)
        del families[FIXED]

        filters: Counter[int] = Counter()  # how many of one layer's filters a unit stands for
        for layer in layers:
            if isinstance(layer, Convolutional) and not is_depthwise(layer):
                filters |= Counter(self.units[layer.index])
        for members in families.values():
            parts = math.gcd(*map(len, members))
            widths = [len(bundle) * filters[bundle[0]] for bundle in members]
            levels = _levels(widths, parts) or _levels([sum(widths)], parts)
            if levels:
                yield Family(members, parts, [parts, *levels])


def is_depthwise(layer: Convolutional) -> bool:
    """Whether each filter reads one channel."""
    return layer.options.groups == layer.input_shapes[0].channels > 1


def _is_understood(layer: Layer) -> bool:
    """Whether the layer's outputs stay the same when an unused channel goes. A user's subclass may do anything."""
    if type(layer) not in KNOWN or getattr(layer.options, "activation", "").startswith("normalize_channels"):
        return False
    if isinstance(layer, Reorg):
        return not (layer.options.reverse or layer.options.flatten or layer.options.extra)
    return not (isinstance(layer, MaxPool) and layer.options.maxpool_depth)


def _sharing_weights(layers: Sequence[Layer]) -> set[int]:
    """The layers that have `share_index`, and those that it names."""
    found = set()
    for layer in layers:
        if isinstance(layer, Convolutional) and layer.options.share_index is not None:
            found.update([layer.index, *layer.earlier("share_index", [layer.options.share_index])])
    return found


def _levels(widths: list[int], parts: int) -> list[int]:
    """The numbers of parts, falling, at which each of these widths fills whole vectors or is the least allowed."""

    def suits(channels: int) -> bool:
        return channels % VECTOR == 0 or channels == FEWEST

    return [level for level in range(parts - 1, 0, -1) if all(suits(width * level // parts) for width in widths)]


def _split(units: list[int], count: int) -> list[list[int]]:
    size = len(units) // count
    return [units[start : start + size] for start in range(0, len(units), size)]
