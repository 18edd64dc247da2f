"""Ctrl-C, SIGTERM and a closed terminal as requests to save and stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

# Of a team's requests, the highest counts.
ASKED = 1  # by a callback, or by a loader that failed
SIGNALLED = 128  # plus the signal's number
BROKEN_PIPE = SIGNALLED + 13  # SIGPIPE, which Python turns into an exception


class Interrupted(KeyboardInterrupt):
    """Training met a signal, and has saved `checkpoint`."""

    def __init__(self, number: int, checkpoint: Path) -> None:
        super().__init__(f"Stopped and saved. To go on, pass {checkpoint} as the weights.")
        self.number, self.checkpoint = number, checkpoint


class StopRequest:
    value = 0

    @contextmanager
    def listening(self) -> Iterator["StopRequest"]:
        def handle(number: int, frame: FrameType | None) -> None:
            if number == self.value - SIGNALLED == signal.SIGINT:  # pressed twice: the user will not wait
                raise KeyboardInterrupt
            self.value = SIGNALLED + number

        numbers = [signal.SIGINT, signal.SIGTERM]
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # unless under nohup
            numbers.append(signal.SIGHUP)
        numbers *= threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, handle) for number in numbers}
        try:
            yield self
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
