"""What the leader keeps of each iteration: its figures, its score and its checkpoints."""

import gc
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from darknet_py.errors import DarknetError
from darknet_py.notices import notice
from darknet_py.training.backup import Backup
from darknet_py.training.history import Step
from darknet_py.training.progress import Progress
from darknet_py.training.setup import TrainingSetup
from darknet_py.training.state import State
from darknet_py.training.trainer import StepResult, Trainer

SAVE_SECONDS = 600  # between checkpoints at most, however slow the iterations


class Checkpointer:
    def __init__(self, job: TrainingSetup, learner: Trainer, backup: Backup, state: State) -> None:
        self.job, self.learner, self.backup, self.state = job, learner, backup, state
        backup.move_aside(job.weights, state)
        state.best = backup.best_score(state)
        if state.history.renumber(learner.batch):
            notice("The batch has changed, so iterations are counted anew from the images seen, as in Darknet.")
        self.progress = Progress(backup, state.history, job.settings.verbose)
        self.recorded = self.saved = time.perf_counter()

    def record(self, outcome: StepResult, current: bool, hurried: bool) -> Step:
        """Log an iteration. Unless the network has moved on from it, score it and save it."""
        iteration, history, backup, now = outcome.iteration, self.state.history, self.backup, time.perf_counter()
        loss, images = outcome.loss, iteration * self.learner.batch
        history.append(
            Step(iteration, loss, history.average_with(loss), outcome.rate, now - self.recorded, images, math.nan)
        )
        due, report = backup.due(iteration) or [backup.last] * (current and now > self.saved + SAVE_SECONDS), ""
        if outcome.skipped:
            due = [backup.doubtful] * bool(due)
        elif self.job.scores_at(iteration) and not hurried:
            ends = iteration == self.job.network.options.max_batches
            self.save([backup.final if ends else backup.last], quietly=True)  # scoring is long enough to be killed in
            report = self._score(iteration)
        if history[-1].score >= self.state.best:
            self.state.best, due = history[-1].score, list(dict.fromkeys([backup.best, *due, backup.last]))
        self.progress.show(history[-1], outcome.head_lines, report)
        self.save(due)
        self.recorded = time.perf_counter()
        return history[-1]

    def _score(self, iteration: int) -> str:
        """Returns the report. A validation set that cannot be scored must not cost the run."""
        try:
            score, report = self.job.evaluate()
        except (DarknetError, torch.OutOfMemoryError) as error:
            notice(f"Iteration {iteration:,} could not be scored: {error}")
            return ""
        gc.collect()  # the scored copy of the network holds cycles, and with them device memory
        self.state.history.score_last(score)
        return report

    def save(self, paths: Sequence[Path], quietly: bool = False) -> None:
        if not paths:
            return
        learner, optimiser, network = self.learner, self.learner.optimiser, self.job.network
        memory = {name: tensor.cpu().numpy() for name, tensor in optimiser.memory().items()}
        at_once = learner.at_once if learner.at_once < learner.mini_batch else None
        for path in paths:
            self.backup.save(path, replace(self.state, memory=memory, at_once=at_once))
            if not quietly and (self.progress.bar.disable or path == self.backup.final):
                self.progress.say(f"Saving weights to {path}")
        if optimiser.averages(network.context.iteration) and self.backup.doubtful not in paths:
            with optimiser.averaged_weights():
                network.save_weights(self.backup.average)
        self.saved = time.perf_counter()

    def close(self) -> None:
        self.progress.close()
