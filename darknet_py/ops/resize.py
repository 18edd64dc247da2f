"""`images.fit_image` and `images.unfit_terms` in torch, for any device and for tracing.

A traced image's sides are tensors, and a branch on one would be frozen into the graph. So there is none.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py.dialect import Fit
from darknet_py.images.io import Size

Length = Any  # an int or, while tracing, a tensor
GREY = (3735, 19235, 9798)  # OpenCV's shares of blue, green and red, out of 2¹⁵


def fit_images(images: Tensor, fit: Fit, frame: Size, channels: int = 3) -> Tensor:
    """(N, H, W, 3) BGR bytes as a network's (N, channels, H, W) input, from 0 to 1."""
    x, (height, width) = _in_channels(images.float().permute(0, 3, 1, 2), channels), images.shape[1:3]
    if fit == "letterbox":
        inner = _letterboxed_size((width, height), frame)
        across, down = frame[0] - inner[0], frame[1] - inner[1]
        margins = (across // 2, across - across // 2, down // 2, down - down // 2)
        return F.pad(_resize(x, inner), margins, value=127.5) / 255
    short = _least(width, height)
    if fit == "square":
        x = _middle(x, (short, short))
    elif fit == "crop":
        x = _middle(x, (_least(width, 8 * height), _least(height, 8 * width)))
        return _middle(_resize(x, (x.shape[3] * max(frame) // short, x.shape[2] * max(frame) // short)), frame) / 255
    return _resize(x, frame) / 255


def unfit_boxes(boxes: Tensor, fit: Fit, size: Size, frame: Size) -> Tensor:
    """(..., 4) centre boxes, relative to the network's input, in the pixels of an image of that size."""
    inner = _letterboxed_size(size, frame) if fit == "letterbox" else frame
    across, down = (side / used * outer for side, outer, used in zip(size, frame, inner))
    x, y, width, height = boxes.unbind(-1)
    centre = (x - 0.5) * across + size[0] / 2, (y - 0.5) * down + size[1] / 2
    return torch.stack([*centre, width * across, height * down], -1)


def _in_channels(bgr: Tensor, channels: int) -> Tensor:
    planes = bgr.split(1, 1)
    if channels == 3:
        return torch.cat(planes[::-1], 1)
    return (sum((plane * share for plane, share in zip(planes, GREY)), torch.tensor(2.0**14)) / 2**15).floor()


def _least(a: Length, b: Length) -> Length:
    return a + (b - a) * (b < a)


def _letterboxed_size(size: Size, frame: Size) -> Size:
    width, height = size[0] * frame[1] // size[1], size[1] * frame[0] // size[0]
    return _least(width + (width < 1), frame[0]), _least(height + (height < 1), frame[1])


def _resize(x: Tensor, size: Size) -> Tensor:
    return F.interpolate(x, (size[1], size[0]), mode="bilinear", align_corners=True)


def _middle(x: Tensor, size: Size) -> Tensor:
    left, top = (x.shape[3] - size[0]) // 2, (x.shape[2] - size[1]) // 2
    return x[:, :, top : top + size[1], left : left + size[0]]
