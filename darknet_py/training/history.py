"""A run's figures, iteration by iteration, as a table and a chart."""

import math
from array import array
from typing import NamedTuple

import numpy as np

from darknet_py._utils.files import PathLike, atomic


class Step(NamedTuple):
    """What a callback gets after each iteration."""

    iteration: int
    loss: float
    average: float  # Darknet's running average of the loss
    rate: float
    seconds: float
    images: int  # seen so far
    score: float  # mAP, or a classifier's top-1 accuracy, from 0 to 1; NaN if this iteration was not scored

    @property
    def csv(self) -> str:
        score = "" if math.isnan(self.score) else f"{self.score:.6f}"
        figures = ",".join(f"{value:.6g}" for value in (self.loss, self.average, self.rate, self.seconds))
        return f"{self.iteration},{figures},{self.images},{score}\n"


class History:
    """A sequence of steps, packed, since a run can have half a million."""

    def __init__(self, table: np.ndarray | None = None) -> None:
        self.values = array("d", b"" if table is None else table.astype(float).tobytes())

    def __len__(self) -> int:
        return len(self.values) // len(Step._fields)

    def __getitem__(self, index: int) -> Step:
        start = range(len(self))[index] * len(Step._fields)
        iteration, loss, average, rate, seconds, images, score = self.values[start : start + len(Step._fields)]
        return Step(int(iteration), loss, average, rate, seconds, int(images), score)

    def append(self, step: Step) -> None:
        self.values.extend(step)

    def score_last(self, score: float) -> None:
        self.values[-1] = score

    def renumber(self, batch: int) -> bool:
        """Count iterations by this batch. Returns whether they were counted by another."""
        if not len(self) or self[-1].iteration == self[-1].images // batch:
            return False
        table = self.table
        table[:, 0] = table[:, Step._fields.index("images")] // batch
        self.values = History(table).values
        return True

    def continues(self, earlier: "History") -> bool:
        """Whether `earlier` is how this one began. Two branches of a run differ at least in the time of a step."""
        return 0 < len(earlier) <= len(self) and earlier[-1].seconds == self[len(earlier) - 1].seconds

    @property
    def table(self) -> np.ndarray:
        return np.array(self.values).reshape(-1, len(Step._fields))

    def average_with(self, loss: float) -> float:
        last = self[-1].average if len(self) else math.nan
        return last if not math.isfinite(loss) else loss if math.isnan(last) else 0.9 * last + 0.1 * loss

    @property
    def csv(self) -> str:
        return ",".join(Step._fields) + "\n" + "".join(self[index].csv for index in range(len(self)))

    def chart(self, path: PathLike, title: str, score_name: str, last_iteration: int) -> None:
        from matplotlib.figure import Figure
        from matplotlib.ticker import FormatStrFormatter, LogLocator

        table = self.table
        thinned, scored = table[:: -(-len(table) // 2000)], table[~np.isnan(table[:, -1])]
        figure = Figure((8, 4.5), dpi=110)
        axes = figure.add_axes((0.09, 0.11, 0.82, 0.81))
        axes.plot(thinned[:, 0], thinned[:, 1], color="tab:blue", alpha=0.25, linewidth=0.7)
        axes.plot(thinned[:, 0], thinned[:, 2], color="tab:blue")
        axes.set(xlabel="iteration", xlim=(table[0, 0] - 1, max(last_iteration, table[-1, 0])))
        axes.locator_params("x", integer=True)
        if (table[:, 1] > 0).any():
            axes.set_yscale("log")
            axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=FormatStrFormatter("%g"))
            axes.minorticks_off()
        axes.set_ylabel("loss, and its running average", color="tab:blue")
        axes.set_title(title, parse_math=False)
        axes.grid(alpha=0.25)
        if len(scored):
            right = axes.twinx()
            right.plot(scored[:, 0], 100 * scored[:, -1], "o-", color="tab:red", markersize=4, clip_on=False)
            right.set_ylim(0, 100)
            right.set_ylabel(f"{score_name} (%), best {100 * scored[:, -1].max():.1f}", color="tab:red")
        with atomic(path, durable=False) as draft:
            figure.savefig(draft)
