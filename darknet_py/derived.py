"""Weights files made from others: Darknet's `partial` and `average`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch

from darknet_py import official
from darknet_py._utils.files import PathLike, explained
from darknet_py.errors import DarknetError
from darknet_py.formats.paths import output_path
from darknet_py.formats.weights import open_weights
from darknet_py.network import Network
from darknet_py.network.weights_io import count_floats
from darknet_py.transfer import load_for_training


def partial(network: Network, weights: PathLike, out: PathLike, layers: int, force: bool = False) -> None:
    """Save the first layers of a weights file as a backbone, with `seen` at 0.

    Args:
        network: The network that the weights are for. They are loaded into it.
        weights: A path or an official name.
        out: The file to write.
        layers: How many layers to keep.
        force: Whether to replace any file at `out`. Otherwise only a backbone of the same size is replaced.
    """
    out = output_path(out)
    source = official.weights_file(weights)
    if not 0 < layers <= len(network.layers):
        raise DarknetError(f"{network.config.path} has {len(network.layers)} layers, so {layers} cannot be kept.")
    floats = count_floats(network.context.layers[:layers])
    _check_destination(out, [source], may_replace=force or _is_backbone(out, floats), usage="WEIGHTS OUT N")
    fresh = load_for_training(network, source)
    if fresh and fresh[0] < layers:
        raise DarknetError(
            f"{source}: it has no weights that fit layer {fresh[0]} of {network.config.path}, so at most {fresh[0]} "
            f"layers can be kept, not {layers}."
        )
    network.save_weights(out, layers)


@torch.no_grad()
def average(network: Network, out: PathLike, weights: Sequence[PathLike], force: bool = False) -> None:
    """Save the mean of several weights files, batch norm's statistics included, with the header of the first.

    Args:
        network: The network that the weights are for. It holds the mean afterwards.
        out: The file to write.
        weights: Two or more full weights files, by path or official name.
        force: Whether to replace a file at `out`.
    """
    out = output_path(out)
    sources = [official.weights_file(path) for path in weights]
    _check_destination(out, sources, may_replace=force, usage="OUT WEIGHTS...")
    if len(sources) < 2:
        raise DarknetError("An average takes two weights files or more, after the name of the new one.")
    arrays = [array for array in network.state_dict().values() if array.is_floating_point()]
    sums = [torch.zeros_like(array) for array in arrays]
    for source in reversed(sources):  # the first is loaded last, so its header stays
        network.load_weights(source, whole=True)
        for total, array in zip(sums, arrays):
            total += array
    for total, array in zip(sums, arrays):
        array.copy_(total / len(sources))
    network.save_weights(out)


def _is_backbone(path: Path, floats: int) -> bool:
    """Whether this is a weights file of that many numbers whose `seen` is 0."""
    with suppress(DarknetError, OSError):
        if path.is_file():
            file = open_weights(path)
            return file.header.seen == 0 and file.size == file.size_with(floats)
    return False


def _check_destination(out: Path, sources: Sequence[Path], may_replace: bool, usage: str) -> None:
    """Refuse to write over a user's weights. The two commands take OUT in different places, so it is easily done."""
    with explained(out, "write it"):
        if not out.exists():
            return
        if out.is_dir():
            raise DarknetError(f"{out}: this is a folder. Name the new file.")
        if any(source.samefile(out) for source in sources):
            raise DarknetError(f"{out}: this is an input too. Give the new file another name.")
        if out.is_file() and not may_replace:
            raise DarknetError(f"{out} exists. The order is CFG {usage}; add --force if you mean to replace it.")
