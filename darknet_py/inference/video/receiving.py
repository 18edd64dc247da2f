"""Reading a camera or an address on a thread of its own, so that its reader never lags behind it or hangs with it."""

import contextvars
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing

from darknet_py.errors import DarknetError, Place
from darknet_py.inference.video.frames import Frame, Reader
from darknet_py.notices import counted, notice

OLDEST_SECONDS = 0.3  # a live frame that has waited for longer is dropped
FIRST_RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 5.0
POLL_SECONDS = 0.1  # on Windows, Ctrl-C does not end a wait
CLOSING_SECONDS = 0.25  # a thread that is stuck in a stall ends by itself later

# The kinds of notice about a live source
CONNECTION_LOST = "connection-lost"
BAD_FRAMES = "bad-frames"
CAMERA_CLOSED = "camera-closed"

Connect = Callable[[bool], Reader]  # takes whether this is a reconnection


def receive(connect: Connect, name: str) -> Generator[Frame, None, None]:
    """Yield every frame of a finite video or, of a live source, the newest one each time.

    A live source is connected to again whenever it ends or stalls, so it ends only when this generator is closed. Its
    frames are numbered and timed as they arrive.

    Raises:
        DarknetError: If the first connection gives no frame, or a finite video was not whole.
    """
    receiver = _Receiver(connect, Place(name))
    context = contextvars.copy_context()  # it says where notices go
    thread = threading.Thread(target=context.run, args=(receiver.run,), name=f"receive {name}", daemon=True)
    thread.start()
    try:
        yield from iter(receiver.take, None)
    finally:
        receiver.stop()
        thread.join(CLOSING_SECONDS)
        receiver.report()


class _Receiver:
    """Hands frames from the thread that calls `run` to the one that calls `take`, one at a time."""

    def __init__(self, connect: Connect, place: Place) -> None:
        self._connect = connect
        self._place = place
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self._waiting: Frame | None = None
        self._finished = False
        self._error: Exception | None = None
        self._reader: Reader | None = None
        self._first_taken: Frame | None = None
        self._received = 0  # this and the counts below are of live frames
        self._taken = 0
        self._earlier_bad_frames = 0
        self._outages = 0

    def take(self) -> Frame | None:
        """Wait for a frame. None means the end."""
        with self._changed:
            while True:
                frame = self._waiting
                self._waiting = None
                self._changed.notify_all()
                if frame and not frame.live:
                    return frame
                if frame and time.monotonic() - frame.time <= OLDEST_SECONDS:
                    return self._counted_from_first(frame)
                if self._error:
                    raise self._error
                if self._finished:
                    return None
                self._changed.wait(POLL_SECONDS)

    def _counted_from_first(self, frame: Frame) -> Frame:
        self._taken += 1
        first = self._first_taken = self._first_taken or frame
        return frame._replace(number=frame.number - first.number, time=round(frame.time - first.time, 3))

    def stop(self) -> None:
        with self._changed:
            self._stopped.set()
            self._changed.notify_all()

    def report(self) -> None:
        """Tell what became of a live source's frames."""
        if not self._received:
            return
        reader = self._reader
        bad_frames = self._earlier_bad_frames + (reader.bad_frames if reader else 0)
        if bad_frames:
            notice(f"some frames arrived damaged ({bad_frames:,} in all).", BAD_FRAMES, self._place)
        dropped = self._received - self._taken
        message = f"{counted(self._taken, 'frame')} taken, and {dropped:,} dropped to keep up."
        if self._outages:
            message += f" Lost connections: {self._outages:,}."
        notice(message, CAMERA_CLOSED, self._place)

    def run(self) -> None:
        try:
            self._read(self._connect(False))
            if self._received:
                self._keep_connected()
        except Exception as error:  # `take` raises it in the caller's thread
            self._error = error
        finally:
            with self._changed:
                self._finished = True
                self._changed.notify_all()

    def _keep_connected(self) -> None:
        while not self._stopped.is_set():
            self._outages += 1
            notice("the connection was lost. Trying again until it is back.", CONNECTION_LOST, self._place)
            received = self._received
            delay = FIRST_RETRY_SECONDS
            while self._received == received and not self._stopped.wait(delay):
                delay = min(2 * delay, LONGEST_RETRY_SECONDS)
                try:
                    self._read(self._connect(True))
                except DarknetError:
                    continue

    def _read(self, reader: Reader) -> None:
        """Hand over the frames of one connection, until it ends."""
        self._reader = reader
        received = self._received
        with closing(reader):
            for frame in reader.frames():
                if self._stopped.is_set():
                    return
                if self._outages and self._received == received:
                    notice("the connection is back.", "connection-back", self._place)
                self._put(frame)
        self._reader = None
        self._earlier_bad_frames += reader.bad_frames
        if reader.live and not self._received:
            raise DarknetError(f"{self._place}: there is no frame that can be read.", "unreadable-video")

    def _put(self, frame: Frame) -> None:
        with self._changed:
            if frame.live:
                frame = frame._replace(number=self._received, time=time.monotonic())
                self._received += 1
            else:
                self._changed.wait_for(lambda: self._waiting is None or self._stopped.is_set())
            self._waiting = frame
            self._changed.notify_all()
