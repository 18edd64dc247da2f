"""The backup folder: Darknet's checkpoint names, one run at a time, and nothing of an earlier run overwritten."""

import glob
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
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

REPORTS = ("_log.csv", "_chart.png", "_batch.jpg")


class Backup:
    def __init__(self, data: Data, network: Network, images: int) -> None:
        self.data, self.network, self.images = data, network, images
        self.folder, self.base = data.folder("backup"), base_name(network.config.path)
        self.by_epoch = network.dialect.numbers_early_checkpoints and not network.box_heads
        endings = network.dialect.last_checkpoint, "_best.weights", "_ema.weights", "_skipped.weights"
        # Weights whose loss is not finite may be beyond saving, so they go to `doubtful` and replace nothing else.
        self.last, self.best, self.average, self.doubtful = map(self.file, endings)
        self.final = self.file(".weights" if self.by_epoch else "_final.weights")
        self.log, self.chart, self.batch = map(self.file, REPORTS)

    def file(self, ending: str) -> Path:
        return self.folder / f"{self.base}{ending}"

    def due(self, iteration: int) -> list[Path]:
        """The checkpoints of an iteration. The last one comes last, so it is never behind the others."""
        net, early = self.network.options, self.network.dialect.numbers_early_checkpoints
        regular, batch = iteration % self.data.savelast == 0, net.images_per_iteration
        if self.by_epoch:
            number, short = iteration * batch // self.images, self.images < self.data.savelast * batch
            numbered = regular if short else number > (iteration - 1) * batch // self.images
        else:
            often = not early and (net.max_batches < 10000 or not self.network.box_heads)
            every = self.data.saveweights or (1000 if often else 10000)
            number, numbered = (
                iteration,
                iteration % every == 0 or (early and iteration < 1000 and iteration % 100 == 0),
            )
        return [self.file(f"_{number}.weights")] * numbered + [self.last] * (regular or numbered)

    def save(self, path: Path, state: State) -> None:
        """Whenever this is killed, the weights are whole, and one of their two state paths belongs to them."""
        if path.exists() and path not in (self.last, self.best, self.final, self.doubtful):
            # A number recurs if the batch has grown.
            self._move([path])
        current, waiting = state_paths(path)
        with atomic(path) as draft:
            self.network.save_weights(draft)
            write_state(waiting, state, draft)
        with explained(current, "write it"):
            waiting.replace(current)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the folder, prove that it takes a file, and keep other runs of this name out."""
        lock = filelock.FileLock(self.folder / f".{self.base}.lock")
        try:
            with explained(self.folder, "use the backup folder"):
                self.folder.mkdir(parents=True, exist_ok=True)
                if not _acquired(lock):
                    raise DarknetError(f"{self.folder}: another run is training {self.base} into it.")
                write_text(probe := self.folder / f".{self.base}.probe.part", "backup")
                probe.unlink()
                for draft in self.folder.glob(f".*{glob.escape(self.base)}[._]*.part*"):  # of a killed run
                    name = re.sub(r"(\.state.*|\.\w{8}\.part.*)", "", draft.name.lstrip("."))
                    if self._is_ours(name) or name.removeprefix(self.base) in REPORTS:
                        draft.unlink(missing_ok=True)
        except DarknetError as error:
            lock.release()
            raise DarknetError(f"{error} Name another backup folder at {self.data.place('backup')}.") from None
        try:
            yield
        finally:
            lock.release()

    def _is_ours(self, name: str) -> bool:
        pattern = rf"{re.escape(self.base)}(\.backup|_(\d+|last|final|best|ema|skipped)\.weights)"
        return name == self.final.name or bool(re.fullmatch(pattern, name))

    def move_aside(self, start: Path | None, state: State) -> None:
        """Clear away what this run could overwrite, except its own past. The weights that it starts from also stay."""

        def own_past(path: Path) -> bool:
            if path == self.average:  # which has no state file
                return own_past(self.last) and open_weights(path).header.seen <= self.network.seen
            return path != self.final and bool(past_states(path, state))

        earlier = [path for path in sorted(self.folder.iterdir()) if self._is_ours(path.name) and not own_past(path)]
        reports = [self.log, self.chart, self.batch] if earlier or not len(state.history) else []
        if paths := list(filter(Path.exists, earlier + reports)):
            self._move(paths, start)

    def best_score(self, state: State) -> float:
        """That of this run's best weights, which may have been scored after its checkpoint was saved."""
        return max((past.best for past in past_states(self.best, state) if self.best.exists()), default=-1)

    def _move(self, paths: list[Path], start: Path | None = None) -> None:
        stamp = time.strftime("%Y-%m-%d-%H%M%S")
        names = (f"{self.base}-{stamp}{f'-{n}' * (n > 1)}" for n in count(1))
        aside = next(path for name in names if not (path := self.folder / "earlier" / name).exists())
        with explained(aside, "move the earlier run there"):
            aside.mkdir(parents=True)
            for path in paths:
                stays = start is not None and path.samefile(start)
                for file in filter(Path.exists, (path, *state_paths(path))):
                    (shutil.copy2 if stays else shutil.move)(file, aside / file.name)
        notice(f"The files of an earlier run were moved aside, to {aside}.")


def _acquired(lock: filelock.BaseFileLock) -> bool:
    try:
        lock.acquire(timeout=1)  # the loader workers of a killed run take a moment to let go
    except filelock.Timeout:
        return False
    return True
