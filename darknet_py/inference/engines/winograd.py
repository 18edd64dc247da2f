"""3×3 convolutions with fewer multiplications (Lavin and Gray, 2016), as gathers and matrix products.

A direct convolution already runs at the processor's float32 limit, so this is the one way to be faster in float32.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from darknet_py.layers.convolutional import Convolutional
from darknet_py.network import Network

POINTS = (0, 1, -1, 2, -0.5)  # where the polynomials are evaluated
FEWEST_CHANNELS = 128  # below it, the transforms cost what the products save
TILES = ((600, (4, 4)), (250, (3, 3)), (100, (2, 3)))  # a map's fewest pixels, and its tile's rows and columns
BLOCK = 64  # filters that lie together in memory, so that a product streams its weights without repacking them


def transforms(tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the Toom-Cook matrices for the inputs, the filters and the outputs of a one-dimensional tile."""

    def evaluation(terms: int) -> np.ndarray:
        """The matrix that evaluates a polynomial at `POINTS` and at infinity."""
        return np.vstack([np.vander(POINTS[: tile + 1], terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T


class Winograd(nn.Module):
    """Stands in for `Convolutional.linear` of a folded layer, for one image of the cfg's size.

    The output is cut into tiles. Each is computed from a patch of the input, which is one pixel wider on every side.
    """

    patches: Tensor  # for each place in a patch, and each tile: the number of the input pixel
    order: Tensor  # for each output pixel and block of filters: its row among the results
    input_transform: Tensor  # (places in a patch, places in a patch)
    output_transform: Tensor  # (places in a tile, places in a patch)

    def __init__(self, layer: Convolutional, tile: tuple[int, int]) -> None:
        super().__init__()
        self.shape = layer.shape
        self.channels = layer.input_shapes[0].channels
        self.bias = layer.bias
        filters, height, width = layer.shape
        blocks = filters // BLOCK

        # A two-dimensional transform is the Kronecker product of the vertical and the horizontal one.
        pairs = zip(transforms(tile[0]), transforms(tile[1]))
        input_transform, filter_transform, output_transform = (torch.tensor(np.kron(*pair)).float() for pair in pairs)
        self.register_buffer("input_transform", input_transform)
        self.register_buffer("output_transform", output_transform)
        taps = layer.weight.view(blocks, BLOCK, self.channels, 9).permute(3, 0, 2, 1).reshape(9, -1)
        weight = (filter_transform @ taps).view(-1, blocks, self.channels, BLOCK)
        self.weight = nn.Parameter(weight, requires_grad=False)

        tiles_down = math.ceil(height / tile[0])
        tiles_across = math.ceil(width / tile[1])
        pixels = torch.arange(height * width).view(height, width)
        margins = (1, tiles_across * tile[1] - width + 1, 1, tiles_down * tile[0] - height + 1)
        pixels = F.pad(pixels, margins, value=height * width)  # the pixel of zeros that `forward` appends
        patches = pixels.unfold(0, tile[0] + 2, tile[0]).unfold(1, tile[1] + 2, tile[1]).permute(2, 3, 0, 1)
        self.register_buffer("patches", patches.flatten().int())

        results_shape = (*tile, blocks, tiles_down, tiles_across)
        rows = torch.arange(math.prod(results_shape)).view(results_shape)
        order = rows.permute(3, 0, 4, 1, 2).flatten(2, 3).flatten(0, 1)[:height, :width]
        self.register_buffer("order", order.flatten().int())

    def forward(self, x: Tensor) -> Tensor:
        filters, height, width = self.shape
        places = len(self.input_transform)
        pixels = F.pad(x.permute(0, 2, 3, 1).reshape(-1, self.channels), (0, 0, 0, 1))
        patches = self.input_transform @ pixels.index_select(0, self.patches).view(places, -1)
        products = patches.view(places, 1, -1, self.channels) @ self.weight
        tiles = self.output_transform @ products.view(places, -1)
        y = tiles.view(-1, BLOCK).index_select(0, self.order).view(1, height, width, filters)
        return (y + self.bias).permute(0, 3, 1, 2)


def tile_for(layer: Convolutional) -> tuple[int, int] | None:
    """Larger tiles save more multiplications but have more weights, and on a small map reading those takes longest."""
    if layer.input_shapes[0].channels < FEWEST_CHANNELS:
        return None
    return next((tile for pixels, tile in TILES if layer.shape.height * layer.shape.width >= pixels), None)


def rewrite(network: Network) -> None:
    """Give a folded network's convolutions this algorithm where it is faster."""
    for layer in network.layers:
        if not isinstance(layer, Convolutional) or not _is_plain_3x3(layer) or layer.options.filters % BLOCK:
            continue
        tile = tile_for(layer)
        if tile:
            layer.winograd = Winograd(layer, tile)
            layer.linear = layer.winograd.forward  # type: ignore[method-assign]
            del layer.weight


def _is_plain_3x3(layer: Convolutional) -> bool:
    options = layer.options
    dense = options.spacing == 1 and options.groups == 1 and options.window_strides == (1, 1)
    return dense and options.size == 3 and options.margin == 1
