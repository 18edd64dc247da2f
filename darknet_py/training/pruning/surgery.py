"""A copy of a network without some of its channels."""

from pathlib import Path

import torch
from torch import Tensor

from darknet_py.formats.cfg import parse
from darknet_py.layers import Layer
from darknet_py.layers.batchnorm import BatchNorm
from darknet_py.layers.convolutional import Convolutional
from darknet_py.layers.joins import Shortcut
from darknet_py.network import Network
from darknet_py.training.pruning.channels import ChannelMap, is_depthwise


@torch.no_grad()
def without(network: Network, channels: ChannelMap, removed: set[int]) -> Network:
    """Return a smaller network in eval mode, with the weights of the channels that are left and a cfg of its own.

    Args:
        network: The original, which is not changed. Its overrides are written into the new cfg.
        channels: Its units.
        removed: Those to leave out.
    """
    layers = network.context.layers
    kept = {index: channels.kept(index, removed) for index in channels.units}
    changes = _settled_keys(network)
    for layer in layers:
        if isinstance(layer, Convolutional) and len(kept[layer.index]) < layer.options.filters:
            changes[f"{layer.index}.filters"] = len(kept[layer.index])
            if is_depthwise(layer):
                changes[f"{layer.index}.groups"] = len(kept[layer.sources[0]])

    config = network.config
    smaller = Network(parse(config.edited(changes), config.path), network.dialect.name)
    for old, new in zip(layers, smaller.context.layers):
        inputs = kept[old.sources[0]]
        outputs = kept[old.index]
        new.load_state_dict({name: _cut(old, name, array, inputs, outputs) for name, array in old.state_dict().items()})
    smaller.header = network.header
    smaller.trained_fit = network.trained_fit
    return smaller.eval()


def _settled_keys(network: Network) -> dict[str, object]:
    """The keys that let the cfg's text stand alone, in any folder: its overrides, and the full paths of its files."""
    keys: dict[str, object] = {}
    options = [network.options, *(layer.options for layer in network.context.layers)]
    for index, (section, values) in enumerate(zip(network.config.sections, options), -1):
        for key, entry in section.entries.items():
            target = f"net.{key}" if index < 0 else f"{index}.{key}"
            value = getattr(values, key, None)
            if isinstance(value, Path):
                keys[target] = value.resolve()
            elif entry.is_override:
                keys[target] = entry.value
    return keys


def _cut(layer: Layer, name: str, array: Tensor, inputs: list[int], outputs: list[int]) -> Tensor:
    """The part of one of a layer's arrays that belongs to these input and output channels."""
    if isinstance(layer, Convolutional) and name == "weight" and not is_depthwise(layer):
        groups = layer.options.groups
        columns = torch.tensor(inputs).view(groups, -1) % array.shape[1]  # within each group
        rows = torch.tensor(outputs).view(groups, -1)
        return array[rows[:, :, None], columns[:, None, :]].flatten(0, 1)
    if len(outputs) == layer.shape.channels:
        return array
    if isinstance(layer, Convolutional | BatchNorm):
        return array[outputs]
    if isinstance(layer, Shortcut) and layer.options.weights_type == "per_channel":
        return array[:, outputs]
    return array
