"""[convolutional]"""

import math
from dataclasses import dataclass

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
            return self.batch_normalize or bool(self.cbn)

        @property
        def margin(self) -> int:
            return self.size // 2 if self.pad else self.padding

        @property
        def spacing(self) -> int:
            return self.dilation if self.size > 1 else 1

    options: Options
    weight: nn.Parameter

    def output_shape(self, *shapes: Shape) -> Shape:
        o, (channels, height, width) = self.options, shapes[0]
        if channels % o.groups or o.filters % o.groups:
            raise self.error(
                f"groups={o.groups} must divide both the {channels} input channels and the {o.filters} filters.",
                "groups",
            )
        if o.spacing > 1 and 2 * o.margin != o.size - 1:
            raise self.error("dilation needs an odd size and pad=1.", "dilation")
        return Shape(o.filters, *o.sides(height, width, o.size, 2 * o.margin))

    def build(self, *shapes: Shape) -> None:
        o = self.options
        kernel = (o.filters, shapes[0].channels // o.groups, o.size, o.size)
        if o.share_index is None:
            self.build_channels(o.filters, o.normalised)
            self.weight = nn.Parameter(self.allocate(*kernel))
            return
        owner = self._owner()
        if not (
            isinstance(owner, Convolutional)
            and owner.weight.shape == kernel
            and owner.options.normalised == o.normalised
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
        return [self.bias, *self.statistics(), self.weight.permute(1, 2, 3, 0) if self.options.flipped else self.weight]

    def decaying(self) -> list[Tensor]:
        return [self.weight]

    def fold(self) -> None:
        self.weight = self.folded(self.weight)

    def forward(self, x: Tensor, pool: nn.Module | None = None) -> Tensor:
        """`pool` is the next layer, where it may go before the activation."""
        y = self.linear(x)
        return self.options.blur(self.activate(self.options.activation, y if pool is None else pool(y)))

    def linear(self, x: Tensor) -> Tensor:
        """Everything before the activation."""
        o = self.options
        bias = self.bias if self.scale is None else None
        y = kernels.conv2d(x, self.weight, bias, o.window_strides, o.margin * o.spacing, o.spacing, o.groups)
        return y if self.scale is None else self.normalise(y, self.bias)

    @property
    def flops(self) -> int:
        return 2 * self.weight.numel() * self.shape.height * self.shape.width

    @property
    def detail(self) -> str:
        o = self.options
        groups = f" in {o.groups} groups" if o.groups > 1 else ""
        return f"{o.describe(o.size)}{groups}{' bn' * o.normalised} {o.activation}"
