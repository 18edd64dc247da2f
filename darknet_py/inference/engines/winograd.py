"""3×3 convolutions with fewer multiplications (Lavin and Gray, 2016), as gathers and matrix products.

A direct convolution already runs at the processor's float32 limit, so this is the one way to be faster in float32.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from darknet_py.layers.convolutional import Convolutional
from darknet_py.network import Network

POINTS = (0, 1, -1, 2, -0.5)
FEWEST_CHANNELS = 128  # below it, the transforms cost what the products save
TILES = ((600, (4, 4)), (250, (3, 3)), (100, (2, 3)))  # by the fewest pixels of a map
BLOCK = 64  # filters that lie together in memory, so that a product streams its weights without repacking them


def transforms(tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Toom-Cook matrices for inputs, filters and outputs: evaluation at `POINTS` and infinity, and its inverse."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[: tile + 1], terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T


class Winograd(nn.Module):
    """Stands in for `Convolutional.linear` of a folded layer, for one image of the cfg's size."""

    patches: Tensor
    order: Tensor
    to_tiles: Tensor
    from_tiles: Tensor

    def __init__(self, layer: Convolutional, tile: tuple[int, int]) -> None:
        super().__init__()
        (filters, height, width), channels = layer.shape, layer.input_shapes[0].channels
        self.shape, self.channels, self.bias = layer.shape, channels, layer.bias
        inputs, kernel, outputs = (torch.tensor(np.kron(*pair)).float() for pair in zip(*map(transforms, tile)))
        weight = layer.weight.view(filters // BLOCK, BLOCK, channels, 9).permute(3, 0, 2, 1).reshape(9, -1)
        self.weight = nn.Parameter((kernel @ weight).view(len(kernel), -1, channels, BLOCK), requires_grad=False)

        # Pixel numbers for each place in each tile. The one past the last stands for the padding.
        down, across = -(-height // tile[0]), -(-width // tile[1])
        pixels = torch.arange(height * width).view(height, width)
        pixels = F.pad(pixels, (1, across * tile[1] - width + 1, 1, down * tile[0] - height + 1), value=height * width)
        patches = pixels.unfold(0, tile[0] + 2, tile[0]).unfold(1, tile[1] + 2, tile[1]).permute(2, 3, 0, 1)
        blocks = torch.arange(down * across * len(outputs) * filters // BLOCK).view(*tile, -1, down, across)
        order = blocks.permute(3, 0, 4, 1, 2).flatten(2, 3).flatten(0, 1)[:height, :width]
        tables = {
            "patches": patches.flatten().int(),
            "order": order.flatten().int(),
            "to_tiles": inputs,
            "from_tiles": outputs,
        }
        for name, table in tables.items():
            self.register_buffer(name, table)

    def forward(self, x: Tensor) -> Tensor:
        (filters, height, width), places = self.shape, len(self.to_tiles)
        pixels = F.pad(x.permute(0, 2, 3, 1).reshape(-1, self.channels), (0, 0, 0, 1))
        tiles = self.to_tiles @ pixels.index_select(0, self.patches).view(places, -1)
        products = tiles.view(places, 1, -1, self.channels) @ self.weight
        y = (self.from_tiles @ products.view(places, -1)).view(-1, BLOCK).index_select(0, self.order)
        return (y.view(1, height, width, filters) + self.bias).permute(0, 3, 1, 2)


def tile_for(layer: Convolutional) -> tuple[int, int] | None:
    """Larger tiles save more multiplications but have more weights, and on a small map reading those takes longest."""
    if layer.input_shapes[0].channels < FEWEST_CHANNELS:
        return None
    return next((tile for pixels, tile in TILES if layer.shape.height * layer.shape.width >= pixels), None)


def rewrite(network: Network) -> None:
    """Give a folded network's convolutions this algorithm where it is faster."""
    for layer in network.layers:
        if isinstance(layer, Convolutional):
            o = layer.options
            plain = (o.size, o.margin, o.spacing, o.groups, *o.window_strides) == (3, 1, 1, 1, 1, 1)
            if plain and o.filters % BLOCK == 0 and (tile := tile_for(layer)):
                layer.winograd = Winograd(layer, tile)
                layer.linear = layer.winograd.forward  # type: ignore[method-assign]
                del layer.weight
