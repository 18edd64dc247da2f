"""`train`, and the training loop."""

import math
import random
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import torch

from darknet_py._utils import devices
from darknet_py._utils.allocator import keeping_freed_memory
from darknet_py._utils.environment import SET_BY_TORCH, restoring, restoring_start_method
from darknet_py._utils.files import PathLike
from darknet_py._utils.selection import select_precision
from darknet_py.dialect import DialectName, Fit
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import Overrides
from darknet_py.formats.data import Data
from darknet_py.network import Network
from darknet_py.notices import log, notice
from darknet_py.training import schedule
from darknet_py.training.backup import Backup
from darknet_py.training.checkpoints import Checkpointer
from darknet_py.training.data import loader
from darknet_py.training.data.augment import augmenter_for
from darknet_py.training.data.dataset import SampleSource
from darknet_py.training.data.image_cache import ImageCache
from darknet_py.training.distributed import World
from darknet_py.training.history import History, Step
from darknet_py.training.launch import launch
from darknet_py.training.monitor import Monitor
from darknet_py.training.progress import Progress
from darknet_py.training.scoring import Scorer
from darknet_py.training.setup import Precision, Settings, TrainingSetup
from darknet_py.training.signals import Interrupted, StopReason, StopRequest
from darknet_py.training.state import State, read_state
from darknet_py.training.trainer import PendingResult, Trainer

Callback = Callable[[Step], object]


class Training(NamedTuple):
    """What `train` returns.

    Attributes:
        weights: The final weights file, or the last checkpoint if the callback stopped the run.
        best: The weights file with the best validation score, or None if nothing was scored.
        history: A `Step` for each iteration, those before a resume included.
        network: The trained network, on its device and in eval mode.
    """

    weights: Path
    best: Path | None
    history: History
    network: Network


@restoring(SET_BY_TORCH)
@restoring_start_method()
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
    device: str | torch.device | Sequence[str | torch.device] | None = None,
    precision: Precision | None = None,
    fit: Fit | None = None,
    dialect: DialectName | None = None,
    overrides: Overrides | None = None,
    names: PathLike | None = None,
    seed: int | None = None,
    workers: int | None = None,
    callback: Callback | None = None,
    verbose: bool = True,
) -> Training:
    """Train a detector or a classifier, as `darknet-py detector train` and `classifier train` do.

    Args:
        data: A `.data` file, which lists the images and names the backup folder.
        cfg: A cfg's path, or an official model's name.
        weights: A backbone, a model to fine-tune or a checkpoint to resume. By default, random starting values.
        clear: Start the schedule again, whatever the weights have seen.
        score: Score the validation set as the run goes and at its end, and keep the best weights.
        score_epochs: The epochs between scores, which are also at least 100 iterations apart.
        iou_thresh: The overlap with a truth that a correct detection needs.
        thresh: The confidence at which the score's report counts TP, FP and F1.
        device: One device or several, such as "cuda:1" or "0,1". By default the best one that works.
        precision: What the layers compute in. By default "bf16" where the hardware has it, and else "fp32".
        fit: Augment for this fit instead of the dialect's.
        dialect: Whose rules apply. By default the cfg and the weights decide.
        overrides: cfg keys to set, such as `{"net.max_batches": 500}`.
        names: A names file to use instead of the `.data` file's.
        seed: Every random number follows from it. By default the checkpoint's, or a random one.
        workers: Loader processes. By default, by the device and the cores.
        callback: Called with each iteration's `Step`. It stops the run by returning True.
        verbose: Show a progress bar on a terminal, and print Darknet's log lines elsewhere.

    Returns:
        The saved files, the history and the network.

    Raises:
        Interrupted: After Ctrl-C or SIGTERM, once the weights are saved.
        DarknetError: For bad input, divergence, or final weights that were to be scored and could not be.
    """
    if precision not in (None, *get_args(Precision)):
        raise DarknetError(f"Training runs in fp32, bf16 or fp16, not {precision}.")
    if not (0 <= iou_thresh <= 1 and 0 <= thresh <= 1):
        raise DarknetError(f"iou_thresh and thresh are shares from 0 to 1, not {iou_thresh} and {thresh}.")
    settings = Settings(
        data=data,
        cfg=cfg,
        weights=weights,
        clear=clear,
        score=score,
        score_epochs=score_epochs,
        iou_thresh=iou_thresh,
        thresh=thresh,
        precision=precision,
        fit=fit,
        dialect=dialect,
        overrides=overrides,
        names=names,
        seed=seed,
        workers=workers,
        verbose=verbose,
    )
    with launch(device, partial(_train, settings, None)) as world:
        return _train(settings, callback, world)


