"""Fine-tuning: a cfg with another class count, and weights that were trained for other classes or channels."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from darknet_py import official
from darknet_py._utils.files import PathLike
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.weights import WeightsFile, open_weights
from darknet_py.heads import BoxHead, Detection
from darknet_py.heads.anchored import AnchoredHead
from darknet_py.layers import Layer
from darknet_py.layers.connected import Connected, Local
from darknet_py.layers.convolutional import Convolutional
from darknet_py.network import Network
from darknet_py.network.weights_io import (
    IMAGE_CHANNELS,
    count_floats,
    extra_floats,
    has_negative_variance,
    image_convolution,
)
from darknet_py.notices import notice

FRESH_GAIN = 0.1  # of Darknet's starting weights, for a layer that feeds a head
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # the shares of red, green and blue in grey


class Feeder(NamedTuple):
    """A layer whose number of outputs follows from the class count of the head that it feeds."""

    layer: Convolutional | Connected | Local
    head: Layer
    classes: int
    per_class: int  # filters or outputs

    def outputs(self, classes: int) -> int:
        """Its filters or outputs for that many classes."""
        return self.layer.shape.channels + self.per_class * (classes - self.classes)


class _Reading(NamedTuple):
    """One way in which a file fits a cfg exactly."""

    file: WeightsFile
    channels: int
    classes: int | None  # None for a backbone


def feeders(network: Network) -> dict[int, Feeder]:
    """Return the layer that feeds each head, by number. It is empty if no one layer decides some head's input size."""
    found = {}
    heads: list[Layer] = [*network.box_heads] or [network.output]
    for head in heads:
        layer = head
        while not isinstance(layer, Convolutional | Connected | Local):
            if len(layer.sources) > 1 or layer.sources[0] < 0 or layer.stored():
                return {}
            layer = network.context.layers[layer.sources[0]]
        if isinstance(head, AnchoredHead):
            classes = head.classes
            inputs_per_class = len(head.mask)
        elif isinstance(head, Detection):
            classes = head.classes
            inputs_per_class = head.options.side**2
        else:
            classes = head.shape.size
            inputs_per_class = 1
        inputs = head.shape.channels if network.box_heads else classes
        per_class, rest = divmod(inputs_per_class * layer.shape.channels, inputs)
        if rest:
            return {}
        found[layer.index] = Feeder(layer, head, classes, per_class)
    return found


def class_overrides(network: Network, classes: int) -> dict[str, int]:
    """Work out the cfg keys for another number of classes.

    Args:
        network: Any network of the cfg.
        classes: How many it should have.

    Returns:
        The `overrides`, such as `{"14.filters": 40, "15.classes": 3}`.
    """
    overrides = {}
    for index, feeder in feeders(network).items():
        key = "output" if isinstance(feeder.layer, Connected) else "filters"
        overrides[f"{index}.{key}"] = feeder.outputs(classes)
    if not overrides:
        raise DarknetError(
            f"{network.config.path}: its class count cannot be changed for you, since no one convolutional or "
            "connected layer feeds each head. Edit the cfg."
        )
    return overrides | {f"{head.index}.classes": classes for head in network.box_heads}


def classes_that_fit(network: Network, weights: PathLike) -> int | None:
    """Find the class count for which this cfg would take exactly the whole file.

    Args:
        network: Any network of the cfg. It is not changed.
        weights: A weights file, or an official name.

    Returns:
        The count, or None if none fits.
    """
    file = open_weights(official.weights_file(weights))
    with network.trying_dialect_of(file):
        reading = _find_reading(network, file, network.options.channels)
    return reading.classes if reading else None


def load_for_training(network: Network, weights: PathLike) -> list[int]:
    """Load weights to train from: full ones or a backbone, which may be for other classes, or for colour or grey.

    With another class count, the layers that feed the heads start fresh. With other channels, the first convolution is
    converted so that it responds to a grey image as it did. In both cases `seen` restarts at 0. A detection head that
    is fed by a fresh layer starts at its prior, unless the cfg has `head_prior=0`.

    Args:
        network: The network to fill.
        weights: A weights file, or an official name.

    Returns:
        The numbers of the layers that start fresh.
    """
    fresh = _load_any(network, weights)
    if network.options.head_prior is not False:
        start_at_prior(network, fresh)
    return fresh


@torch.no_grad()
def start_at_prior(network: Network, fresh: Collection[int]) -> None:
    """Let each detection head that one of these newly initialised layers feeds start near its `prior`.

    Darknet's starting values suit inputs of unit size. Trained features can be far larger, and a head then predicts
    boxes of e**15 times the anchor. The IoU losses multiply their deltas by that factor, so one box can end a run.
    """
    for index, feeder in feeders(network).items():
        layer = feeder.layer
        if index not in fresh or not isinstance(feeder.head, BoxHead):
            continue
        scale = getattr(layer, "scale", None)  # batch norm would undo a change to the weights
        gain = layer.weight if scale is None else scale
        gain.mul_(FRESH_GAIN)
        prior = feeder.head.prior()
        if prior.numel() == layer.bias.numel():  # else a layer between them rearranges the values
            layer.bias.copy_(prior.view_as(layer.bias))


