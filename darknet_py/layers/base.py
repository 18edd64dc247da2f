"""What every section kind shares: the registry, the options that any layer takes, and the layer protocol."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from darknet_py._utils import limits
from darknet_py.dialect import Dialect, dialect_named
from darknet_py.formats.cfg import Section
from darknet_py.formats.net import NetOptions
from darknet_py.formats.options import (
    AlexeyAB,
    Amount,
    Count,
    Pjreddie,
    Refused,
    TrainingOnly,
    Untrainable,
    Unused,
    read_options,
)
from darknet_py.layers.activations import ACTIVATIONS
from darknet_py.layers.deltas import DeltaRule, with_delta_rule

KINDS: dict[str, type["Layer"]] = {}


class Shape(NamedTuple):
    """That of a layer's input or output, for one image."""

    channels: int
    height: int
    width: int

    @property
    def size(self) -> int:
        return self.channels * self.height * self.width

    def __str__(self) -> str:
        return f"{self.width} x {self.height} x {self.channels}"


@dataclass
class Context:
    """What the layers of one network have in common. A layer reaches it as `self.context`."""

    net: NetOptions
    dialect: Dialect
    layers: list["Layer"] = field(default_factory=list)
    floats: int = 0  # allocated so far
    seen: int = 0
    delta_scale: Tensor | None = None  # while a loss is being computed: the gradient that stands for a delta of 1
    valid_inputs: set[Shape] = field(default_factory=set)  # image shapes that every layer is known to take

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copied or unpickled network has one of the two dialects, and not a copy of one."""
        vars(self).update(state, dialect=dialect_named(state["dialect"].name))

    @property
    def image_shape(self) -> Shape:
        """The input's shape as the cfg gives it."""
        return Shape(self.net.channels, self.net.height, self.net.width)

    @property
    def iteration(self) -> int:
        """How many iterations of training are done."""
        return self.seen // self.net.images_per_iteration


