"""The images on which int8 finds its ranges."""

from itertools import islice
from typing import NamedTuple

import numpy as np
import xxhash

from darknet_py._utils.hashing import digest
from darknet_py.errors import DarknetError
from darknet_py.inference.engines.base import EngineSpec
from darknet_py.inference.sources import Item, items

MOST_IMAGES = 100


class Calibration(NamedTuple):
    items: list[Item]
    digests: list[str]  # of each image's contents, for the cache's key


def calibration_images(spec: EngineSpec) -> Calibration:
    """The first images of `spec.calibration`. Any other precision than int8 takes none."""
    if spec.precision != "int8":
        return Calibration([], [])
    chosen = [] if spec.calibration is None else list(islice(items(spec.calibration), MOST_IMAGES))
    if not chosen:
        raise DarknetError("int8 needs typical images to calibrate on. Name a folder or list with --calibration.")
    for item in chosen:
        if isinstance(item.content, DarknetError):
            raise item.content
    return Calibration(chosen, [_digest(item) for item in chosen])


def _digest(item: Item) -> str:
    if item.source and item.frame is None:
        return digest(item.source)
    pixels = np.ascontiguousarray(item.content)
    return f"{pixels.shape}{xxhash.xxh3_128_hexdigest(pixels.data)}"
