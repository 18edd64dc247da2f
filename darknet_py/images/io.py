"""Reading and writing images."""

import io
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import cv2
import numpy as np

from darknet_py._utils import limits
from darknet_py._utils.files import PathLike, atomic, read_bytes
from darknet_py.errors import DarknetError, Place
from darknet_py.images import jpeg
from darknet_py.notices import notice

if TYPE_CHECKING:
    import PIL.Image

SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".pjp", ".mpo"),
    *(".png", ".apng", ".bmp", ".dib", ".webp", ".tif", ".tiff", ".gif", ".tga", ".avif"),
    *(".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm"),
}
# Pictures that we cannot decode. Whoever walks a folder should say so, and not pass over them in silence.
UNDECODABLE_SUFFIXES = {
    *(".heic", ".heif", ".hif", ".jxl", ".jxr", ".exr", ".hdr", ".psd", ".svg", ".dcm", ".dicom", ".pcx"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf"),  # cameras' raw files
}
PILLOW_FORMATS = {"GIF", "TGA", "DIB", "AVIF"}  # which only some builds of OpenCV decode, or none
TIFF_WIDTH = 256
TIFF_HEIGHT = 257
EXIF_ORIENTATION = 274
SIDEWAYS = (5, 6, 7, 8)  # the orientations that swap width and height

Size = tuple[int, int]  # width, height
Encoded = bytes | bytearray | memoryview  # the content of an image file
ImageLike: TypeAlias = "PathLike | Encoded | np.ndarray | PIL.Image.Image"


class ImageInfo(NamedTuple):
    size: Size  # upright
    orientation: int  # EXIF's, from 1 to 8: above 1, the stored pixels lie otherwise


def image_info(path: PathLike) -> ImageInfo:
    """What an image's header says, without decoding any pixel."""
    info, _ = _read_header(path)
    return info


def _read_header(
    path: PathLike, data: bytes | None = None, most_pixels: int = limits.PIXELS
) -> tuple[ImageInfo, str | None]:
    """The header's facts, and the format as Pillow names it. `data` is the file's content, if it has been read."""
    from PIL import Image

    too_large = f"{path}: this image is over the limit of {most_pixels:,} pixels."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(path if data is None else io.BytesIO(data)) as image:
                width, height = image.size
                # PNG's own getexif decodes the whole image to look behind it.
                orientation = Image.Image.getexif(image).get(EXIF_ORIENTATION, 1)
                tiff_tags = getattr(image, "tag_v2", None)
                if tiff_tags:  # some versions of Pillow turn a TIFF's size already
                    width, height = tiff_tags[TIFF_WIDTH], tiff_tags[TIFF_HEIGHT]
    except Image.DecompressionBombError:
        raise DarknetError(too_large, "image-too-large") from None
    except Exception as error:  # each of Pillow's formats fails in ways of its own
        raise _unreadable(path, getattr(error, "strerror", None)) from None
    if width * height > most_pixels:
        raise DarknetError(too_large, "image-too-large")
    if orientation not in range(1, 9):
        orientation = 1
    size = (height, width) if orientation in SIDEWAYS else (width, height)
    return ImageInfo(size, orientation), image.format


def undecodable_reason(path: PathLike) -> str:
    """Why a file with one of `UNDECODABLE_SUFFIXES` is not read, and the remedy. Empty for any other file."""
    suffix = Path(path).suffix.lower()
    return f"we cannot decode {suffix} images. Convert them to JPEG or PNG" if suffix in UNDECODABLE_SUFFIXES else ""


def _unreadable(path: PathLike, reason: str | None = None) -> DarknetError:
    if reason:
        message = f"{reason}. Replace or remove it"
    else:
        message = undecodable_reason(path) or "this is not a whole image in a format that we read. Replace or remove it"
    return DarknetError(f"{path}: {message}.", "unreadable-image")


def read_image(path: PathLike) -> np.ndarray:
    """An image file as upright (H, W, 3) 8-bit BGR, whatever its depth, channels or suffix."""
    return decode_image(read_bytes(path, limits.IMAGE_BYTES), path)


def decode_image(data: Encoded, name: PathLike = "The image", most_pixels: int = limits.PIXELS) -> np.ndarray:
    """The content of an image file as upright (H, W, 3) 8-bit BGR. `name` is for errors."""
    data = bytes(data)
    if len(data) > limits.IMAGE_BYTES:
        raise DarknetError(f"{name}: this image is over the limit of {limits.IMAGE_BYTES:,} bytes.", "image-too-large")
    _, format = _read_header(name, data, most_pixels)
    if format in PILLOW_FORMATS:
        from PIL import Image

        with Image.open(io.BytesIO(data)) as picture:
            return as_image(_pixels_of(picture, name))
    whole = jpeg.with_end_marker(data) if data.startswith(jpeg.START) else data
    if whole is None:
        raise _unreadable(name)
    try:
        image = cv2.imdecode(np.frombuffer(whole, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:  # a side of over a million pixels, or too little memory
        raise _unreadable(name, "OpenCV cannot decode an image of this size") from None
    if image is None:
        raise _unreadable(name)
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


def as_image(source: ImageLike) -> np.ndarray:
    """(H, W, 3) 8-bit BGR from a path, a file's bytes, a PIL image, or a grey, BGR or BGRA array of 8 or 16 bits."""
    if isinstance(source, str | os.PathLike):
        return _first_page(source)
    if isinstance(source, Encoded):
        return decode_image(source)
    if not isinstance(source, np.ndarray):
        if not hasattr(source, "getexif"):
            raise DarknetError(
                f"An image is a path, a file's bytes, an array or a PIL image, not {type(source).__name__}."
            )
        source = _pixels_of(source, getattr(source, "filename", "") or "The PIL image")
    if source.dtype.kind != "u" or source.itemsize > 2:
        raise DarknetError(f"An image array holds uint8 from 0 to 255, as OpenCV gives, not {source.dtype}.")
    if source.ndim not in (2, 3) or not source.size or source.shape[2:] not in ((), (1,), (3,), (4,)):
        raise DarknetError(f"An image array has the shape (height, width, 3), not {source.shape}.")
    image = np.atleast_3d(source)
    if image.itemsize == 2:
        image = (image >> 8).astype(np.uint8)
    if image.shape[2] == 1:
        image = image.repeat(3, axis=2)
    return np.ascontiguousarray(image[..., :3])


def _first_page(path: PathLike) -> np.ndarray:
    """`read_image`, with a notice if the file has more pages or frames."""
    from PIL import Image

    data = read_bytes(path, limits.IMAGE_BYTES)
    image = decode_image(data, path)
    if data.startswith(jpeg.START):  # its further pictures are previews and depth maps
        return image
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with Image.open(io.BytesIO(data)) as picture:
            has_more = getattr(picture, "is_animated", False)
    if has_more:
        message = "only the first of its pages or frames is read. For the others, save each as a file of its own."
        notice(message, "more-pages", Place(os.fspath(path)))
    return image


def _pixels_of(picture: "PIL.Image.Image", name: PathLike) -> np.ndarray:
    """A PIL image as an upright array: BGR, or 16-bit grey. `name` is for errors."""
    from PIL import ImageOps

    try:
        upright = ImageOps.exif_transpose(picture)  # Pillow decodes only now
    except (OSError, SyntaxError, ValueError, RuntimeError):
        raise _unreadable(name) from None
    if upright.mode.startswith("I"):  # 16-bit grey, which converting would clip
        return np.asarray(upright).clip(0, 65535).astype(np.uint16)
    return np.asarray(upright.convert("RGB"))[..., ::-1]
