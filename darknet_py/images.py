"""Reading images, and fitting them to a network as Darknet does."""

import io
import os
import warnings
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from darknet_py import limits
from darknet_py.dialect import Fit
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike, atomic, read_bytes

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".pnm"}
Size = tuple[int, int]  # width, height
REMAP_SIDE = 32767  # OpenCV's limit
TIFF_WIDTH, TIFF_HEIGHT, EXIF_ORIENTATION = 256, 257, 274


class ImageInfo(NamedTuple):
    size: Size  # upright
    orientation: int  # EXIF's, from 1 to 8: above 1, the stored pixels lie otherwise


def image_info(path: PathLike, data: bytes | None = None) -> ImageInfo:
    """What the file's header says, without decoding any pixel."""
    from PIL import Image

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(path if data is None else io.BytesIO(data)) as image:
                # PNG's own getexif decodes the whole image to look behind it.
                size, turn = image.size, Image.Image.getexif(image).get(EXIF_ORIENTATION, 1)
                if tags := getattr(image, "tag_v2", None):  # some Pillows turn a TIFF's size already
                    size = tags[TIFF_WIDTH], tags[TIFF_HEIGHT]
    except Image.DecompressionBombError:
        raise DarknetError(f"{path}: this image is over the limit of {limits.PIXELS:,} pixels.") from None
    except Exception as error:  # each of Pillow's formats fails in ways of its own
        raise _unreadable(path, getattr(error, "strerror", None)) from None
    if size[0] * size[1] > limits.PIXELS:
        raise DarknetError(f"{path}: this image is over the limit of {limits.PIXELS:,} pixels.")
    return ImageInfo((size[1], size[0]) if turn in (5, 6, 7, 8) else size, turn if turn in range(2, 9) else 1)


def _unreadable(path: PathLike, reason: str | None = None) -> DarknetError:
    return DarknetError(
        f"{path}: {reason or 'this is not a whole image in a format that we read'}. Replace or remove it."
    )


def read_image(path: PathLike) -> np.ndarray:
    """Upright 8-bit BGR, whatever the file's depth, channels or suffix."""
    data = read_bytes(path, limits.IMAGE_BYTES)
    image_info(path, data)
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:  # a side of over a million pixels, or too little memory
        raise _unreadable(path, "OpenCV cannot decode an image of this size") from None
    if image is None:
        raise _unreadable(path)
    return image


def write_image(path: PathLike, image: np.ndarray) -> None:
    """Write a BGR image in the format that its suffix names."""
    suffix = Path(path).suffix.lower()
    if not cv2.haveImageWriter(f"image{suffix}"):
        raise DarknetError(f"{path}: end the name in .jpg, .png or another picture format.")
    try:
        encoded, data = cv2.imencode(suffix, image)
    except cv2.error:
        encoded = False
    if not encoded:
        raise DarknetError(f"{path}: that format cannot hold this picture. End the name in .png.")
    with atomic(path, durable=False) as draft:
        draft.write_bytes(data.tobytes())


def as_image(source: Any) -> np.ndarray:
    """8-bit BGR from a path, a PIL image, or an array as OpenCV gives: grey, BGR or BGRA, in 8 or 16 bits."""
    if isinstance(source, str | os.PathLike):
        return read_image(source)
    if hasattr(source, "getexif"):
        source = _pixels_of(source)
    if not isinstance(source, np.ndarray):
        raise DarknetError(f"An image is a path, an array or a PIL image, not {type(source).__name__}.")
    if source.dtype.kind != "u" or source.itemsize > 2:
        raise DarknetError(f"An image array holds uint8 from 0 to 255, as OpenCV gives, not {source.dtype}.")
    if source.ndim not in (2, 3) or not source.size or source.shape[2:] not in ((), (1,), (3,), (4,)):
        raise DarknetError(f"An image array has the shape (height, width, 3), not {source.shape}.")
    image = np.atleast_3d(source if source.itemsize == 1 else (source >> 8).astype(np.uint8))
    return np.ascontiguousarray(image[..., :3] if image.shape[2] > 1 else image.repeat(3, 2))


def _pixels_of(picture: Any) -> np.ndarray:
    from PIL import ImageOps

    try:
        upright = ImageOps.exif_transpose(picture)
    except OSError:  # Pillow decodes only now
        raise _unreadable(getattr(picture, "filename", "") or "The PIL image") from None
    if upright.mode.startswith("I"):  # 16-bit grey, which converting would clip
        return np.asarray(upright).clip(0, 65535).astype(np.uint16)
    return np.asarray(upright.convert("RGB"))[..., ::-1]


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
