"""A camera that is plugged into this machine. OpenCV knows each system's way to open one by its number."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count

import cv2
import numpy as np

from darknet_py.errors import DarknetError
from darknet_py.inference.video.frames import Frame, believable_fps


@dataclass(frozen=True)
class Camera:
    """A camera's number or device file, with the size and rate to ask it for. 0 leaves one as it is."""

    device: int | str
    width: int = 0
    height: int = 0
    fps: float = 0

    def __str__(self) -> str:
        return f"camera {self.device}" if isinstance(self.device, int) else self.device


class DeviceReader:
    """A `Reader` of a `Camera`."""

    live = True
    bad_frames = 0

    def __init__(self, camera: Camera) -> None:
        self._capture = cv2.VideoCapture()
        with suppress(cv2.error, TypeError):  # a number too large to be a camera's
            self._capture.open(camera.device)
        if not self._capture.isOpened():
            raise DarknetError(f"{camera}: this camera cannot be opened. Check that another program can show it.")
        wishes = {
            cv2.CAP_PROP_FRAME_WIDTH: camera.width,
            cv2.CAP_PROP_FRAME_HEIGHT: camera.height,
            cv2.CAP_PROP_FPS: camera.fps,
        }
        for key, value in wishes.items():
            if value:
                self._capture.set(key, value)

    def frames(self) -> Iterator[Frame]:
        fps = believable_fps(self._capture.get(cv2.CAP_PROP_FPS))
        for number in count():
            was_read, image = self._capture.read()
            if not was_read:
                return
            yield Frame(partial(np.asarray, image), number, 0.0, fps, live=True)  # it is timed on arrival

    def close(self) -> None:
        self._capture.release()
