"""Training on tiles, for a cfg with `tile`: the network learns objects at the scale at which it will see them."""

import random

import numpy as np

from darknet_py import boxes
from darknet_py.images.io import Size

WHOLE_SHARE = 0.1  # of the samples, since tiled detection runs the whole image too
ANYWHERE_SHARE = 0.2  # of the tiles; the rest hold an object, or sparse ones would hardly be seen
LEAST_VISIBLE = 0.25  # the share of its area that a cut box needs, to stay a label


def random_tile(rng: random.Random, image: np.ndarray, rows: np.ndarray, size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Cut a random tile out of a labelled image, or now and then leave it whole.

    Args:
        rng: The source of random numbers.
        image: (H, W, 3).
        rows: (N, 5) class, centre x, centre y, width and height, relative to the image.
        size: The tile's width and height, as far as the image has them.

    Returns:
        A view of the image, and the labels that it shows, relative to it.
    """
    has_whole_image_label = (rows[:, 3] == 0).any()  # which would be untrue of a tile
    if has_whole_image_label or rng.random() < WHOLE_SHARE:
        return image, rows
    image_size = np.array([image.shape[1], image.shape[0]])
    tile_size = np.minimum(size, image_size)
    if len(rows) and rng.random() >= ANYWHERE_SHARE:
        point = rows[rng.randrange(len(rows)), 1:3]
    else:
        point = np.array([rng.random(), rng.random()])
    place_in_tile = np.array([rng.random(), rng.random()])
    start = (point * image_size - place_in_tile * tile_size).clip(0, image_size - tile_size).astype(int)

    in_pixels = boxes.to_xyxy(rows[:, 1:]) * np.tile(image_size, 2)
    in_tile = (in_pixels - np.tile(start, 2)) / np.tile(tile_size, 2)
    visible = in_tile.clip(0, 1)
    stays = boxes.area(visible.T) >= LEAST_VISIBLE * boxes.area(in_tile.T).clip(max=1)  # one may outgrow the tile
    labels = np.column_stack([rows[:, 0], boxes.to_centres(visible)]).astype(rows.dtype)
    left, top = start
    right, bottom = start + tile_size
    return image[top:bottom, left:right], labels[stays]
