"""`images.fit_image` and `images.unfit_terms` in torch, for any device and for tracing.

While tracing, an image's sides are scalar tensors. A branch on one would tie the graph to the proportions of its
example, so there is none.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py._utils.tracing import is_tracing
from darknet_py.dialect import Fit
from darknet_py.images.io import Size

Length = Any  # an int or, while tracing, a scalar tensor: of floats, since OpenCV clamps integers wrongly
GREY_SHARES = (3735, 19235, 9798)  # OpenCV's shares of blue, green and red, out of GREY_TOTAL
GREY_TOTAL = 2**15
MARGIN = 127.5  # the grey of a letterbox
WIDEST_ASPECT = 8  # a crop first cuts a narrower image down to this, which bounds the size of the resized one


def fit_images(images: Tensor, fit: Fit, frame: Size, channels: int = 3) -> Tensor:
    """Fit images to a network's input, with Darknet's resize.

    Args:
        images: (N, H, W, 3) BGR bytes.
        fit: How to fit them.
        frame: The network's width and height.
        channels: 3 for RGB, or 1 for grey.

    Returns:
        (N, channels, height, width) floats from 0 to 1.
    """
    x = _to_rgb_or_grey(images.float().permute(0, 3, 1, 2), channels)
    size = _lengths((images.shape[2], images.shape[1]))
    window = size
    resized = frame
    margins = [0, 0, 0, 0]
    corner = [0, 0]
    short_side = _min(*size)
    if fit == "letterbox":
        resized = _letterboxed_size(size, frame)
        left, top = _centred(resized, frame)
        margins = [left, frame[0] - resized[0] - left, top, frame[1] - resized[1] - top]
    elif fit == "square":
        window = (short_side, short_side)
    elif fit == "crop":
        longest = WIDEST_ASPECT * short_side
        window = (_min(size[0], longest), _min(size[1], longest))
        resized = (_divide(window[0] * max(frame), short_side), _divide(window[1] * max(frame), short_side))
        corner = _centred(frame, resized)
    geometry = ([*_centred(window, size), *window], resized, margins, corner)
    if not is_tracing():
        return _resample(x, *geometry, frame) / 255
    vectors = [torch.stack([_as_tensor(length) for length in lengths]).long() for lengths in geometry]
    return _traced_resample(x, *vectors, list(frame)) / 255


def _resample(
    x: Tensor, window: Sequence[int], size: Size, margins: Sequence[int], corner: Sequence[int], frame: Size
) -> Tensor:
    """Cut a window out of (N, C, H, W) images, resize it, add grey margins, and cut the frame out at `corner`.

    `window` is left, top, width and height. `margins` are left, right, top and bottom.
    """
    x = F.interpolate(_crop(x, window), (size[1], size[0]), mode="bilinear", align_corners=True)
    if any(margins):
        x = F.pad(x, margins, value=MARGIN)
    return _crop(x, [*corner, *frame])


@torch.library.custom_op("darknet_py::resample", mutates_args=())
def _traced_resample(
    x: Tensor, window: Tensor, size: Tensor, margins: Tensor, corner: Tensor, frame: list[int]
) -> Tensor:
    """`_resample` as one operator, which each format's writer translates. Torch's own slice and pad would branch."""
    raise NotImplementedError


_traced_resample.register_fake(lambda x, window, size, margins, corner, frame: x.new_empty(*x.shape[:2], *frame[::-1]))


def unfit_boxes(boxes: Tensor, fit: Fit, size: Size, frame: Size) -> Tensor:
    """Move boxes from a network's input to the image that was fitted to it.

    Args:
        boxes: (..., 4) centre x, centre y, width and height, as shares of the input.
        fit: How the image was fitted.
        size: The image's width and height.
        frame: The network's width and height.

    Returns:
        (..., 4) centre x, centre y, width and height, in the image's pixels.
    """
    size = _lengths(size)
    inner = _letterboxed_size(size, frame) if fit == "letterbox" else frame
    frame_width = size[0] / inner[0] * frame[0]  # in the image's pixels
    frame_height = size[1] / inner[1] * frame[1]
    x, y, width, height = boxes.unbind(-1)
    centre_x = (x - 0.5) * frame_width + size[0] / 2
    centre_y = (y - 0.5) * frame_height + size[1] / 2
    return torch.stack([centre_x, centre_y, width * frame_width, height * frame_height], -1)


def _to_rgb_or_grey(bgr: Tensor, channels: int) -> Tensor:
    blue, green, red = bgr.split(1, 1)
    if channels == 3:
        return torch.cat([red, green, blue], 1)
    total = blue * GREY_SHARES[0] + green * GREY_SHARES[1] + red * GREY_SHARES[2]
    return ((total + GREY_TOTAL / 2) / GREY_TOTAL).floor()


def _lengths(size: Size) -> tuple[Length, Length]:
    return (_as_tensor(size[0]), _as_tensor(size[1])) if is_tracing() else size


def _as_tensor(length: Length) -> Tensor:
    return length if isinstance(length, Tensor) else torch.scalar_tensor(length, dtype=torch.float32)


def _divide(a: Length, b: Length) -> Length:
    """`a // b`, in operators that OpenCV has."""
    return (a / b).floor() if isinstance(a, Tensor) else a // b


def _min(a: Length, b: Length) -> Length:
    return a.clamp(max=b) if isinstance(a, Tensor) else min(a, b)


def _max(a: Length, b: Length) -> Length:
    return a.clamp(min=b) if isinstance(a, Tensor) else max(a, b)


def _letterboxed_size(size: Size, frame: Size) -> Size:
    width = _max(_divide(size[0] * frame[1], size[1]), 1)
    height = _max(_divide(size[1] * frame[0], size[0]), 1)
    return _min(width, frame[0]), _min(height, frame[1])


def _centred(inner: Size, outer: Size) -> list[int]:
    """Return the left and top of a rectangle in the middle of a larger one."""
    return [_divide(outer[0] - inner[0], 2), _divide(outer[1] - inner[1], 2)]


def _crop(x: Tensor, window: Sequence[int]) -> Tensor:
    left, top, width, height = window
    return x[:, :, top : top + height, left : left + width]
