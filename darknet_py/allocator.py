"""Tuning of glibc's allocator."""

import ctypes
import platform

import numpy as np

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Reuse large blocks instead of handing them back to the kernel, which then must zero them again each iteration.

    It lasts for the life of the process.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def keep_freed_images() -> None:
    """The gentle form, for inference: glibc reuses blocks up to the largest that it has seen freed, or 32 MiB."""
    np.empty(31 << 20, np.uint8)
