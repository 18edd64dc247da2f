"""Errors that an OpenCV program's `except cv2.error` catches."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2

from darknet_py.errors import DarknetError


class Error(DarknetError, cv2.error):
    """Both a `DarknetError` and a `cv2.error`."""


@contextmanager
def as_opencv_error() -> Iterator[None]:
    """Raise each `DarknetError` of a block or function as an `Error`."""
    try:
        yield
    except DarknetError as error:
        raise Error(str(error), error.kind) from None
