"""How values flow through a network's layers, and which layers gradients do not reach."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import nullcontext

import torch
from torch import Tensor

from darknet_py._utils.torch_internals import has_hooks
from darknet_py.heads import Head
from darknet_py.layers import Context, Layer
from darknet_py.layers.convolutional import Convolutional
from darknet_py.layers.pooling import MaxPool


def run(context: Context, images: Tensor, wanted: Collection[int]) -> dict[int, Tensor]:
    """Return the outputs of the wanted layers. Others are dropped after their last use, and unused ones never made."""
    needed = ancestors(context, wanted)
    stopped = blocked(context)
    grad_enabled = torch.is_grad_enabled()
    layers = [layer for layer in context.layers if layer.index in needed]
    readers: dict[int, list[Layer]] = defaultdict(list)
    for layer in layers:
        for source in layer.sources:
            readers[source].append(layer)

    outputs = {-1: images}
    for layer in layers:
        index = layer.index
        if index in outputs:  # a pool that the convolution before it has run
            continue
        inputs = [outputs[source] for source in layer.sources]
        # torch.export records every change of the grad mode, even one to the same mode, and is slow to remove them.
        with torch.no_grad() if grad_enabled and index in stopped else nullcontext():
            if index not in wanted and _can_pool_first(layer, readers[index], stopped):
                pool = readers[index][0]
                outputs[pool.index] = layer(*inputs, pool=pool)
            else:
                output = layer(*inputs)
                outputs[index] = output.detach() if index in stopped else output
        if layer.in_place and layer.training:
            outputs[index - 1] = outputs[index]
        for source in set(layer.sources):
            if readers[source][-1] is layer and source not in wanted:
                del outputs[source]
    return outputs


def _can_pool_first(layer: Layer, readers: list[Layer], stopped: set[int]) -> bool:
    """Whether the max pool after a convolution may go before its activation, with nobody able to tell.

    A maximum commutes with a rising activation, which then has a quarter of the work, forward and backward.
    """
    in_training = layer.training or layer.context.delta_scale is not None  # a frozen layer is in eval mode
    if not (in_training and isinstance(layer, Convolutional) and len(readers) == 1):
        return False
    pool = readers[0]
    return (
        isinstance(pool, MaxPool)
        and (layer.index in stopped) == (pool.index in stopped)
        and layer.options.activation == "leaky"
        and not (layer.options.antialiasing or pool.options.antialiasing)
        and _is_stock(layer, Convolutional)
        and _is_stock(pool, MaxPool)
    )


def _is_stock(layer: Layer, kind: type[Layer]) -> bool:
    """Whether calling the layer runs that class's own `forward`, and no code of the user's."""
    return type(layer) is kind and "forward" not in vars(layer) and not has_hooks(layer)


def ancestors(context: Context, layers: Collection[int]) -> set[int]:
    """These layers and all that their outputs depend on."""
    found = set(layers)
    for layer in reversed(context.layers):
        if layer.index in found:
            found.update(layer.sources)
        if layer.in_place and layer.index - 1 in found:
            found.add(layer.index)
    return found


def blocked(context: Context) -> set[int]:
    """Return the layers that pass no gradient on, and get none, at this iteration."""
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
    """Return how many layers at the start never change: their weights do not decay, nor do their statistics move."""
    stops = [layer.index for layer in context.layers if layer.options.stopbackward == 1]
    if not stops:
        return 0
    if context.net.freeze:
        return stops[-1] + 1
    return stops[-1] if context.dialect.timed_freezing else 0


def has_idle_weights(context: Context) -> bool:
    """Return whether some parameter may get no gradient from the loss, which DDP has to be told."""
    with_loss = [layer.index for layer in context.layers if isinstance(layer, Head) and layer.has_loss]
    used = ancestors(context, with_loss)
    unused = [layer for layer in context.layers if layer.index not in used]
    return bool(blocked(context)) or any(list(layer.parameters()) for layer in unused)
