"""Decoded images, kept in memory that all loader workers share."""

import ctypes
import math
import multiprocessing
import shutil
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.heap import BufferWrapper
from pathlib import Path

import cv2
import numpy as np
import psutil

from darknet_py.images.io import Size, image_info, read_image

SHARE = 0.25  # of the memory that is free, among the processes on this machine
PROBES = 32  # images whose size stands for the dataset's
HEADROOM = 1.1  # in case those are smaller than the rest


class ImageFiles:
    """Images by number, read from their files each time."""

    def __init__(self, paths: Sequence[str], longest_side: int = 0) -> None:
        """Larger images are shrunk to `longest_side` pixels, unless that is 0."""
        self.longest_side = longest_side
        # Arrays, unlike lists, are not copied into each forked worker by reference counting.
        self.paths = np.array([path.encode(errors="surrogateescape") for path in paths])

    def __getitem__(self, index: int) -> np.ndarray:
        """Return an (H, W, 3) BGR image, which the caller must not change."""
        image = read_image(self.paths[index].decode(errors="surrogateescape"))
        size = (image.shape[1], image.shape[0])
        kept_size = _shrunk(size, self.longest_side)
        return image if kept_size == size else cv2.resize(image, kept_size)


class ImageCache(ImageFiles):
    """Fills as images are first read. It stays empty if the dataset, judged by a few images, would not fit."""

    def __init__(self, paths: Sequence[str], processes: int = 1, longest_side: int = 0) -> None:
        """`processes` is how many on this machine have such a cache."""
        super().__init__(paths, longest_side)
        needed = _estimated_bytes(paths, longest_side)
        fits = needed <= SHARE * _free_memory() / processes
        self.pixels = BufferWrapper(needed if fits else 0)  # unlike a RawArray, it takes no memory until it is used
        self.entries = multiprocessing.RawArray(ctypes.c_int64, 3 * len(paths))  # start, height, width; 0 if absent
        self.used = multiprocessing.Value(ctypes.c_int64)  # in bytes; its lock guards the entries too

    def __getitem__(self, index: int) -> np.ndarray:
        pixels = np.frombuffer(self.pixels.create_memoryview(), np.uint8)
        entry = slice(3 * index, 3 * index + 3)
        with self.used.get_lock():
            start, height, width = self.entries[entry]
        if width:
            return pixels[start : start + 3 * height * width].reshape(height, width, 3)

        image = super().__getitem__(index)
        with self.used.get_lock():
            cached_meanwhile = any(self.entries[entry])
            start = self.used.value
            end = start + image.size
            if not cached_meanwhile and end <= len(pixels):
                pixels[start:end] = image.ravel()
                self.entries[entry] = [start, *image.shape[:2]]
                self.used.value = end
        return image


def _shrunk(size: Size, longest_side: int) -> Size:
    if not 0 < longest_side < max(size):
        return size
    width, height = (math.ceil(side * longest_side / max(size)) for side in size)
    return width, height


def _estimated_bytes(paths: Sequence[str], longest_side: int) -> int:
    probes = paths[:: math.ceil(len(paths) / PROBES)]
    mean_pixels = np.mean([math.prod(_shrunk(image_info(path).size, longest_side)) for path in probes])
    return int(HEADROOM * len(paths) * 3 * mean_pixels)


def _free_memory() -> int:
    """In a container this is less than the host's: the group has a limit, and shared memory often a far lower one."""
    bounds = [psutil.virtual_memory().available]
    with suppress(OSError):
        bounds.append(3 * shutil.disk_usage("/dev/shm").free)  # a share of which leaves room for the batches
    with suppress(OSError, ValueError):
        bounds.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(bounds)
