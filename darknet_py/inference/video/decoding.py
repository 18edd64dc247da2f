"""Decoding a video file or a stream with FFmpeg, past any damage, and telling what was lost.

OpenCV's reader cannot do this: to it, a bad frame, a cut file and the end are the same. It also lets FFmpeg print
addresses, passwords and all, where PyAV keeps FFmpeg quiet.
"""

import errno
import time
from collections import deque
from collections.abc import Generator, Iterator
from functools import partial
from operator import attrgetter
from typing import Any, cast

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from darknet_py.errors import DarknetError
from darknet_py.inference.video.damage import Damage, format_of, is_fragmented
from darknet_py.inference.video.frames import USUAL_FPS, Frame, believable_fps

STALL_SECONDS = 10.0  # of silence, after which a connection counts as lost
LISTEN_SECONDS = 0.3  # for which a stream of unknown length is watched, to see how fast it comes
LONGEST_BACKLOG = 15  # seconds of video that a camera may send at once, to start at its last key frame
MOST_ERRORS_IN_A_ROW = 1000
MOST_THREADS = 8
MOST_LATE_FRAMES = 8
RESTART_SECONDS = 1  # a timestamp that goes back further starts another recording, as in joined files
PLAYLISTS = {"hls", "dash"}
OWN_TIMEOUT = ("rtsp", "rtp", "udp", "srt")  # schemes that ignore rw_timeout. To RTMP, `timeout` means to listen.
# Before version 19, which Python 3.10 cannot get, PyAV refuses a title that is not UTF-8 unless it is told not to.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}


