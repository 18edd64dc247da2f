"""The folder of a pruning job. It holds one job only, and knows which, so that the same command resumes it."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from darknet_py._utils import limits
from darknet_py._utils.files import atomic, explained, read_text, write_text
from darknet_py.errors import DarknetError
from darknet_py.network import Network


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

    def claim(self) -> None:
        """Make the folder. Refuse one that holds anything but this job, unfinished."""
        with explained(self.root, "use it as a folder"):
            self.root.mkdir(parents=True, exist_ok=True)
            is_empty = not any(self.root.iterdir())
        if is_empty:
            return
        if self.weights.exists():
            raise DarknetError(f"{self.root}: it holds a pruned model already. Name a new folder with --out.")
        if not (self.cfg.exists() and read_text(self.cfg, limits.CFG_BYTES).startswith(self.label)):
            raise DarknetError(f"{self.root}: it holds other files, or another job's. Name a new folder with --out.")

    def save_start(self, network: Network, names: Sequence[str]) -> None:
        """Write all that fine-tuning starts from."""
        self.claim()  # another job may have come first
        write_text(self.cfg, f"{self.label}\n{network.config.text}")
        write_text(self.names, "".join(f"{name}\n" for name in names))
        network.save_weights(self.start)

    def save_result(self, weights: Path) -> None:
        with atomic(self.weights) as draft:
            shutil.copyfile(weights, draft)
