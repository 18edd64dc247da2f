"""What a run shows: a bar on a terminal or Darknet's log lines elsewhere, a CSV, a chart and its first batch."""

import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from darknet_py._utils.files import explained, write_text
from darknet_py._utils.progress_bar import ProgressBar
from darknet_py.dialect import PJREDDIE
from darknet_py.errors import DarknetError
from darknet_py.images.io import write_image
from darknet_py.notices import notice
from darknet_py.training.backup import Backup
from darknet_py.training.data.loader import MiniBatch
from darknet_py.training.history import History, Step
from darknet_py.training.pictures import draw_batch, save_chart
from darknet_py.training.scoring import Score
from darknet_py.training.signals import StopReason, StopRequest
from darknet_py.training.trainer import StepResult

CHART_SECONDS = 60
RECENT = 20  # iterations, from which the time left is estimated


class Progress:
    """Keeps the history, and reports it within a `reporting` block. If the reader goes away, it asks to stop."""

    def __init__(self, backup: Backup, history: History, verbose: bool, request: StopRequest) -> None:
        self.backup = backup
        self.network = backup.network
        self.history = history
        self.verbose = verbose
        self.request = request
        self.bar: ProgressBar | None = None
        self.score_name = "mAP" if self.network.box_heads else "top-1 accuracy"
        self.score_text = ""  # the latest score, for the bar
        self.unwritable: set[Path] = set()
        self.last_charted = time.monotonic()
        self.iteration_started = time.perf_counter()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Start the CSV and the bar, and draw the chart at the end."""
        net = self.network.options
        if self.history.renumber(net.images_per_iteration):
            message = "The batch has changed, so iterations are counted anew from the images seen, as in Darknet."
            notice(message, "batch-changed")
        self._write_csv()
        if self.verbose and sys.stdout.isatty():
            self.bar = ProgressBar(
                total=net.max_batches or None, initial=self.network.context.iteration, file=sys.stdout
            )
        try:
            yield
        finally:
            if self.bar is not None:
                self.bar.close()
            if len(self.history):
                self._write_chart()

    def save_batch(self, batches: Sequence[MiniBatch], names: Sequence[str]) -> None:
        with self._writing(self.backup.batch_path):
            write_image(self.backup.batch_path, draw_batch(batches, names))

    def log(self, result: StepResult) -> None:
        """Add an iteration to the history, and show it."""
        seconds = time.perf_counter() - self.iteration_started
        images = result.iteration * self.network.options.images_per_iteration
        self.history.append(result.iteration, result.loss, result.rate, seconds, images)
        if self.bar is None:
            self._print("\n".join([*result.head_lines, self._darknet_line(self.history[-1])]))

    def log_score(self, score: Score | None) -> None:
        """Add a score to the latest iteration, and show it. None, of a scoring that failed, changes nothing."""
        if score is None:
            return
        self.history.set_last_score(score.value)
        self.score_text = f", {self.score_name} {score.value:.1%}"
        if self.bar is None:
            self._print(score.report)

    def log_saved(self, paths: Sequence[Path]) -> None:
        for path in paths:
            if self.bar is None or path == self.backup.final_path:
                self._print(f"Saving weights to {path}")

    def end_iteration(self) -> Step:
        """Bring the CSV, the bar and the chart up to the latest iteration. Returns its `Step`."""
        step = self.history[-1]
        log_path = self.backup.log_path
        if log_path not in self.unwritable:
            with self._writing(log_path), log_path.open("a") as file:
                file.write(step.csv)
        if self.bar is not None:
            self.bar.set_postfix_str(f"loss {step.average:.4g}, rate {step.rate:.2g}{self.score_text}", refresh=False)
            self.bar.update()
        if time.monotonic() - self.last_charted > CHART_SECONDS:
            self._write_chart()
        self.iteration_started = time.perf_counter()
        return step

    def _darknet_line(self, step: Step) -> str:
        values = step._asdict()
        if not self.network.box_heads:  # one format in both Darknets
            epochs = step.images / self.backup.epoch_images
            values["iteration"] = f"{step.iteration}, {epochs:.3f}"
            return PJREDDIE.progress_line.format(**values)
        recent = range(len(self.history))[-RECENT:]
        seconds_each = statistics.fmean(self.history[index].seconds for index in recent)
        iterations_left = self.network.options.max_batches - step.iteration
        return self.network.dialect.progress_line.format(**values, hours_left=iterations_left * seconds_each / 3600)

    def _print(self, text: str) -> None:
        if not self.verbose:
            return
        try:
            ProgressBar.write(text, sys.stdout)
            sys.stdout.flush()
        except OSError as error:
            self.verbose = False
            self.request.ask(StopReason.SIGPIPE)
            if not isinstance(error, BrokenPipeError):
                notice(f"The log lines cannot be written: {error.strerror}.", "output-failed")

    def _write_csv(self) -> None:
        with self._writing(self.backup.log_path):
            write_text(self.backup.log_path, self.history.csv)

    def _write_chart(self) -> None:
        backup = self.backup
        if backup.log_path in self.unwritable:  # this is also the time to try it again
            self._write_csv()
        with self._writing(backup.chart_path):
            save_chart(self.history, backup.chart_path, backup.base, self.score_name, self.network.options.max_batches)
        self.last_charted = time.monotonic()

    @contextmanager
    def _writing(self, path: Path) -> Iterator[None]:
        """A report that cannot be written, as when a spreadsheet holds it open, must not cost the run."""
        try:
            with explained(path, "write it"):
                yield
            self.unwritable.discard(path)
        except DarknetError as error:
            if path not in self.unwritable:
                notice(f"{error} Training goes on.", "report-failed")
            self.unwritable.add(path)
