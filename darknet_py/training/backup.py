"""The backup folder: Darknet's checkpoint names, one run at a time, and nothing of an earlier run overwritten."""

import glob
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from darknet_py._utils.files import atomic, explained, write_text
from darknet_py.errors import DarknetError
from darknet_py.formats.data import Data
from darknet_py.formats.paths import base_name
from darknet_py.formats.weights import open_weights
from darknet_py.network import Network
from darknet_py.notices import notice
from darknet_py.training.state import State, past_states, state_paths, write_state

DRAFT_ENDING = re.compile(r"\.state.*|\.\w{8}\.part.*")  # what `atomic` and the state file add to a checkpoint's name


def chart_path(data: Data, cfg: Path) -> Path:
    """Where a run draws its chart."""
    return data.folder("backup") / f"{base_name(cfg)}_chart.png"


class Backup:
    """The files of one run. Making one touches none of them."""

    def __init__(self, data: Data, network: Network, epoch_images: int) -> None:
        self.data = data
        self.network = network
        self.epoch_images = epoch_images
        self.folder = data.folder("backup")
        self.base = base_name(network.config.path)
        self.numbers_by_epoch = network.dialect.numbers_early_checkpoints and not network.box_heads

        self.last_path = self._path(network.dialect.last_checkpoint)
        self.final_path = self._path(".weights" if self.numbers_by_epoch else "_final.weights")
        self.best_path = self._path("_best.weights")
        self.ema_path = self._path("_ema.weights")
        # Weights whose loss is not finite may be beyond repair, so they go here and replace nothing else.
        self.skipped_path = self._path("_skipped.weights")
        self.log_path = self._path("_log.csv")
        self.chart_path = chart_path(data, network.config.path)
        self.batch_path = self._path("_batch.jpg")
        self.report_paths = [self.log_path, self.chart_path, self.batch_path]

    # Names

    def due(self, iteration: int) -> list[Path]:
        """Return the checkpoints of an iteration. `last_path` comes last, so it is never behind the others."""
        number = self._epoch_number(iteration) if self.numbers_by_epoch else self._iteration_number(iteration)
        if number is not None:
            return [self._path(f"_{number}.weights"), self.last_path]
        return [self.last_path] if iteration % self.data.savelast == 0 else []

    def closing_path(self, finished: bool, skipped: bool) -> Path:
        """Return where the weights go when the run ends or stops. `skipped` is of its latest iteration."""
        if finished:
            return self.final_path
        return self.skipped_path if skipped else self.last_path

    def is_skipped(self, weights: Path | None) -> bool:
        """Whether these weights were saved after a skipped iteration."""
        return weights is not None and weights.name == self.skipped_path.name

    def _path(self, ending: str) -> Path:
        return self.folder / f"{self.base}{ending}"

    def _iteration_number(self, iteration: int) -> int | None:
        """Return the iteration, if it gets a numbered checkpoint."""
        is_pjreddies = self.network.dialect.numbers_early_checkpoints
        is_long_detector_run = self.network.box_heads and self.network.options.max_batches >= 10000
        interval = self.data.saveweights or (10000 if is_pjreddies or is_long_detector_run else 1000)
        is_early = is_pjreddies and iteration < 1000 and iteration % 100 == 0
        return iteration if is_early or iteration % interval == 0 else None

    def _epoch_number(self, iteration: int) -> int | None:
        """Return the epochs done, if this iteration ends one. Short ones are saved only every `savelast` iterations."""
        batch = self.network.options.images_per_iteration
        epochs = iteration * batch // self.epoch_images
        if self.epoch_images < self.data.savelast * batch:
            is_due = iteration % self.data.savelast == 0
        else:
            is_due = epochs > (iteration - 1) * batch // self.epoch_images
        return epochs if is_due else None

    def _is_checkpoint(self, name: str) -> bool:
        """Whether a run of this cfg, in either dialect, could write a checkpoint of this name."""
        pattern = rf"{re.escape(self.base)}(\.backup|_(\d+|last|final|best|ema|skipped)\.weights)"
        return name == self.final_path.name or bool(re.fullmatch(pattern, name))

    # Files

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the folder, prove that it takes a file, and keep other runs of this name out."""
        lock = filelock.FileLock(self.folder / f".{self.base}.lock")
        try:
            with explained(self.folder, "use the backup folder"):
                self.folder.mkdir(parents=True, exist_ok=True)
                if not _acquire(lock):
                    raise DarknetError(f"{self.folder}: another run is training {self.base} into it.")
                probe = self.folder / f".{self.base}.probe.part"
                write_text(probe, "backup")
                probe.unlink()
                self._remove_drafts()
        except DarknetError as error:
            lock.release()
            raise DarknetError(f"{error} Name another backup folder at {self.data.place('backup')}.") from None
        try:
            yield
        finally:
            lock.release()

    def take_over(self, start: Path | None, state: State) -> None:
        """Move aside what this run could overwrite, except its own past, and set `state.best` from what stays.

        The weights that it starts from, `start`, stay too.
        """
        checkpoints = [path for path in sorted(self.folder.iterdir()) if self._is_checkpoint(path.name)]
        earlier = [path for path in checkpoints if not self._is_own_past(path, state)]
        is_new_run = len(state.history) == 0
        if earlier or is_new_run:
            earlier += self.report_paths
        earlier = [path for path in earlier if path.exists()]
        if earlier:
            self._move_aside(earlier, start)

        # The best weights may have been scored after the checkpoint that the run resumes from.
        best_states = past_states(self.best_path, state) if self.best_path.exists() else []
        state.best = max((past.best for past in best_states), default=-1)

    def save(self, path: Path, state: State) -> None:
        """Save a checkpoint. Whenever this is killed, the weights are whole, and one of two state files is theirs."""
        is_numbered = path not in (self.last_path, self.best_path, self.final_path, self.skipped_path)
        if is_numbered and path.exists():  # a number recurs if the batch has grown
            self._move_aside([path])
        current, waiting = state_paths(path)
        with atomic(path) as draft:
            self.network.save_weights(draft)
            write_state(waiting, state, draft)
        with explained(current, "write it"):
            waiting.replace(current)

    def _remove_drafts(self) -> None:
        """Remove the half-written files of a run that was killed."""
        for draft in self.folder.glob(f".*{glob.escape(self.base)}[._]*.part*"):
            name = DRAFT_ENDING.sub("", draft.name.lstrip("."))
            if self._is_checkpoint(name) or self.folder / name in self.report_paths:
                draft.unlink(missing_ok=True)

    def _is_own_past(self, path: Path, state: State) -> bool:
        if path == self.ema_path:  # which has no state file
            return self._is_own_past(self.last_path, state) and open_weights(path).header.seen <= self.network.seen
        return path != self.final_path and bool(past_states(path, state))

    def _move_aside(self, paths: list[Path], start: Path | None = None) -> None:
        aside = self._new_aside_folder()
        with explained(aside, "move the earlier run there"):
            aside.mkdir(parents=True)
            for path in paths:
                stays = start is not None and path.samefile(start)
                transfer = shutil.copy2 if stays else shutil.move
                for file in (path, *state_paths(path)):
                    if file.exists():
                        transfer(file, aside / file.name)
        notice(f"The files of an earlier run were moved aside, to {aside}.", "moved-aside")

    def _new_aside_folder(self) -> Path:
        name = f"{self.base}-{time.strftime('%Y-%m-%d-%H%M%S')}"
        folder = self.folder / "earlier" / name
        number = 1
        while folder.exists():
            number += 1
            folder = folder.with_name(f"{name}-{number}")
        return folder


def _acquire(lock: filelock.BaseFileLock) -> bool:
    try:
        lock.acquire(timeout=1)  # the loader workers of a killed run take a moment to let go
    except filelock.Timeout:
        return False
    return True
