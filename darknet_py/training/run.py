"""The parts of a run, put together, and what happens after each iteration."""

import gc
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import torch

from darknet_py.errors import DarknetError, notice
from darknet_py.training import loader, schedule
from darknet_py.training.backup import Backup
from darknet_py.training.history import Step
from darknet_py.training.job import Job
from darknet_py.training.learner import Learner, Outcome, Pending, fastest_precision
from darknet_py.training.progress import Progress
from darknet_py.training.signals import ASKED, BROKEN_PIPE, StopRequest
from darknet_py.training.state import State, read_state
from darknet_py.training.team import Team

Callback = Callable[[Step], object]
MOST_SKIPPED = 10  # updates in a row
AHEAD = 2  # iterations: on a GPU, that many still run after a request to stop
SAVE_SECONDS = 600  # between checkpoints at most, however slow the iterations


class Run:
    def __init__(self, job: Job, team: Team, seed: int, callback: Callback | None, stack: ExitStack) -> None:
        self.job, self.network, self.team, self.callback = job, job.network, team, callback
        self.backup = Backup(job.data, job.network, len(job.samples))
        if team.leads:
            stack.enter_context(self.backup.claimed())
        resumed = read_state(job.weights) if team.leads and job.weights and job.network.seen else None
        self.state = team.agree(resumed or State(seed))
        self.state.seed = self.state.seed if job.settings.seed is None else seed

        precision = job.settings.precision or fastest_precision(team.device)
        self.learner = stack.enter_context(closing(Learner(job.network, team, precision, self.state.seed)))
        self.learner.restore(self.state.memory, self.state.at_once)
        self.state.memory = {}
        self.first, self.parts = self.network.context.iteration + 1, team.parts(self.learner.subdivisions)
        self.loaded, self.failure = stack.enter_context(closing(self._load())), ""
        notice(
            f"Training {self.backup.base} on {len(job.samples):,} images from iteration {self.first:,}: "
            f"{self.network.dialect.name} dialect, {team.device}{f' and {team.size - 1} more' * (team.size > 1)}, "
            f"{precision}, batch {self.learner.batch}, subdivisions {self.learner.subdivisions}, "
            f"seed {self.state.seed}."
        )

        self.progress = None
        if team.leads:
            self.backup.move_aside(job.weights, self.state)
            self.state.best = self.state.best if self.backup.best.exists() else -1
            self.progress = stack.enter_context(
                closing(Progress(self.backup, self.state.history, job.settings.verbose))
            )
        self.request = stack.enter_context(StopRequest().listening())
        self.at_once = self.learner.at_once
        self.skipped, self.recorded, self.saved = 0, time.perf_counter(), time.perf_counter()

    def batches(self) -> Iterator[tuple[int, list[loader.MiniBatch]]]:
        """Each iteration with its mini-batches. They are read ahead, so a bad image stops the team as a signal does."""
        ready: deque[tuple[int, list[loader.MiniBatch]]] = deque()
        try:
            for iteration in self._iterations():
                ready.append((iteration, list(islice(self.loaded, len(self.parts)))))
                if len(ready) > AHEAD:
                    yield ready.popleft()
        except DarknetError as error:
            if len(ready) < AHEAD:  # nothing has been learned yet
                raise
            self.failure, self.request.value = str(error), self.request.value or ASKED
        yield from ready

    def _iterations(self) -> Iterator[int]:
        last = self.network.options.max_batches
        return iter(range(self.first, last + 1)) if last else count(self.first)

    def _load(self) -> Generator[loader.MiniBatch, None, None]:
        job, team, seed = self.job, self.team, self.state.seed
        augmenter = loader.augmenter_for(self.network, self.network.trained_fit or "stretch")
        batches = loader.MiniBatches(job.samples, augmenter, seed, team.device.type != "cpu", team.here)
        orders = (
            loader.Order(iteration, part, self.learner.mini_batch, schedule.input_size(self.network, iteration, seed))
            for iteration in self._iterations()
            for part in self.parts
        )
        workers = (
            loader.default_workers(team.device, team.here) if job.settings.workers is None else job.settings.workers
        )
        return loader.load(batches, orders, workers, pin=team.device.type == "cuda")

    def needs_weights(self, iteration: int) -> bool:
        """Whether the weights of this very iteration are saved or scored. Every tenth may be saved by the clock."""
        last = iteration == self.network.options.max_batches
        return last or self.job.scores_at(iteration) or bool(self.backup.due(iteration)) or iteration % 10 == 0

    def record(self, pending: Pending, current: bool) -> int:
        """Log an iteration and, if the network has not moved on from it, score and save. Returns any stop request."""
        outcome = pending.wait()
        self._watch(outcome)
        if not self.progress:
            return outcome.stop
        iteration, history, now = outcome.iteration, self.state.history, time.perf_counter()
        due = self.backup.due(iteration) or [self.backup.last] * (current and now > self.saved + SAVE_SECONDS)
        score, report = self._score(iteration)
        if score >= self.state.best:
            self.state.best, due = score, list(dict.fromkeys([self.backup.best, *due, self.backup.last]))

        images = iteration * self.learner.batch
        step = Step(
            iteration,
            outcome.loss,
            history.average_with(outcome.loss),
            outcome.rate,
            now - self.recorded,
            images,
            score,
        )
        history.append(step)
        self.progress.show(step, outcome.head_lines)
        if report and self.progress.bar.disable:
            self.progress.say(report)
        if report:
            gc.collect()  # the scored copy of the network holds cycles, and with them device memory
        self.save(due)
        if self.callback and self.callback(step) is True:
            self.request.value = self.request.value or ASKED
        self.request.value = self.request.value or BROKEN_PIPE * self.progress.unheard
        self.recorded = time.perf_counter()
        return outcome.stop if self.team.size > 1 else self.request.value

    def _score(self, iteration: int) -> tuple[float, str]:
        """A validation set that cannot be scored must not cost the run."""
        try:
            if self.job.scores_at(iteration):
                return self.job.evaluate()
        except (DarknetError, torch.OutOfMemoryError) as error:
            notice(f"Iteration {iteration:,} could not be scored: {error}")
        return math.nan, ""

    def _watch(self, outcome: Outcome) -> None:
        if outcome.at_once < self.at_once:  # what one process had to do, all do
            self.at_once, batch = outcome.at_once, self.learner.batch
            self.learner.at_once = min(self.learner.at_once, self.at_once)
            notice(f"Out of memory: going on with subdivisions={batch // self.at_once}. The batch is still {batch}.")
        self.skipped = self.skipped + 1 if outcome.skipped else 0
        if self.skipped >= MOST_SKIPPED:
            net = self.network.options
            raise DarknetError(
                f"Training has diverged: the loss or its gradient was not finite {MOST_SKIPPED} times in a row, up to "
                f"iteration {outcome.iteration:,} at a rate of {outcome.rate:g}. None of them changed the weights. "
                f"Start from an earlier checkpoint with a lower learning_rate (now {net.learning_rate:g}) or a longer "
                f"burn_in (now {net.burn_in}), and look for bad anchors or labels with `darknet-py check`."
            )
        if outcome.skipped:
            notice(f"Iteration {outcome.iteration:,} was skipped: its loss or gradient is not finite.")

    def save(self, paths: Sequence[Path]) -> None:
        if not paths or not self.progress:
            return
        learner, optimiser = self.learner, self.learner.optimiser
        memory = {name: tensor.cpu().numpy() for name, tensor in optimiser.memory().items()}
        state = replace(
            self.state, memory=memory, at_once=learner.at_once if learner.at_once < learner.mini_batch else None
        )
        for path in paths:
            self.backup.save(path, state)
            if self.progress.bar.disable or path == self.backup.final:
                self.progress.say(f"Saving weights to {path}")
        if optimiser.averages(self.network.context.iteration):
            with optimiser.averaged_weights():
                self.network.save_weights(self.backup.average)
        self.saved = time.perf_counter()
