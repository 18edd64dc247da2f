"""Writing a video that plays in a browser, and that plays even if its writer is killed."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
import cv2
import numpy as np

from darknet_py._utils.growing import GrowingFile
from darknet_py.errors import DarknetError
from darknet_py.images.io import Size
from darknet_py.inference.video.frames import USUAL_FPS, believable_fps

# An ordinary MP4 has its index at the end, and is worthless without. Here each half second carries its own.
FRAGMENTS = {"movflags": "empty_moov+default_base_moof", "frag_duration": "500000"}
CLUSTERS = {"cluster_time_limit": "500"}  # the same for Matroska and WebM
CONTAINER_OPTIONS = {"mp4": FRAGMENTS, "mov": FRAGMENTS, "matroska": CLUSTERS, "webm": CLUSTERS}
CODEC_OPTIONS = {
    "libx264": {"preset": "veryfast", "crf": "21", "tune": "zerolatency"},  # which holds no frame back
    "libvpx": {"deadline": "realtime", "crf": "10", "b": "20M", "lag-in-frames": "0"},
    "mjpeg": {"qmin": "3", "qmax": "3"},
}
KEY_FRAME_SECONDS = 2
CLOCK_RATE = 90_000
AVI_CLOCK_RATE = 100  # for an unknown rate. AVI stores an empty frame for each tick that has none.
LONGEST_PAUSE = 120.0  # seconds for which a picture stands when its camera was away
BT601 = 6  # FFmpeg converts by this matrix. Unless a file says so, browsers assume another for large pictures.


class VideoWriter:
    """Encodes frames at their own times.

    Args:
        path: The file. An earlier one is replaced as soon as the new one can be played.
        container: FFmpeg's name for the format.
        codec: A key of `CODEC_OPTIONS`.
        size: Frames of any other size are scaled to this.
        fps: The usual frames a second, if they are known.
        comment: Stored in the header.
    """

    def __init__(self, path: Path, container: str, codec: str, size: Size, fps: float | None, comment: str) -> None:
        fps = believable_fps(fps)
        rate = Fraction(fps or USUAL_FPS).limit_denominator(1001)
        self._tick = Fraction(1, CLOCK_RATE)
        if container == "avi":
            rate = rate if fps else Fraction(AVI_CLOCK_RATE)
            self._tick = 1 / rate
        self._interval = 1 / (fps or USUAL_FPS)
        self._duration = round(1 / rate / self._tick)
        self._size = size
        self._source_time: float | None = None
        self._clock = 0.0
        self._stamp = -1
        self._has_failed = False
        self._file = _Sink(path)
        options = {"flush_packets": "1", **CONTAINER_OPTIONS.get(container, {})}
        with self._explained():
            self._container = av.open(self._file, "w", container, container_options=options)
            self._container.metadata.update(comment=comment, service_provider=comment)  # the second is MPEG-TS's
            self._stream = cast("av.VideoStream", self._container.add_stream(codec, rate, CODEC_OPTIONS[codec]))
            encoder = self._stream.codec_context
            encoder.width, encoder.height = (side + side % 2 for side in size)  # colour is stored for 2 x 2 pixels
            encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
            encoder.colorspace = BT601
            encoder.time_base = self._tick
            encoder.gop_size = max(round(KEY_FRAME_SECONDS * rate), 1)
            encoder.thread_count = min(cv2.getNumThreads(), 4)

    def write(self, image: np.ndarray, time: float | None) -> None:
        """Add an (H, W, 3) BGR image. `time` is its second in the source, or None for the next at the usual rate."""
        width, height = self._size
        image = cv2.resize(image, self._size)
        image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        frame = av.VideoFrame.from_ndarray(np.asarray(image, np.uint8), format="bgr24")
        has_header = self._file.length > 0
        length = self._file.length
        frame.pts = self._next_stamp(time)
        frame.time_base = self._tick
        with self._explained():
            self._mux(frame)
            if has_header and self._file.length > length:
                self._publish()

    def close(self) -> None:
        has_failed = self._has_failed
        try:
            with closing(self._file), self._explained():
                with closing(self._container):
                    self._mux(None)
                if not has_failed:
                    self._publish()
        except DarknetError:
            if not has_failed:  # otherwise `write` has told of it
                raise

    def _publish(self) -> None:
        if not self._file.error:
            self._file.publish()

    def _mux(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = packet.duration or self._duration  # or the last frame would have none
            self._container.mux(packet)

    def _next_stamp(self, time: float | None) -> int:
        if self._stamp >= 0:
            step = 0.0 if time is None or self._source_time is None else time - self._source_time
            self._clock += min(step, LONGEST_PAUSE) if step > 0 else self._interval
        self._source_time = time
        self._stamp = max(round(self._clock / self._tick), self._stamp + 1)
        return self._stamp

    @contextmanager
    def _explained(self) -> Iterator[None]:
        path = self._file.path
        self._has_failed = True  # unless the block reaches its end
        try:
            yield
        except av.FFmpegError as error:
            raise DarknetError(f"{path}: this video cannot be written: {error.strerror}.") from None
        if self._file.error:
            raise DarknetError(f"{path}: cannot write it: {self._file.error.strerror}.")
        self._has_failed = False


class _Sink(GrowingFile):
    """Keeps its first error for later, since PyAV prints those that are raised inside FFmpeg."""

    error: OSError | None = None
    length = 0  # of all that was written

    def write(self, data: bytes) -> int:
        self.length += len(data)
        if not self.error:
            try:
                super().write(data)
            except OSError as error:
                self.error = error
        return len(data)

    def seekable(self) -> bool:
        return self.is_regular
