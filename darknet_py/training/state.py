"""The state file beside a checkpoint: what a resumed run needs besides the weights.

It is a NumPy .npz archive, read without pickle. Format 1 holds `about` (JSON: format, the weights file's digest, run,
seed, best, at_once), `history` (a row per iteration) and the optimiser's arrays under their parameters' names.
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
    run: str = field(default_factory=lambda: uuid.uuid4().hex)
    best: float = -1
    at_once: int | None = None  # images in a forward pass, if memory ran out with more
    history: History = field(default_factory=History)
    memory: dict[str, np.ndarray] = field(default_factory=dict)


def state_paths(weights: Path) -> tuple[Path, Path]:
    """Its state file, and where a new one waits while the weights are being replaced."""
    return weights.with_name(f"{weights.name}.state"), weights.with_name(f"{weights.name}.state.next")


def write_state(path: Path, state: State, weights: Path) -> None:
    about = {"format": FORMAT, "weights": digest(weights)}
    about |= {"run": state.run, "seed": state.seed, "best": state.best, "at_once": state.at_once}
    arrays: dict[str, Any] = {"about": json.dumps(about), "history": state.history.table, **state.memory}
    with atomic(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def _about(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged."""
    try:
        with path.open("rb") as file, np.load(file) as archive:
            return dict(json.loads(str(archive["about"])))
    except (*UNREADABLE, TypeError):
        return {}


def past_states(weights: Path, state: State) -> list[State]:
    """Those of a checkpoint's state files that led to `state`, without the optimiser's arrays."""
    found = []
    for path in state_paths(weights):
        with suppress(*UNREADABLE):
            if (about := _about(path))["run"] == state.run:
                found.append(_read(path, about, memory=False))
    return [past for past in found if state.history.continues(past.history)]


def _read(path: Path, about: dict[str, Any], memory: bool = True) -> State:
    with path.open("rb") as file, np.load(file) as archive:
        arrays = {name: archive[name] for name in archive.files if memory and name not in ("about", "history")}
        return State(about["seed"], about["run"], about["best"], about["at_once"], History(archive["history"]), arrays)


def read_state(weights: Path) -> State | None:
    """The state that belongs to exactly these weights. Without one, it says what training does instead."""
    paths = [path for path in state_paths(weights) if path.exists()]
    problem, wanted = "has no state file", digest(weights) if paths else None
    for path in paths:
        about = _about(path)
        if about.get("format", 0) > FORMAT:
            raise DarknetError(f"{path}: a later darknet-py wrote it. Upgrade, or move it away to resume without it.")
        problem = "has a state file from other weights" if about else "has a damaged state file"
        if about.get("weights") == wanted:
            try:
                return _read(path, about)
            except UNREADABLE:
                problem = "has a damaged state file"
    notice(f"{weights} {problem}, so training goes on as Darknet's would: from its iteration, with no momentum.")
    return None
