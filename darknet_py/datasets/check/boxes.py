"""Advice on a detector's boxes: their classes' names, their sizes and the anchors."""

from collections.abc import Mapping

import numpy as np

from darknet_py.datasets import anchors
from darknet_py.datasets.check.findings import Findings
from darknet_py.datasets.check.images import Picture
from darknet_py.datasets.samples import Samples, has_box
from darknet_py.datasets.trainable import place_of
from darknet_py.errors import Place
from darknet_py.formats.data import Data
from darknet_py.formats.labels import find_labels, read_labels
from darknet_py.heads.anchored import AnchoredHead
from darknet_py.network import Network
from darknet_py.notices import notice

SMALLEST_PIXELS = 4
# Tiles are suggested if this share of the boxes have a side under so many pixels, because their images shrink so much.
TILE_SHARE = 0.2
TILE_PIXELS = 12
TILE_SHRINK = 2.5
ANCHOR_MARGIN = 0.1  # of average IoU, below that of anchors made for the boxes


def check_named(data: Data, key: str, network: Network, samples: Samples, named_classes: int) -> None:
    """Give a notice for each label whose class the network has, but the names file lacks."""
    if not named_classes or (key == "valid" and data.map):
        return
    for index, path in enumerate(samples.paths):
        classes = samples.labels(index)[:, 0]
        unnamed = (named_classes <= classes) & (classes < network.classes)
        for row, place in _places(path, unnamed):
            message = f"class {classes[row]:g} has no name, so it is never reported or scored. Add it to {data.names}."
            notice(message, "unnamed-class", place)


def _input_pixels(network: Network, rows: np.ndarray, picture: Picture) -> np.ndarray:
    """The (N, 2) widths and heights of an image's labels, in pixels of the network's input."""
    input_size = anchors.input_size(network)
    scale = anchors.input_scale(picture.info.size, network.training_fit, input_size, network.options.tile)
    return rows[:, 3:] * scale * input_size


def suggest_tiles(network: Network, samples: Samples, pictures: Mapping[str, Picture]) -> bool:
    """Give one notice if many boxes are tiny only because their images are large. Returns whether it did."""
    if network.options.tile:
        return False
    input_size = anchors.input_size(network)
    total = 0
    tiny = 0
    for index, path in enumerate(samples.paths):
        if path not in pictures:
            continue
        rows = samples.labels(index)
        rows = rows[has_box(rows)]
        total += len(rows)
        if np.divide(pictures[path].info.size, input_size).max() >= TILE_SHRINK:
            tiny += int((_input_pixels(network, rows, pictures[path]).min(1) < TILE_PIXELS).sum())
    if tiny <= TILE_SHARE * total:
        return False
    message = (
        f"{tiny:,} of {total:,} training boxes shrink to under {TILE_PIXELS} pixels in the {input_size[0]} x "
        f"{input_size[1]} input, which is too small to find well. Train on tiles: run `darknet-py new` with --tile, "
        "or set `tile` in [net] to a tile's width in pixels."
    )
    notice(message, "needs-tiles", Place(network.config.path))
    return True


def check_sizes(network: Network, samples: Samples, pictures: Mapping[str, Picture]) -> None:
    """Give a notice for each box that is too small to learn at the network's input size."""
    input_size = anchors.input_size(network)
    for index, path in enumerate(samples.paths):
        if path not in pictures:
            continue
        rows = samples.labels(index)
        pixels = _input_pixels(network, rows, pictures[path])
        too_small = has_box(rows) & (pixels.min(1) < SMALLEST_PIXELS)
        for row, place in _places(path, too_small):
            message = (
                f"this box is too small to learn: {pixels[row, 0]:.1f} x {pixels[row, 1]:.1f} pixels "
                f"of the {input_size[0]} x {input_size[1]} input. Raise width and height, or remove it."
            )
            notice(message, "small-box", place)


def _places(image: str, mask: np.ndarray) -> list[tuple[int, Place]]:
    """The index and line of each masked row of an image. Samples keep no lines, so its file is read again."""
    file = find_labels(image) if mask.any() else None
    if not file:
        return []
    places = read_labels(file, report=lambda _: None).places  # its errors are already told
    return [(row, places[row]) for row in np.flatnonzero(mask).tolist()]


def check_anchors(network: Network, samples: Samples, pictures: Mapping[str, Picture], findings: Findings) -> None:
    """Say how well the cfg's anchors fit the boxes, with a notice if k-means finds much better ones."""
    heads = [head for head in network.heads if isinstance(head, AnchoredHead)]
    kept = [index for index, path in enumerate(samples.paths) if path in pictures]
    paths = [samples.paths[index] for index in kept]
    labels = [samples.labels(index) for index in kept]
    readable = Samples.of(paths, labels, samples.weights[kept].tolist())
    if not heads or not has_box(readable.rows).any():
        return

    sizes = anchors.box_sizes(readable, network.training_fit, anchors.input_size(network), network.options.tile)
    present = anchors.present_anchors(network)
    clustered = anchors.cluster(sizes, min(len(present), anchors.MOST_ANCHORS))
    present_iou = anchors.average_iou(sizes, present)
    possible_iou = anchors.average_iou(sizes, clustered)
    findings.facts.append(f"anchors: average IoU {present_iou:.2f} with the training boxes")
    if present_iou < possible_iou - ANCHOR_MARGIN:
        message = (
            f"the anchors fit the boxes badly: their average IoU is {present_iou:.2f}, and "
            f"`darknet-py detector calc_anchors DATA CFG` finds some with {possible_iou:.2f}."
        )
        notice(message, "poor-anchors", place_of(heads[-1].section, "anchors"))
