"""Fitting images to a network as Darknet does, and mapping boxes back."""

from functools import lru_cache

import cv2
import numpy as np

from darknet_py.dialect import Fit
from darknet_py.images.io import Size

REMAP_SIDE = 32767  # OpenCV's limit
SMALLEST_TILE = 32  # pixels
MOST_ASPECT = 8  # of what `crop` scales: a sliver would otherwise grow without bound


def in_channels(image: np.ndarray, channels: int) -> np.ndarray:
    """A BGR image as the (H, W, channels) that a network takes: RGB, or grey."""
    return np.atleast_3d(cv2.cvtColor(image, cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGR2GRAY))


@lru_cache(256)
def _taps(length: int, new_length: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of N new pixels along an axis: the (2, N) old ones around it, and the (N,) weight of the second."""
    positions = np.linspace(0, length - 1, new_length)
    before = positions.astype(int)
    after = np.minimum(before + 1, length - 1)
    return np.stack([before, after]), (positions - before).astype(np.float32)


@lru_cache(4)
def _pixels_read(size: Size, new_size: Size) -> np.ndarray:
    """A map for `cv2.remap` that gathers the pixels that a resize reads, which in a large photo are few."""
    columns, _ = _taps(size[0], new_size[0])
    rows, _ = _taps(size[1], new_size[1])
    return np.dstack(np.meshgrid(columns.ravel().astype(np.int16), rows.ravel().astype(np.int16)))


def _blend_rows(pixels: np.ndarray, neighbours: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Interpolate between pairs of rows, as `_taps` gives them. It works in place on the gathered copies."""
    first = pixels[neighbours[0]].astype(np.float32, copy=False)
    second = pixels[neighbours[1]].astype(np.float32, copy=False)
    second -= first
    second *= weights[:, None, None]
    first += second
    return first


def _warp(pixels: np.ndarray, size: Size) -> np.ndarray:
    """A bilinear resize with the corner pixels aligned, as an affine warp."""
    height, width = pixels.shape[:2]
    step_x = (width - 1) / max(size[0] - 1, 1)
    step_y = (height - 1) / max(size[1] - 1, 1)
    matrix = np.array([[step_x, 0, 0], [0, step_y, 0]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


# A pixel 1/100 of the way from 1 to 0 is 0.99, unless the warp rounds its position.
WARPS_EXACTLY = abs(_warp(np.eye(2, dtype=np.float32), (101, 2))[0, 1] - 0.99) < 1e-4


def resize(image: np.ndarray, size: Size, channels: int = 3) -> np.ndarray:
    """BGR bytes as (H, W, channels) floats from 0 to 255, by Darknet's resize.

    It is bilinear with the corner pixels aligned, and has no antialiasing. OpenCV's resize aligns otherwise, and the
    warps of OpenCV 4 round positions to 1/32 pixel, which is enough to move scores.
    """
    if WARPS_EXACTLY and image.size <= 40 * size[0] * size[1]:  # quicker, until converting every pixel costs more
        return np.atleast_3d(_warp(in_channels(image, channels).astype(np.float32), size))
    height, width = image.shape[:2]
    rows, row_weights = _taps(height, size[1])
    columns, column_weights = _taps(width, size[0])
    reads_few_pixels = image.size > 3 * rows.size * columns.size
    if reads_few_pixels and max(height, width, rows.size, columns.size) < REMAP_SIDE:
        image = cv2.remap(image, _pixels_read((width, height), size), None, cv2.INTER_NEAREST)
        rows = np.arange(rows.size).reshape(rows.shape)  # where those pixels now are
        columns = np.arange(columns.size).reshape(columns.shape)
    # Whole rows are quick to gather, so the columns are turned into rows for their pass.
    narrowed = _blend_rows(in_channels(cv2.transpose(image), channels), columns, column_weights)
    return _blend_rows(np.atleast_3d(cv2.transpose(narrowed)), rows, row_weights)


def letterboxed_size(size: Size, frame: Size) -> Size:
    """The largest size inside `frame` that keeps the image's shape, rounded down as in Darknet."""
    width, height = size
    frame_width, frame_height = frame
    if frame_width * height < frame_height * width:
        return frame_width, max(height * frame_width // width, 1)
    return max(width * frame_height // height, 1), frame_height


def _covered_size(fit: Fit, size: Size, frame: Size) -> Size:
    """How much of the frame a stretched or letterboxed image covers."""
    return letterboxed_size(size, frame) if fit == "letterbox" else frame


def tile_height(tile: int, frame: Size) -> int:
    """The height of a tile that is `tile` pixels wide and has the shape of `frame`, a network's input."""
    return max(round(tile * frame[1] / frame[0]), 1)


def fit_image(image: np.ndarray, fit: Fit, frame: Size, channels: int = 3) -> np.ndarray:
    """Fit an image to a network's input.

    Args:
        image: (H, W, 3) 8-bit BGR.
        fit: How to deal with an image of another shape than the frame.
        frame: The network's width and height.
        channels: 3 for RGB, or 1 for grey.

    Returns:
        (frame height, frame width, channels) float32 from 0 to 255, which the caller divides by 255.
    """
    height, width = image.shape[:2]
    short_side = min(width, height)
    if fit == "letterbox":
        inner = letterboxed_size((width, height), frame)
        canvas = np.full((frame[1], frame[0], channels), 127.5, np.float32)
        _middle(canvas, inner)[:] = resize(image, inner, channels)
        return canvas
    if fit == "square":
        return resize(_middle(image, (short_side, short_side)), frame, channels)
    if fit == "crop":
        width = min(width, MOST_ASPECT * short_side)
        height = min(height, MOST_ASPECT * short_side)
        scaled_size = (width * max(frame) // short_side, height * max(frame) // short_side)
        scaled = resize(_middle(image, (width, height)), scaled_size, channels)
        return _middle(scaled, frame)
    return resize(image, frame, channels)


@lru_cache(64)
def sampling(fit: Fit, size: Size, frame: Size) -> tuple[np.ndarray, np.ndarray]:
    """What `fit_image` reads to stretch or letterbox an image of that size, for a resize that is done elsewhere.

    Returns:
        For each row of the frame, and then for each column: the two of the image that it lies between, and their
        shares, which are both 0 in a margin. Each array is (height + width, 2).
    """
    inner = _covered_size(fit, size, frame)
    neighbours = []
    shares = []
    for axis in (1, 0):
        pairs, second_share = _taps(size[axis], inner[axis])
        before = (frame[axis] - inner[axis]) // 2
        margins = ((before, frame[axis] - inner[axis] - before), (0, 0))
        neighbours.append(np.pad(pairs.T.astype(np.int64), margins))
        shares.append(np.pad(np.stack([1 - second_share, second_share], 1), margins))
    return np.concatenate(neighbours), np.concatenate(shares)


def _middle(image: np.ndarray, size: Size) -> np.ndarray:
    """A view of the part of that size in the middle of an image."""
    width, height = size
    left = (image.shape[1] - width) // 2
    top = (image.shape[0] - height) // 2
    return image[top : top + height, left : left + width]


def unfit_terms(fit: Fit, size: Size, frame: Size) -> tuple[np.ndarray, np.ndarray]:
    """The (4,) scale and shift that take centre boxes, relative to the network's input, to the image's own pixels.

    As in Darknet, half of an odd letterbox margin is not rounded, though the image's place was.
    """
    inner = _covered_size(fit, size, frame)
    scale_x = size[0] * frame[0] / inner[0]
    scale_y = size[1] * frame[1] / inner[1]
    scale = np.array([scale_x, scale_y, scale_x, scale_y], np.float32)
    shift = np.array([(size[0] - scale_x) / 2, (size[1] - scale_y) / 2, 0, 0], np.float32)
    return scale, shift
