"""Fitting images to a network as Darknet does, and mapping boxes back."""

from functools import lru_cache

import cv2
import numpy as np

from darknet_py.dialect import Fit
from darknet_py.images.io import Size

REMAP_SIDE = 32767  # OpenCV's limit


def in_channels(image: np.ndarray, channels: int) -> np.ndarray:
    """A BGR image as the (H, W, channels) that a network takes: RGB, or grey."""
    return np.atleast_3d(cv2.cvtColor(image, cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGR2GRAY))


@lru_cache(256)
def _taps(length: int, new_length: int) -> tuple[np.ndarray, np.ndarray]:
    """For each new pixel along an axis: the (2, N) old ones around it, and how near it is to the second."""
    positions = np.linspace(0, length - 1, new_length)
    before = positions.astype(int)
    return np.stack([before, np.minimum(before + 1, length - 1)]), (positions - before).astype(np.float32)


@lru_cache(4)
def _needed(size: Size, new_size: Size) -> np.ndarray:
    """The places of the pixels that a resize reads, which in a large photo are few."""
    return np.dstack(np.meshgrid(*(_taps(old, new)[0].ravel().astype(np.int16) for old, new in zip(size, new_size))))


def _blend_rows(pixels: np.ndarray, neighbours: np.ndarray, share: np.ndarray) -> np.ndarray:
    first, second = (pixels[rows].astype(np.float32, copy=False) for rows in neighbours)
    second -= first
    second *= share[:, None, None]
    first += second
    return first


def _warp(pixels: np.ndarray, size: Size) -> np.ndarray:
    across, down = ((old - 1) / max(new - 1, 1) for old, new in zip(pixels.shape[1::-1], size))
    matrix, flags = np.array([[across, 0, 0], [0, down, 0]]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


WARPS_EXACTLY = abs(_warp(np.eye(2, dtype=np.float32), (101, 2))[0, 1] - 0.99) < 1e-4


def resize(image: np.ndarray, size: Size, channels: int = 3) -> np.ndarray:
    """BGR bytes as (H, W, channels) floats from 0 to 255, by Darknet's resize.

    It is bilinear with the corner pixels aligned, and has no antialiasing. OpenCV's resize aligns otherwise, and the
    warps of OpenCV 4 round positions to 1/32 pixel, which is enough to move scores.
    """
    if WARPS_EXACTLY and image.size <= 40 * size[0] * size[1]:  # quicker, until converting every pixel costs more
        return np.atleast_3d(_warp(in_channels(image, channels).astype(np.float32), size))
    (rows, down), (columns, across) = _taps(image.shape[0], size[1]), _taps(image.shape[1], size[0])
    if image.size > 3 * rows.size * columns.size and max(*image.shape, rows.size, columns.size) < REMAP_SIDE:
        image = cv2.remap(image, _needed(image.shape[1::-1], size), None, cv2.INTER_NEAREST)
        rows, columns = (np.arange(taps.size).reshape(taps.shape) for taps in (rows, columns))
    # Whole rows are quick to gather, so the columns are turned into rows for their pass.
    narrowed = _blend_rows(in_channels(cv2.transpose(image), channels), columns, across)
    return _blend_rows(np.atleast_3d(cv2.transpose(narrowed)), rows, down)


def letterboxed_size(size: Size, frame: Size) -> Size:
    (width, height), (frame_width, frame_height) = size, frame
    if frame_width * height < frame_height * width:
        return frame_width, max(height * frame_width // width, 1)
    return max(width * frame_height // height, 1), frame_height


def fit_image(image: np.ndarray, fit: Fit, frame: Size, channels: int = 3) -> np.ndarray:
    """A BGR image as a network's (H, W, channels) input, but in floats from 0 to 255."""
    height, width = image.shape[:2]
    if fit == "letterbox":
        inner = letterboxed_size((width, height), frame)
        left, top = (frame[0] - inner[0]) // 2, (frame[1] - inner[1]) // 2
        canvas = np.full((frame[1], frame[0], channels), 127.5, np.float32)
        canvas[top : top + inner[1], left : left + inner[0]] = resize(image, inner, channels)
        return canvas
    if fit == "square":
        image = _middle(image, (min(width, height),) * 2)
    elif fit == "crop":
        image = _middle(image, (min(width, 8 * height), min(height, 8 * width)))  # a sliver would grow without bound
        side, short = max(frame), min(width, height)
        return _middle(resize(image, (image.shape[1] * side // short, image.shape[0] * side // short), channels), frame)
    return resize(image, frame, channels)


def _middle(image: np.ndarray, size: Size) -> np.ndarray:
    left, top = (image.shape[1] - size[0]) // 2, (image.shape[0] - size[1]) // 2
    return image[top : top + size[1], left : left + size[0]]


def unfit_terms(fit: Fit, size: Size, frame: Size) -> tuple[np.ndarray, np.ndarray]:
    """The scale and shift that take centre boxes, relative to the network's input, to the image's own pixels.

    As in Darknet, half of an odd letterbox margin is not rounded, though the image's place was.
    """
    inner = letterboxed_size(size, frame) if fit == "letterbox" else frame
    scale = [side * outer / used for side, outer, used in zip(size, frame, inner)]
    shift = [(side - scaled) / 2 for side, scaled in zip(size, scale)]
    return np.array(scale * 2, np.float32), np.array([*shift, 0, 0], np.float32)
