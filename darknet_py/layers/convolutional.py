"""[convolutional]"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from darknet_py.formats.options import AlexeyAB, Count, Positive, Refused, Untrainable, Unused
from darknet_py.layers import kernels
from darknet_py.layers.activations import Activation
from darknet_py.layers.base import Layer, Shape
from darknet_py.layers.batchnorm import Normalised
from darknet_py.layers.window import WindowOptions


class Convolutional(Normalised, section="convolutional"):
    """Convolution, then batch normalisation or a bias, then the activation."""

    @dataclass(frozen=True)
    class Options(WindowOptions):
        filters: Positive = 1
        size: Positive = 1
        pad: bool = False  # a flag for size // 2, which overrides padding
        padding: Count = 0
        groups: Positive = 1
        activation: Activation = "logistic"
        batch_normalize: bool = False
        flipped: bool = False
        dilation: AlexeyAB[Positive] = 1
        share_index: AlexeyAB[int | None] = None
        dot: Unused[float] = 0
        angle: AlexeyAB[Unused[float]] = 15
        stream: AlexeyAB[Unused[int]] = -1
        wait_stream: AlexeyAB[Unused[int]] = -1
        binary: Refused[int] = 0
        xnor: Refused[int] = 0
        bin_output: AlexeyAB[Refused[int]] = 0
        cbn: AlexeyAB[Untrainable[int]] = 0
        assisted_excitation: AlexeyAB[Untrainable[float]] = 0
        coordconv: AlexeyAB[Refused[int]] = 0
        grad_centr: AlexeyAB[Untrainable[int]] = 0
        reverse: AlexeyAB[Untrainable[float]] = 0
        rotate: AlexeyAB[Refused[int]] = 0
        stretch: AlexeyAB[Refused[int]] = 0
        stretch_sway: AlexeyAB[Refused[int]] = 0
        sway: AlexeyAB[Refused[int]] = 0

        @property
        def normalised(self) -> bool:
            """Whether the layer has batch norm."""
            return self.batch_normalize or bool(self.cbn)

        @property
        def margin(self) -> int:
            """The padding on each side, before dilation."""
            return self.size // 2 if self.pad else self.padding

        @property
        def spacing(self) -> int:
            """The dilation, which Darknet ignores for a size of 1."""
            return self.dilation if self.size > 1 else 1

    options: Options
    weight: nn.Parameter

    def output_shape(self, *shapes: Shape) -> Shape:
        options = self.options
        channels, height, width = shapes[0]
        if channels % options.groups or options.filters % options.groups:
            raise self.error(
                f"groups={options.groups} must divide both the {channels} input channels and the "
                f"{options.filters} filters.",
                "groups",
            )
        if options.spacing > 1 and 2 * options.margin != options.size - 1:
            raise self.error("dilation needs an odd size and pad=1.", "dilation")
        return Shape(options.filters, *options.sides(height, width, options.size, 2 * options.margin))

    def build(self, *shapes: Shape) -> None:
        options = self.options
        kernel = (options.filters, shapes[0].channels // options.groups, options.size, options.size)
        if options.share_index is None:
            self.build_channels(options.filters, options.normalised)
            self.weight = nn.Parameter(self.allocate(*kernel))
            return
        owner = self._owner()
        if not (
            isinstance(owner, Convolutional)
            and owner.weight.shape == kernel
            and owner.options.normalised == options.normalised
        ):
            raise self.error("share_index must name a convolution with the same shape and batch norm.", "share_index")
        self.weight = owner.weight
        self.bias = owner.bias
        self.scale = owner.scale
        self.register_buffer("mean", owner.mean)
        self.register_buffer("variance", owner.variance)

    def _owner(self) -> Layer:
        """The layer that `share_index` names."""
        assert self.options.share_index is not None
        (index,) = self.earlier("share_index", [self.options.share_index])
        return self.context.layers[index]

    @property
    def is_tied(self) -> bool:
        """Whether it has `share_index`, and its weights are still those of that layer."""
        return self.options.share_index is not None and self.weight is getattr(self._owner(), "weight", None)

    def tie_buffers(self) -> None:
        if self.is_tied:
            self.mean = self._owner().get_buffer("mean")
            self.variance = self._owner().get_buffer("variance")

    def initialise(self) -> None:
        if self.options.share_index is None:
            super().initialise()
            spread = math.sqrt(2 / self.weight[0].numel())
            if self.context.dialect.uniform_filters:
                self.weight.uniform_(-spread, spread)
            else:
                self.weight.normal_(0, spread)

    def stored(self, transposed: bool = False) -> list[Tensor]:
        if self.options.share_index is not None:
            return []
        weight = self.weight.permute(1, 2, 3, 0) if self.options.flipped else self.weight
        return [self.bias, *self.statistics(), weight]

    def decaying(self) -> list[Tensor]:
        return [self.weight]

    def fold(self) -> None:
        self.weight = self.folded(self.weight)

    def forward(self, x: Tensor, pool: nn.Module | None = None) -> Tensor:
        """`pool` is the max pool after this layer. If it is given, it is applied here, before the activation."""
        y = self.linear(x)
        if pool is not None:
            y = pool(y)
        y = self.activate(self.options.activation, y)
        return self.options.blur(y)

    def linear(self, x: Tensor) -> Tensor:
        """Everything before the activation."""
        is_frozen = self.context.delta_scale is not None and not (self.training or torch.is_grad_enabled())
        if self.scale is None or is_frozen:
            # Folding anew in each pass costs far less than normalising the output, and leaves no copy to go stale.
            return self._convolve(x, *self.with_normalisation(self.weight))
        return self.normalise(self._convolve(x, self.weight, None), self.bias)

    def _convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        options = self.options
        padding = options.margin * options.spacing
        return kernels.conv2d(x, weight, bias, options.window_strides, padding, options.spacing, options.groups)

    @property
    def flops(self) -> int:
        return 2 * self.weight.numel() * self.shape.height * self.shape.width

    @property
    def detail(self) -> str:
        options = self.options
        words = [options.describe(options.size)]
        if options.groups > 1:
            words.append(f"in {options.groups} groups")
        if options.normalised:
            words.append("bn")
        return " ".join([*words, options.activation])
