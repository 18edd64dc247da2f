"""When checkpoints are saved, and under which names."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from darknet_py.training.backup import Backup
from darknet_py.training.state import State
from darknet_py.training.trainer import StepResult, Trainer

SAVE_SECONDS = 600  # between checkpoints at most, however slow the iterations
CLOCK_INTERVAL = 10  # iterations: on a GPU, this often the weights are at hand for a checkpoint that is overdue


class Checkpointer:
    """Saves the weights, each time with the state that an exact resume needs."""

    def __init__(self, trainer: Trainer, backup: Backup, state: State) -> None:
        self.trainer = trainer
        self.backup = backup
        self.state = state
        self.max_batches = trainer.network.options.max_batches
        self.last_saved = time.monotonic()

    def may_save(self, iteration: int) -> bool:
        """Whether the weights of this very iteration may be wanted, so that the next must not start yet."""
        return iteration == self.max_batches or iteration % CLOCK_INTERVAL == 0 or bool(self.backup.due(iteration))

    def save_before_scoring(self, iteration: int) -> None:
        """Scoring takes long enough to be killed in."""
        self.save([self.backup.final_path if iteration == self.max_batches else self.backup.last_path])

    def save_due(self, result: StepResult, weights_are_current: bool) -> list[Path]:
        """Save what the schedule, the clock or a best score asks for after an iteration. Returns the files."""
        backup = self.backup
        due = backup.due(result.iteration)
        overdue = time.monotonic() - self.last_saved > SAVE_SECONDS
        if not due and weights_are_current and overdue:
            due = [backup.last_path]

        score = self.state.history[-1].score
        is_best = score >= self.state.best  # never true of NaN
        if is_best:
            self.state.best = score
            due = due or [backup.last_path]
        if due and result.skipped:
            due = [backup.skipped_path]
        if is_best:
            due.insert(0, backup.best_path)
        self.save(due)
        return due

    def save(self, paths: Sequence[Path]) -> None:
        """Save the weights as they are now under each of these names, and their moving average if there is one."""
        if not paths:
            return
        trainer = self.trainer
        arrays = {name: tensor.cpu().numpy() for name, tensor in trainer.state_dict().items()}
        micro_batch = trainer.micro_batch if trainer.micro_batch < trainer.mini_batch else None
        state = replace(self.state, arrays=arrays, micro_batch=micro_batch)
        for path in paths:
            self.backup.save(path, state)

        ema = trainer.optimiser.ema
        if ema.has_begun(trainer.network.context.iteration) and self.backup.skipped_path not in paths:
            with ema.applied():
                trainer.network.save_weights(self.backup.ema_path)
        self.last_saved = time.monotonic()
