"""Darknet's random geometry. Each kind picks a view of the image, which is then resampled once."""

import math
import random
from typing import NamedTuple

import cv2
import numpy as np

from darknet_py.boxes import to_centres, to_xyxy
from darknet_py.images.io import Size
from darknet_py.training.schedule import random_scale

GREY = (127.5,) * 3


class View(NamedTuple):
    """How far each edge moves inward, in shares of the image. A negative margin shows what lies outside it."""

    left: float
    top: float
    right: float
    bottom: float
    flip: bool = False

    def boxes(self, rows: np.ndarray) -> np.ndarray:
        """The (N, 4) corners of labels, relative to the view and cut to it."""
        extent = np.array([1 - self.left - self.right, 1 - self.top - self.bottom] * 2, np.float32)
        xyxy = ((to_xyxy(rows[:, 1:5]) - np.array(self[:2] * 2, np.float32)) / extent).clip(0, 1)
        if self.flip:
            xyxy[:, ::2] = 1 - xyxy[:, 2::-2]
        return xyxy

    def matrix(self, source: Size, size: Size, origin: Size = (0, 0)) -> np.ndarray:
        """From pixels of the view at `size`, counted from `origin`, to pixels of the image."""
        across = (1 - self.left - self.right) * source[0] / size[0] * (-1 if self.flip else 1)
        down = (1 - self.top - self.bottom) * source[1] / size[1]
        x = (1 - self.right if self.flip else self.left) * source[0] + (origin[0] + 0.5) * across - 0.5
        return np.array([[across, 0, x], [0, down, self.top * source[1] + (origin[1] + 0.5) * down - 0.5]])


def pasted(rng: random.Random, source: Size, size: Size, jitter: float) -> View:
    """pjreddie's: the whole image, with a jittered aspect, at a random place on the canvas."""
    width, height = (side * max(1 + rng.uniform(-jitter, jitter), 0.05) for side in source)
    aspect = width / height
    inner = (size[1] * aspect, size[1]) if aspect < 1 else (size[0], size[0] / aspect)
    slack = [1 - outer / used for outer, used in zip(size, inner)]
    left, top = (margin * rng.random() for margin in slack)
    return View(left, top, slack[0] - left, slack[1] - top)


def windowed(rng: random.Random, source: Size, size: Size, jitter: float, resize: float, letterbox: bool) -> View:
    """AlexeyAB's and YOLOv1's: each edge moves by itself, and the window is stretched to the network."""
    most = max(resize, 1 / resize)
    zooms = [rng.uniform((1 - most) / 2, 0 if resize < 1 else (1 - 1 / most) / 2) for _ in range(2)]
    excess = source[0] * size[1] / (source[1] * size[0]) if letterbox else 1
    bars = [(1 - max(1 / excess, 1)) / 2, (1 - max(excess, 1)) / 2]
    left, top, right, bottom = (rng.uniform(-jitter, jitter) + zoom + bar for zoom in zooms for bar in bars)
    return View(left, top, right, bottom) if max(left + right, top + bottom, left, top) < 0.99 else View(0, 0, 0, 0)


def turned(
    rng: random.Random, source: Size, size: Size, crop: int, aspect: float, angle: float, centres: bool, flip: bool
) -> np.ndarray:
    """A classifier's matrix: the short side becomes `crop` pixels, and a turned window is cut from that."""
    aspect = random_scale(rng, aspect)
    zoom = crop / min(source[1], source[0] * aspect)
    steps = np.array([aspect / zoom, 1 / zoom])
    slack = (source / steps - size) / 2
    shift = np.array([rng.uniform(-room, room) for room in (slack.clip(min=0) if centres else slack)])
    radians = math.radians(rng.uniform(-angle, angle))
    linear = np.array([[math.cos(radians), -math.sin(radians)], [math.sin(radians), math.cos(radians)]]) * steps
    linear *= (-1 if flip else 1, 1)
    return np.c_[linear, linear @ (shift - (np.array(size) - 1) / 2) + (np.array(source) - 1) / 2]


def warp(image: np.ndarray, matrix: np.ndarray, size: Size, outside: tuple[float, ...] | None) -> np.ndarray:
    """Resample. What lies beyond the image has the colour `outside`, or with None that of the nearest edge."""
    border = cv2.BORDER_REPLICATE if outside is None else cv2.BORDER_CONSTANT
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, size, flags=flags, borderMode=border, borderValue=outside or GREY)


def labelled(rows: np.ndarray, xyxy: np.ndarray, smallest: tuple[float, float]) -> np.ndarray:
    """Labels with their new corners. Boxes that became too small go, and whole-image labels stay as they were."""
    boxed = rows[:, 3:4] > 0
    moved = np.concatenate([rows[:, :1], to_centres(xyxy) * boxed], 1)
    return moved[(moved[:, 3:] >= smallest).all(1) | ~boxed[:, 0]]
