"""The parts of a run, put together, and the reasons for which it stops."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from itertools import count, islice
from pathlib import Path

from darknet_py.errors import DarknetError
from darknet_py.notices import notice
from darknet_py.training import schedule
from darknet_py.training.backup import Backup
from darknet_py.training.checkpoints import Checkpointer
from darknet_py.training.data import loader
from darknet_py.training.distributed import World
from darknet_py.training.history import Step
from darknet_py.training.setup import TrainingSetup
from darknet_py.training.signals import BROKEN_PIPE, SIGNALLED, Interrupted, StopRequest
from darknet_py.training.state import State, read_state
from darknet_py.training.trainer import PendingResult, StepResult, Trainer, fastest_precision

Callback = Callable[[Step], object]
MOST_SKIPPED = 10  # updates in a row
AHEAD = 2  # iterations: on a GPU, that many still run after a request to stop


class Run:
    def __init__(self, job: TrainingSetup, team: World, seed: int, callback: Callback | None, stack: ExitStack) -> None:
        self.job, self.network, self.team, self.callback = job, job.network, team, callback
        self.backup, settings = Backup(job.data, job.network, len(job.samples)), job.settings
        if team.leads:
            stack.enter_context(self.backup.claimed())
        resumed = team.agree(read_state(job.weights) if team.leads and job.weights and job.network.seen else None)
        if resumed:
            job.keep_fit()
        self.state = state = resumed or State(seed)
        # Only a run that must repeat itself keeps smaller passes: for any other, memory may be plentiful again.
        state.seed, at_once = (state.seed, None) if settings.seed is None else (seed, state.at_once)

        precision = settings.precision or fastest_precision(team.device)
        self.learner = learner = stack.enter_context(closing(Trainer(job.network, team, precision, state.seed)))
        learner.restore(state.memory, at_once)
        state.memory, self.at_once = {}, learner.at_once
        self.skipped = int(job.weights is not None and job.weights.name == self.backup.doubtful.name)  # in a row
        self.first, self.parts = self.network.context.iteration + 1, team.parts(learner.subdivisions)
        self.loaded = stack.enter_context(closing(self._load()))
        notice(
            f"Training {self.backup.base} on {len(job.samples):,} images from iteration {self.first:,}: "
            f"{self.network.dialect.name} dialect, {team.device}{f' and {team.size - 1} more' * (team.size > 1)}, "
            f"{precision}, batch {learner.batch}, subdivisions {learner.batch // learner.at_once}, seed {state.seed}."
        )

        self.keeper = (
            stack.enter_context(closing(Checkpointer(job, learner, self.backup, state))) if team.leads else None
        )
        self.request = StopRequest()
        self.bad_input = ""  # why this process's loader ended
        self.raised: BaseException | None = None  # by the callback
        stack.enter_context(self.request.listening(speaks=team.leads and settings.verbose))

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
            self.bad_input = str(error)
            self.request.ask()
        yield from ready

    def _iterations(self) -> Iterator[int]:
        last = self.network.options.max_batches
        return iter(range(self.first, last + 1)) if last else count(self.first)

    def _load(self) -> Generator[loader.MiniBatch, None, None]:
        job, team, seed = self.job, self.team, self.state.seed
        augmenter = loader.augmenter_for(self.network, self.network.trained_fit or "stretch")
        batches = loader.MiniBatches(job.samples, augmenter, seed, team.device.type != "cpu", team.here)
        orders = (
            loader.BatchRequest(
                iteration, part, self.learner.mini_batch, schedule.input_size(self.network, iteration, seed)
            )
            for iteration in self._iterations()
            for part in self.parts
        )
        workers = (
            loader.default_workers(team.device, team.here) if job.settings.workers is None else job.settings.workers
        )
        return loader.load(batches, orders, workers, pin=team.device.type == "cuda")

    def needs_weights(self, iteration: int) -> bool:
        """Whether the weights of this very iteration are saved or scored. Every tenth may be saved by the clock."""
        ends, saves = iteration == self.network.options.max_batches, bool(self.backup.due(iteration))
        return ends or saves or self.job.scores_at(iteration) or iteration % 10 == 0

    def record(self, pending: PendingResult, current: bool) -> int:
        """Log an iteration and, if the network has not moved on from it, score and save. Returns any stop request."""
        outcome = pending.wait()
        self._watch_memory(outcome)
        self._watch_loss(outcome)
        if self.keeper:
            self._call_back(self.keeper.record(outcome, current, hurried=self.request.value > SIGNALLED))
            self.request.ask(BROKEN_PIPE * self.keeper.progress.unheard)
        return outcome.stop if self.team.size > 1 else self.request.value

    def _call_back(self, step: Step) -> None:
        try:
            answer = self.callback(step) if self.callback and not self.raised else None
        except (Exception, SystemExit) as error:
            self.raised, answer = error, True
        if getattr(answer, "tolist", lambda: answer)() is True:  # NumPy's and torch's too, but not a count of bytes
            self.request.ask()

    def _watch_memory(self, outcome: StepResult) -> None:
        if outcome.at_once < self.at_once:  # what one process had to do, all do
            self.at_once, batch = outcome.at_once, self.learner.batch
            self.learner.at_once = min(self.learner.at_once, self.at_once)
            notice(f"Out of memory: going on with subdivisions={batch // self.at_once}. The batch is still {batch}.")

    def _watch_loss(self, outcome: StepResult) -> None:
        net, self.skipped = self.network.options, self.skipped + 1 if outcome.skipped else 0
        if self.skipped >= (2 if outcome.iteration == net.max_batches else MOST_SKIPPED):
            start = f"{self.backup.last} or an earlier checkpoint" if self.backup.last.exists() else "the beginning"
            raise DarknetError(
                f"Training has diverged: the loss or its gradient was not finite {self.skipped} times in a row, up to "
                f"iteration {outcome.iteration:,} at a rate of {outcome.rate:g}. None of them changed the weights. "
                f"Start from {start} with a lower learning_rate (now {net.learning_rate:g}) or a longer "
                f"burn_in (now {net.burn_in}), and look for bad anchors or labels with `darknet-py check`."
            )
        if outcome.skipped:
            notice(f"Iteration {outcome.iteration:,} was skipped: its loss or gradient is not finite.")

    def finish(self, stop: int) -> Path:
        """Save, and only then raise what ended the run early. Returns the file."""
        finished = self.network.context.iteration == self.network.options.max_batches
        saved = self.backup.final if finished else self.backup.doubtful if self.skipped else self.backup.last
        if self.keeper:
            self.keeper.save([saved])
        bad_input = max(self.team.collect(self.bad_input))
        if self.raised:
            notice(f"The callback failed. Training was saved as {saved}.")
            raise self.raised
        if stop > SIGNALLED and not finished:
            raise Interrupted(stop - SIGNALLED, saved)
        if bad_input and self.team.leads:
            raise DarknetError(f"{bad_input}\nTraining was saved. To go on, pass {saved} as the weights.")
        return saved
