"""What [region], [yolo] and [Gaussian_yolo] share: a grid of cells, each with one predictor per anchor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor

from darknet_py.boxes import corners, iou
from darknet_py.errors import DarknetError
from darknet_py.formats.options import Amount, TrainingOnly
from darknet_py.formats.trees import read_map
from darknet_py.heads.base import BoxHead
from darknet_py.heads.truths import ROW_NUMBER, Truths
from darknet_py.layers import Shape
from darknet_py.notices import counted, notice

DEFAULT_SIDE = 0.5  # of an anchor that the cfg does not give
OBJECTNESS_PRIOR = -4.0  # the logit of 1.8%, since nearly every predictor is background (Lin et al., 2017)
FLOAT_TABLES = ("anchors", "multipliers")


class AnchoredHead(BoxHead):
    """A head with a grid of cells, each with one predictor per anchor.

    It works on "rows": the input as (images, predictors, entries), with predictors ordered by grid row, column and
    anchor. A "slot" is a predictor's number in the whole mini-batch.
    """

    @dataclass(frozen=True)
    class Options(BoxHead.Options):
        anchors: tuple[Amount, ...] = ()
        map: TrainingOnly[Path | None] = None

    options: Options
    coordinates: ClassVar[int] = 4  # entries before the objectness
    anchors: Tensor  # (num, 2)
    own: Tensor  # the numbers of the anchors that this head predicts
    mapping: Tensor | None  # from `map`: the network's class for each class of the dataset

    @property
    def mask(self) -> Sequence[int]:
        """The numbers of the anchors that this head predicts."""
        return range(self.options.num)

    @property
    def entries(self) -> int:
        """How many numbers each predictor gives."""
        return self.coordinates + 1 + self.classes

    @property
    def box_classes(self) -> int:
        return self.classes if self.mapping is None else len(self.mapping)

    def output_shape(self, *shapes: Shape) -> Shape:
        needed = len(self.mask) * self.entries
        if shapes[0].channels != needed:
            raise self.error(
                f"the layer before has filters={shapes[0].channels}, but classes={self.classes} and "
                f"{len(self.mask)} anchors need {needed}. Set filters={needed} there, or correct classes.",
                "classes",
            )
        return shapes[0]

    def build(self, *shapes: Shape) -> None:
        options = self.options
        if not all(0 <= anchor < options.num for anchor in self.mask):
            raise self.error(
                f"mask must hold anchor numbers from 0 to {options.num - 1}, since num={options.num}.", "mask"
            )
        needed = 2 * options.num
        if options.anchors and len(options.anchors) != needed:
            message = (
                f"num={options.num} needs {needed} anchor sides, but there are {len(options.anchors)}. As in Darknet, "
                f"extra ones are unused and missing ones are {DEFAULT_SIDE}."
            )
            notice(message, "anchor-count", self.section.entries["anchors"].place)
        sides = list(options.anchors[:needed])
        sides += [DEFAULT_SIDE] * (needed - len(sides))
        self.register_buffer("anchors", torch.tensor(sides, dtype=torch.float32).view(-1, 2), persistent=False)
        self.register_buffer("own", torch.tensor(self.mask), persistent=False)
        self.register_buffer("mapping", self._read_mapping(), persistent=False)

    def _read_mapping(self) -> Tensor | None:
        if not self.options.map:
            return None
        try:
            return torch.tensor(read_map(self.options.map, self.classes))
        except DarknetError as error:
            self.section.training_errors["map"] = str(error)
            return None

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "AnchoredHead":
        """The cfg's tables move with the network, but stay in float32: `.half()` would round the anchors."""
        tables = {name: table for name, table in self.named_buffers(recurse=False) if name in FLOAT_TABLES}
        super()._apply(fn, recurse)
        for name, table in tables.items():
            setattr(self, name, table.to(self.own.device))
        return self

    def prior(self) -> Tensor:
        entries = torch.zeros(self.entries)  # the anchor, in the middle of its cell
        entries[self.coordinates] = OBJECTNESS_PRIOR
        # The logit of 1 / classes. A softmax does not mind the shift.
        entries[self.coordinates + 1 :] = -math.log(max(self.classes - 1, 1))
        return entries.repeat(len(self.mask))

    def rows(self, x: Tensor) -> Tensor:
        """Rearrange the (N, C, H, W) input as (N, predictors, entries)."""
        return x.permute(0, 2, 3, 1).reshape(x.shape[0], -1, self.entries)

    def unrows(self, rows: Tensor, like: Tensor) -> Tensor:
        """The inverse of `rows`, for an input of the shape of `like`."""
        return rows.reshape(like.shape[0], like.shape[2], like.shape[3], -1).permute(0, 3, 1, 2)

    def placed(self, offsets: Tensor, scales: Tensor, like: Tensor, unit: tuple[int, int]) -> Tensor:
        """(images, predictors, 4) relative boxes, from offsets in the cell and multiples of the anchor.

        `unit` is the image's width and height in the anchors' unit.
        """
        rows, columns = like.shape[2:]
        # (rows, columns, anchors), made from `like` so that an exported graph keeps its size free
        zeros = torch.zeros_like(like[0, 0, :, :, None], dtype=torch.float32) + torch.zeros_like(self.own)

        def per_predictor(across: Tensor, down: Tensor) -> Tensor:
            return torch.stack([across + zeros, down + zeros], -1).reshape(-1, 2)

        column = torch.arange(columns, device=like.device)
        row = torch.arange(rows, device=like.device)
        origins = per_predictor(column[:, None], row[:, None, None])
        width, height = self.anchors[self.own].unbind(1)
        centres = (origins + offsets) / per_predictor(zeros + columns, zeros + rows)
        return torch.cat([centres, scales * per_predictor(width / unit[0], height / unit[1])], -1)

    def mapped(self, labels: Tensor) -> Tensor:
        """The network's classes for these classes of the dataset."""
        return labels if self.mapping is None else self.mapping[labels]

    @property
    def detail(self) -> str:
        return f"{counted(self.classes, 'class')}, {counted(len(self.mask), 'anchor')}"


def overlaps(boxes: Tensor, truths: Truths) -> Tensor:
    """(blocks, width, predictors): the IoU of each truth with each box of its image."""
    image = truths.block_image
    predicted = [edge.index_select(0, image)[:, None] for edge in corners(boxes)]
    return iou(predicted, corners(truths.box[truths.blocks][:, :, None]))


def _by_image(start: Tensor, by_block: Tensor, truths: Truths, reduce: str) -> Tensor:
    """Reduce (blocks, predictors) values into `start`, which has a value for each slot, and return that flat."""
    image = truths.block_image[:, None].expand_as(by_block)
    return start.view(-1, by_block.shape[1]).scatter_reduce_(0, image, by_block, reduce).flatten()


def best_overlap(ious: Tensor, truths: Truths, images: int) -> Tensor:
    """For each of the mini-batch's predictors, flattened: its highest IoU with any truth."""
    return _by_image(ious.new_zeros(images, ious.shape[2]), ious.amax(1), truths, "amax")


def best_truth(ious: Tensor, best: Tensor, truths: Truths) -> Tensor:
    """For each predictor: the first truth that gives it its best IoU. It is any valid row if there is none."""
    last = len(truths.image) - 1
    best_of_block = best.view(-1, ious.shape[2])[truths.block_image, None]
    row_numbers = truths.blocks.to(ROW_NUMBER)[:, :, None]
    first_in_block = row_numbers.where(ious == best_of_block, last).amin(1)
    start = torch.full_like(best, last, dtype=ROW_NUMBER)
    return _by_image(start, first_in_block, truths, "amin").long()
