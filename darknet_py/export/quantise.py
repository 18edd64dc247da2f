"""Convolutions in 8 bits, calibrated on images. The network simulates them, and traces to a QDQ graph.

Weights have a scale for each filter, and activations one for each tensor. Channels are equalised first and biases
corrected afterwards (Nagel et al., 2019), which is what keeps depthwise networks accurate.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from darknet_py._utils.tracing import is_tracing
from darknet_py.errors import DarknetError
from darknet_py.export import operators
from darknet_py.layers import Layer
from darknet_py.layers.convolutional import Convolutional
from darknet_py.layers.pooling import MaxPool
from darknet_py.network import Network

SCALABLE = {"linear", "leaky", "relu", "relie", "ramp", "revleaky"}  # f(ax) = a f(x)
COVERED = 0.9  # the share of images whose every activation is within range
QUIETEST = 0.02  # of the loudest channel; one that is quieter may only have missed what excites it
TINY = 1e-12


class InputStats(NamedTuple):
    """What enters a convolution, each as (images, channels)."""

    low: Tensor
    high: Tensor
    mean: Tensor


class Int8Weight(nn.Module):
    """A parametrization that replaces a convolution's weight by signed bytes, times a step for each filter."""

    def __init__(self, weight: Tensor, groups: int) -> None:
        super().__init__()
        # Processors without VNNI add the products of two channels in 16 bits, which larger weights would overflow.
        largest = 127 if weight.shape[1] == 1 and len(weight) == groups > 1 else 64
        steps = weight.abs().amax((1, 2, 3)).clamp(min=TINY) / largest
        integers = (weight * (1 / steps)[:, None, None, None]).round().to(torch.int8)
        self.steps = nn.Parameter(steps, requires_grad=False)
        self.integers = nn.Parameter(integers, requires_grad=False)

    def forward(self, _original: Tensor) -> Tensor:
        if is_tracing():
            return operators.dequantise(self.integers, self.steps)
        return self.integers.float() * self.steps[:, None, None, None]


@torch.no_grad()
def quantise(network: Network, images: Iterable[np.ndarray]) -> None:
    """Turn a folded network on the CPU to int8, in place. `images` are as `fit_image` gives, and are read once."""
    layers = network.context.layers
    last = _last_layers(network)
    chosen = [layer for layer in layers if isinstance(layer, Convolutional) and layer.index not in last]
    stats = _observe(network, chosen, images)
    readers = Counter(source for layer in layers for source in layer.sources)

    def own_source(layer: Layer) -> Layer | None:
        """The layer before, if nothing else reads it."""
        return layers[layer.index - 1] if layer.index and readers[layer.index - 1] == 1 else None

    rounded_at: dict[Convolutional, Layer] = {}
    for layer in chosen:
        if layer not in stats:  # no output depends on it
            continue
        # Rounding commutes with a maximum. Done first, it joins the convolution before, and the pool moves bytes.
        rounded_at[layer] = layer
        source = own_source(layer)
        while source is not None and _only_picks_values(source):
            rounded_at[layer] = source
            source = own_source(source)
        if isinstance(source, Convolutional) and source.options.activation in SCALABLE:
            stats[layer] = _equalise(source, layer, stats[layer])
    for layer, entry in rounded_at.items():
        _round_input(entry, stats[layer])
        _round_weights(layer, stats[layer].mean.mean(0))


def _only_picks_values(layer: Layer) -> bool:
    return isinstance(layer, MaxPool) and not (layer.options.maxpool_depth or layer.options.antialiasing)


def _last_layers(network: Network) -> set[int]:
    """The layers from each output back to the nearest weights. Their errors would reach the boxes unaveraged."""
    last = {head.index for head in network.box_heads} or {network.output.index}
    for layer in reversed(network.context.layers):
        if layer.index in last and not layer.decaying():
            last.update(layer.sources)
    return last


def _observe(network: Network, layers: list[Convolutional], images: Iterable[np.ndarray]) -> dict[Layer, InputStats]:
    """Run the network on the images, and measure the input of each of these layers."""
    seen: dict[Layer, list[Tensor]] = defaultdict(list)

    def measure(layer: Layer, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0][0].flatten(1)
        seen[layer].append(torch.stack([values.amin(1), values.amax(1), values.mean(1)]))

    hooks = [layer.register_forward_pre_hook(measure) for layer in layers]
    try:
        for image in images:
            network(torch.from_numpy(image).permute(2, 0, 1)[None] / 255)
    finally:
        for hook in hooks:
            hook.remove()
    if not seen:
        cause = "it needs images to calibrate on" if layers else "only convolutions before the last can take it"
        raise DarknetError(f"{network.config.path}: int8 is not possible: {cause}.")
    stats = {layer: torch.stack(rows, 1) for layer, rows in seen.items()}
    if not all(values.isfinite().all() for values in stats.values()):
        raise DarknetError(f"{network.config.path}: these weights overflow or give NaN. Take an earlier checkpoint.")
    return {layer: InputStats(*values) for layer, values in stats.items()}


def _per_weight(layer: Convolutional, values: Tensor) -> Tensor:
    """Lay out a value for each input channel, so that it multiplies that channel's weights."""
    groups = layer.options.groups
    return values.view(groups, -1).repeat_interleave(layer.options.filters // groups, 0)[:, :, None, None]


def _equalise(source: Convolutional, layer: Convolutional, stats: InputStats) -> InputStats:
    """Shrink the loud channels in `source` and grow their weights in `layer`, so that one scale suits them all."""
    loudness = torch.maximum(stats.high, -stats.low).amax(0)
    factor = loudness.clamp(min=loudness.max() * QUIETEST + TINY)
    if layer.weight.shape[1] > 1:  # a filter that reads several channels has one scale too, so they meet halfway
        relative = layer.weight.abs() / layer.weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=TINY)
        channel_rms = relative.unflatten(0, (layer.options.groups, -1)).square().mean((1, 3, 4)).sqrt().flatten()
        factor = (factor / channel_rms.clamp(min=channel_rms.max() * QUIETEST + TINY)).sqrt()
    factor = factor / factor.max()
    source.weight = nn.Parameter(source.weight / factor[:, None, None, None], requires_grad=False)
    source.bias = nn.Parameter(source.bias / factor, requires_grad=False)
    layer.weight = nn.Parameter(layer.weight * _per_weight(layer, factor), requires_grad=False)
    return InputStats(*(values / factor for values in stats))


def _round_input(layer: Layer, stats: InputStats) -> None:
    low = min(float(stats.low.amin(1).quantile(1 - COVERED)), 0)
    high = max(float(stats.high.amax(1).quantile(COVERED)), 0)
    step = max((high - low) / 255, TINY)
    zero = round(-low / step)

    def rounded(_: Layer, inputs: tuple[Tensor, ...]) -> Tensor:
        if is_tracing():
            return operators.round_to_bytes(inputs[0], step, zero)
        return torch.fake_quantize_per_tensor_affine(inputs[0], step, zero, 0, 255)

    layer.register_forward_pre_hook(rounded)


def _round_weights(layer: Convolutional, input_mean: Tensor) -> None:
    """Round the weights, and take the mean error that this causes out of the bias."""
    int8_weight = Int8Weight(layer.weight, layer.options.groups)
    errors = int8_weight(layer.weight) - layer.weight
    drift = (errors * _per_weight(layer, input_mean)).sum((1, 2, 3))
    layer.bias = nn.Parameter(layer.bias - drift, requires_grad=False)
    parametrize.register_parametrization(layer, "weight", int8_weight)
