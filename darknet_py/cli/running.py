"""One run of a model over its sources: it ends in order whatever stops it, and its exit status shows any loss."""

import _thread
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from operator import length_hint
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from darknet_py._utils.files import discard_output
from darknet_py.errors import DarknetError
from darknet_py.notices import Notice, log, redirect_notices

if TYPE_CHECKING:
    from darknet_py.inference.results import Detections
    from darknet_py.inference.writers.base import Feed

R = TypeVar("R")
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
PATIENCE_SECONDS = 5  # after which a second signal interrupts even an output


class Run:
    """Counts what fails, and lets a signal stop the work only between two results, never inside an output."""

    def __init__(self) -> None:
        self.failures = 0
        self._outputs = ExitStack()
        self._stop_asked_at: float | None = None
        self._may_interrupt = False
        self._is_meant_to_stop = False  # a camera has no other end, and nor has a time limit
        self._unread_sources: Iterator[Any] = iter(())

    def report(self, error: DarknetError) -> None:
        """Tell of a failure that the rest of the run survives."""
        self.failures += 1
        log.error(f"Error: {error}")

    def add_output(self, writer: AbstractContextManager["Feed"]) -> "Feed":
        """Open a writer until the run ends. If it fails, it is closed and the other outputs go on."""
        own = ExitStack()
        feed: Feed | None = own.enter_context(writer)

        def close() -> None:
            nonlocal feed
            feed = None
            try:
                own.close()
            except DarknetError as error:
                self.report(error)

        def guarded_feed(found: "Detections") -> None:
            try:
                if feed:
                    feed(found)
            except DarknetError as error:
                self.report(error)
                close()
            except KeyboardInterrupt:  # the window was closed
                self._is_meant_to_stop = True
                raise

        self._outputs.callback(close)
        return guarded_feed

    def echo(self, text: str, err: bool = False, nl: bool = True) -> None:
        """Print, and stop the run if the terminal or the pipe is gone."""
        try:
            with self._interruptible():
                click.echo(text, err=err, nl=nl)
        except OSError:
            discard_output(sys.stderr if err else sys.stdout)
            raise KeyboardInterrupt from None

    def results(self, stream: Callable[[Any], Iterator[R]], sources: Sequence[Any]) -> Iterator[tuple[R, float]]:
        """Each result and the seconds that it took. Without sources, paths are asked for as Darknet does."""
        return self._outputs.enter_context(closing(self._timed(stream, sources)))

    def stop_after(self, seconds: float) -> None:
        """End the run then, even if it is waiting for a frame."""

        def stop() -> None:
            self._is_meant_to_stop = True
            _thread.interrupt_main(signal.SIGTERM)

        timer = threading.Timer(seconds, stop)
        timer.start()
        self._outputs.callback(timer.cancel)

    def expect_stop(self) -> None:
        """Take a signal for the normal end of this run."""
        self._is_meant_to_stop = True

    def _timed(
        self, stream: Callable[[Any], Iterator[R]], sources: Sequence[Any]
    ) -> Generator[tuple[R, float], None, None]:
        self._unread_sources = iter(sources)  # one stream takes them all, so that they share batches
        streams: Iterable[Any] = [self._unread_sources] if sources else self._prompted_paths()
        for source in streams:
            results = stream(source)
            while True:
                start = time.perf_counter()
                with self._interruptible():
                    result = next(results, None)
                if result is None:
                    break
                yield result, time.perf_counter() - start

    def _prompted_paths(self) -> Iterator[str]:
        while True:
            self.echo("Enter Image Path: ", nl=False)
            with self._interruptible():
                line = sys.stdin.readline()
            if not line:
                return
            path = line.strip().lstrip("\ufeff")
            if path:
                yield path

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        """A wait that a signal may end, as may one that came earlier."""
        self._may_interrupt = True
        try:
            if self._stop_asked_at is not None:
                raise KeyboardInterrupt
            yield
        finally:
            self._may_interrupt = False

    def _on_signal(self, *_: object) -> None:
        now = time.monotonic()
        if self._stop_asked_at is None:
            self._stop_asked_at = now
        if self._may_interrupt or now - self._stop_asked_at > PATIENCE_SECONDS:
            self._may_interrupt = False  # a closing terminal sends two signals
            raise KeyboardInterrupt

    def _on_notice(self, notice: Notice) -> None:
        from darknet_py.inference.sources import BEHIND_A_CAMERA
        from darknet_py.inference.video import receiving

        if notice.kind in (receiving.CONNECTION_LOST, receiving.BAD_FRAMES, BEHIND_A_CAMERA):
            self.failures += 1
        if notice.kind == receiving.CAMERA_CLOSED:
            self._is_meant_to_stop = True
        log.warning(notice)


@contextmanager
def running() -> Iterator[Run]:
    """A `Run`. When the block ends or is stopped, its outputs are closed, and any failure makes the status 1."""
    run = Run()
    was_stopped = False
    with _handling(STOP_SIGNALS, run._on_signal), redirect_notices(run._on_notice), run._outputs:
        try:
            yield run
        except KeyboardInterrupt as stop:
            was_stopped = True
            traceback.clear_frames(stop.__traceback__)  # they may hold a camera's stream, which reports as it closes
    unread = length_hint(run._unread_sources)
    if was_stopped and unread:
        run.report(DarknetError(f"Stopped early, with sources still unread ({unread:,}). What was done is kept."))
    elif was_stopped and not run._is_meant_to_stop:
        run.report(DarknetError("Stopped early. What was done so far is kept."))
    if run.failures:
        sys.exit(1)


@contextmanager
def _handling(signals: Iterable[int], handler: Callable[..., None]) -> Iterator[None]:
    with ExitStack() as stack:
        for number in signals:
            is_ignored = signal.getsignal(number) == signal.SIG_IGN  # as under nohup
            if not is_ignored and threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def camera_or_name(word: str) -> int | str:
    """A number stands for a camera, unless a file has that name."""
    return int(word) if word.isdecimal() and not Path(word).exists() else word
