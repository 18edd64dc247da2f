"""`images.fit_image` and `images.unfit_terms` in torch, for any device and for tracing.

A traced image's sides are symbols, and a branch on one would be frozen into the graph. So there is none, and
`torch.sym_min` and `torch.sym_max` stand for `min` and `max`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py.dialect import Fit
from darknet_py.images.io import Size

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
    height, width = images.shape[1:3]
    x = _to_rgb_or_grey(images.float().permute(0, 3, 1, 2), channels)
    if fit == "letterbox":
        inner = _letterboxed_size((width, height), frame)
        across = frame[0] - inner[0]
        down = frame[1] - inner[1]
        margins = (across // 2, across - across // 2, down // 2, down - down // 2)
        return F.pad(_resize(x, inner), margins, value=MARGIN) / 255
    short_side = torch.sym_min(width, height)
    if fit == "crop":
        width = torch.sym_min(width, WIDEST_ASPECT * short_side)
        height = torch.sym_min(height, WIDEST_ASPECT * short_side)
        covering = (width * max(frame) // short_side, height * max(frame) // short_side)
        return _centre_crop(_resize(_centre_crop(x, (width, height)), covering), frame) / 255
    if fit == "square":
        x = _centre_crop(x, (short_side, short_side))
    return _resize(x, frame) / 255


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


def _letterboxed_size(size: Size, frame: Size) -> Size:
    width = torch.sym_max(size[0] * frame[1] // size[1], 1)
    height = torch.sym_max(size[1] * frame[0] // size[0], 1)
    return torch.sym_min(width, frame[0]), torch.sym_min(height, frame[1])


def _resize(x: Tensor, size: Size) -> Tensor:
    return F.interpolate(x, (size[1], size[0]), mode="bilinear", align_corners=True)


def _centre_crop(x: Tensor, size: Size) -> Tensor:
    left = (x.shape[3] - size[0]) // 2
    top = (x.shape[2] - size[1]) // 2
    return x[:, :, top : top + size[1], left : left + size[0]]