def _load_any(network: Network, weights: PathLike) -> list[int]:
    path = official.weights_file(weights)
    if any(layer.options.dontload or layer.options.dontloadscales for layer in network.context.layers):
        return network.load_weights(weights)  # the cfg states how the file is to be read
    file = open_weights(path)
    with network.trying_dialect_of(file):
        reading = _choose_reading(network, file)
        converted = _convert(network, reading) if reading and not _is_as_stated(network, reading) else None
    if reading is None or converted is None:
        return network.load_weights(weights)

    fresh = network.load_file(converted, skip=converted.left_out)
    cfg = network.config.path
    if reading.channels != network.options.channels:
        message = (
            f"it was trained for channels={reading.channels}, and {cfg} has channels={network.options.channels}. "
            "The first convolution is converted, and the iteration count restarts at 0."
        )
        notice(message, "other-channels", Place(path))
    if converted.left_out:
        message = (
            f"it was trained for classes={reading.classes}, and {cfg} has classes={network.classes}. "
            "What feeds the heads starts fresh, the rest is loaded, and the iteration count restarts at 0."
        )
        notice(message, "other-classes", Place(path))
    return fresh


def _is_as_stated(network: Network, reading: _Reading) -> bool:
    return reading.channels == network.options.channels and reading.classes in (None, network.classes)


def _choose_reading(network: Network, file: WeightsFile) -> _Reading | None:
    """The cfg's own reading if it fits, and otherwise the only other one that does."""
    channels = network.options.channels
    own = _find_reading(network, file, channels)
    is_convertible = channels in IMAGE_CHANNELS and image_convolution(network.context.layers) is not None
    if not is_convertible or (own and _is_as_stated(network, own)):
        return own
    other = _find_reading(network, file, 3 if channels == 1 else 1)
    if own and other:
        what = f"classes={other.classes}" if other.classes else "a backbone"
        raise DarknetError(
            f"{file.path}: for {network.config.path} it could be channels={channels} with classes={own.classes}, or "
            f"channels={other.channels} with {what}. Cut a backbone from it with its own cfg and `darknet-py partial`."
        )
    return own or other


def _find_reading(network: Network, stated: WeightsFile, channels: int) -> _Reading | None:
    """How the file fits the cfg if it was trained on this many channels, with either width of header."""
    for file in stated.readings():
        boundaries = _starts(network, channels, None)
        whole = _Reading(file, channels, network.classes)
        if file.floats == boundaries[-1] and _is_plausible(network, whole):
            return whole

        backbone = _Reading(file, channels, None)
        is_backbone = file.floats in boundaries[1:] and _is_plausible(network, backbone)
        if is_backbone and not file.header.seen:  # as `partial` marks one; its size may fit a class count by chance
            return backbone
        with_one = _starts(network, channels, 1)[-1]
        per_class = _starts(network, channels, 2)[-1] - with_one
        if per_class and file.floats >= with_one and (file.floats - with_one) % per_class == 0:
            resized = _Reading(file, channels, 1 + int(file.floats - with_one) // per_class)
            if _is_plausible(network, resized):
                return resized
        if is_backbone:
            return backbone
    return None


def _starts(network: Network, channels: int, classes: int | None) -> list[int]:
    """Where each layer's floats begin in a file for those channels and classes, and lastly their number."""
    layers = network.context.layers
    counts = [count_floats([layer]) for layer in layers]
    first = image_convolution(layers)
    if first:
        counts[first.index] += extra_floats(layers, channels)
    if classes:
        for index, feeder in feeders(network).items():
            per_output = counts[index] // feeder.layer.shape.channels
            counts[index] = per_output * feeder.outputs(classes)
    return [0, *accumulate(counts)]


def _left_out(network: Network, reading: _Reading) -> list[int]:
    """The layers whose weights in the file are for another class count."""
    return [] if reading.classes in (None, network.classes) else sorted(feeders(network))


def _usable_layers(network: Network, reading: _Reading) -> list[tuple[Layer, int, int]]:
    """Each layer that the file has weights for, with the numbers of its first float and of the one after its last."""
    starts = _starts(network, reading.channels, reading.classes)
    left_out = _left_out(network, reading)
    spans = zip(network.context.layers, starts, starts[1:])
    return [
        (layer, start, end) for layer, start, end in spans if end <= reading.file.floats and layer.index not in left_out
    ]


def _is_plausible(network: Network, reading: _Reading) -> bool:
    """Whether no variance is negative if the file is read in this way. Misread, some are bound to be."""
    return not any(
        has_negative_variance(layer, layer.stored(), reading.file, start)
        for layer, start, _ in _usable_layers(network, reading)
    )


@dataclass(frozen=True)
class _Converted(WeightsFile):
    """A weights file's contents in memory, as the cfg needs them."""

    values: np.ndarray
    left_out: list[int]

    def read(self, start: int, count: int) -> np.ndarray:
        return self.values[start : start + count]


def _convert(network: Network, reading: _Reading) -> _Converted:
    file = reading.file
    first = image_convolution(network.context.layers)
    parts = [np.zeros(0, np.float32)]
    for layer, start, end in _usable_layers(network, reading):
        values = file.read(start, end - start)
        if first and layer is first and reading.channels != network.options.channels:
            values = _convert_channels(first, values, reading.channels)
        parts.append(values)
    values = np.concatenate(parts)
    header = replace(file.header, seen=0)
    size = header.layout.size + values.nbytes
    return _Converted(file.path, header, size, header.layout.size, values, _left_out(network, reading))


def _convert_channels(layer: Convolutional, values: np.ndarray, channels: int) -> np.ndarray:
    """A convolution's stored numbers for colour images as those for grey ones, or the other way round."""
    per_filter, kernels = np.split(values, [count_floats([layer]) - layer.weight.numel()])
    outer = 1 if layer.options.flipped else layer.options.filters  # a flipped layer stores the channels first
    kernels = kernels.reshape(outer, channels, -1)
    converted = kernels.sum(1) if channels == 3 else kernels * LUMA[:, None]
    return np.concatenate([per_filter, converted.ravel()])
