"""A mini-batch's labels, and the tools with which delta rules settle truths that collide."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from darknet_py._utils.devices import to_device
from darknet_py.errors import DarknetError

WIDEST_BLOCK = 16
ROW_NUMBER = torch.int32  # MPS has no scatter_reduce for int64, and float32 would be exact only up to 2**24 rows


class Truths(NamedTuple):
    """One row per truth, in the order in which Darknet would meet them."""

    image: Tensor
    label: Tensor
    box: Tensor  # (N, 4) centre x, centre y, width, height, relative to the image
    weight: Tensor  # a classifier's share of a mixed image
    blocks: Tensor  # (blocks, width) row numbers: each block is of one image, and is filled up by repeating its last

    @property
    def block_image(self) -> Tensor:
        """The image of each block."""
        return self.image[self.blocks[:, 0]]


class Targets(NamedTuple):
    """What a delta rule gets besides the head's input."""

    boxed: Truths
    boxless: Truths  # a class for the whole image
    size: tuple[int, int]  # the input's width and height


def split(rows: Tensor, images: Tensor, classes: int, box_classes: int) -> Targets:
    """Check (N, 6) rows of image, class, box and an optional weight, and send them to the images' device.

    A box may have any of `box_classes`, which is 0 for a classifier, and a whole image any of `classes`.
    This is the one step that looks at the values, so rows that arrive on the CPU never make the device wait.
    """
    rows = torch.as_tensor(rows).detach().float().cpu()
    if not rows.numel():
        rows = rows.new_zeros(0, 6)
    if rows.ndim != 2 or rows.shape[1] not in (6, 7) or not rows.isfinite().all():
        raise DarknetError(f"truths must be finite (N, 6) rows of image, class, cx, cy, w, h, not {tuple(rows.shape)}.")
    boxed = (rows[:, 4:6] > 0).all(1) & (box_classes > 0)
    boxless = (rows[:, 2:6] == 0).all(1) | (box_classes == 0)
    ranges = (
        ("image", rows[:, 0], len(images)),
        ("class", rows[boxed, 1], box_classes),
        ("class", rows[boxless, 1], classes),
    )
    for name, values, count in ranges:
        wrong = values[(values < 0) | (values >= count)]
        if len(wrong):
            raise DarknetError(f"truths name {name} {wrong[0]:g}, but the range is 0 to {count - 1}.")
    if ((rows[boxed, 2:4] < 0) | (rows[boxed, 2:4] > 1)).any():
        raise DarknetError("truths hold a box centre outside 0 to 1. Divide pixels by the image's width and height.")

    def chosen(mask: Tensor) -> Truths:
        part = to_device(rows[mask], images.device)
        weight = part[:, 6] if part.shape[1] == 7 else torch.ones_like(part[:, 0])
        blocks = to_device(_blocks(rows[mask, 0].long()), images.device)
        return Truths(part[:, 0].long(), part[:, 1].long(), part[:, 2:6], weight, blocks)

    return Targets(chosen(boxed), chosen(boxless), (images.shape[3], images.shape[2]))


def _blocks(image: Tensor) -> Tensor:
    """Group row numbers by `image` into blocks of one width, about the mean number of truths in an image.

    A block's truths can share one copy of their image's predictors. Narrow blocks keep the filling small.
    """
    if not len(image):
        return image.view(0, 1)
    counts = image.bincount()
    width = min(math.ceil(len(image) / int(counts.count_nonzero())), WIDEST_BLOCK)

    # Positions here are those of the rows once they are sorted by image.
    image_end = counts.cumsum(0).repeat_interleave(counts)
    image_start = image_end - counts.repeat_interleave(counts)
    rank_in_image = torch.arange(len(image)) - image_start
    block_start = (rank_in_image % width == 0).nonzero()
    positions = (block_start + torch.arange(width)).minimum(image_end[block_start] - 1)
    return image.argsort(stable=True)[positions]


def first(slots: Tensor, count: int, active: Tensor | None = None) -> Tensor:
    """A mask of the rows that are the first active one in their slot, of `count` slots."""
    rows = torch.arange(len(slots), device=slots.device, dtype=ROW_NUMBER)
    none = len(rows)
    candidates = rows if active is None else rows.where(active, none)
    first_row = rows.new_full((count,), none).scatter_reduce_(0, slots, candidates, "amin")
    return first_row[slots] == rows


def overwrite(delta: Tensor, slots: Tensor, values: Tensor, touched: Tensor | None = None) -> None:
    """`delta[slot] = value` for each row in turn, where `touched`: every entry keeps the last value written to it.

    `delta` is (slots, E), `values` is (N, E), and `touched` is (N, E) or (N, 1).
    """
    rows = torch.arange(len(slots), device=slots.device, dtype=ROW_NUMBER)
    last_of_slot = rows.new_zeros(len(delta)).scatter_reduce_(0, slots, rows, "amax")
    last = last_of_slot[slots].long()
    if touched is None:
        delta[slots] = values[last]  # rows that share a slot now agree, so their order cannot matter
        return
    # For each entry, the latest row that touches it is gathered in the slot's last row, and read back from there.
    writers = rows[:, None].where(touched, -1)
    latest = writers.scatter_reduce(0, last[:, None].expand_as(writers), writers, "amax")
    winner = latest[last].long().expand_as(values)
    delta[slots] = values.gather(0, winner.clamp(min=0)).where(winner >= 0, delta[slots])


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """A (labels, classes) mask. Unlike torch's own function, it does not read the labels back to check them."""
    return labels[:, None] == torch.arange(classes, device=labels.device)


def mean(values: Tensor, active: Tensor | None = None) -> Tensor:
    """The mean of the active values, and 0 if there are none."""
    if active is None:
        return values.sum() / max(values.numel(), 1)
    return values.where(active, 0).sum() / active.sum().clamp(min=1)