def _train(settings: Settings, callback: Callback | None, world: World) -> Training:
    """One process's part in a run, from its files to its last checkpoint."""
    with ExitStack() as stack:
        stack.enter_context(_process_settings(world))
        seed = world.broadcast(random.SystemRandom().getrandbits(31) if settings.seed is None else settings.seed)
        devices.seed(torch.device("cpu"), seed)
        setup = TrainingSetup.read(settings)
        network = setup.network

        backup = Backup(setup.data, network, len(setup.samples))
        scorer = Scorer(setup)
        if world.is_main:
            stack.enter_context(backup.claimed())
            scorer.check_images()
        state = _starting_state(setup, world, seed)
        trainer = stack.enter_context(closing(_start_trainer(setup, world, state)))
        loaded = stack.enter_context(closing(_load_mini_batches(setup, trainer)))
        if world.is_main:
            _announce(setup, backup, trainer)
            backup.take_over(setup.weights, state)

        verbose = settings.verbose and world.is_main
        request = StopRequest()
        progress = Progress(backup, state.history, verbose, request)
        if world.is_main:
            stack.enter_context(progress.reporting())
        stack.enter_context(request.listening(verbose))
        monitor = Monitor(trainer, backup, starts_skipped=backup.is_skipped(setup.weights))
        checkpointer = Checkpointer(trainer, backup, state)

        first_iteration = network.context.iteration + 1
        in_flight: deque[PendingResult] = deque()
        stop = StopReason.NONE

        # Load
        for iteration, batches in loader.read_ahead(loaded, schedule.iterations(network), len(trainer.parts), request):
            if world.is_main and iteration == first_iteration:
                progress.save_batch(batches, setup.names or [])

            # Step
            in_flight.append(trainer.step(batches, request.reason))

            # A GPU's results are read an iteration late, so that it always has work queued.
            needs_weights = checkpointer.may_save(iteration) or scorer.is_scheduled(iteration)
            lag = 1 if world.device.type == "cuda" and not needs_weights else 0
            while len(in_flight) > (0 if stop else lag):
                result = in_flight.popleft().wait()
                monitor.check(result)
                if world.is_main:
                    # Log
                    progress.log(result)

                    # Score
                    if scorer.is_due(result) and not request.reason.signal_number:
                        checkpointer.save_before_scoring(result.iteration)
                        progress.log_score(scorer.score(result.iteration))

                    # Save
                    progress.log_saved(checkpointer.save_due(result, weights_are_current=not in_flight))

                    step = progress.end_iteration()
                    _call_back(callback, step, request)
                # Several processes must stop at the same iteration, so they heed only what a step has told them all.
                stop = max(stop, result.stop if world.is_distributed else request.reason)
            if stop:
                break

        finished = network.context.iteration == network.options.max_batches
        saved = backup.closing_path(finished, skipped=monitor.skipped_in_a_row > 0)
        if world.is_main:
            checkpointer.save([saved])
            progress.log_saved([saved])
        _raise_if_cut_short(world, request, stop, finished, saved)
        if world.is_main and finished and settings.score and math.isnan(state.history[-1].score):
            cause = scorer.failure or "a signal came first."
            raise DarknetError(f"Training finished and was saved as {saved}, but it could not be scored: {cause}")

    best = backup.best_path if state.best >= 0 else None
    return Training(saved, best, state.history, network.eval())


