"""The folder of a pruning job. It holds one job only, and knows which, so that the same command resumes it."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from darknet_py._utils import limits
from darknet_py._utils.files import atomic, explained, read_text, write_text
from darknet_py.errors import DarknetError
from darknet_py.network import Network

LABEL_START = "# Made by `darknet-py prune"


@dataclass(frozen=True)
class Folder:
    """Where a job writes.

    Attributes:
        root: The folder itself.
        label: A cfg comment that tells this job from any other. It is the first line of the pruned cfg.
    """

    root: Path
    label: str

    @property
    def cfg(self) -> Path:
        return self.root / "pruned.cfg"

    @property
    def names(self) -> Path:
        return self.root / "pruned.names"

    @property
    def weights(self) -> Path:
        """The result, which appears last."""
        return self.root / "pruned.weights"

    @property
    def backup(self) -> Path:
        return self.root / "backup"

    @property
    def start(self) -> Path:
        """The weights before fine-tuning."""
        return self.backup / "pruned_start.weights"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the folder for the block. If it is new and the job fails before writing anything, it goes again."""
        is_new = not self.root.exists()
        self._require_own()
        try:
            yield
        finally:
            if is_new:
                with suppress(OSError):  # it is not empty
                    self.root.rmdir()

    def _require_own(self) -> None:
        """Refuse a folder that holds anything but this job, unfinished."""
        with explained(self.root, "use it as a folder"):
            self.root.mkdir(parents=True, exist_ok=True)
            if not any(self.root.iterdir()):
                return
        if self.weights.exists():
            raise DarknetError(f"{self.root}: it holds a pruned model already. Name a new folder with --out.")
        label = read_text(self.cfg, limits.CFG_BYTES).partition("\n")[0] if self.cfg.exists() else ""
        if not label.startswith(LABEL_START):
            raise DarknetError(f"{self.root}: it holds other files. Name a new folder with --out.")
        if label != self.label:
            raise DarknetError(
                f"{self.root}: it holds a stopped job with other files or flags. Repeat that command to resume it, or "
                f"name a new folder with --out. {self.cfg} begins: {label}"
            )

    def save_start(self, network: Network, names: Sequence[str]) -> None:
        """Write all that fine-tuning starts from."""
        self._require_own()  # another job may have come first
        write_text(self.cfg, f"{self.label}\n{network.config.text}")
        write_text(self.names, "".join(f"{name}\n" for name in names))
        network.save_weights(self.start)

    def save_result(self, weights: Path) -> None:
        with atomic(self.weights) as draft:
            shutil.copyfile(weights, draft)
