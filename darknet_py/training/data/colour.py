"""Colour jitter: a shift of hue, and factors for saturation and exposure.

It is done on bytes by the loader, or on a whole mini-batch by a GPU. With `saturates`, as in AlexeyAB's 8-bit HSV,
saturation and value stop at 1 and hue at 0. Otherwise hue wraps, and only the final RGB is clamped.
"""

import random
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from darknet_py.formats.net import NetOptions
from darknet_py.training.schedule import random_scale

LEVELS = np.arange(256, dtype=np.float32)
FULL_TURN = 180  # of OpenCV's 8-bit hue


class Jitter(NamedTuple):
    """One image's change of colour. The default changes nothing."""

    hue: float = 0  # added, as a share of the colour circle
    saturation: float = 1
    exposure: float = 1


def random_jitter(rng: random.Random, net: NetOptions) -> Jitter:
    """Draw a jitter within the cfg's `hue`, `saturation` and `exposure`."""
    return Jitter(rng.uniform(-net.hue, net.hue), random_scale(rng, net.saturation), random_scale(rng, net.exposure))


def jitter_bytes(image: np.ndarray, jitter: Jitter, saturates: bool) -> np.ndarray:
    """Return an (H, W, C) RGB or grey image of bytes with its colours changed."""
    if jitter == Jitter():
        return image
    if image.shape[2] == 1:
        return np.atleast_3d(cv2.convertScaleAbs(image, alpha=jitter.exposure))

    hue, saturation, value = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV))
    new_hues = (LEVELS + FULL_TURN * jitter.hue).round()
    if saturates:
        new_hues = new_hues.clip(min=0)
        saturation = cv2.convertScaleAbs(saturation, alpha=jitter.saturation)
        value = cv2.convertScaleAbs(value, alpha=jitter.exposure)
    hue = cv2.LUT(hue, (new_hues % FULL_TURN).astype(np.uint8))
    image = cv2.cvtColor(cv2.merge((hue, saturation, value)), cv2.COLOR_HSV2RGB)
    if saturates:
        return image

    # Saturation scales each channel's distance from the value, which needs no HSV and so is not cut off at 1.
    grey = cv2.merge((value, value, value))
    image_weight = jitter.exposure * jitter.saturation
    grey_weight = jitter.exposure * (1 - jitter.saturation)
    return cv2.addWeighted(image, image_weight, grey, grey_weight, 0)


def jitter_batch(images: Tensor, jitters: Tensor, saturates: bool) -> Tensor:
    """Return (N, C, H, W) floats from 0 to 1, each changed by its row of the (N, 3) `jitters`."""
    hue_shift, saturation_factor, exposure = jitters[:, :, None, None, None].unbind(1)
    if images.shape[1] == 1:
        return (images * exposure).clamp(max=1)

    hue, saturation, value = _to_hsv(images)
    hue = hue + 6 * hue_shift
    saturation = saturation * saturation_factor
    value = value * exposure
    if saturates:
        hue = hue.clamp(min=0)
        saturation = saturation.clamp(max=1)
        value = value.clamp(max=1)
    return _to_rgb(hue, saturation, value).clamp(0, 1)


def _to_hsv(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return three (N, 1, H, W) planes. Hue is in sixths of the circle."""
    red, green, blue = images.split(1, 1)
    value = images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    unless_red = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue_times_chroma = torch.where(value == red, green - blue, unless_red)
    hue = (hue_times_chroma / chroma.clamp(min=1e-9)) % 6
    return hue, chroma / value.clamp(min=1e-9), value


def _to_rgb(hue: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    """The branchless form: each channel is the same trapezium over hue, shifted by 5, 3 or 1 sixths."""
    shifts = torch.arange(5, 0, -2, device=hue.device)[:, None, None]
    position = (hue + shifts) % 6
    trapezium = position.minimum(4 - position).clamp(0, 1)
    return value * (1 - saturation * trapezium)
