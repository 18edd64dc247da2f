"""Darknet's random geometry. Each kind picks a view of the image, which is then resampled once.

Sizes are (width, height): `source` is the image's and `size` the network's.
"""

import math
import random
from typing import NamedTuple

import cv2
import numpy as np

from darknet_py.boxes import to_centres, to_xyxy
from darknet_py.images.io import Size
from darknet_py.training.schedule import random_scale

GREY = (127.5, 127.5, 127.5)


class View(NamedTuple):
    """How far each edge moves inward, in shares of the image. A negative margin shows what lies outside it."""

    left: float = 0
    top: float = 0
    right: float = 0
    bottom: float = 0
    flip: bool = False

    @property
    def width(self) -> float:
        return 1 - self.left - self.right

    @property
    def height(self) -> float:
        return 1 - self.top - self.bottom

    def boxes(self, rows: np.ndarray) -> np.ndarray:
        """Return the (N, 4) corners of (N, 5) label rows, relative to the view and cut to it."""
        origin = np.array([self.left, self.top, self.left, self.top], np.float32)
        extent = np.array([self.width, self.height, self.width, self.height], np.float32)
        xyxy = ((to_xyxy(rows[:, 1:5]) - origin) / extent).clip(0, 1)
        if self.flip:
            xyxy[:, [0, 2]] = 1 - xyxy[:, [2, 0]]
        return xyxy

    def matrix(self, source: Size, size: Size, origin: Size = (0, 0)) -> np.ndarray:
        """Return the (2, 3) map from pixels of the view at `size`, counted from `origin`, to pixels of the image."""
        step_x = self.width * source[0] / size[0]
        step_y = self.height * source[1] / size[1]
        first_edge = self.left
        if self.flip:
            step_x = -step_x
            first_edge = 1 - self.right
        # The halves go between a pixel's edge and its centre.
        x = first_edge * source[0] + (origin[0] + 0.5) * step_x - 0.5
        y = self.top * source[1] + (origin[1] + 0.5) * step_y - 0.5
        return np.array([[step_x, 0, x], [0, step_y, y]])


def fitted_view(source: Size, size: Size, letterbox: bool) -> View:
    """Return the whole image: stretched, or centred between the bars that keep its shape."""
    excess_width = source[0] * size[1] / (source[1] * size[0]) if letterbox else 1
    bar_x = (1 - max(1 / excess_width, 1)) / 2
    bar_y = (1 - max(excess_width, 1)) / 2
    return View(bar_x, bar_y, bar_x, bar_y)


def random_paste(rng: random.Random, source: Size, size: Size, jitter: float) -> View:
    """Draw pjreddie's view: the whole image, with a jittered aspect, at a random place on the canvas."""
    width, height = (side * max(1 + rng.uniform(-jitter, jitter), 0.05) for side in source)
    aspect = width / height
    pasted = (size[1] * aspect, size[1]) if aspect < 1 else (size[0], size[0] / aspect)
    margins_x = 1 - size[0] / pasted[0]
    margins_y = 1 - size[1] / pasted[1]
    left = margins_x * rng.random()
    top = margins_y * rng.random()
    return View(left, top, margins_x - left, margins_y - top)


def random_window(rng: random.Random, source: Size, size: Size, jitter: float, resize: float, letterbox: bool) -> View:
    """Draw AlexeyAB's and YOLOv1's view: each edge moves by itself, and the window is stretched to the network."""
    most_zoom = max(resize, 1 / resize)
    outmost = (1 - most_zoom) / 2
    inmost = 0 if resize < 1 else (1 - 1 / most_zoom) / 2
    near_zoom = rng.uniform(outmost, inmost)  # of the left and top edges
    far_zoom = rng.uniform(outmost, inmost)
    bars = fitted_view(source, size, letterbox)
    left = rng.uniform(-jitter, jitter) + near_zoom + bars.left
    top = rng.uniform(-jitter, jitter) + near_zoom + bars.top
    right = rng.uniform(-jitter, jitter) + far_zoom + bars.right
    bottom = rng.uniform(-jitter, jitter) + far_zoom + bars.bottom
    shows_nothing = max(left + right, top + bottom, left, top) >= 0.99
    return View() if shows_nothing else View(left, top, right, bottom)


def random_rotated_crop(
    rng: random.Random, source: Size, size: Size, crop: int, aspect: float, angle: float, centres: bool, flip: bool
) -> np.ndarray:
    """Draw a classifier's (2, 3) matrix: the short side becomes `crop` pixels, and a rotated window is cut from that.

    With `centres`, a side that is then shorter than the window is centred in it.
    """
    aspect = random_scale(rng, aspect)
    zoom = crop / min(source[1], source[0] * aspect)
    steps = np.array([aspect / zoom, 1 / zoom])
    slack = (source / steps - size) / 2
    if centres:
        slack = slack.clip(min=0)
    shift = np.array([rng.uniform(-room, room) for room in slack])

    radians = math.radians(rng.uniform(-angle, angle))
    rotation = np.array([[math.cos(radians), -math.sin(radians)], [math.sin(radians), math.cos(radians)]])
    linear = rotation * steps
    if flip:
        linear[:, 0] *= -1
    window_centre = (np.array(size) - 1) / 2
    image_centre = (np.array(source) - 1) / 2
    return np.column_stack([linear, linear @ (shift - window_centre) + image_centre])


def warp(image: np.ndarray, matrix: np.ndarray, size: Size, outside: tuple[float, ...] | None) -> np.ndarray:
    """Resample. What lies beyond the image has the colour `outside`, or with None that of the nearest edge."""
    border = cv2.BORDER_REPLICATE if outside is None else cv2.BORDER_CONSTANT
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, size, flags=flags, borderMode=border, borderValue=outside or GREY)


def moved_labels(rows: np.ndarray, xyxy: np.ndarray, smallest: tuple[float, float]) -> np.ndarray:
    """Return label rows with new corners. Boxes that became too small go, and whole-image labels stay as they were."""
    whole_image = rows[:, 3] == 0
    boxes = to_centres(xyxy)
    boxes[whole_image] = 0
    large_enough = (boxes[:, 2:] >= smallest).all(1)
    return np.concatenate([rows[:, :1], boxes], 1)[large_enough | whole_image]
