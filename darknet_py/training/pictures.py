"""The two pictures of a run: its chart, and its first batch."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from darknet_py._utils.files import atomic
from darknet_py.boxes import to_xyxy
from darknet_py.images.drawing import class_colour, draw_boxes
from darknet_py.training.data.loader import MiniBatch
from darknet_py.training.history import History

MOST_POINTS = 2000  # on a curve
MOST_TILES = 16
TILE_SIDE = 320
WHITE = (255, 255, 255)


def save_chart(history: History, path: Path, title: str, score_name: str, last_iteration: int) -> None:
    """Plot the loss, its running average and any scores."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import FormatStrFormatter, LogLocator

    iterations, losses, averages, *_, scores = history.table.T
    stride = math.ceil(len(history) / MOST_POINTS)
    figure = Figure((8, 4.5), dpi=110)
    axes = figure.add_axes((0.09, 0.11, 0.82, 0.81))
    axes.plot(iterations[::stride], losses[::stride], color="tab:blue", alpha=0.25, linewidth=0.7)
    axes.plot(iterations[::stride], averages[::stride], color="tab:blue")
    axes.set(xlabel="iteration", xlim=(iterations[0] - 1, max(last_iteration, iterations[-1])))
    axes.locator_params("x", integer=True)
    if (losses > 0).any():
        axes.set_yscale("log")
        axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=FormatStrFormatter("%g"))
        axes.minorticks_off()
    axes.set_ylabel("loss, and its running average", color="tab:blue")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.25)

    scored = ~np.isnan(scores)
    if scored.any():
        percentages = 100 * scores[scored]
        right = axes.twinx()
        right.plot(iterations[scored], percentages, "o-", color="tab:red", markersize=4, clip_on=False)
        right.set_ylim(0, 100)
        right.set_ylabel(f"{score_name} (%), best {percentages.max():.1f}", color="tab:red")
    with atomic(path, durable=False) as draft:
        figure.savefig(draft)


def draw_batch(batches: Sequence[MiniBatch], names: Sequence[str]) -> np.ndarray:
    """Return a BGR grid of the first images as the network gets them, with their truths."""
    singles = [single for batch in batches for single in batch.split(1)]
    tiles = [_draw_tile(single, names) for single in singles[:MOST_TILES]]
    columns = math.ceil(math.sqrt(len(tiles)))
    while len(tiles) % columns:
        tiles.append(np.full_like(tiles[0], 255))
    rows = [np.hstack(tiles[start : start + columns]) for start in range(0, len(tiles), columns)]
    return np.vstack(rows)


def _draw_tile(single: MiniBatch, names: Sequence[str]) -> np.ndarray:
    rgb = single.images(torch.device("cpu"))[0].expand(3, -1, -1)  # a grey image has one channel
    bgr = rgb.flip(0).permute(1, 2, 0).mul(255).round().byte().contiguous().numpy()
    zoom = TILE_SIDE / max(bgr.shape[:2])
    image = cv2.resize(bgr, None, fx=zoom, fy=zoom)
    height, width = image.shape[:2]

    boxes = single.truths[:, 2:6].numpy()
    xyxy = to_xyxy(boxes)
    xyxy[boxes[:, 2] == 0] = (0, 0, 1, 1)  # a whole-image label
    classes = single.truths[:, 1].int().tolist()
    colours = [class_colour(class_id) for class_id in classes]
    tile = draw_boxes(image, xyxy * (width, height, width, height), colours, _captions(classes, names))
    return cv2.copyMakeBorder(tile, 2, 2, 2, 2, cv2.BORDER_CONSTANT, value=WHITE)


def _captions(classes: Sequence[int], names: Sequence[str]) -> list[str]:
    """Name only the first box of each class, which is enough in a crowd."""
    captions = []
    for row, class_id in enumerate(classes):
        name = names[class_id] if class_id < len(names) else str(class_id)
        captions.append("" if class_id in classes[:row] else name)
    return captions
