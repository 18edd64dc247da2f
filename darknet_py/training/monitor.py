"""Watching each iteration's result for a lack of memory and for divergence."""

from darknet_py.datasets.trainable import MAX_DELTA, unbounded_heads
from darknet_py.errors import DarknetError
from darknet_py.notices import notice
from darknet_py.training.backup import Backup
from darknet_py.training.trainer import StepResult, Trainer

MOST_SKIPPED = 10  # iterations in a row
MOST_SKIPPED_AT_END = 2


class Monitor:
    """Every process has one. All get the same results, so all decide alike."""

    def __init__(self, trainer: Trainer, backup: Backup, starts_skipped: bool) -> None:
        """`starts_skipped` says that the run resumes from weights whose last iteration was skipped."""
        self.trainer = trainer
        self.backup = backup
        self.micro_batch = trainer.micro_batch
        self.skipped_in_a_row = 1 if starts_skipped else 0

    def check(self, result: StepResult) -> None:
        """Tell of any trouble, and raise a `DarknetError` if the run has diverged."""
        self._check_memory(result)
        self._check_divergence(result)

    def _check_memory(self, result: StepResult) -> None:
        if result.micro_batch >= self.micro_batch:
            return
        self.micro_batch = result.micro_batch
        self.trainer.limit_micro_batch(result.micro_batch)  # what one process had to do, all do
        batch = self.trainer.batch
        subdivisions = batch // result.micro_batch
        notice(
            f"Out of memory: going on with subdivisions={subdivisions}. The batch is still {batch}.", "out-of-memory"
        )

    def _check_divergence(self, result: StepResult) -> None:
        if not result.skipped:
            self.skipped_in_a_row = 0
            return
        self.skipped_in_a_row += 1
        is_last = result.iteration == self.trainer.network.options.max_batches
        if self.skipped_in_a_row >= (MOST_SKIPPED_AT_END if is_last else MOST_SKIPPED):
            raise DarknetError(self._diagnosis(result))
        notice(f"Iteration {result.iteration:,} was skipped: its loss or gradient is not finite.", "skipped-iteration")

    def _diagnosis(self, result: StepResult) -> str:
        net = self.trainer.network.options
        last = self.backup.last_path
        start = f"{last} or an earlier checkpoint" if last.exists() else "the beginning"
        diagnosis = (
            f"Training has diverged: the loss or its gradient was not finite {self.skipped_in_a_row} times in a row, "
            f"up to iteration {result.iteration:,} at a rate of {result.rate:g}. None of them changed the weights. "
            f"Start from {start} with a lower learning_rate (now {net.learning_rate:g}) or a longer "
            f"burn_in (now {net.burn_in}), and look for bad anchors or labels with `darknet-py check`."
        )
        unbounded = unbounded_heads(self.trainer.network)
        if unbounded:
            diagnosis += (
                f" With iou_loss={unbounded[0].options.iou_loss}, one oversized box can do this at any rate, which "
                f"--set {unbounded[0].section.name}.max_delta={MAX_DELTA} prevents."
            )
        if self.trainer.precision == "fp16":
            diagnosis += " A layer's output may also be too large for fp16, which --precision fp32 cures."
        return diagnosis
