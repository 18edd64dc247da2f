"""Tuning of glibc's allocator. With any other C library, nothing here has an effect."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

# Options of mallopt(3)
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_MMAP_MAX = -4

KEEP_EVERYTHING = {M_MMAP_MAX: 0, M_TRIM_THRESHOLD: 2**31 - 1}
# glibc cannot report its settings. These are the ones that it adopts by itself once a block of 32 MiB has been freed.
USUAL = {M_MMAP_MAX: 65536, M_MMAP_THRESHOLD: 32 << 20, M_TRIM_THRESHOLD: 64 << 20}
TUNING_VARIABLES = ("MALLOC_MMAP_MAX_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_")

_lock = threading.Lock()
_open_blocks = 0


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def _tuned_by_user() -> bool:
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    return "glibc.malloc." in tunables or any(name in os.environ for name in TUNING_VARIABLES)


def _set_options(options: dict[int, int]) -> None:
    libc = _glibc()
    if libc and not _tuned_by_user():
        for option, value in options.items():
            libc.mallopt(option, value)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Reuse large blocks instead of handing them to the kernel, which would have to zero them again each iteration.

    When the last such block ends, the usual settings are back and the kept memory is handed over. Settings that the
    user made through the environment are left alone.
    """
    global _open_blocks
    with _lock:
        _open_blocks += 1
        _set_options(KEEP_EVERYTHING)
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            if not _open_blocks:
                _set_options(USUAL)
                return_freed_memory()


def return_freed_memory() -> None:
    """Hand back what has been freed so far, even from the middle of the heap."""
    libc = _glibc()
    if libc:
        libc.malloc_trim(0)


def keep_freed_images() -> None:
    """The gentle form, for inference: glibc reuses blocks up to the largest that it has seen freed, or 32 MiB."""
    np.empty(31 << 20, np.uint8)
