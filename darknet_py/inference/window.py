"""Showing frames on a screen, where there is one."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import cv2

from darknet_py.inference.results import Detections
from darknet_py.inference.writers.base import Draw, Feed


def has_display() -> bool:
    """Asked first, since OpenCV's window toolkit ends the process when it finds none."""
    screen = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return bool(screen and cv2.currentUIFramework())


@contextmanager
def to_window(title: str = "darknet-py", *, draw: Draw = Detections.draw, fullscreen: bool = False) -> Iterator[Feed]:
    """Esc, q or closing the window acts as Ctrl-C."""

    def feed(found: Detections) -> None:
        cv2.imshow(title, draw(found))
        if cv2.waitKey(1) in (27, ord("q")) or cv2.getWindowProperty(title, cv2.WND_PROP_VISIBLE) == 0:
            raise KeyboardInterrupt

    if fullscreen:
        cv2.namedWindow(title, cv2.WINDOW_NORMAL)
        cv2.setWindowProperty(title, cv2.WND_PROP_FULLSCREEN, cv2.WINDOW_FULLSCREEN)
    try:
        yield feed
    finally:
        cv2.destroyAllWindows()
