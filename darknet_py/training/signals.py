"""Ctrl-C, SIGTERM and a closed terminal as requests to save and stop."""

import os
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

# Of a team's requests, the highest counts.
ASKED = 1  # by a callback, or by a failure that left the weights whole
SIGNALLED = 128  # plus the signal's number
BROKEN_PIPE = SIGNALLED + 13  # SIGPIPE, which Python turns into an exception


class Interrupted(KeyboardInterrupt):
    """Training met a signal, and has saved `checkpoint`."""

    def __init__(self, number: int, checkpoint: Path) -> None:
        super().__init__(f"Stopped and saved. To go on, pass {checkpoint} as the weights.")
        self.number, self.checkpoint = number, checkpoint


def numbers(*names: str) -> list[int]:
    """Those that this system has."""
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


@contextmanager
def handling(signals: Iterable[int], handler: Any) -> Iterator[None]:
    """It does nothing outside the main thread, which alone may set handlers."""
    may = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in signals if may}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


class StopRequest:
    value = 0

    def ask(self, value: int = ASKED) -> None:
        """An earlier request stands."""
        self.value = self.value or value

    def listening(self, speaks: bool) -> AbstractContextManager[None]:
        def handle(number: int, frame: FrameType | None) -> None:
            if number == self.value - SIGNALLED == signal.SIGINT:  # pressed twice: the user will not wait
                raise KeyboardInterrupt
            self.value = SIGNALLED + number
            if speaks and number == signal.SIGINT:
                with suppress(OSError):  # a handler may have interrupted a write to sys.stderr
                    os.write(2, b"\nStopping after this iteration. A second Ctrl-C stops at once, without saving.\n")

        hang_up = [number for number in numbers("SIGHUP") if signal.getsignal(number) == signal.SIG_DFL]  # not in nohup
        return handling([signal.SIGINT, signal.SIGTERM, *hang_up], handle)
