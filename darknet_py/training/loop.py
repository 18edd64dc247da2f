"""The training loop."""

import random
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from darknet_py._utils import devices
from darknet_py._utils.allocator import keep_freed_memory
from darknet_py._utils.files import PathLike
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import Overrides
from darknet_py.formats.data import Data
from darknet_py.network import Network
from darknet_py.training.distributed import World
from darknet_py.training.history import History
from darknet_py.training.launch import assemble
from darknet_py.training.run import Callback, Run
from darknet_py.training.setup import Settings, TrainingSetup


class Training(NamedTuple):
    weights: Path  # the final file, or the last checkpoint if the callback stopped the run
    best: Path | None  # the best on the validation set, if it was scored
    history: History
    network: Network


def train(
    data: PathLike | Data,
    cfg: PathLike,
    weights: PathLike | None = None,
    *,
    clear: bool = False,
    score: bool = False,
    score_epochs: int = 4,
    iou_thresh: float = 0.5,
    thresh: float = 0.25,
    device: str | Sequence[str] | None = None,
    precision: str | None = None,
    fit: str | None = None,
    dialect: str | None = None,
    overrides: Overrides | None = None,
    names: PathLike | None = None,
    seed: int | None = None,
    workers: int | None = None,
    callback: Callback | None = None,
    verbose: bool = True,
) -> Training:
    """Train a detector or a classifier, as `darknet-py detector train` and `classifier train` do.

    `weights` is a backbone, a model to fine-tune or a checkpoint to resume; `clear` restarts its schedule. `score`
    scores the validation set every `score_epochs` and keeps the best weights. `device` may name several. `precision`
    is "fp32" or "bf16", by default bf16 where the hardware has it. `callback` gets each `Step`, and stops the run by
    returning True. Ctrl-C and SIGTERM save, then raise `Interrupted`.
    """
    if precision not in (None, "fp32", "bf16"):
        raise DarknetError(f"Training runs in fp32 or bf16, not {precision}.")
    arguments = locals()
    settings = Settings(**{field.name: arguments[field.name] for field in fields(Settings)})
    chosen = device.split(",") if isinstance(device, str) else list(map(str, device or ()))
    with assemble(chosen or [None], partial(_train, settings, None)) as team:
        return _train(settings, callback, team)


def _train(settings: Settings, callback: Callback | None, team: World) -> Training:
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([team.device] * (team.device.type == "cuda")))
        stack.enter_context(devices.sharing_cores(team.here))
        keep_freed_memory()
        seed = team.agree(random.SystemRandom().getrandbits(31) if settings.seed is None else settings.seed)
        devices.seed(torch.device("cpu"), seed)
        run = Run(TrainingSetup(settings), team, seed, callback, stack)
        stop, pending = 0, None

        for iteration, batches in run.batches():
            if run.keeper and iteration == run.first:
                run.keeper.progress.save_batch(batches, run.job.names or ())
            earlier, pending = pending, run.learner.step(batches, run.request.value)
            # A GPU's figures are read an iteration late, so that it always has work queued.
            if earlier:
                stop = run.record(earlier, current=False)
            if stop or team.device.type != "cuda" or run.needs_weights(iteration):
                stop, pending = max(stop, run.record(pending, current=True)), None
            if stop:
                break

        saved = run.finish(stop)
    return Training(saved, run.backup.best if run.state.best >= 0 else None, run.state.history, run.network.eval())
