"""Convolutions in 8 bits, calibrated on images. The network simulates them, and traces to a QDQ graph.

Weights have a scale for each filter, and activations one for each tensor. Channels are evened out first and biases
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
from darknet_py.layers import Layer
from darknet_py.layers.convolutional import Convolutional
from darknet_py.layers.pooling import MaxPool
from darknet_py.network import Network

SCALABLE = {"linear", "leaky", "relu", "relie", "ramp", "revleaky"}  # f(ax) = a f(x)
COVERED = 0.9  # the share of images whose every activation is within range
QUIETEST = 0.02  # of the loudest channel; one that is quieter may only have missed what excites it


class Levels(NamedTuple):
    """What enters a convolution, each as (images, channels)."""

    low: Tensor
    high: Tensor
    mean: Tensor


class Rounded(nn.Module):
    """Weights on a grid of 255 steps for each filter."""

    step: Tensor
    zero: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.register_buffer("step", weight.abs().amax((1, 2, 3)).clamp(min=1e-12) / 127)
        self.register_buffer("zero", torch.zeros(len(weight), dtype=torch.int32))
        integers = (weight * (1 / self.step)[:, None, None, None]).round().to(torch.int8)
        self.integers = nn.Parameter(integers, requires_grad=False)

    def forward(self, weight: Tensor) -> Tensor:
        """The same values, in the form that each reader takes for int8: ONNX's exporter, or OpenVINO."""
        if is_tracing():
            return torch.fake_quantize_per_channel_affine(weight, self.step, self.zero, 0, -128, 127)
        return self.integers.float() * self.step[:, None, None, None]


@torch.no_grad()
def quantise(network: Network, images: Iterable[np.ndarray]) -> Network:
    """Turn a folded network on the CPU to int8, in place. `images` are as `fit_image` gives, and are read once."""
    layers = network.context.layers
    last = _last_convolutions(network)
    chosen = [layer for layer in layers if isinstance(layer, Convolutional) and layer.index not in last]
    levels = _observe(network, chosen, images)
    readers = Counter(source for layer in layers for source in layer.sources)

    def before(layer: Layer) -> Layer | None:
        """The layer before, if nothing else reads it."""
        return layers[layer.index - 1] if layer.index and readers[layer.index - 1] == 1 else None

    def only_picks(layer: Layer) -> bool:
        return isinstance(layer, MaxPool) and not (layer.options.maxpool_depth or layer.options.antialiasing)

    entries: dict[Convolutional, Layer] = {}
    for layer in (layer for layer in chosen if layer in levels):
        entry: Layer = layer
        # Rounding commutes with a maximum. Done first, it joins the convolution before, and the pool moves bytes.
        while (pool := before(entry)) and only_picks(pool):
            entry = pool
        if isinstance(source := before(entry), Convolutional) and source.options.activation in SCALABLE:
            levels[layer] = _even_out(source, layer, levels[layer])
        entries[layer] = entry
    for layer, entry in entries.items():
        _round_input(entry, levels[layer])
        _round_weights(layer, levels[layer].mean.mean(0))
    return network


def _last_convolutions(network: Network) -> set[int]:
    """The layers from each output back to the nearest weights. Their errors would reach the boxes unaveraged."""
    last = {head.index for head in network.box_heads} or {network.output.index}
    for layer in reversed(network.context.layers):
        last.update(layer.sources if layer.index in last and not layer.decaying() else ())
    return last


def _observe(network: Network, layers: list[Convolutional], images: Iterable[np.ndarray]) -> dict[Layer, Levels]:
    seen: dict[Layer, list[Tensor]] = defaultdict(list)

    def note(layer: Layer, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0][0].flatten(1)
        seen[layer].append(torch.stack([values.amin(1), values.amax(1), values.mean(1)]))

    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    try:
        for image in images:
            network(torch.from_numpy(image).permute(2, 0, 1)[None] / 255)
    finally:
        for hook in hooks:
            hook.remove()
    if not seen:
        cause = "it needs images to calibrate on" if layers else "only convolutions before the last can take it"
        raise DarknetError(f"{network.config.path}: int8 is not possible: {cause}.")
    levels = {layer: torch.stack(rows, 1) for layer, rows in seen.items()}
    if not all(values.isfinite().all() for values in levels.values()):
        raise DarknetError(f"{network.config.path}: these weights overflow or give NaN. Take an earlier checkpoint.")
    return {layer: Levels(*values) for layer, values in levels.items()}


def _per_weight(layer: Convolutional, values: Tensor) -> Tensor:
    """A value for each input channel, laid out to multiply the layer's weights."""
    o = layer.options
    return values.view(o.groups, -1).repeat_interleave(o.filters // o.groups, 0)[:, :, None, None]


def _even_out(source: Convolutional, layer: Convolutional, levels: Levels) -> Levels:
    """Shrink the loud channels in `source` and grow their weights in `layer`, so that one scale suits them all."""
    loudness = torch.maximum(levels.high, -levels.low).amax(0)
    factor = loudness.clamp(min=loudness.max() * QUIETEST + 1e-12)
    if layer.weight.shape[1] > 1:  # a filter that reads several channels has one scale too, so they meet halfway
        weights = layer.weight.abs() / layer.weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12)
        reach = weights.unflatten(0, (layer.options.groups, -1)).square().mean((1, 3, 4)).sqrt().flatten()
        factor = (factor / reach.clamp(min=reach.max() * QUIETEST + 1e-12)).sqrt()
    factor = factor / factor.max()
    source.weight = nn.Parameter(source.weight / factor[:, None, None, None], False)
    source.bias = nn.Parameter(source.bias / factor, False)
    layer.weight = nn.Parameter(layer.weight * _per_weight(layer, factor), False)
    return Levels(*(values / factor for values in levels))


def _round_input(layer: Layer, levels: Levels) -> None:
    low = min(float(levels.low.amin(1).quantile(1 - COVERED)), 0)
    high = max(float(levels.high.amax(1).quantile(COVERED)), 0)
    step = max((high - low) / 255, 1e-12)
    zero = round(-low / step)
    layer.register_forward_pre_hook(lambda _, x: torch.fake_quantize_per_tensor_affine(x[0], step, zero, 0, 255))


def _round_weights(layer: Convolutional, mean: Tensor) -> None:
    rounded = Rounded(layer.weight)
    drift = ((rounded(layer.weight) - layer.weight) * _per_weight(layer, mean)).sum((1, 2, 3))
    layer.bias = nn.Parameter(layer.bias - drift, False)
    parametrize.register_parametrization(layer, "weight", rounded)
