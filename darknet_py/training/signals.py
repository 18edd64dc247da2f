"""Why a run stops early, and Ctrl-C, SIGTERM and a closed terminal as requests to save and stop."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from enum import IntEnum
from pathlib import Path
from types import FrameType

SIGNAL_STATUS = 128  # plus a signal's number is the exit status of a process that it ended
Handler = Callable[[int, FrameType | None], object] | signal.Handlers


class StopReason(IntEnum):
    """Why a run stops before its end. It travels between processes as a number, and the highest counts."""

    NONE = 0
    CALLBACK = 1  # it returned True, or raised
    BAD_INPUT = 2  # an image could not be read, or a loader worker died
    SIGHUP = SIGNAL_STATUS + 1
    SIGINT = SIGNAL_STATUS + 2
    SIGPIPE = SIGNAL_STATUS + 13  # which Python turns into an exception
    SIGTERM = SIGNAL_STATUS + 15

    @property
    def signal_number(self) -> int:
        """The number of the signal, or 0 if the reason is none."""
        return max(self - SIGNAL_STATUS, 0)


class Interrupted(KeyboardInterrupt):
    """Training met a signal, and has saved its weights.

    Attributes:
        number: The signal's number.
        checkpoint: The weights file to resume from.
    """

    def __init__(self, number: int, checkpoint: Path) -> None:
        super().__init__(f"Stopped and saved. To go on, pass {checkpoint} as the weights.")
        self.number = number
        self.checkpoint = checkpoint


class StopRequest:
    """This process's wish to stop, and the error behind it, which is raised once the run has been saved."""

    def __init__(self) -> None:
        self.reason = StopReason.NONE
        self.callback_error: BaseException | None = None
        self.input_error = ""

    def ask(self, reason: StopReason) -> None:
        """Ask to stop. An earlier reason stands."""
        self.reason = self.reason or reason

    def listening(self, verbose: bool) -> AbstractContextManager[None]:
        """Turn signals into this request while the block runs."""

        def handle(number: int, frame: FrameType | None) -> None:
            reason = StopReason(SIGNAL_STATUS + number)
            pressed_twice = reason is StopReason.SIGINT and self.reason is StopReason.SIGINT
            if pressed_twice:
                raise KeyboardInterrupt
            self.reason = reason
            if verbose and reason is StopReason.SIGINT:
                with suppress(OSError):  # a handler may have interrupted a write to sys.stderr
                    os.write(2, b"\nStopping after this iteration. A second Ctrl-C stops at once, without saving.\n")

        # Under nohup, SIGHUP stays ignored.
        hang_up = [number for number in existing("SIGHUP") if signal.getsignal(number) == signal.SIG_DFL]
        return handling([signal.SIGINT, signal.SIGTERM, *hang_up], handle)


def existing(*names: str) -> list[int]:
    """Return the numbers of those of the named signals that this system has."""
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


@contextmanager
def handling(numbers: Iterable[int], handler: Handler) -> Iterator[None]:
    """Set a handler while the block runs. It does nothing outside the main thread, which alone may set one."""
    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in numbers:
            before[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
