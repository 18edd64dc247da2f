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


class Jitter(NamedTuple):
    hue: float = 0
    saturation: float = 1
    exposure: float = 1


def random_jitter(rng: random.Random, net: NetOptions) -> Jitter:
    return Jitter(rng.uniform(-net.hue, net.hue), random_scale(rng, net.saturation), random_scale(rng, net.exposure))


def jitter_bytes(image: np.ndarray, jitter: Jitter, saturates: bool) -> np.ndarray:
    """An (H, W, C) RGB or grey image."""
    hue, saturation, exposure = jitter
    if jitter == Jitter():
        return image
    if image.shape[2] == 1:
        return np.atleast_3d(cv2.convertScaleAbs(image, alpha=exposure))
    h, s, v = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV))
    turned = (LEVELS + 180 * hue).round()
    h = cv2.LUT(h, ((turned.clip(min=0) if saturates else turned) % 180).astype(np.uint8))
    if saturates:
        s, v = cv2.convertScaleAbs(s, alpha=saturation), cv2.convertScaleAbs(v, alpha=exposure)
    image = cv2.cvtColor(cv2.merge((h, s, v)), cv2.COLOR_HSV2RGB)
    if saturates:
        return image
    # Saturation scales each channel's distance from the value, which needs no HSV and so is not cut off at 1.
    return cv2.addWeighted(image, exposure * saturation, cv2.merge((v, v, v)), exposure * (1 - saturation), 0)


def jitter_batch(images: Tensor, jitters: Tensor, saturates: bool) -> Tensor:
    """(N, C, H, W) floats from 0 to 1, each with its row of `jitters`."""
    hue, saturation, exposure = jitters[:, :, None, None, None].unbind(1)
    if images.shape[1] == 1:
        return (images * exposure).clamp(max=1)
    value, (red, green, blue) = images.amax(1, keepdim=True), images.split(1, 1)
    chroma = value - images.amin(1, keepdim=True)
    lead = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sector = (torch.where(value == red, green - blue, lead) / chroma.clamp(min=1e-9)) % 6 + 6 * hue
    share, value = chroma / value.clamp(min=1e-9) * saturation, value * exposure
    if saturates:
        sector, share, value = sector.clamp(min=0), share.clamp(max=1), value.clamp(max=1)
    turn = (sector + torch.arange(5, 0, -2, device=images.device)[:, None, None]) % 6
    return (value * (1 - share * turn.minimum(4 - turn).clamp(0, 1))).clamp(0, 1)
