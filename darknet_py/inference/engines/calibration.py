"""The images on which int8 finds its ranges."""

from collections.abc import Collection, Generator, Iterable
from contextlib import closing
from itertools import islice
from typing import NamedTuple

import numpy as np
import xxhash

from darknet_py._utils.hashing import digest
from darknet_py.errors import DarknetError
from darknet_py.inference.engines.base import EngineSpec
from darknet_py.inference.sources import Item, Source, is_stream, items

MOST_IMAGES = 200


class Calibration(NamedTuple):
    items: list[Item]
    digests: list[str]  # of each image's contents, for the cache's key


def typical_images(source: Source) -> list[Item]:
    """Pick up to `MOST_IMAGES` images, evenly spread over a source. Image files are not read yet.

    A camera, a stream or an iterator may never end, so of those the first are taken.
    """
    if _may_not_end(source):
        with closing(_readable(source)) as images:
            return list(islice(images, MOST_IMAGES))
    total = sum(1 for _ in _readable(source))  # a pass of its own, since a video's frames are too many to keep
    count = min(total, MOST_IMAGES)
    chosen = {index * total // count for index in range(count)}
    return [item for number, item in enumerate(_readable(source)) if number in chosen]


def calibration_images(spec: EngineSpec) -> Calibration:
    """The `typical_images` of `spec.calibration`. Any other precision than int8 takes none."""
    if spec.precision != "int8":
        return Calibration([], [])
    chosen = [] if spec.calibration is None else typical_images(spec.calibration)
    if not chosen:
        raise DarknetError("int8 needs typical images to calibrate on. Name a folder or list with --calibration.")
    return Calibration(chosen, [_digest(item) for item in chosen])


def _may_not_end(source: object) -> bool:
    if isinstance(source, list | tuple):
        return any(map(_may_not_end, source))
    return is_stream(source) or (isinstance(source, Iterable) and not isinstance(source, Collection))


def _readable(source: Source) -> Generator[Item, None, None]:
    for item in items(source):
        if isinstance(item.content, DarknetError):
            raise item.content
        yield item


def _digest(item: Item) -> str:
    if item.source and item.frame is None:
        return digest(item.source)
    pixels = np.ascontiguousarray(item.content)
    return f"{pixels.shape}{xxhash.xxh3_128_hexdigest(pixels.data)}"
