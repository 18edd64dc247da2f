"""Tuning of glibc's allocator."""

import ctypes
import platform

import numpy as np

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Reuse large blocks instead of handing them back to the kernel, which then must zero them again each iteration.

    It lasts for the life of the process.
    """
    if libc := _glibc():
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def return_freed_memory() -> None:
    """Hand back what has been freed so far, even from the middle of the heap."""
    if libc := _glibc():
        libc.malloc_trim(0)


def keep_freed_images() -> None:
    """The gentle form, for inference: glibc reuses blocks up to the largest that it has seen freed, or 32 MiB."""
    np.empty(31 << 20, np.uint8)