class Layer(nn.Module):
    """One section of a cfg. A subclass registers itself under `section`, and overrides what it needs of this class.

    Attributes:
        options: The section's keys, as an instance of the class's `Options`.
        index: The layer's number, counted from 0 after `[net]`.
        sources: The numbers of the layers whose outputs `forward` takes.
        input_shapes: Their shapes, for an image of the cfg's size.
        shape: That of its own output, likewise.
    """

    @dataclass(frozen=True)
    class Options:
        learning_rate: TrainingOnly[Amount] = 1
        stopbackward: TrainingOnly[Count] = 0
        onlyforward: TrainingOnly[bool] = False
        dontload: bool = False
        dontloadscales: bool = False
        dontsave: Pjreddie[bool] = False
        clip: AlexeyAB[TrainingOnly[Amount]] = 0
        dont_update: AlexeyAB[TrainingOnly[Count]] = 0
        burnin_update: AlexeyAB[TrainingOnly[Count]] = 0
        train_only_bn: AlexeyAB[TrainingOnly[bool]] = False
        show_receptive_field: AlexeyAB[Unused[int]] = 0
        numload: Pjreddie[Refused[int]] = 0
        truth: Pjreddie[Untrainable[int]] = 0
        smooth: Pjreddie[Untrainable[float]] = 0

    options: Options
    alexeyab_only: ClassVar[bool] = False
    in_place: ClassVar[bool] = False  # later routes to the layer before see this one's output

    def __init_subclass__(cls, section: str | None = None) -> None:
        if section:
            KINDS[section] = cls

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__()
        self.section = section
        self.context = context
        self.index = len(context.layers)
        self.options = read_options(self.Options, section)
        self.sources = self.connect()
        image = context.image_shape
        self.input_shapes = [context.layers[source].shape if source >= 0 else image for source in self.sources]
        self.shape: Shape = self.checked_shape(*self.input_shapes)
        self.build(*self.input_shapes)

    def connect(self) -> Sequence[int]:
        """The layers whose outputs `forward` takes, in order. Layer −1 is the image."""
        return [self.index - 1]

    def output_shape(self, *shapes: Shape) -> Shape:
        """The shape that these inputs give. Raises a `DarknetError` if they do not fit.

        Args:
            *shapes: One for each layer that `connect` names.

        Returns:
            The (channels, height, width) of the output for one image.
        """
        return shapes[0]

    def build(self, *shapes: Shape) -> None:
        """Make the parameters, with `allocate`.

        Args:
            *shapes: Those of the inputs, for an image of the cfg's size.
        """

    def initialise(self) -> None:
        """Give the parameters Darknet's starting values."""

    def stored(self, transposed: bool = False) -> list[Tensor]:
        """The layer's arrays as a weights file holds them. They are views, so loading copies into them.

        Args:
            transposed: Whether the file is of the old kind that holds `[connected]` weights as (inputs, outputs).

        Returns:
            The arrays, in the file's order.
        """
        return []

    def statistics(self) -> list[Tensor]:
        """Those of the stored arrays that `dontloadscales` leaves out."""
        return []

    def decaying(self) -> list[Tensor]:
        """The parameters that weight decay applies to."""
        return []

    def fold(self) -> None:
        """Simplify for inference. The layer can no longer be trained or saved."""

    def tie_buffers(self) -> None:
        """Take up again any buffers that it shares with another layer. It is called after the network has moved."""

    @property
    def flops(self) -> int:
        """Twice the multiply-adds for one image, as Darknet counts."""
        return 0

    @property
    def detail(self) -> str:
        """A few words for the summary."""
        return ""

    def extra_repr(self) -> str:
        return f"{self.detail} -> {self.shape}".strip()

    def checked_shape(self, *shapes: Shape) -> Shape:
        """Return `output_shape`, unless that is empty or over the limit."""
        shape = self.output_shape(*shapes)
        if min(shape) < 1:
            raise self.error(f"its input, {shapes[0]}, is too small. Raise the network's width and height.")
        if shape.size > limits.LAYER_OUTPUTS:
            raise self.error(f"its output, {shape}, is over the limit of {limits.LAYER_OUTPUTS:,} values.")
        return shape

    def error(self, message: str, key: str = "") -> Exception:
        """Make an error that names this layer, and points to the line of `key` or else of the section."""
        return self.section.error(f"layer {self.index} [{self.section.name}]: {message}", key)

    def refuse_training(self, message: str, key: str) -> None:
        """Like raising `error`, for a key that only training uses: the error waits until training starts."""
        self.section.training_errors[key] = str(self.error(message, key))

    def earlier(self, key: str, references: Sequence[int]) -> list[int]:
        """Resolve layer numbers from a cfg, where negative ones count back from here.

        Args:
            key: The cfg key that gave them, for an error to name.
            references: The numbers as written.

        Returns:
            The same layers, counted from 0.
        """
        if not references:
            raise self.error(f"it needs a line such as {key}=-1.")
        found = [reference + self.index if reference < 0 else reference for reference in references]
        if not all(0 <= index < self.index for index in found):
            raise self.error(f"{key} must name earlier layers, but gives {', '.join(map(str, found))}.", key)
        return found

    def allocate(self, *shape: int) -> Tensor:
        """Make an array that loading or `initialise` will fill.

        Args:
            *shape: Its sizes. They count towards the limit on a network's parameters.

        Returns:
            An uninitialised float32 tensor.
        """
        self.context.floats += math.prod(shape)
        if self.context.floats > limits.PARAMETERS:
            raise self.error(f"the network passes the limit of {limits.PARAMETERS:,} parameters here.")
        try:
            return torch.empty(shape)
        except RuntimeError:
            raise self.error(f"there is no memory for its {math.prod(shape):,} parameters.") from None

    def activate(self, name: str, x: Tensor) -> Tensor:
        """Apply one of Darknet's activations, with Darknet's backward rule for it.

        Args:
            name: As a cfg writes it, such as "leaky".
            x: Of any shape.

        Returns:
            A tensor of the same shape.
        """
        function, rule = ACTIVATIONS[name]
        return self.ruled(x, function, rule) if rule else function(x)

    def ruled(self, x: Tensor, function: Callable[[Tensor], Tensor], rule: DeltaRule) -> Tensor:
        """Apply `function`. Darknet's loss goes back through `rule`; any other loss gets the true derivative."""
        if self.context.delta_scale is None or not x.requires_grad:
            return function(x)
        return with_delta_rule(x, function, rule, self.context.delta_scale)
