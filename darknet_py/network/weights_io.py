"""Layers' arrays to and from a weights file."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from darknet_py._utils.files import PathLike
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.weights import Header, WeightsFile, write_weights
from darknet_py.layers import Layer
from darknet_py.layers.batchnorm import EPSILON, Normalised
from darknet_py.layers.convolutional import Convolutional
from darknet_py.notices import notice

CHUNK = 1 << 22  # floats that are checked at a time
IMAGE_CHANNELS = (1, 3)


def count_floats(layers: Sequence[Layer]) -> int:
    """Return how many numbers a weights file holds for these layers."""
    return sum(array.numel() for layer in layers for array in layer.stored())


def save(layers: Sequence[Layer], path: PathLike, header: Header) -> None:
    """Write the layers' arrays in float32, except those of layers with `dontsave`."""
    arrays = (array for layer in layers if not layer.options.dontsave for array in layer.stored(header.transposed))
    write_weights(path, header, (array.detach().float().cpu().numpy() for array in arrays))


@torch.no_grad()
def load(
    layers: Sequence[Layer], file: WeightsFile, cfg: PathLike, whole: bool, skip: Collection[int] = ()
) -> tuple[WeightsFile, list[int]]:
    """Fill the layers from the file, and the rest with starting values. On an error nothing is changed.

    Args:
        layers: All of a network's.
        file: It must end where a layer does.
        cfg: For messages.
        whole: The file must fill every layer.
        skip: The numbers of layers that the file leaves out.

    Returns:
        The file with the header width that fits, and the numbers of the layers that start fresh.
    """
    expected = [[] if layer.index in skip else _expected(layer, file.header.transposed) for layer in layers]
    ends = list(accumulate(sum(array.numel() for array in arrays) for arrays in expected))
    file = next((reading for reading in file.readings() if reading.floats in ends), file)
    _check_size(layers, file, ends, cfg, whole)

    covered = bisect_right(ends, file.floats)  # layers
    fresh = [
        layer.index
        for layer in layers
        if layer.stored() and (layer.index >= covered or layer.options.dontload or layer.index in skip)
    ]
    if whole and fresh:
        message = "dontload leaves this layer untrained. Remove the key to run the model."
        raise layers[fresh[0]].error(message, "dontload")
    starts = [0, *ends]
    _check_finite(file, starts[covered])
    for layer, arrays, start in zip(layers[:covered], expected, starts):
        if has_negative_variance(layer, arrays, file, start):
            raise DarknetError(
                f"{file.path}: read for {cfg}, layer {layer.index} has a negative variance, which training never "
                "gives. The file belongs to another cfg, or is damaged. Use the cfg that it was trained with."
            )

    if file.header_size != file.header.layout.size:
        message = (
            f"its header has {file.header_size} bytes, though its version stands for {file.header.layout.size}. It "
            f"fits {cfg} exactly that way, so it is loaded. Darknet may misread it."
        )
        notice(message, "header-width", Place(file.path))
    for layer in layers:
        if layer.index in fresh or layer.options.dontloadscales:
            layer.initialise()
    for arrays, start in zip(expected[:covered], starts):
        for array in arrays:
            array.copy_(torch.from_numpy(file.read(start, array.numel())).view(array.shape))
            start += array.numel()
    return file, fresh


def has_negative_variance(layer: Layer, arrays: Iterable[Tensor], file: WeightsFile, start: int) -> bool:
    """Return whether the layer would get a variance with no square root, if its `arrays` were read from `start` on.

    A file has no names or checksum, so this is the one sign that it is being misread.
    """
    for array in arrays:
        if isinstance(layer, Normalised) and array is layer.variance:
            return bool((file.read(start, array.numel()) <= -EPSILON).any())
        start += array.numel()
    return False


class WeightsSizeError(DarknetError):
    """A weights file whose size does not fit the cfg. Its text ends by pointing to `check`, and `finding` does not."""

    @property
    def finding(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        return f"{self.finding} `darknet-py check` can say whether another class count fits."


def image_convolution(layers: Sequence[Layer]) -> Convolutional | None:
    """Return the convolution whose filters have the image's channels, if the first weights are such a one's."""
    for layer in layers:
        if isinstance(layer, Convolutional):
            return layer if layer.options.groups == 1 else None
        if layer.stored() or layer.shape.channels != layer.context.net.channels:
            return None
    return None


def extra_floats(layers: Sequence[Layer], channels: int) -> int:
    """Return how many more numbers a file holds if it was trained on images with this many channels."""
    layer = image_convolution(layers)
    if layer is None:
        return 0
    return (channels - layer.context.net.channels) * layer.weight[:, 0].numel()


def _expected(layer: Layer, transposed: bool) -> list[Tensor]:
    """The arrays that a file holds for this layer."""
    if layer.options.dontload:
        return []
    skipped = layer.statistics() if layer.options.dontloadscales else []
    return [array for array in layer.stored(transposed) if not any(array is other for other in skipped)]


def _check_size(layers: Sequence[Layer], file: WeightsFile, ends: list[int], cfg: PathLike, whole: bool) -> None:
    """Refuse a file that does not end at one of `ends`, which count the floats up to each layer's last."""
    needed = file.size_with(ends[-1])
    if file.size == needed or (file.floats in ends and not whole):
        return
    ignores_arrays = any(len(_expected(layer, False)) < len(layer.stored()) for layer in layers)
    if file.size > needed and ignores_arrays:
        message = f"the last {file.size - needed:,} bytes are unused, since {cfg} has dontload keys."
        notice(message, "unused-weights", Place(file.path))
        return
    cause = _cause(layers, file, ends)
    raise WeightsSizeError(f"{file.path}: {cfg} needs {needed:,} bytes, but this file has {file.size:,}. {cause}")


def _cause(layers: Sequence[Layer], file: WeightsFile, ends: list[int]) -> str:
    """The likeliest reason why the file has the wrong size, and the remedy."""
    unfilled = bisect_right(ends, file.floats)  # the first such layer
    if file.floats in ends:
        return f"It ends before layer {unfilled}, as a backbone does: train it first, or use the full weights."
    channels = layers[0].context.net.channels
    for other in IMAGE_CHANNELS:
        if file.floats - extra_floats(layers, other) in ends:
            return f"Its size fits channels={other}, but the cfg has channels={channels}. Set channels={other} there."

    if file.floats > ends[-1]:
        cause = "It is too long: it belongs to another cfg or class count."
    else:
        cause = (
            f"It ends inside layer {unfilled}: it is cut short, or belongs to another cfg or class count. "
            "Download it again."
        )
    other_width = file.with_other_header_size()
    if other_width.floats in ends:
        cause += f" A header of {other_width.header_size} bytes would explain its size, but its bytes do not look so."
    if channels != 3:
        cause += f" Note that the cfg has channels={channels}, and most weights are for 3."
    return cause


def _check_finite(file: WeightsFile, floats: int) -> None:
    for start in range(0, floats, CHUNK):
        if not np.isfinite(file.read(start, min(CHUNK, floats - start))).all():
            raise DarknetError(
                f"{file.path}: it holds NaN or infinite weights, so training had diverged or the file is damaged. "
                "Use an earlier checkpoint."
            )