@contextmanager
def _process_settings(world: World) -> Iterator[None]:
    """Borrow what belongs to the whole process: torch's generators, its threads and the allocator."""
    cuda_devices = [world.device] if world.device.type == "cuda" else []
    with torch.random.fork_rng(cuda_devices), devices.sharing_cores(world.local_world_size), keeping_freed_memory():
        yield


def _starting_state(setup: TrainingSetup, world: World, seed: int) -> State:
    """Return the state that belongs to the starting weights, if they have one, or else a fresh one."""
    state = None
    if world.is_main and setup.weights and setup.network.seen:
        state = read_state(setup.weights)
    state = world.broadcast(state)
    if state is None:
        return State(seed)
    setup.keep_checkpoint_fit()
    if setup.settings.seed is None:
        state.micro_batch = None  # memory may be plentiful again, and only a seeded run must repeat itself
    else:
        state.seed = seed
    return state


def _start_trainer(setup: TrainingSetup, world: World, state: State) -> Trainer:
    """Return a trainer that has taken up `state`, in a precision that every process has."""
    precisions = set(world.all_gather(select_precision(world.device, setup.settings.precision)))
    precision = precisions.pop() if len(precisions) == 1 else "fp32"
    trainer = Trainer(setup.network, world, precision, state.seed)
    trainer.load_state_dict(state.arrays)
    state.arrays = {}  # as large as the weights
    if state.micro_batch:
        trainer.limit_micro_batch(state.micro_batch)
    return trainer


def _load_mini_batches(setup: TrainingSetup, trainer: Trainer) -> Generator[loader.MiniBatch, None, None]:
    """Return this process's mini-batches for the rest of the run, in order. Workers start at the first."""
    network = setup.network
    world = trainer.world
    cache = ImageCache(setup.samples.paths, world.local_world_size, network.options.kept_side)
    source = SampleSource(setup.samples, augmenter_for(network), cache)
    batches = loader.MiniBatches(source, trainer.seed, jitter_on_device=world.device.type != "cpu")
    requests = (
        loader.BatchRequest(iteration, part, trainer.mini_batch, schedule.input_size(network, iteration, trainer.seed))
        for iteration in schedule.iterations(network)
        for part in trainer.parts
    )
    workers = setup.settings.workers
    if workers is None:
        workers = loader.default_workers(world.device, world.local_world_size)
    return loader.load(batches, requests, workers, pin=world.device.type == "cuda")


def _announce(setup: TrainingSetup, backup: Backup, trainer: Trainer) -> None:
    network = setup.network
    world = trainer.world
    where = f"{world.device} and {world.world_size - 1} more" if world.is_distributed else world.device
    log.info(
        f"Training {backup.base} on {len(setup.samples):,} images from iteration {network.context.iteration + 1:,}: "
        f"{network.dialect.name} dialect, {where}, {trainer.precision}, batch {trainer.batch}, "
        f"subdivisions {trainer.batch // trainer.micro_batch}, seed {trainer.seed}."
    )


def _call_back(callback: Callback | None, step: Step, request: StopRequest) -> None:
    """Ask to stop if the callback returns True. If it raises, keep the error until the run has been saved."""
    if callback is None or request.callback_error:
        return
    try:
        answer = callback(step)
    except (Exception, SystemExit) as error:
        request.callback_error = error
        answer = True
    if isinstance(answer, np.generic | np.ndarray | torch.Tensor):
        answer = answer.tolist()
    if answer is True:  # and not any true value, such as the count that `file.write` returns
        request.ask(StopReason.CALLBACK)


def _raise_if_cut_short(world: World, request: StopRequest, stop: StopReason, finished: bool, saved: Path) -> None:
    """Raise what ended the run, now that it has been saved. Every process must call this."""
    input_errors = [error for error in world.all_gather(request.input_error) if error]
    if request.callback_error:
        notice(f"The callback failed. Training was saved as {saved}.", "callback-failed")
        raise request.callback_error
    if stop.signal_number and not finished:
        raise Interrupted(stop.signal_number, saved)
    if input_errors and world.is_main:
        raise DarknetError(f"{input_errors[0]}\nTraining was saved. To go on, pass {saved} as the weights.")
