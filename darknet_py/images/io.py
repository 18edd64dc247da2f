"""Reading and writing images."""

import io
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from darknet_py._utils import limits
from darknet_py._utils.files import PathLike, atomic, read_bytes
from darknet_py.errors import DarknetError

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".pnm"}
# Pictures that we cannot decode. Whoever walks a folder should say so, and not pass over them in silence.
UNDECODABLE_SUFFIXES = {
    *(".heic", ".heif", ".hif", ".jxl", ".jxr", ".exr", ".hdr", ".psd", ".svg", ".dcm", ".dicom"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf"),  # cameras' raw files
}
Size = tuple[int, int]  # width, height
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


def undecodable_reason(path: PathLike) -> str:
    """Why a file with one of `UNDECODABLE_SUFFIXES` is not read, and the remedy. Empty for any other file."""
    suffix = Path(path).suffix.lower()
    return f"we cannot decode {suffix} images. Convert them to JPEG or PNG" if suffix in UNDECODABLE_SUFFIXES else ""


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
