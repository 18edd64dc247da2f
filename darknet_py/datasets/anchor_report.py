"""What `detector calc_anchors` finds and writes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from darknet_py import official
from darknet_py._utils.files import PathLike, atomic, write_text
from darknet_py.datasets import anchors as k_means
from darknet_py.datasets.samples import box_samples, has_box, read_samples
from darknet_py.dialect import DialectName, Fit
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import Overrides, read_cfg
from darknet_py.formats.data import read_data
from darknet_py.formats.paths import output_path
from darknet_py.images.fit_rule import fit_named
from darknet_py.images.io import Size

ANY_CLASS = 100_000  # without a cfg, nothing bounds the class numbers
CURVE = 12  # the chart goes at least to this k
MOST_POINTS = 10_000  # boxes in the chart
MOST_CELLS = 32  # as in Darknet, a width up to this is in cells and not in pixels
CELL_PIXELS = 32


@dataclass(frozen=True)
class AnchorReport:
    """Anchors for a dataset's boxes, and how well they fit.

    Attributes:
        anchors: (k, 2) widths and heights, rounded as they are written.
        sizes: (N, 2) widths and heights of the boxes, in the same unit.
        unit: Cells for a [region] head, pixels for a [yolo] head.
        fit: How the images were taken to be fitted to the input.
        counts: (classes,) the number of boxes of each class.
        images: How many were read.
        present_iou: The average IoU of the cfg's own anchors, if a cfg was given.
        seed: That of k-means.
    """

    anchors: np.ndarray
    sizes: np.ndarray
    unit: Literal["cells", "pixels"]
    fit: Fit
    counts: np.ndarray
    images: int
    present_iou: float | None
    seed: int

    @property
    def average_iou(self) -> float:
        """The mean, over the boxes, of the IoU with the nearest anchor."""
        return k_means.average_iou(self.sizes, self.anchors)

    @property
    def anchors_text(self) -> str:
        """The value for a cfg's `anchors` key."""
        style = "3.0f" if self.unit == "pixels" else ".4f"
        return ", ".join(f"{width:{style}},{height:{style}}" for width, height in self.anchors)

    @property
    def counters_text(self) -> str:
        """The line for AlexeyAB's `counters_per_class` key."""
        return "counters_per_class = " + ", ".join(map(str, self.counts))

    def curve(self) -> dict[int, float]:
        """The average IoU for each k, as in figure 2 of the YOLO9000 paper."""
        ious = {len(self.anchors): self.average_iou}
        for k in range(1, CURVE + 1):
            if k not in ious:
                anchors = k_means.cluster(self.sizes, k, self.seed)
                ious[k] = k_means.average_iou(self.sizes, anchors)
        return dict(sorted(ious.items()))

    def save(self, folder: PathLike = ".") -> None:
        """Write Darknet's anchors.txt and counters_per_class.txt, and the chart anchors.png."""
        folder = output_path(folder)
        write_text(folder / "anchors.txt", self.anchors_text)
        write_text(folder / "counters_per_class.txt", self.counters_text)
        self.plot(folder / "anchors.png")

    def plot(self, path: PathLike) -> None:
        """Save a chart of the average IoU against k, and of the anchors among the boxes."""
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
        step = 1 + len(self.sizes) // MOST_POINTS
        right.scatter(*self.sizes[::step].T, s=6, alpha=0.3, linewidths=0, label="boxes")
        right.scatter(*self.anchors.T, marker="x", color="C3", label="anchors")
        right.set(xlabel=f"width in {self.unit}", ylabel=f"height in {self.unit}", xlim=(0, None), ylim=(0, None))
        right.legend(loc="lower right")
        with atomic(output_path(path), durable=False) as draft:
            figure.savefig(draft)


def calc_anchors(
    data: PathLike,
    cfg: PathLike | None = None,
    *,
    k: int | None = None,
    size: Size | None = None,
    fit: Fit | None = None,
    seed: int = 0,
    dialect: DialectName | None = None,
    overrides: Overrides | None = None,
) -> AnchorReport:
    """Find anchors for the training boxes. Give either `cfg` or `size`.

    Args:
        data: The .data file.
        cfg: The cfg that the anchors are for, or an official model's name. They are in the unit of its last head.
        k: How many anchors. By default the head's `num`, or 5.
        size: As in Darknet, the input's width and height in the anchors' unit.
        fit: How images are fitted to the input. By default as the cfg trains, or stretched.
        seed: For k-means.
        dialect: Whose Darknet to follow. By default the cfg decides.
        overrides: Values for keys of the cfg, such as {"net.width": 608}.

    Returns:
        The anchors, and how well they fit.
    """
    options = read_data(data)
    if cfg is not None and size is None:
        from darknet_py.network import Network

        network = Network(read_cfg(official.cfg_file(cfg), overrides), dialect)
        head = k_means.anchored_heads(network)[-1]
        samples = read_samples(options, "train", network)
        classes = head.box_classes
        present = k_means.present_anchors(network)
        input_size = k_means.input_size(network)
        unit = k_means.anchor_unit(network, head)
        in_cells = unit != input_size
        default_k = head.options.num
        fit = fit or network.training_fit
        tile = network.options.tile
    elif size is not None and cfg is None:
        samples = box_samples(options, "train", ANY_CLASS, ANY_CLASS)
        classes = options.classes or 0
        present = None
        unit = size
        in_cells = size[0] <= MOST_CELLS
        # A letterbox is worked out in whole pixels, which cells are too coarse for.
        input_size = (CELL_PIXELS * size[0], CELL_PIXELS * size[1]) if in_cells else size
        default_k = 5
        tile = 0
    else:
        raise DarknetError("Give either the cfg that the anchors are for, or both -width and -height.")

    fit = fit_named(fit or "stretch", detector=True)
    relative_sizes = k_means.box_sizes(samples, fit, input_size, tile)
    anchors = k_means.cluster(relative_sizes, default_k if k is None else k, seed) * unit
    digits = 4 if in_cells else 0
    anchors = anchors.round(digits).clip(min=10.0**-digits)  # none may be written as 0
    k_means.tell_repeats(anchors)
    box_classes = samples.rows[has_box(samples.rows), 0].astype(int)
    return AnchorReport(
        anchors=anchors,
        sizes=relative_sizes * unit,
        unit="cells" if in_cells else "pixels",
        fit=fit,
        counts=np.bincount(box_classes, minlength=classes),
        images=len(samples),
        present_iou=None if present is None else k_means.average_iou(relative_sizes, present),
        seed=seed,
    )
