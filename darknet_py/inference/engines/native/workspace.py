"""The memory that a program computes in, and how an image gets there."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_py.dialect import Fit
from darknet_py.images.resize import sampling
from darknet_py.inference.engines.native.machine import LINE

LAYOUT = "native.json"
TABLE_WORDS = 6  # for each row and column of the input: two 64-bit addresses or offsets, and two shares
Region = tuple[int, Sequence[int]]  # an array's offset and shape


@dataclass(frozen=True)
class Layout:
    """What a program needs of its caller. Sizes and offsets count floats.

    Attributes:
        system: As `sys.platform` names it. Systems pass a function's arguments in different ways.
        level: The instruction set.
        steps: How many kernels run in turn.
        maps: The size of the memory for the layers' outputs. It must start as zeros.
        scratch: The size of each thread's own memory.
        table: The offset in `maps` of the table that tells `Resize` what to read.
        image: The input, in `maps`.
        outputs: The layers' outputs that are wanted, and then any decoded boxes, scores and objectness.
    """

    system: str
    level: str
    steps: int
    maps: int
    scratch: int
    table: int
    image: Region
    outputs: list[Region]

    def save(self, folder: Path) -> None:
        (folder / LAYOUT).write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, folder: Path) -> "Layout":
        return cls(**json.loads((folder / LAYOUT).read_text()))


class Photo(NamedTuple):
    """An image that the program is to fit to a colour network."""

    pixels: np.ndarray  # (H, W, 3) BGR bytes, which may be part of a larger image
    fit: Fit  # "stretch" or "letterbox"


class Workspace:
    """The memory for one image at a time."""

    def __init__(self, layout: Layout, threads: int) -> None:
        self.maps = aligned_zeros(layout.maps)
        self.scratch = aligned_zeros(threads * layout.scratch).reshape(threads, -1)
        self.outputs = [self._view(*output) for output in layout.outputs]
        self.photo: Photo | None = None  # kept alive for as long as a thread may read it
        self._image = self._view(*layout.image)
        lines = sum(self._image.shape[1:3])
        self._offsets = self._view(layout.table, (lines, 4)).view(np.int64)
        self._shares = self._view(layout.table + 4 * lines, (lines, 2))

    def _view(self, offset: int, shape: Sequence[int]) -> np.ndarray:
        return self.maps[offset : offset + math.prod(shape)].reshape(shape)

    def fill(self, images: np.ndarray) -> None:
        """Take (1, H, W, C) floats from 0 to 255 as the input."""
        np.multiply(images, np.float32(1 / 255), out=self._image)
        self._offsets[0] = 0

    def aim_at(self, photo: Photo) -> None:
        """Have the program's first step read this photo."""
        if photo.pixels.dtype != np.uint8 or photo.pixels.shape[2:] != (3,) or not photo.pixels.size:
            raise ValueError("A photo is (H, W, 3) bytes.")  # the kernel would read past the end of anything else
        pixels = photo.pixels if photo.pixels.strides[2] == 1 else np.ascontiguousarray(photo.pixels)
        self.photo = Photo(pixels, photo.fit)
        _, height, width, _ = self._image.shape
        neighbours, shares = sampling(photo.fit, (pixels.shape[1], pixels.shape[0]), (width, height))
        self._offsets[:height] = pixels.ctypes.data + neighbours[:height] * pixels.strides[0]
        self._offsets[height:] = neighbours[height:] * pixels.strides[1]
        self._shares[:] = shares


def aligned_zeros(floats: int) -> np.ndarray:
    """An array that starts at a cache line."""
    room = np.zeros(floats + LINE, np.float32)
    start = -(room.ctypes.data // room.itemsize) % LINE
    return room[start : start + floats]
