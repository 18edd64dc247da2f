"""What heads add to layers: a delta rule and, for detectors, decoding."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import torch
from torch import Tensor

from darknet_py.formats.options import AlexeyAB, Amount, Factor, Positive, Range, TrainingOnly, Unused
from darknet_py.heads.truths import Targets
from darknet_py.layers import Layer


class Lesson(NamedTuple):
    """What a head's delta rule gives for one mini-batch."""

    delta: Tensor  # for the head's input: the negative gradient, summed over images
    cost: Tensor  # what Darknet logs, which is not what it minimises
    stats: dict[str, Tensor]  # scalars for the log line


class Predictions(NamedTuple):
    """A detector's decoded output, before any threshold or NMS."""

    boxes: Tensor  # (images, predictors, 4) centre x, centre y, width, height, relative to the input
    scores: Tensor  # (images, predictors, classes)
    objectness: Tensor  # (images, predictors)


class Head(Layer):
    """A layer with a loss. `forward` activates the input, as Darknet's layer does."""

    @property
    def classes(self) -> int:
        """How many classes it predicts."""
        raise NotImplementedError

    @property
    def box_classes(self) -> int:
        """How many classes a truth with a box may choose from."""
        return 0

    @property
    def has_loss(self) -> bool:
        """Whether `Network.loss` includes this head."""
        return not self.options.onlyforward

    def lesson(self, x: Tensor, targets: Targets) -> Lesson:
        """Apply the delta rule to a whole mini-batch, without gradients and without reading from the device.

        Args:
            x: The head's input, (N, C, H, W) in float32. It must not be changed.
            targets: The mini-batch's truths, on the same device.

        Returns:
            The delta, in the shape of `x`, with the cost and the scalars that `report` takes.
        """
        raise NotImplementedError

    def report(self, stats: dict[str, float]) -> str | None:
        """Darknet's log line for one mini-batch."""
        return None


class BoxHead(Head):
    """A head that finds boxes."""

    @dataclass(frozen=True)
    class Options(Layer.Options):
        classes: Positive = 20
        num: Annotated[int, Range(1, 1000)] = 1
        jitter: TrainingOnly[Amount] = 0.2
        random: TrainingOnly[Amount] = 0
        resize: AlexeyAB[TrainingOnly[Factor]] = 1
        max: Unused[int] = 0  # there is no cap on boxes per image

    options: Options

    @property
    def classes(self) -> int:
        return self.options.classes

    @property
    def box_classes(self) -> int:
        return self.classes

    @property
    def nms_beta(self) -> float | None:
        """The exponent of the distance that NMS takes off the IoU, if it does."""
        return None

    def prior(self) -> Tensor:
        """The input that says "probably background, with a box of the usual size": one value for each channel."""
        raise NotImplementedError

    def decode(self, x: Tensor, size: tuple[int, int]) -> Predictions:
        """Decode the head's input.

        Args:
            x: (N, C, H, W) in float32.
            size: The width and height of the network's input, in pixels.

        Returns:
            A box, class scores and an objectness for each predictor.
        """
        raise NotImplementedError

    @property
    def detail(self) -> str:
        return f"{self.classes} classes"


def cell_of(points: Tensor, columns: int, rows: int) -> tuple[Tensor, Tensor]:
    """For (N, 2) relative points: the row-major number of the cell that holds each, and the offset within it."""
    x = points[:, 0] * columns
    y = points[:, 1] * rows
    column = x.floor().clamp(0, columns - 1)
    row = y.floor().clamp(0, rows - 1)
    cell = (row * columns + column).long()
    return cell, torch.stack([x - column, y - row], 1)


def scaled_sizes(boxes: Tensor, frame: tuple[int, int]) -> Tensor:
    """Return the (N, 2) widths and heights of (N, 4) relative boxes, in a frame of that width and height."""
    return torch.stack([boxes[:, 2] * frame[0], boxes[:, 3] * frame[1]], 1)


def small_box_factor(boxes: Tensor) -> Tensor:
    """Return 2 − wh, (N, 1), for (N, 4) relative boxes. Darknet scales box deltas by it, to favour small ones."""
    return 2 - boxes[:, 2:].prod(1, keepdim=True)


def focal_factor(p: Tensor) -> Tensor:
    """What `focal_loss` scales class deltas by, given the true class's probability (Lin et al., 2017)."""
    p = p + 1e-15
    return 0.5 * (1 - p) * (1 - p - 2 * p * p.log())
