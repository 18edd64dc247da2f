"""Overlapping tiles of a large image, and joining what was found in them. Pure functions of arrays."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from numbers import Integral

import numpy as np

from darknet_py import boxes
from darknet_py.errors import DarknetError
from darknet_py.images.io import Size
from darknet_py.images.resize import SMALLEST_TILE, tile_height
from darknet_py.inference.postprocess import Boxes

OVERLAP = 0.12  # the least share of a tile that its neighbour covers too; little will do, as cut boxes are joined
USUAL_SHRINK = 1.55  # from a tile to the network; near that of training, where photos of 640 pixels become 416
MOST_TILES = 20_000
SEAM_MARGIN = 0.02  # of a tile: a box that ends this near to its edge may go on beyond it
SAME_OBJECT = 0.5  # the IoU of two windows' boxes, within the area that both windows see
FRAGMENT_WEIGHT = 0.8  # for the score of a cut box whose rest no window found


def check_tile(tile: bool | int) -> None:
    """Refuse a `tile` argument that is neither True, False nor a usable size."""
    if not isinstance(tile, bool) and not (isinstance(tile, Integral) and tile >= SMALLEST_TILE):
        raise DarknetError(f"tile is True, or a tile's width in pixels from {SMALLEST_TILE} up, not {tile!r}.")


def windows_of(size: Size, frame: Size, tile: bool | int) -> np.ndarray:
    """The parts of an image to run the network on.

    Args:
        size: The image's width and height.
        frame: The network's width and height. Tiles have its shape, as far as the image allows.
        tile: A tile's width in pixels, or True to choose one.

    Returns:
        (W, 4) left, top, right and bottom: first the whole image, then its tiles, unless one would hold it all.
    """
    width, height = size
    if tile is True:
        shrink_of_whole = max(width / frame[0], height / frame[1])
        shrink = np.clip(shrink_of_whole / 2, 1, USUAL_SHRINK)  # a modest image gets smaller tiles, to gain anything
        columns = _spans_of_about(width, shrink * frame[0])
        rows = _spans_of_about(height, shrink * frame[1])
    else:
        columns = _spans(width, tile)
        rows = _spans(height, tile_height(tile, frame))
    count = len(columns) * len(rows)
    if count > MOST_TILES:
        raise DarknetError(
            f"An image of {width}x{height} would have {count:,} tiles, and the limit is {MOST_TILES:,}. "
            "Give a larger tile size."
        )
    tiles = [(left, top, right, bottom) for top, bottom in rows for left, right in columns] if count > 1 else []
    return np.array([(0, 0, width, height), *tiles])


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    """The fewest evenly spread tiles of one side that cover an axis, as starts and ends."""
    if length <= side:
        return [(0, length)]
    count = math.ceil(_tiles_needed(length, side))
    starts = np.linspace(0, length - side, count).round().astype(int).tolist()
    return [(start, start + side) for start in starts]


def _tiles_needed(length: int, side: float) -> float:
    return (length / side - OVERLAP) / (1 - OVERLAP)


def _spans_of_about(length: int, side: float) -> list[tuple[int, int]]:
    """Tiles whose side is adjusted so that none is spent on more overlap than is needed."""
    count = max(round(_tiles_needed(length, side)), 1)
    exact_side = length / (count * (1 - OVERLAP) + OVERLAP)
    return _spans(length, math.floor(exact_side) + 1)


def join(found: Sequence[Boxes], windows: np.ndarray) -> Boxes:
    """Make one box of each object that several windows found, in whole or in part.

    Each edge of an object is the mean, weighted by score, over the windows that did not cut it there.

    Args:
        found: Each window's detections, in its own pixels.
        windows: As `windows_of` gives them.

    Returns:
        Detections in the image's pixels, best first. No score is above the best of its parts.
    """
    owner = np.repeat(np.arange(len(windows)), [len(part.xyxy) for part in found])
    xyxy, confidence, class_id = (np.concatenate(column) for column in zip(*found))
    xyxy = xyxy + windows[owner][:, [0, 1, 0, 1]]
    is_cut = _cut_edges(xyxy, windows[owner], windows[0])
    leaders, objects = np.unique(_group(xyxy, confidence, class_id, owner, windows), return_inverse=True)

    weights = confidence[:, None] * ~is_cut
    total_weights = np.zeros((len(leaders), 4))
    weighted_edges = np.zeros((len(leaders), 4))
    np.add.at(total_weights, objects, weights)
    np.add.at(weighted_edges, objects, weights * xyxy)
    outwards = np.array([-1, -1, 1, 1])
    farthest_edges = np.full((len(leaders), 4), -np.inf)
    np.maximum.at(farthest_edges, objects, xyxy * outwards)
    was_seen = total_weights > 0
    edges = np.where(was_seen, weighted_edges / total_weights.clip(min=boxes.TINY), farthest_edges * outwards)

    scores = confidence[leaders] * np.where(was_seen.all(1), 1, FRAGMENT_WEIGHT)
    order = np.argsort(-scores, kind="stable")
    return Boxes(edges[order].astype(np.float32), scores[order].astype(np.float32), class_id[leaders][order])


def _cut_edges(xyxy: np.ndarray, windows: np.ndarray, image: np.ndarray) -> np.ndarray:
    """An (N, 4) mask of the edges that lie at a seam of their box's own window. The image's border is no seam."""
    margins = SEAM_MARGIN * np.tile(windows[:, 2:] - windows[:, :2], 2)
    room = (xyxy - windows) * [1, 1, -1, -1]
    return (room < margins) & (windows != image)


def _group(
    xyxy: np.ndarray, confidence: np.ndarray, class_id: np.ndarray, owner: np.ndarray, windows: np.ndarray
) -> np.ndarray:
    """For each box, the row of the best box of its object. An object takes at most one box from each window."""
    pairs = np.concatenate([np.empty((2, 0), int), *_matching_pairs(xyxy, class_id, owner, windows)], axis=1)
    surest_first = np.argsort(-confidence[pairs].prod(0), kind="stable")
    leader = list(range(len(xyxy)))
    members = {row: {int(owner[row]): row} for row in np.unique(pairs).tolist()}  # each leader's rows, by window
    for first, second in pairs.T[surest_first].tolist():
        worse, better = sorted((leader[first], leader[second]), key=confidence.__getitem__)
        if members[better].keys().isdisjoint(members[worse]):
            for row in members[worse].values():
                leader[row] = better
            members[better] |= members.pop(worse)
    return np.array(leader, int)


def _matching_pairs(
    xyxy: np.ndarray, class_id: np.ndarray, owner: np.ndarray, windows: np.ndarray
) -> Iterator[np.ndarray]:
    """Chunks of (2, pairs) rows: boxes of one class from two windows, which agree within the area that both see.

    Neighbours in a crowd differ there, however close they are. The two parts of a cut object do not.
    """
    starts = np.searchsorted(owner, np.arange(len(windows) + 1))
    rows_of = [np.arange(start, end) for start, end in pairwise(starts)]
    occupied = np.unique(owner)
    for place, window in enumerate(occupied):
        later = occupied[place + 1 :]
        for neighbour in later[boxes.intersection(windows[later].T, windows[window, :, None]) > 0]:
            both = windows[[window, neighbour]]
            top_left = both[:, :2].max(0)
            bottom_right = both[:, 2:].min(0)
            rows = np.concatenate([rows_of[window], rows_of[neighbour]])
            shared = xyxy[rows].clip(np.tile(top_left, 2), np.tile(bottom_right, 2))
            is_there = boxes.area(shared.T) > 0
            rows = rows[is_there]
            if len(rows) > 1:
                for pairs in boxes.overlapping_pairs(shared[is_there], class_id[rows], SAME_OBJECT):
                    yield rows[pairs]
