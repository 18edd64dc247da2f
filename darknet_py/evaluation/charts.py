"""An evaluation as pictures: precision–recall curves and a confusion matrix."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from darknet_py._utils.files import PathLike, atomic
from darknet_py.evaluation.curves import Curve
from darknet_py.evaluation.scores import Evaluation
from darknet_py.formats.paths import output_path
from darknet_py.images.drawing import font_file

MOST_CLASSES = 100  # past it, those with the most truths are shown
BLUE = "#1f5fa8"
ORANGE = "#d9541e"
TICKS = (0, 0.5, 1)


def save_charts(evaluation: Evaluation, folder: PathLike) -> list[Path]:
    """Write pr_curves.png and confusion_matrix.png.

    Args:
        evaluation: The result of `evaluate`.
        folder: Where they go. It is made if need be.

    Returns:
        The two paths.
    """
    folder = output_path(folder)
    charts = {folder / "pr_curves.png": pr_curves, folder / "confusion_matrix.png": confusion_matrix}
    for path, chart in charts.items():
        with atomic(path, durable=False) as draft, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # no installed font has it, and a box shows that
            chart(evaluation).savefig(draft, dpi=100, bbox_inches="tight", pad_inches=0.2)
    return list(charts)


def pr_curves(evaluation: Evaluation) -> Figure:
    """A panel for each class that has truths, with a dot where `thresh` puts it."""
    truths = evaluation.truths
    ap = evaluation.ap
    tp = evaluation.tp
    detected = tp + evaluation.fp
    classes = _shown(truths, truths > 0)

    one_row = len(classes) <= 4
    columns = len(classes) if one_row else math.ceil(math.sqrt(1.25 * len(classes)))
    rows = math.ceil(len(classes) / columns)
    side = 3.4 if one_row else 2.1  # inches
    width = columns * side + 0.8
    height = rows * side + 1.4
    figure = Figure((width, height))
    margins = {"left": 0.7 / width, "right": 1 - 0.1 / width, "bottom": 0.6 / height, "top": 1 - 1.1 / height}
    grid = figure.add_gridspec(rows, columns, wspace=0.12, hspace=0.45, **margins)

    for panel, number in enumerate(classes):
        axes = figure.add_subplot(grid[panel])
        _draw_curve(axes, evaluation.curves[number])
        if detected[number]:
            axes.plot(tp[number] / truths[number], tp[number] / detected[number], "o", color=ORANGE, clip_on=False)
        at_bottom = panel + columns >= len(classes)
        at_left = panel % columns == 0
        axes.tick_params(labelbottom=at_bottom, labelleft=at_left)
        name = _short(evaluation.names[number])
        axes.set_title(name, pad=22, **_as_text(name, 11))
        axes.text(0.5, 1.04, f"AP {ap[number]:.1%}, n = {truths[number]:,}", ha="center", size=9, color="0.3")
    figure.suptitle(
        f"mAP@{evaluation.iou_thresh:.2f} = {evaluation.map:.2%}{_omissions(classes, evaluation)}\n"
        f"The dots are at confidence {evaluation.thresh:g}",
        y=1,
    )
    figure.supxlabel("Recall", y=0.05 / height)
    figure.supylabel("Precision", x=0)
    return figure


def _draw_curve(axes: Axes, curve: Curve) -> None:
    """Draw the envelope, since AP is the area under it."""
    recall = np.append(0, curve.recall)
    precision = np.append(curve.envelope, 0)
    axes.fill_between(recall, precision, step="post", color=BLUE, alpha=0.15, linewidth=0)
    axes.step(recall, precision, where="post", color=BLUE, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.set_xticks(TICKS, [str(tick) for tick in TICKS])
    axes.set_yticks(TICKS, [str(tick) for tick in TICKS])
    axes.spines[["top", "right"]].set_visible(False)


def confusion_matrix(evaluation: Evaluation) -> Figure:
    """Counts, shaded by their share of the row. Classes with neither truths nor detections are left out."""
    classes = _shown(evaluation.truths, evaluation.truths + evaluation.fp > 0)
    counts = evaluation.confusion(classes)
    names = [_short(evaluation.names[number]) for number in classes]
    cell = min(max(7 / len(counts), 0.24), 1.1)  # inches
    font_size = min(28 * cell + 2, 12)
    side = cell * len(counts)
    figure = Figure((side, side))
    axes = figure.add_axes((0, 0, 1, 1))
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    axes.imshow(np.ma.masked_equal(shares, 0), cmap="Blues", vmin=-0.1, vmax=1)
    for row, column in zip(*counts.nonzero()):
        text = str(counts[row, column])
        colour = "white" if shares[row, column] > 0.55 else "black"
        fitting_size = min(font_size, 100 * cell / len(text))
        axes.text(column, row, text, ha="center", va="center", size=fitting_size, color=colour)
    for axis, last_label, rotation in ((axes.xaxis, "(missed)", 90), (axes.yaxis, "(background)", 0)):
        axis.set_ticks(range(len(counts)), [*names, last_label], rotation=rotation)
        for label in axis.get_ticklabels():
            label.set(**_as_text(label.get_text(), font_size))
        axis.set_ticks(np.arange(len(counts)) + 0.5, minor=True)
    axes.grid(which="minor", color="0.9", linewidth=0.5)
    axes.tick_params(which="both", length=0)
    axes.set_xlabel("Detected as", size=12)
    axes.set_ylabel("Truth", size=12)
    axes.set_title(
        f"Confidence above {evaluation.thresh:g}, IoU above {evaluation.iou_thresh:g}{_omissions(classes, evaluation)}"
    )
    return figure


def _shown(truths: np.ndarray, wanted: np.ndarray) -> list[int]:
    """The wanted classes in order or, if they are too many, those of them with the most truths."""
    classes = np.flatnonzero(wanted)
    commonest_first = classes[np.argsort(-truths[classes], kind="stable")]
    return sorted(commonest_first[:MOST_CLASSES].tolist())


def _omissions(classes: Sequence[int], evaluation: Evaluation) -> str:
    """What a title adds if some classes are not shown."""
    total = len(evaluation.names)
    return f" ({len(classes)} of {total:,} classes shown)" if len(classes) < total else ""


def _short(name: str) -> str:
    return name if len(name) <= 20 else name[:19] + "…"


def _as_text(text: str, size: float) -> dict[str, Any]:
    """Settings under which a user's text is drawn as it is written, in any script."""
    return {"fontproperties": FontProperties(fname=font_file(text), size=size), "parse_math": False}
