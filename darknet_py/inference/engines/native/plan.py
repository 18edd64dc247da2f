"""Which of a network's layers the kernels run, which of them are fused, and where each output lies in memory."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from darknet_py.heads import Yolo
from darknet_py.inference.engines.native.direct import LONGEST_COPY
from darknet_py.inference.engines.native.kernel import ACTIVATIONS, RISING, Map
from darknet_py.inference.engines.native.machine import LINE, Machine, round_up
from darknet_py.inference.engines.native.product import spaced
from darknet_py.layers import Layer, Shape
from darknet_py.layers.convolutional import Convolutional
from darknet_py.layers.elementwise import Dropout, Empty
from darknet_py.layers.joins import Route, Shortcut
from darknet_py.layers.pooling import MaxPool
from darknet_py.layers.rearrange import Reorg, Reorg3d, Upsample
from darknet_py.network import Network
from darknet_py.network.execution import ancestors

FEWEST_FLOPS = 10**7  # a smaller network takes a fraction of a millisecond anyway, which is not worth compiling for
IMAGE = -1  # the layer number of the input


@dataclass(eq=False)
class Output:
    """A layer's output. It has memory of its own, or is some of the channels of another."""

    shape: Shape
    stride: int
    parent: "Output | None" = None
    offset: int = 0  # in a pixel of the parent or, without one, in the memory
    movable: bool = True  # whether it may become part of a route

    def _lineage(self) -> list["Output"]:
        """Itself, its parent, and so on. Routes can nest deeper than Python can recurse."""
        outputs = [self]
        while parent := outputs[-1].parent:
            outputs.append(parent)
        return outputs

    @property
    def owner(self) -> "Output":
        """The output that has the memory."""
        return self._lineage()[-1]

    @property
    def address(self) -> int:
        return sum(output.offset for output in self._lineage())

    @property
    def map(self) -> Map:
        return Map(*self.shape, self.owner.stride)


@dataclass
class Operation:
    """One step: a layer, with whatever is fused to it. A route or shortcut here stands for copying one map."""

    layer: Layer
    source: Output
    target: Output
    addend: Output | None = None
    pooled: bool = False


def is_supported(layer: Layer) -> bool:
    """Whether a kernel computes what this layer does. A subclass may compute anything."""
    if type(layer) is Convolutional:
        options = layer.options
        is_depthwise = options.groups == options.filters == layer.input_shapes[0].channels
        is_plain = options.spacing == 1 and not options.antialiasing
        return is_plain and options.activation in ACTIVATIONS and (options.groups == 1 or is_depthwise)
    if type(layer) is MaxPool:
        return not (layer.options.maxpool_depth or layer.options.antialiasing)
    if type(layer) is Shortcut:
        is_sum = layer.weight is None and layer.options.alpha == layer.options.beta == 1
        return is_sum and layer.input_shapes == [layer.shape] * 2 and layer.options.activation in ACTIVATIONS
    if type(layer) is Upsample:
        return layer.options.stride > 0 and layer.options.scale == 1
    if type(layer) is Reorg or type(layer) is Reorg3d:
        return not layer.options.extra
    return type(layer) in (Route, Dropout, Empty)


def plan_for(network: Network, machine: Machine) -> "Plan | None":
    """Plan the supported layers that depend on supported layers only. None if that is too little to be of use."""
    context = network.context
    needed = ancestors(context, [head.index for head in network.box_heads] or [network.output.index])
    layers = [layer for layer in context.layers if layer.index in needed]
    computed = {IMAGE}
    for layer in layers:
        if is_supported(layer) and computed.issuperset(layer.sources):
            computed.add(layer.index)
    body = [layer for layer in layers if layer.index in computed]
    rest = [layer for layer in layers if layer.index not in computed]
    if sum(layer.flops for layer in body) < max(sum(layer.flops for layer in rest), FEWEST_FLOPS):
        return None
    wanted = computed.intersection(source for layer in rest for source in layer.sources) or {layers[-1].index}
    heads = [layer for layer in rest if type(layer) is Yolo and layer.index - 1 in computed]
    return Plan(body, sorted(wanted), context.image_shape, machine, heads if len(heads) == len(rest) else [])


