"""The layers that reach back to earlier ones: [route], [shortcut], [sam] and [scale_channels]."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from darknet_py.formats.options import AlexeyAB, Count, Pjreddie, Positive, Unused
from darknet_py.layers.activations import Activation
from darknet_py.layers.base import Layer, Shape


class Route(Layer, section="route"):
    """Earlier outputs side by side. With `groups`, slice `group_id` of each."""

    @dataclass(frozen=True)
    class Options(Layer.Options):
        layers: tuple[int, ...] = ()
        groups: AlexeyAB[Positive] = 1
        group_id: AlexeyAB[Count] = 0
        stream: AlexeyAB[Unused[int]] = -1
        wait_stream: AlexeyAB[Unused[int]] = -1

    options: Options

    def connect(self) -> Sequence[int]:
        return self.earlier("layers", self.options.layers)

    def output_shape(self, *shapes: Shape) -> Shape:
        options = self.options
        if len({shape[1:] for shape in shapes}) > 1:
            found = ", ".join(f"layer {source} is {shape}" for source, shape in zip(self.sources, shapes))
            raise self.error(
                f"the route joins maps of different sizes: {found}. Check the layer numbers, and that the "
                "network's width and height are multiples of its total stride (usually 32).",
                "layers",
            )
        if options.group_id >= options.groups or any(shape.channels % options.groups for shape in shapes):
            raise self.error("groups must divide the channels of each source, and exceed group_id.", "groups")
        return shapes[0]._replace(channels=sum(shape.channels for shape in shapes) // options.groups)

    def forward(self, *inputs: Tensor) -> Tensor:
        groups = self.options.groups
        parts = list(inputs)
        if groups > 1:
            for number, shape in enumerate(self.input_shapes):
                width = shape.channels // groups
                start = self.options.group_id * width
                parts[number] = parts[number][:, start : start + width]
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

    @property
    def detail(self) -> str:
        options = self.options
        sources = ", ".join(map(str, self.sources))
        return f"{sources} part {options.group_id + 1} of {options.groups}" if options.groups > 1 else sources


class Join(Layer):
    """Combines the layer before with those that `from` names."""

    @dataclass(frozen=True)
    class Options(Layer.Options):
        from_: tuple[int, ...] = ()
        activation: Activation = "linear"

    options: Options

    def connect(self) -> Sequence[int]:
        return [self.index - 1, *self.earlier("from", self.options.from_)]

    @property
    def detail(self) -> str:
        return f"from {', '.join(map(str, self.sources[1:]))} {self.options.activation}"


class Shortcut(Join, section="shortcut"):
    """A sum in the shape of the layer before. Other shapes add where they overlap it."""

    @dataclass(frozen=True)
    class Options(Join.Options):
        alpha: Pjreddie[float] = 1
        beta: Pjreddie[float] = 1
        weights_type: AlexeyAB[Literal["none", "per_feature", "per_layer", "per_channel"]] = "none"
        weights_normalization: AlexeyAB[Literal["none", "relu", "avg_relu", "softmax"]] = "none"

    options: Options

    def output_shape(self, *shapes: Shape) -> Shape:
        _, height, width = shapes[0]
        for other in shapes[1:]:
            if (other.width // width, width // other.width) != (other.height // height, height // other.height):
                raise self.error(f"it cannot add {other} to {shapes[0]}: their sides scale differently.", "from")
        return shapes[0]

    def build(self, *shapes: Shape) -> None:
        kind = self.options.weights_type
        channels = self.shape.channels if kind == "per_channel" else 1
        self.weight = None if kind == "none" else nn.Parameter(self.allocate(len(shapes), channels))

    def initialise(self) -> None:
        for weight in self.stored():
            weight.fill_(1)

    def stored(self, transposed: bool = False) -> list[Tensor]:
        return [] if self.weight is None else [self.weight]

    def forward(self, x: Tensor, *others: Tensor) -> Tensor:
        options = self.options
        added = [self._aligned(other, shape, x) for other, shape in zip(others, self.input_shapes[1:])]
        if options.alpha != 1 or options.beta != 1:  # alpha scales x only where something is added to it
            overlap = self._aligned(torch.ones_like(others[0]), self.input_shapes[1], x)
            x = x + (options.alpha - 1) * overlap * x
            added = [options.beta * term for term in added]
        terms = [x, *added]
        if self.weight is not None:
            terms = [term * share[:, None, None] for term, share in zip(terms, self._shares(self.weight))]
        return self.activate(options.activation, sum(terms[1:], start=terms[0]))

    def _shares(self, weight: Tensor) -> Tensor:
        """The (inputs, channels or 1) factors, after `weights_normalization`."""
        kind = self.options.weights_normalization
        if kind == "none":
            return weight
        positive = (weight - weight.amax(0)).exp() if kind == "softmax" else weight.clamp(min=0.001)
        return positive / (1e-4 + positive.sum(0))

    def _aligned(self, other: Tensor, built: Shape, like: Tensor) -> Tensor:
        """`other` in the shape of `like`: thinned out if it is larger, and spread among zeros if it is smaller."""
        if built == self.shape:
            return other
        other = other[:, : self.shape.channels]
        if built[1:] != self.shape[1:]:
            step = max(built.width // self.shape.width, 1)
            spread = self.shape.width // built.width
            other = other[:, :, ::step, ::step]
            if spread > 1:  # one axis at a time, since OpenCV pads five dimensions at most
                other = F.pad(other[..., None], (0, spread - 1)).flatten(3)
                other = F.pad(other[:, :, :, None], (0, 0, 0, spread - 1)).flatten(2, 3)
            other = other[:, :, : like.shape[2], : like.shape[3]]
            other = F.pad(other, (0, like.shape[3] - other.shape[3], 0, like.shape[2] - other.shape[2]))
        missing = self.shape.channels - built.channels
        return F.pad(other, (0, 0, 0, 0, 0, missing)) if missing > 0 else other


class Sam(Join, section="sam"):
    """Spatial attention: the product of two outputs of one shape."""

    alexeyab_only = True

    def factor_shape(self, shape: Shape) -> Shape:
        """The shape that the layer before must have, given that of `from`."""
        return shape

    def output_shape(self, *shapes: Shape) -> Shape:
        if len(shapes) > 2:
            raise self.error("from takes one layer here.", "from")
        if shapes[0] != self.factor_shape(shapes[1]):
            raise self.error(f"the layer before must give {self.factor_shape(shapes[1])}, not {shapes[0]}.", "from")
        return shapes[1]

    def forward(self, factor: Tensor, x: Tensor) -> Tensor:
        return self.activate(self.options.activation, x * factor)


class ScaleChannels(Sam, section="scale_channels"):
    """Squeeze and excitation: `from` times one factor per channel or, with `scale_wh`, per pixel."""

    @dataclass(frozen=True)
    class Options(Join.Options):
        scale_wh: bool = False

    options: Options

    def factor_shape(self, shape: Shape) -> Shape:
        return shape._replace(channels=1) if self.options.scale_wh else Shape(shape.channels, 1, 1)
