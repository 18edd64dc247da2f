"""Fine-tuning: a cfg with another class count, and weights that were trained for another."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from darknet_py._utils.files import PathLike
from darknet_py.dialect import Dialect, choose_dialect
from darknet_py.errors import DarknetError
from darknet_py.formats.weights import WeightsFile, open_weights
from darknet_py.heads import Detection
from darknet_py.heads.anchored import AnchoredHead
from darknet_py.layers import Layer
from darknet_py.layers.connected import Connected, Local
from darknet_py.layers.convolutional import Convolutional
from darknet_py.network import Network, weights_io
from darknet_py.notices import notice


class Feeder(NamedTuple):
    """A layer whose number of outputs follows from the class count of the head that it feeds."""

    layer: Layer
    classes: int
    per_class: int  # filters or outputs

    def outputs(self, classes: int) -> int:
        return self.layer.shape.channels + self.per_class * (classes - self.classes)

    def floats(self, classes: int) -> int:
        return weights_io.count_floats([self.layer]) // self.layer.shape.channels * self.outputs(classes)


def feeders(network: Network) -> dict[int, Feeder]:
    """By layer number. It is empty if no one layer decides the size of some head's input."""
    found = {}
    heads: list[Layer] = [*network.box_heads] or [network.output]
    for head in heads:
        layer = head
        while not isinstance(layer, Convolutional | Connected | Local):
            if len(layer.sources) > 1 or layer.sources[0] < 0 or layer.stored():
                return {}
            layer = network.context.layers[layer.sources[0]]
        if isinstance(head, AnchoredHead):
            classes, inputs = head.classes, len(head.mask)
        elif isinstance(head, Detection):
            classes, inputs = head.classes, head.options.side**2
        else:
            classes, inputs = head.shape.size, 1
        per_class, rest = divmod(inputs * layer.shape.channels, head.shape.channels if network.box_heads else classes)
        if rest:
            return {}
        found[layer.index] = Feeder(layer, classes, per_class)
    return found


def class_overrides(network: Network, classes: int) -> dict[str, int]:
    """The overrides that give the cfg this many classes, such as {"14.filters": 40, "15.classes": 3}."""
    if not (found := feeders(network)):
        raise DarknetError(
            f"{network.config.path}: its class count cannot be changed for you, since no one convolutional or "
            "connected layer feeds each head. Edit the cfg."
        )
    sizes = {
        f"{index}.{'output' if isinstance(feeder.layer, Connected) else 'filters'}": feeder.outputs(classes)
        for index, feeder in found.items()
    }
    return sizes | {f"{head.index}.classes": classes for head in network.box_heads}


def classes_that_fit(network: Network, weights_path: PathLike) -> int | None:
    """The class count for which this cfg would take exactly the whole file, if there is one."""
    file = open_weights(weights_path)
    with _dialect_of(file, network):
        return _classes_that_fit(network, file)


def load_for_training(network: Network, weights_path: PathLike) -> list[int]:
    """Load full weights, a backbone, or full weights for another class count. Returns the layers that start fresh."""
    classes, layers = classes_that_fit(network, weights_path), network.context.layers
    if classes in (None, network.classes) or any(a.options.dontload or a.options.dontloadscales for a in layers):
        return network.load_weights(weights_path)
    assert classes
    file, fresh = open_weights(weights_path), sorted(feeders(network))
    with _dialect_of(file, network) as dialect:
        kept = [(layer, start) for layer, start in zip(layers, _starts(network, classes)) if layer.index not in fresh]
        floats = np.concatenate([file.read(start, weights_io.count_floats([layer])) for layer, start in kept])
        rest = _InMemory(file.path, file.header, file.size_with(len(floats)), floats)
        weights_io.load([layer for layer, _ in kept], rest, network.config.path, whole=True)
    network.context.dialect = dialect
    network.header, network.seen, network.trained_fit = replace(file.header, seen=0), 0, None
    with torch.no_grad():
        for index in fresh:
            layers[index].initialise()
    notice(
        f"{file.path} was trained for classes={classes}, and {network.config.path} has classes={network.classes}. "
        "What feeds the heads starts fresh, the rest is loaded, and the iteration count restarts at 0."
    )
    return fresh


@dataclass(frozen=True)
class _InMemory(WeightsFile):
    """What is left of a file without some of its layers."""

    floats: np.ndarray

    def read(self, start: int, count: int) -> np.ndarray:
        return self.floats[start : start + count]


@contextmanager
def _dialect_of(file: WeightsFile, network: Network) -> Iterator[Dialect]:
    """Try the dialect that loading the file would settle on, since it decides what [batchnorm] stores."""
    before = network.dialect
    if not network.dialect_given:
        network.context.dialect = choose_dialect(network.fit_rule.uses_alexeyab_keys, file.header.version)
    try:
        yield network.dialect
    finally:
        network.context.dialect = before


def _starts(network: Network, classes: int | None = None) -> list[int]:
    """Where each layer's floats begin in a file for that many classes, and lastly their number."""
    resized = {index: feeder.floats(classes) for index, feeder in feeders(network).items()} if classes else {}
    return [0, *accumulate(resized.get(a.index, weights_io.count_floats([a])) for a in network.context.layers)]


def _classes_that_fit(network: Network, file: WeightsFile) -> int | None:
    boundaries = [file.size_with(start) for start in _starts(network)]
    if file.size == boundaries[-1]:
        return network.classes
    one, two = (file.size_with(_starts(network, classes)[-1]) for classes in (1, 2))
    if one == two or file.size < one or (file.size - one) % (two - one):
        return None
    classes = 1 + (file.size - one) // (two - one)
    # With several heads a size can fit by chance, even that of a backbone. `partial` marks those with seen = 0.
    backbone = file.size in boundaries and not file.header.seen and _is_plausible(network, file, None)
    return classes if _is_plausible(network, file, classes) and not backbone else None


def _is_plausible(network: Network, file: WeightsFile, classes: int | None) -> bool:
    """Whether no variance is negative if the file is read for that many classes. Misread, some are bound to be."""
    resized = feeders(network)
    for layer, start in zip(network.context.layers, _starts(network, classes)):
        for array in [] if layer.index in resized else layer.stored():
            is_variance = array is getattr(layer, "variance", None) and file.size_with(start) < file.size
            if is_variance and (file.read(start, array.numel()) < 0).any():
                return False
            start += array.numel()
    return True
