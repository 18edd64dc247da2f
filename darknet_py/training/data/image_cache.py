"""Decoded images, kept in memory that all loader workers share."""

import ctypes
import multiprocessing
import shutil
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.heap import BufferWrapper
from pathlib import Path

import numpy as np
import psutil

from darknet_py.images.io import image_info, read_image

SHARE = 0.25  # of the memory that is free, among the processes on this machine
PROBES = 32


def _free_memory() -> int:
    """In a container, less than the host's: the group has a limit, and shared memory often a far lower one."""
    bounds = [psutil.virtual_memory().available]
    with suppress(OSError):
        bounds.append(3 * shutil.disk_usage("/dev/shm").free)  # a share of which leaves room for the batches
    with suppress(OSError, ValueError):
        bounds.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(bounds)


class ImageCache:
    """Fills as images are first drawn. It stays empty if the dataset, judged by a few images, would not fit."""

    def __init__(self, paths: Sequence[str], processes: int = 1) -> None:
        sizes = [image_info(path).size for path in paths[:: -(-len(paths) // PROBES)]]
        needed = int(1.1 * len(paths) * np.mean([3 * width * height for width, height in sizes]))
        fits = needed <= SHARE * _free_memory() / processes
        # Arrays, unlike lists, are not copied into each forked worker by reference counting.
        self.paths = np.array([path.encode(errors="surrogateescape") for path in paths])
        self.pixels = BufferWrapper(needed if fits else 0)  # unlike a RawArray, it takes no memory until it is used
        self.places = multiprocessing.RawArray(ctypes.c_int64, 3 * len(paths))  # start, height, width
        self.used = multiprocessing.Value(ctypes.c_int64)

    def __getitem__(self, index: int) -> np.ndarray:
        """A BGR image, which the caller must not change."""
        pixels, place = np.frombuffer(self.pixels.create_memoryview(), np.uint8), slice(3 * index, 3 * index + 3)
        with self.used:
            start, height, width = self.places[place]
        if width:
            return pixels[start : start + 3 * height * width].reshape(height, width, 3)
        image = read_image(self.paths[index].decode(errors="surrogateescape"))
        with self.used:
            if not self.places[place][2] and (start := self.used.value) + image.size <= len(pixels):
                pixels[start : start + image.size] = image.ravel()
                self.places[place] = [start, *image.shape[:2]]
                self.used.value += image.size
        return image
