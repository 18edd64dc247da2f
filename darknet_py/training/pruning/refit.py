"""Refit a pruned network's convolutions by least squares, so that fine-tuning starts near the original.

In order, each learns to give the original's output from the inputs that it has left (He et al., 2017).
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack

import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py.layers.batchnorm import EPSILON
from darknet_py.layers.convolutional import Convolutional
from darknet_py.network import Network
from darknet_py.training.pruning.channels import ChannelMap

PIXELS = 20_000  # of a layer's output that are fitted, over all images
RIDGE = 0.1  # draws the weights to the original's, as strongly as this many pixels for each unknown


@torch.no_grad()
def refit(
    smaller: Network, original: Network, channels: ChannelMap, removed: set[int], images: Sequence[Tensor]
) -> None:
    """Change the weights of `smaller`, which is `original` without the `removed` units. Both are in eval mode.

    `images` are batches of (N, C, H, W) training images. The smaller network runs on all of them at once.
    """
    pixels_per_image = PIXELS // sum(map(len, images))
    generator = torch.Generator().manual_seed(0)
    places: dict[int, Tensor] = {}  # for each layer, the pixels of its output that are fitted
    targets = defaultdict(list)

    def record(layer: Convolutional, inputs: tuple[Tensor, ...]) -> None:
        weight, bias = layer.with_normalisation(layer.weight)
        kept = channels.kept(layer.index, removed)
        patches = _patches(layer, inputs[0], places[layer.index])
        targets[layer.index].append(F.linear(patches, weight[kept].flatten(1), bias[kept]))

    def solve(layer: Convolutional, inputs: tuple[Tensor, ...]) -> None:
        _fit(layer, _patches(layer, inputs[0], places[layer.index]), torch.cat(targets.pop(layer.index)))

    with ExitStack() as hooks:
        has_changed = False
        for old, new in zip(original.context.layers, smaller.context.layers):
            has_changed |= old.input_shapes != new.input_shapes
            if has_changed and _can_refit(old, original):
                places[old.index] = torch.randperm(old.shape.height * old.shape.width, generator=generator)
                places[old.index] = places[old.index][:pixels_per_image]
                hooks.enter_context(old.register_forward_pre_hook(record))
                hooks.enter_context(new.register_forward_pre_hook(solve))
        for batch in images:
            original(batch)
        smaller(torch.cat(list(images)))


def _can_refit(layer: object, network: Network) -> bool:
    if type(layer) is not Convolutional or layer.options.groups > 1 or layer.options.antialiasing:
        return False
    users = [other for other in network.context.layers if getattr(other, "weight", None) is layer.weight]
    return len(users) == 1


def _patches(layer: Convolutional, x: Tensor, places: Tensor) -> Tensor:
    """Return the (N * places, C * size * size) inputs behind those pixels of each image's output."""
    options = layer.options
    down, across = options.strides
    margin = options.margin * options.spacing
    offsets = torch.arange(options.size) * options.spacing - margin
    rows = (places // layer.shape.width * down)[:, None, None] + offsets[:, None]
    columns = (places % layer.shape.width * across)[:, None, None] + offsets
    height, width = x.shape[2:]
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    windows = x.permute(0, 2, 3, 1)[:, rows.clamp(0, height - 1), columns.clamp(0, width - 1)] * is_inside[..., None]
    return windows.permute(0, 1, 4, 2, 3).flatten(2).flatten(0, 1)


def _fit(layer: Convolutional, patches: Tensor, targets: Tensor) -> None:
    """Set the layer so that, before its activation, it gives (P, filters) `targets` for (P, inputs) `patches`."""
    mean_patch = patches.mean(0)
    mean_target = targets.mean(0)
    centred = patches - mean_patch
    start = layer.with_normalisation(layer.weight)[0].flatten(1)
    errors = targets - mean_target - centred @ start.T
    gram = (centred.T @ centred).double()
    gram.diagonal().add_(RIDGE * gram.trace() / len(patches) + EPSILON)
    weight = start + torch.linalg.solve(gram, (centred.T @ errors).double()).T.float()

    if layer.scale is None:
        layer.weight.copy_(weight.view_as(layer.weight))
        layer.bias.copy_(mean_target - weight @ mean_patch)
        return
    # Under batch norm a filter's length changes only how fast it learns, so all get the layer's usual one.
    usual_length = layer.weight.flatten(1).norm(dim=1).mean()
    gain = weight.norm(dim=1).clamp(min=1e-12) / usual_length.clamp(min=1e-12)
    weight /= gain[:, None]
    layer.weight.copy_(weight.view_as(layer.weight))
    layer.mean.copy_(weight @ mean_patch)
    layer.variance.copy_((centred @ weight.T).square().mean(0))
    layer.scale.copy_(gain * (layer.variance + EPSILON).sqrt())
    layer.bias.copy_(mean_target)
