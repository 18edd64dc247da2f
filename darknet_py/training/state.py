"""The state file beside a checkpoint: what a resumed run needs besides the weights.

It is a NumPy .npz archive, read without pickle. Format 1 holds `about` (JSON: format, the weights file's digest, run,
seed, best, and the micro-batch as `at_once`), `history` (a row per iteration) and the arrays of `Trainer.state_dict`.
"""

import json
import uuid
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py._utils.files import atomic
from darknet_py._utils.hashing import digest
from darknet_py.errors import DarknetError
from darknet_py.notices import notice
from darknet_py.training.history import History

FORMAT = 1
UNREADABLE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)


@dataclass
class State:
    seed: int  # every random number of a run follows from it and the iteration
    run: str = field(default_factory=lambda: uuid.uuid4().hex)  # an id that resuming keeps
    best: float = -1  # the best validation score, if there has been one
    micro_batch: int | None = None  # images in a forward pass, if memory ran out with more
    history: History = field(default_factory=History)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # of `Trainer.state_dict`


def state_paths(weights: Path) -> tuple[Path, Path]:
    """Return a checkpoint's state file, and where a new one waits while the weights are being replaced."""
    return weights.with_name(f"{weights.name}.state"), weights.with_name(f"{weights.name}.state.next")


def write_state(path: Path, state: State, weights: Path) -> None:
    """Write a state file atomically, tied to the contents of `weights`."""
    about = {
        "format": FORMAT,
        "weights": digest(weights),
        "run": state.run,
        "seed": state.seed,
        "best": state.best,
        "at_once": state.micro_batch,
    }
    entries: dict[str, Any] = {"about": json.dumps(about), "history": state.history.table, **state.arrays}
    with atomic(path) as draft, draft.open("wb") as file:
        np.savez(file, **entries)


def read_state(weights: Path) -> State | None:
    """Return the state that belongs to exactly these weights. Without one, a notice says what training does instead."""
    paths = [path for path in state_paths(weights) if path.exists()]
    wanted = digest(weights) if paths else None
    problem = "has no state file"
    for path in paths:
        about = _read_about(path)
        if about.get("format", 0) > FORMAT:
            raise DarknetError(f"{path}: a later darknet-py wrote it. Upgrade, or move it away to resume without it.")
        problem = "has a state file from other weights" if about else "has a damaged state file"
        if about.get("weights") == wanted:
            try:
                return _read(path, about, with_arrays=True)
            except UNREADABLE:
                problem = "has a damaged state file"
    instead = "training goes on as Darknet's would: from its iteration, with no momentum"
    notice(f"{weights} {problem}, so {instead}.", "no-training-state")
    return None


def past_states(weights: Path, state: State) -> list[State]:
    """Return those of a checkpoint's states that led to `state`, without their arrays."""
    found = []
    for path in state_paths(weights):
        with suppress(*UNREADABLE):
            about = _read_about(path)
            if about["run"] == state.run:
                found.append(_read(path, about, with_arrays=False))
    return [past for past in found if state.history.continues(past.history)]


def _read_about(path: Path) -> dict[str, Any]:
    """Return the `about` entry, or nothing if the file is missing or damaged."""
    try:
        with path.open("rb") as file, np.load(file) as archive:
            return dict(json.loads(str(archive["about"])))
    except (*UNREADABLE, TypeError):
        return {}


def _read(path: Path, about: dict[str, Any], with_arrays: bool) -> State:
    with path.open("rb") as file, np.load(file) as archive:
        state = State(about["seed"], about["run"], about["best"], about["at_once"], History(archive["history"]))
        if with_arrays:
            state.arrays = {name: archive[name] for name in archive.files if name not in ("about", "history")}
    return state