class Plan:
    """The steps for some layers of a network.

    Args:
        layers: Supported ones, with all that they depend on.
        wanted: The numbers of those whose outputs are needed afterwards.
        image: The input's shape.
        machine: What it is for.
        heads: Those to decode, if nothing else is left of the network.

    Attributes:
        operations: The steps, in order.
        outputs: By layer number. Layers that are fused all have that of the last.
        size: The floats of memory that all of them take. The first are never written, and serve as padding.
    """

    def __init__(
        self, layers: Sequence[Layer], wanted: Sequence[int], image: Shape, machine: Machine, heads: Sequence[Yolo] = ()
    ) -> None:
        self.heads = heads
        self.machine = machine
        self.wanted = wanted
        self._readers: dict[int, list[Layer]] = defaultdict(list)
        for layer in layers:
            for source in layer.sources:
                self._readers[source].append(layer)
        self.operations: list[Operation] = []
        self.outputs = {IMAGE: Output(image, image.channels, movable=False)}
        for layer in layers:
            if layer.index not in self.outputs:
                self._add(layer)
        self.size = self._allocate()

    def _new_output(self, layer: Layer, spare: int = 0) -> Output:
        output = Output(layer.shape, spaced(self.machine.padded(layer.shape.channels) + spare))
        self.outputs[layer.index] = output
        return output

    def _add(self, layer: Layer) -> None:
        sources = [self.outputs[source] for source in layer.sources]
        if isinstance(layer, Convolutional):
            self._add_convolution(layer, sources[0])
        elif isinstance(layer, Route):
            self._add_route(layer, sources)
        elif isinstance(layer, Shortcut):
            self.operations.append(Operation(layer, sources[0], self._new_output(layer), addend=sources[1]))
        elif isinstance(layer, Dropout | Empty):
            self.outputs[layer.index] = sources[0]
        else:
            self.operations.append(Operation(layer, sources[0], self._new_output(layer)))

    def _only_reader(self, layer: Layer) -> Layer | None:
        """The layer that takes this one's output, if nothing else does. Dropout does nothing here, and is passed."""
        readers = self._readers[layer.index]
        if len(readers) != 1 or layer.index in self.wanted:
            return None
        return self._only_reader(readers[0]) if isinstance(readers[0], Dropout) else readers[0]

    def _add_convolution(self, layer: Convolutional, source: Output) -> None:
        reader = self._only_reader(layer)
        last: Layer = layer  # of those that are fused
        addend = None
        if isinstance(reader, MaxPool) and _can_pool(layer, reader):
            last = reader
        elif isinstance(reader, Shortcut) and reader.options.activation == "linear":
            addend = self.outputs.get(reader.sources[1])  # None if it is this very layer
            last = reader if addend else layer
        target = self._new_output(last)
        self.outputs.update(dict.fromkeys(range(layer.index, last.index), target))
        self.operations.append(Operation(layer, source, target, addend, pooled=isinstance(last, MaxPool)))

    def _add_route(self, layer: Route, sources: list[Output]) -> None:
        parts = [_slice(source, layer.options.groups, layer.options.group_id) for source in sources]
        if len(parts) == 1:
            self.outputs[layer.index] = parts[0]
            return
        # Whole vectors are written. Where they pass a part's end, the next part is copied over that afterwards.
        is_ragged = any(self.machine.padded(part.shape.channels) != part.shape.channels for part in parts)
        joined = self._new_output(layer, spare=LINE if is_ragged else 0)
        joined.movable = not is_ragged
        offset = 0
        for part in parts:
            if is_ragged or part.parent or not part.movable:
                self.operations.append(Operation(layer, part, Output(part.shape, 0, joined, offset)))
            else:  # its layer writes it in its place here, and nothing is copied
                part.parent = joined
                part.offset = offset
            offset += part.shape.channels

    def _allocate(self) -> int:
        """Give each output memory, and return the total.

        An output takes over only that of an earlier one of its size. Each thread then writes where it wrote before,
        and not where another core's cache holds the lines.
        """
        first_use = {self.outputs[IMAGE]: 0}
        last_use = {self.outputs[IMAGE]: 0}
        for step, operation in enumerate(self.operations):
            for output in filter(None, (operation.source, operation.addend, operation.target)):
                first_use.setdefault(output.owner, step)
                last_use[output.owner] = step
        for index in self.wanted:
            last_use[self.outputs[index].owner] = len(self.operations)

        margin = round_up(max(output.stride for output in first_use), LINE) + LONGEST_COPY
        end = margin
        holders: dict[int, dict[int, Output]] = defaultdict(dict)  # by size and offset
        for output, step in first_use.items():
            size = round_up(output.map.pixels * output.stride, LINE)
            free = [holder for holder in holders[size].values() if last_use[holder] < step]
            if free:
                output.offset = max(free, key=last_use.__getitem__).offset
            else:
                output.offset = end
                end += size
            holders[size][output.offset] = output
        return end + margin  # a vector that is read may pass the end of a map


def _can_pool(layer: Convolutional, pool: MaxPool) -> bool:
    """Whether the pool takes the maximum of whole 2×2 squares, and may do so before the activation."""
    halves = pool.size == 2 and pool.options.strides == (2, 2) and pool.margins[0] == 0
    is_even = layer.shape.height % 2 == layer.shape.width % 2 == 0
    return halves and is_even and layer.options.groups == 1 and layer.options.activation in RISING


def _slice(output: Output, groups: int, group: int) -> Output:
    if groups == 1:
        return output
    channels = output.shape.channels // groups
    return Output(output.shape._replace(channels=channels), 0, output, group * channels)
