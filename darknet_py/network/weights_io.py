"""Layers' arrays to and from a weights file."""

from collections.abc import Sequence

import torch
from torch import Tensor

from darknet_py._utils.files import PathLike
from darknet_py.errors import DarknetError
from darknet_py.formats.weights import Header, WeightsFile, write_weights
from darknet_py.layers import Layer
from darknet_py.notices import notice


def _expected(layer: Layer, transposed: bool) -> list[Tensor]:
    """The arrays that a file holds for this layer."""
    if layer.options.dontload:
        return []
    skipped = layer.statistics() if layer.options.dontloadscales else []
    return [array for array in layer.stored(transposed) if not any(array is other for other in skipped)]


def count_floats(layers: Sequence[Layer]) -> int:
    return sum(array.numel() for layer in layers for array in layer.stored())


@torch.no_grad()
def load(layers: Sequence[Layer], file: WeightsFile, cfg: PathLike, whole: bool) -> list[int]:
    """Fill the layers from the file, and the rest with starting values. Returns the numbers of those fresh layers.

    The file must end on a layer boundary, and with `whole` after the last layer. On an error nothing is changed.
    """
    plan = [_expected(layer, file.header.transposed) for layer in layers]
    ends = torch.tensor([sum(array.numel() for array in arrays) for arrays in plan]).cumsum(0).tolist()
    sizes, skips = [file.size_with(end) for end in ends], ends[-1] < count_floats(layers)
    fresh = [
        layer.index
        for layer, size in zip(layers, sizes)
        if layer.stored() and (size > file.size or layer.options.dontload)
    ]
    if file.size > sizes[-1] and skips:
        notice(f"{file.path}: the last {file.size - sizes[-1]:,} bytes are unused, since {cfg} has dontload keys.")
    elif file.size not in sizes or (whole and file.size != sizes[-1]):
        raise DarknetError(
            f"{file.path}: {cfg} needs {sizes[-1]:,} bytes, but this file has {file.size:,}. " + _cause(file, sizes)
        )
    if whole and fresh:
        raise layers[fresh[0]].error(
            "dontload leaves this layer untrained. Remove the key to run the model.", "dontload"
        )

    loaded = [(layer, arrays, end) for layer, arrays, end, size in zip(layers, plan, ends, sizes) if size <= file.size]
    for start in range(0, loaded[-1][2] if loaded else 0, 1 << 22):
        if not torch.from_numpy(file.read(start, min(1 << 22, loaded[-1][2] - start))).isfinite().all():
            raise DarknetError(
                f"{file.path}: it holds NaN or infinite weights, so training had diverged or the file is damaged. "
                "Use an earlier checkpoint."
            )
    for index in sorted({*fresh, *(layer.index for layer in layers if layer.options.dontloadscales)}):
        layers[index].initialise()
    start = 0
    for array in (array for _, arrays, _ in loaded for array in arrays):
        array.copy_(torch.from_numpy(file.read(start, array.numel())).view(array.shape))
        start += array.numel()
    if odd := next((layer for layer, _, _ in loaded if any((v < 0).any() for v in layer.statistics()[2:])), None):
        notice(f"{file.path}: layer {odd.index} has a negative variance, so this is likely another network's file.")
    return fresh


def _cause(file: WeightsFile, sizes: list[int]) -> str:
    if file.size > sizes[-1]:
        return "It is too long: it belongs to another cfg or class count. `darknet-py check` can say which."
    layer = next(index for index, size in enumerate(sizes) if size > file.size)
    if file.size in sizes:
        return f"It ends before layer {layer}, as a backbone does: train it first, or use the full weights."
    return (
        f"It ends inside layer {layer}: it is cut short, or belongs to another cfg or class count. "
        "Download it again, or run `darknet-py check`."
    )


def save(layers: Sequence[Layer], path: PathLike, header: Header) -> None:
    arrays = (array for layer in layers if not layer.options.dontsave for array in layer.stored(header.transposed))
    write_weights(path, header, (array.detach().float().cpu().numpy() for array in arrays))
