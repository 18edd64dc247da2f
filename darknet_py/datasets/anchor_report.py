"""What `detector calc_anchors` finds and writes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from darknet_py._utils.files import PathLike, atomic, write_text
from darknet_py.datasets import anchors as k_means
from darknet_py.datasets.samples import box_samples
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import Overrides, read_cfg
from darknet_py.formats.data import read_data
from darknet_py.images.fit_rule import fit_named
from darknet_py.images.io import Size

ANY_CLASS = 100_000  # without a cfg, nothing bounds the class numbers
CURVE = 12  # the chart goes at least to this k


@dataclass(frozen=True)
class AnchorReport:
    anchors: np.ndarray  # (k, 2), rounded as they are written
    sizes: np.ndarray  # (N, 2) of the boxes, in the same unit
    unit: Literal["cells", "pixels"]
    fit: str
    counts: np.ndarray  # boxes of each class
    images: int
    present_iou: float | None  # of the cfg's own anchors
    seed: int

    @property
    def average_iou(self) -> float:
        return k_means.average_iou(self.sizes, self.anchors)

    @property
    def anchors_text(self) -> str:
        style = "3.0f" if self.unit == "pixels" else ".4f"
        return ", ".join(f"{width:{style}},{height:{style}}" for width, height in self.anchors)

    @property
    def counters_text(self) -> str:
        return "counters_per_class = " + ", ".join(map(str, self.counts))

    def curve(self) -> dict[int, float]:
        """The average IoU for each k, as in figure 2 of the YOLO9000 paper."""
        others = set(range(1, CURVE + 1)) - {len(self.anchors)}
        ious = {k: k_means.average_iou(self.sizes, k_means.cluster(self.sizes, k, self.seed)) for k in others}
        return dict(sorted({**ious, len(self.anchors): self.average_iou}.items()))

    def save(self, folder: PathLike = ".") -> None:
        """Write Darknet's anchors.txt and counters_per_class.txt, and the chart anchors.png."""
        write_text(Path(folder, "anchors.txt"), self.anchors_text)
        write_text(Path(folder, "counters_per_class.txt"), self.counters_text)
        self.plot(Path(folder, "anchors.png"))

    def plot(self, path: PathLike) -> None:
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

        figure = Figure(figsize=(10, 4.2), layout="constrained")
        left, right = figure.subplots(1, 2)
        curve = self.curve()
        left.plot(list(curve), list(curve.values()), marker=".")
        left.plot(len(self.anchors), self.average_iou, "o", color="C3", label=f"k = {len(self.anchors)}")
        if self.present_iou is not None:
            left.axhline(self.present_iou, color="grey", linestyle="--", label="the cfg's present anchors")
        left.set(xlabel="anchors (k)", ylabel="average IoU", ylim=(0, 1.02))
        left.xaxis.set_major_locator(MaxNLocator(integer=True))
        left.legend(loc="lower right")
        right.scatter(*self.sizes[:: 1 + len(self.sizes) // 10_000].T, s=6, alpha=0.3, linewidths=0, label="boxes")
        right.scatter(*self.anchors.T, marker="x", color="C3", label="anchors")
        right.set(xlabel=f"width in {self.unit}", ylabel=f"height in {self.unit}", xlim=(0, None), ylim=(0, None))
        right.legend(loc="lower right")
        with atomic(path, durable=False) as draft:
            figure.savefig(draft)


def calc_anchors(
    data: PathLike,
    cfg: PathLike | None = None,
    *,
    k: int | None = None,
    size: Size | None = None,
    fit: str | None = None,
    seed: int = 0,
    dialect: str | None = None,
    overrides: Overrides | None = None,
) -> AnchorReport:
    """Anchors for the training boxes, in the unit of `cfg`'s head or, as in Darknet, of an input of `size`."""
    options, present = read_data(data), None
    if cfg is not None and size is None:
        from darknet_py.network import Network

        network = Network(read_cfg(cfg, overrides), dialect)
        head, present = k_means.anchored_heads(network)[-1], k_means.present_anchors(network)
        frame, unit = k_means.input_size(network), k_means.anchor_unit(network, head)
        k, fit, in_cells = head.options.num if k is None else k, fit or network.training_fit, unit != frame
        classes = head.box_classes
        samples = box_samples(options, "train", classes, head.classes)
    elif size is not None and cfg is None:
        frame, unit, classes = size, size, options.classes or 0
        k, fit, in_cells = 5 if k is None else k, fit or "stretch", size[0] <= 32
        samples = box_samples(options, "train", ANY_CLASS, ANY_CLASS)
    else:
        raise DarknetError("Give either the cfg that the anchors are for, or both -width and -height.")

    # A letterbox is worked out in whole pixels, which cells are too coarse for.
    frame = (32 * frame[0], 32 * frame[1]) if in_cells and cfg is None else frame
    relative = k_means.box_sizes(samples, fit_named(fit, detector=True), frame)
    digits = 4 if in_cells else 0
    anchors = (k_means.cluster(relative, k, seed) * unit).round(digits).clip(min=10.0**-digits)
    k_means.tell_repeats(anchors)
    return AnchorReport(
        anchors,
        relative * unit,
        "cells" if in_cells else "pixels",
        fit,
        np.bincount(samples.rows[samples.rows[:, 3] > 0, 0].astype(int), minlength=classes),
        len(samples),
        None if present is None else k_means.average_iou(relative, present),
        seed,
    )
