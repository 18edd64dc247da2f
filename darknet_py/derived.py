"""Weights files made from others: Darknet's `partial` and `average`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch

from darknet_py import official
from darknet_py._utils.files import PathLike, explained
from darknet_py.errors import DarknetError
from darknet_py.formats.weights import open_weights
from darknet_py.network import Network
from darknet_py.network.weights_io import count_floats
from darknet_py.transfer import load_for_training


def partial(network: Network, weights: PathLike, out: PathLike, layers: int, force: bool = False) -> None:
    """Save the first `layers` layers of `weights` as a backbone. Without `force`, only a like backbone is replaced."""
    source = official.weights_file(weights)
    if not 0 < layers <= len(network.layers):
        raise DarknetError(f"{network.config.path} has {len(network.layers)} layers, so {layers} cannot be kept.")
    _protect(out, [source], force or _is_backbone(out, count_floats(network.context.layers[:layers])), "WEIGHTS OUT N")
    if (fresh := load_for_training(network, source)) and fresh[0] < layers:
        raise DarknetError(
            f"{source}: it has no weights that fit layer {fresh[0]} of {network.config.path}, so at most {fresh[0]} "
            f"layers can be kept, not {layers}."
        )
    network.save_weights(out, layers)


@torch.no_grad()
def average(network: Network, out: PathLike, weights: Sequence[PathLike], force: bool = False) -> None:
    """Save the mean of full weights files, batch norm's statistics included, with the header of the first."""
    sources = [official.weights_file(path) for path in weights]
    _protect(out, sources, force, "OUT WEIGHTS...")
    if len(sources) < 2:
        raise DarknetError("An average takes two weights files or more, after the name of the new one.")
    arrays = [array for array in network.state_dict().values() if array.is_floating_point()]
    sums = [torch.zeros_like(array) for array in arrays]
    for source in reversed(sources):
        network.load_weights(source, whole=True)
        for total, array in zip(sums, arrays):
            total += array
    for total, array in zip(sums, arrays):
        array.copy_(total / len(sources))
    network.save_weights(out)


def _is_backbone(path: PathLike, floats: int) -> bool:
    with suppress(DarknetError, OSError):
        if Path(path).is_file():
            file = open_weights(path)
            return not file.header.seen and file.size == file.size_with(floats)
    return False


def _protect(out: PathLike, sources: Sequence[Path], replace: bool, order: str) -> None:
    """The two commands take OUT in different places, so a user's weights can easily end up there."""
    with explained(out, "write it"):
        if not Path(out).exists():
            return
        if Path(out).is_dir():
            raise DarknetError(f"{out}: this is a folder. Name the new file.")
        if any(source.samefile(out) for source in sources):
            raise DarknetError(f"{out}: this is an input too. Give the new file another name.")
        if Path(out).is_file() and not replace:
            raise DarknetError(f"{out} exists. The order is CFG {order}; add --force if you mean to replace it.")
