"""How values flow through a network's layers, and which layers gradients do not reach."""

from collections import defaultdict
from collections.abc import Collection

import torch
from torch import Tensor

from darknet_py.heads import Head
from darknet_py.layers import Context, Layer
from darknet_py.layers.convolutional import Convolutional
from darknet_py.layers.pooling import MaxPool


def run(context: Context, images: Tensor, wanted: Collection[int]) -> dict[int, Tensor]:
    """The outputs of the wanted layers. Others are dropped after their last use, and unused ones never made."""
    needed, stopped, learning = _ancestors(context, wanted), blocked(context), torch.is_grad_enabled()
    layers = [layer for layer in context.layers if layer.index in needed]
    readers: dict[int, list[Layer]] = defaultdict(list)
    for layer in layers:
        for source in layer.sources:
            readers[source].append(layer)

    outputs = {-1: images}
    for layer in (layer for layer in layers if layer.index not in outputs):
        inputs, index = [outputs[source] for source in layer.sources], layer.index
        with torch.set_grad_enabled(learning and index not in stopped):
            if not stopped and index not in wanted and _pools_first(layer, readers[index]):
                y, index = layer(*inputs, pool=readers[index][0]), index + 1
            else:
                y = layer(*inputs)
        outputs[index] = y.detach() if index in stopped else y
        if layer.in_place and layer.training:
            outputs[index - 1] = outputs[index]
        for source in set(layer.sources):
            if readers[source][-1] is layer and source not in wanted:
                del outputs[source]
    return outputs


def _pools_first(layer: Layer, readers: list[Layer]) -> bool:
    """A maximum commutes with a rising activation, which then has a quarter of the work, forward and backward."""
    return (
        layer.training
        and isinstance(layer, Convolutional)
        and layer.options.activation == "leaky"
        and len(readers) == 1
        and isinstance(readers[0], MaxPool)
        and not (layer.options.antialiasing or readers[0].options.antialiasing)
    )


def _ancestors(context: Context, layers: Collection[int]) -> set[int]:
    found = set(layers)
    for layer in reversed(context.layers):
        found.update(layer.sources if layer.index in found else ())
        found.update([layer.index] if layer.in_place and layer.index - 1 in found else ())
    return found


def blocked(context: Context) -> set[int]:
    """The layers that pass no gradient on, and get none, at this iteration."""
    dialect = context.dialect
    found: set[int] = set()
    for layer in context.layers:
        stop = layer.options.stopbackward
        if stop and (stop == 1 or stop > context.iteration or not dialect.timed_freezing):
            found.update(range(layer.index + 1))
        if layer.options.onlyforward and dialect.onlyforward_anywhere:
            found.add(layer.index)
    return found


def frozen(context: Context) -> int:
    """How many layers at the start never change: not even their weights decay, or their statistics move."""
    stops = (layer.index for layer in context.layers if layer.options.stopbackward == 1)
    return max(stops, default=0) if context.dialect.timed_freezing else 0


def has_idle_weights(context: Context) -> bool:
    """Whether some may get no gradient."""
    used = _ancestors(context, [layer.index for layer in context.layers if isinstance(layer, Head) and layer.has_loss])
    return bool(blocked(context)) or any(layer.stored() for layer in context.layers if layer.index not in used)