class VideoReader:
    """A `Reader` of a file or an address.

    Args:
        location: A path, or an address with its credentials.
        name: What messages call it.
        is_address: Whether `location` is an address.
        known_live: Whether an earlier connection has shown that the address is a camera's.
    """

    def __init__(self, location: str, name: str, is_address: bool = False, known_live: bool = False) -> None:
        asked_at = time.monotonic()
        self._name = name
        self._container = _open(location, name, is_address)
        self._format = format_of(self._container)
        self._lacks_size = is_address and (self._container.size or 0) <= 0
        self._stream = cast("av.VideoStream", self._container.streams.best("video"))
        self._decoder = self._stream.codec_context
        self._converter = VideoReformatter()
        self._packets = self._demux(self._container) if is_address else self._demux_file(location)
        self._backlog: deque[av.Packet] = deque()
        self._damage = Damage(self._container, self._stream)

        is_mjpeg_camera = self._format == "mpjpeg"  # it states no rate, and FFmpeg makes one up
        self.fps = None if is_mjpeg_camera else believable_fps(self._stream.average_rate, self._stream.guessed_rate)
        self._interval = 1 / (self.fps or USUAL_FPS)
        self.live = is_address and (is_mjpeg_camera or known_live or not self._states_an_end())
        if self.live and not is_mjpeg_camera and self._format not in PLAYLISTS:
            outruns_the_clock = self._listen(asked_at)
            may_be_a_file = location.startswith("http") and not known_live
            self.live = not (may_be_a_file and outruns_the_clock)
        # With a thread for each frame, a camera's are delayed, and FFmpeg now and then fails to mark a damaged one.
        self._decoder.thread_type = "SLICE"
        self._decoder.thread_count = min(cv2.getNumThreads(), MOST_THREADS) if self.live else 1

    @property
    def bad_frames(self) -> int:
        return self._damage.lost_frames + self._damage.blemished

    @property
    def _times_show_loss(self) -> bool:
        return self._damage.suspected and not self.live and self._format != "avi"  # AVI stores no times

    def close(self) -> None:
        self._packets.close()
        self._container.close()

    def frames(self) -> Iterator[Frame]:
        """Yield every frame that can be read, then raise a `DarknetError` if a finite video was not whole."""
        damage = self._damage
        clock = _Clock(self._interval)
        started_at = time.monotonic()
        number = -1
        decoded = 0
        for picture in self._in_order(self._pictures()):
            if not decoded and self.live:
                damage.rejected = 0  # a camera is joined between two key frames
            decoded += 1
            damage.blemished += picture.is_corrupt
            step = clock.advance(picture.time)
            absent = max(round(step / self._interval) - 1, 0) if self._times_show_loss else 0
            damage.missing += absent
            number += 1 + absent
            if self.live and self._backlog:  # old already
                continue
            if self.live and self._format in PLAYLISTS:  # it comes in pieces of several seconds, so play them
                time.sleep(np.clip(started_at + clock.seconds - time.monotonic(), 0, step))
            yield Frame(partial(self._pixels, picture), number, round(clock.seconds, 6), self.fps, self.live)
        if not self.live:
            self._check_whole(decoded)

    def _in_order(self, pictures: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        """A decoder that has lost a key frame gives some frames late. From then on, hold a few back and sort them."""
        held: list[av.VideoFrame] = []
        for picture in pictures:
            held.append(picture)
            sorts = self._times_show_loss and all(frame.pts is not None for frame in held)
            if sorts:
                held.sort(key=attrgetter("pts"))
            while len(held) > (MOST_LATE_FRAMES if sorts else 0):
                yield held.pop(0)
        yield from held

    def _states_an_end(self) -> bool:
        """Whether the server or the video gives a length."""
        if self._format not in PLAYLISTS and not self._lacks_size:
            return True
        return bool(self._container.duration) and not is_fragmented(self._container, self._stream)

    def _listen(self, asked_at: float) -> bool:
        """Read ahead for a moment. Return whether video comes faster than any camera films it, as a file does."""
        deadline = time.monotonic() + LISTEN_SECONDS
        ended = False
        for packet in self._packets:
            self._backlog.append(packet)
            if time.monotonic() > deadline:
                break
        else:
            ended = not self._damage.failure
        filmed = len(self._backlog) * self._interval
        waited = time.monotonic() - asked_at
        return filmed > waited + LONGEST_BACKLOG or (ended and filmed > 1.5 * waited)

    def _demux_file(self, path: str) -> Generator[av.Packet, None, None]:
        """A fragmented MP4 seems to end at a damaged fragment. The index at its end finds the later ones."""
        yield from self._demux(self._container)
        if self._damage.misses_fragments:
            self._damage.suspected = True
            resume_at = self._damage.bytes_read
            with _open(path, self._name, file_options={"use_mfra_for": "pts"}) as indexed:
                yield from (packet for packet in self._demux(indexed) if (packet.pos or 0) >= resume_at)

    def _demux(self, container: "av.container.InputContainer") -> Generator[av.Packet, None, None]:
        """The video's packets, past any that cannot be read."""
        errors = 0
        while True:
            try:
                for packet in container.demux():
                    if not packet.size:  # PyAV's signal to flush
                        continue
                    errors = 0
                    self._damage.see(packet)
                    if packet.stream_index == self._stream.index:
                        self._damage.suspected |= packet.is_corrupt
                        yield packet
                return
            except av.FFmpegError as error:
                if error.errno == errno.EIO and self._lacks_size:  # how FFmpeg tells that the server has hung up
                    return
                errors += 1
                self._damage.suspected = True
                if not isinstance(error, av.InvalidDataError) or errors > MOST_ERRORS_IN_A_ROW:
                    self._damage.failure = str(error.strerror)
                    return

    def _pictures(self) -> Iterator[av.VideoFrame]:
        while self._backlog:
            yield from self._decode(self._backlog.popleft())
        for packet in self._packets:
            yield from self._decode(packet)
        yield from self._decode(None)  # the frames that the decoder still holds

    def _decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            pictures = self._decoder.decode(packet)
        except av.FFmpegError:
            self._damage.rejected += 1
            self._damage.suspected = True
            return []
        for picture in pictures:
            picture.time_base = self._stream.time_base  # those that are flushed have none
            self._damage.suspected |= picture.is_corrupt
        return pictures

    def _pixels(self, picture: av.VideoFrame) -> np.ndarray:
        """The same pixels as OpenCV's reader gives, turned as the video asks."""
        image = self._converter.reformat(picture, format="bgr24", interpolation="BICUBIC").to_ndarray()
        return np.ascontiguousarray(np.rot90(image, round(picture.rotation / 90)))

    def _check_whole(self, decoded: int) -> None:
        if not decoded:
            raise DarknetError(f"{self._name}: there is no frame that can be read.", "damaged-video")
        losses = self._damage.losses(self._interval)
        if losses:
            message = f"{self._name}: this video is damaged ({'; '.join(losses)}). Frames read: {decoded:,}."
            raise DarknetError(message, "damaged-video")


class _Clock:
    """Seconds since the first frame, which never go back, from timestamps that may be missing or start again."""

    def __init__(self, interval: float) -> None:
        self.seconds = -interval
        self._interval = interval
        self._origin: float | None = None

    def advance(self, stamp: float | None) -> float:
        """Move on to the next frame, and return the step in seconds."""
        step = self._interval
        if stamp is not None:
            if self._origin is None or stamp - self._origin < self.seconds - RESTART_SECONDS:
                self._origin = stamp - (self.seconds + step)
            step = max(stamp - self._origin - self.seconds, 0)
        self.seconds += step
        return step


def _open(
    location: str, name: str, is_address: bool = False, file_options: dict[str, str] | None = None
) -> "av.container.InputContainer":
    url = location if is_address else f"file:{location}"  # or 12:30.mp4 would name a protocol
    options = _stream_options(location) if is_address else file_options
    try:
        container = av.open(url, container_options=options, **ANY_TAGS)
    except av.FFmpegError as error:
        reason = str(error.strerror)
    else:
        video = container.streams.best("video")
        if video is not None and video.codec_context is not None:
            return container
        container.close()
        reason = "it holds no video that we can decode"
    # Raised out here, so that it does not carry FFmpeg's error along, which quotes the address.
    remedy = "Check that another program can play it."
    if is_address and "@" in location:
        remedy = "Check the user and the password. In them, write # as %23, % as %25, / as %2F and ? as %3F."
    raise DarknetError(f"{name}: this video cannot be opened ({reason}). {remedy}", "unreadable-video")


def _stream_options(address: str) -> dict[str, str]:
    """FFmpeg times a stall itself. PyAV's `timeout` calls into Python as it waits, even while Python exits."""
    microseconds = str(round(STALL_SECONDS * 1e6))
    options = {
        "analyzeduration": "500000",  # the default waits for five seconds of video
        "fpsprobesize": "0",
    }
    # PyAV warns of any option that the scheme does not use.
    options["timeout" if address.startswith(OWN_TIMEOUT) else "rw_timeout"] = microseconds
    if address.startswith("rtsp"):
        options["rtsp_flags"] = "prefer_tcp"  # UDP loses packets whenever the machine is busy
    return options
