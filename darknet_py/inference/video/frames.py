"""What video files, streams and cameras have in common."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, SupportsFloat

import numpy as np

USUAL_FPS = 25.0  # where a video states no rate
HIGHEST_FPS = 1000  # above this, a stream is reporting the ticks of its clock


class Frame(NamedTuple):
    """One decoded frame.

    Attributes:
        pixels: Returns the upright (H, W, 3) BGR image. A frame that is dropped is never converted.
        number: From 0. Frames that were lost or dropped leave gaps.
        time: Seconds since the first frame.
        fps: The stated frames a second, if they are believable.
        live: Whether the source goes on without waiting for its reader.
    """

    pixels: Callable[[], np.ndarray]
    number: int
    time: float
    fps: float | None
    live: bool


class Reader(Protocol):
    """An open file, stream or camera.

    Attributes:
        live: Whether it is endless, so that its end means a lost connection.
    """

    live: bool

    @property
    def bad_frames(self) -> int:
        """How many frames so far were lost or damaged."""

    def frames(self) -> Iterator[Frame]:
        """Yield every frame that can be read, then raise a `DarknetError` if a finite video was not whole."""

    def close(self) -> None: ...


def believable_fps(*rates: SupportsFloat | None) -> float | None:
    """The first of these that can be a frame rate."""
    return next((float(rate) for rate in rates if rate and 0 < float(rate) <= HIGHEST_FPS), None)
