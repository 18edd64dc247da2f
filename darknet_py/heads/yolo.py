"""[yolo]: the head of YOLOv3 (Redmon and Farhadi, 2018), with AlexeyAB's keys for v4 and v7."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from darknet_py.boxes import corners, giou, iou, size_iou
from darknet_py.formats.options import AlexeyAB, Amount, Count, Share, TrainingOnly, Untrainable, Unused
from darknet_py.heads.anchored import AnchoredHead, best_overlap, best_truth, overlaps
from darknet_py.heads.base import Lesson, Predictions, cell_of, focal_factor
from darknet_py.heads.iou_rules import iou_direction, size_likeness
from darknet_py.heads.truths import Targets, Truths, first, mean, one_hot, overwrite
from darknet_py.layers import Shape

FAVOURED_CLASS = 0.25


class Matches(NamedTuple):
    """Pairs of a predictor and a truth, in Darknet's order. Their number is fixed, and only active ones count."""

    slot: Tensor
    active: Tensor
    label: Tensor
    box: Tensor


class State(NamedTuple):
    """One mini-batch, with a row per predictor."""

    output: Tensor
    boxes: Tensor
    delta: Tensor
    grid: tuple[int, int]  # columns and rows
    size: tuple[int, int]


class Yolo(AnchoredHead, section="yolo"):
    """Entries are x, y, w, h, objectness and classes. Anchors are in input pixels."""

    @dataclass(frozen=True)
    class Options(AnchoredHead.Options):
        mask: tuple[int, ...] = ()
        ignore_thresh: TrainingOnly[float] = 0.5
        truth_thresh: TrainingOnly[float] = 1
        scale_x_y: AlexeyAB[float] = 1
        new_coords: AlexeyAB[bool] = False
        iou_loss: AlexeyAB[TrainingOnly[Literal["mse", "iou", "giou", "diou", "ciou"]]] = "mse"
        iou_thresh: AlexeyAB[TrainingOnly[float]] = 1
        iou_thresh_kind: AlexeyAB[TrainingOnly[Literal["iou", "giou", "diou", "ciou"]]] = "iou"
        iou_normalizer: AlexeyAB[TrainingOnly[float | None]] = None  # the dialect's
        obj_normalizer: AlexeyAB[TrainingOnly[float]] = 1
        cls_normalizer: AlexeyAB[TrainingOnly[float]] = 1
        delta_normalizer: AlexeyAB[TrainingOnly[float]] = 1
        max_delta: AlexeyAB[TrainingOnly[Amount]] = math.inf
        label_smooth_eps: AlexeyAB[TrainingOnly[Share]] = 0
        objectness_smooth: AlexeyAB[TrainingOnly[bool]] = False
        focal_loss: AlexeyAB[TrainingOnly[bool]] = False
        counters_per_class: AlexeyAB[TrainingOnly[tuple[Count, ...]]] = ()
        show_details: AlexeyAB[TrainingOnly[bool]] = True
        nms_kind: AlexeyAB[Literal["default", "greedynms", "diounms", "cornersnms"]] = "default"
        beta_nms: AlexeyAB[Amount] = 0.6
        track_history_size: AlexeyAB[Unused[int]] = 5
        sim_thresh: AlexeyAB[Unused[float]] = 0.8
        dets_for_track: AlexeyAB[Unused[int]] = 1
        dets_for_show: AlexeyAB[Unused[int]] = 1
        track_ciou_norm: AlexeyAB[Unused[float]] = 0.01
        embedding_layer: AlexeyAB[Untrainable[int | None]] = None

    options: Options
    multipliers: Tensor  # per class

    @property
    def mask(self) -> Sequence[int]:
        return self.options.mask or range(self.options.num)

    @property
    def nms_beta(self) -> float | None:
        return {"greedynms": 0.6, "diounms": self.options.beta_nms}.get(self.options.nms_kind)

    @property
    def iou_normalizer(self) -> float:
        given = self.options.iou_normalizer
        return self.context.dialect.iou_normalizer if given is None else given

    def build(self, *shapes: Shape) -> None:
        super().build(*shapes)
        counters = self.options.counters_per_class
        multipliers = torch.ones(self.classes)
        if len(counters) == self.classes:
            counts = torch.tensor(counters).clamp(min=1)
            multipliers = (counts.max() / counts).clamp(max=self.options.max_delta)
        elif counters:
            self.refuse_training(f"counters_per_class needs {self.classes} counts, one a class.", "counters_per_class")
        self.register_buffer("multipliers", multipliers, persistent=False)

    def widened(self, offsets: Tensor) -> Tensor:
        scale = self.options.scale_x_y
        return offsets if scale == 1 else offsets * scale - (scale - 1) / 2

    def activated(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The coordinates, the objectness and the classes."""
        squashed = rows if self.options.new_coords else rows.sigmoid()
        return torch.cat([self.widened(squashed[..., :2]), rows[..., 2:4]], -1), squashed[..., 4:5], squashed[..., 5:]

    def boxes(self, coordinates: Tensor, x: Tensor, size: tuple[int, int]) -> Tensor:
        sides = coordinates[..., 2:]
        return self.placed(coordinates[..., :2], 4 * sides * sides if self.options.new_coords else sides.exp(), x, size)

    def forward(self, x: Tensor) -> Tensor:
        return self.unrows(torch.cat(self.activated(self.rows(x)), -1), x)

    def decode(self, x: Tensor, size: tuple[int, int]) -> Predictions:
        coordinates, objectness, classes = self.activated(self.rows(x))
        return Predictions(self.boxes(coordinates, x, size), classes * objectness, objectness[..., 0])

    def lesson(self, x: Tensor, targets: Targets) -> Lesson:
        o, k, truths = self.options, self.coordinates, targets.boxed
        parts = self.activated(self.rows(x))
        output, boxes = torch.cat(parts, -1).flatten(0, 1), self.boxes(parts[0], x, targets.size)
        state = State(output, boxes.flatten(0, 1), torch.zeros_like(output), (x.shape[3], x.shape[2]), targets.size)
        objectness, delta = output[:, k], state.delta

        delta[:, k] = -o.obj_normalizer * objectness
        if len(truths.label):
            self._teach_overlapping(state, overlaps(boxes, truths), truths, len(x))

        matches = self._assign(state, truths)
        slot, active = matches.slot, matches.active
        wanted = self.multipliers[matches.label] * o.obj_normalizer * (1 - objectness[slot])
        overwrite(delta[:, k : k + 1], slot, wanted[:, None], self._sets_objectness(state, matches)[:, None])
        self._teach_classes(state, matches)
        self._teach_boxes(state, matches)
        if self._averages_boxes:
            shared_by = delta[:, k + 1 :].sign().relu_().sum(1).clamp(min=1)
            delta[:, :k] /= shared_by.where(delta[:, k] != 0, 1)[:, None]

        predicted, truth = corners(state.boxes[slot]), corners(matches.box)
        overlap, box_cost, other_cost = iou(predicted, truth), delta[:, :k].square().sum(), delta[:, k:].square().sum()
        cost = box_cost + other_cost
        per_match = {"iou": overlap, "confidence": output[slot, k + 1 + matches.label], "objectness": objectness[slot]}
        per_match |= {"recall": overlap > 0.5, "recall75": overlap > 0.75}
        stats = {name: mean(values, active) for name, values in per_match.items()}
        stats |= {"background": objectness.mean(), "count": active.float().sum(), "total_loss": cost / len(x)}
        stats["class_loss"] = o.obj_normalizer * other_cost / len(x)
        stats["box_loss"] = stats["total_loss"] - stats["class_loss"]
        if self._logs_iou:
            measure = giou(predicted, truth) if o.iou_loss == "giou" else overlap
            cost = self.iou_normalizer * mean(1 - measure, active) + o.obj_normalizer * other_cost
        return Lesson(self.unrows(delta.mul_(o.delta_normalizer), x), cost, stats)

    @property
    def _averages_boxes(self) -> bool:
        return self.options.iou_thresh < 1

    @property
    def _logs_iou(self) -> bool:
        return self.options.iou_loss != "mse" and self.options.show_details

    def _teach_overlapping(self, state: State, ious: Tensor, truths: Truths, images: int) -> None:
        """Predictors that overlap a truth are spared above ignore_thresh, and are positives above truth_thresh."""
        o, k, output, delta = self.options, self.coordinates, state.output, state.delta
        best = best_overlap(ious, truths, images)
        ignored = best > o.ignore_thresh
        if self.context.dialect.ignore_needs_class:
            ignored &= output[:, k + 1 :].amax(1) > FAVOURED_CLASS

        def everywhere(active: Tensor) -> Matches:
            nearest, slots = best_truth(ious, best, truths), torch.arange(len(best), device=best.device)
            return Matches(slots, active, self.mapped(truths.label)[nearest], truths.box[nearest])

        if o.objectness_smooth:
            self._smooth_ignored(state, best, everywhere(ignored))
        else:
            delta[:, k].masked_fill_(ignored, 0)
        if o.truth_thresh < 1:
            matches = everywhere(best > o.truth_thresh)
            wanted = best**2 if o.objectness_smooth else 1
            delta[:, k] = (o.obj_normalizer * (wanted - output[:, k])).where(matches.active, delta[:, k])
            self._teach_classes(state, matches)
            self._teach_boxes(state, matches)
            if o.objectness_smooth:
                own = one_hot(matches.label, self.classes) & matches.active[:, None]
                smooth = self.multipliers * (best[:, None] ** 2 - output[:, k + 1 :])
                delta[:, k + 1 :] = smooth.where(own, delta[:, k + 1 :])

    def _smooth_ignored(self, state: State, best: Tensor, ignored: Matches) -> None:
        state.delta[:, 4] += self.options.obj_normalizer * best * ignored.active

    def _sets_objectness(self, state: State, matches: Matches) -> Tensor:
        if not self.options.objectness_smooth:
            return matches.active
        return first(matches.slot, len(state.delta), matches.active) & (state.delta[matches.slot, 4] == 0)

    def _anchor_point(self, box: Tensor) -> Tensor:
        """The point of a box that x and y predict."""
        return box[:, :2]

    def _assign(self, state: State, truths: Truths) -> Matches:
        """Each truth goes to the best of all anchors, if it is this head's, and to others above iou_thresh."""
        o, (columns, rows), count = self.options, state.grid, len(self.mask)
        sizes = torch.stack([truths.box[:, 2] * state.size[0], truths.box[:, 3] * state.size[1]], 1)[:, None]
        active = size_iou(self.anchors, sizes).argmax(1, keepdim=True) == self.own
        active &= first(self.own, o.num)  # a mask may repeat an anchor
        if o.iou_thresh < 1:
            relative = torch.stack([side / length for side, length in zip(self.anchors[self.own].T, state.size)], 1)
            active |= size_likeness(o.iou_thresh_kind, relative, truths.box[:, None, 2:]) > o.iou_thresh
        cell = cell_of(self._anchor_point(truths.box), columns, rows)[0] + truths.image * columns * rows
        slot = cell[:, None] * count + torch.arange(count, device=cell.device)
        label, box = self.mapped(truths.label)[:, None].expand(-1, count), truths.box[:, None].expand(-1, count, -1)
        return Matches(slot.flatten(), active.flatten(), label.flatten(), box.flatten(0, 1))

    def _teach_classes(self, state: State, matches: Matches) -> None:
        """The first truth of a slot writes every class. Later ones only raise their own."""
        o, slot, delta, start = self.options, matches.slot, state.delta, self.coordinates + 1
        column = start + matches.label
        p, p_own, own = state.output[slot, start:], state.output[slot, column], matches.label[:, None]
        opens = first(slot, len(delta), matches.active) & (delta[slot, column] == 0)
        miss = 1 - o.label_smooth_eps / 2 - p_own
        raised = miss * self.multipliers[matches.label]
        if o.focal_loss:
            opening = p.neg().scatter_(1, own, 1 - p_own[:, None]) * focal_factor(p_own)[:, None]
        else:
            opened = raised * o.cls_normalizer if o.counters_per_class else miss
            opening = (o.label_smooth_eps / 2 - p).scatter_(1, own, opened[:, None])
        overwrite(delta[:, start:], slot, opening, opens[:, None])
        # Truths that raise one entry agree on its value. The others put back their slot's first entry.
        raises = matches.active & ~opens
        delta[slot, column * raises] = raised.where(raises, delta[slot, 0])

    def _teach_boxes(self, state: State, matches: Matches) -> None:
        delta, active = state.delta[:, : self.coordinates], matches.active[:, None]
        values = self._box_delta(state, matches, self.iou_normalizer * self.multipliers[matches.label, None])
        if self.context.dialect.box_deltas_add:
            delta.index_add_(0, matches.slot, values.where(active, 0))
        else:
            overwrite(delta, matches.slot, values, active)

    def _box_target(self, state: State, matches: Matches) -> Tensor:
        """What x, y, w and h would be for the truth itself."""
        (columns, rows), count, box = state.grid, len(self.mask), matches.box
        cell, point = matches.slot // count, self._anchor_point(box)
        offsets = torch.stack([point[:, 0] * columns - cell % columns, point[:, 1] * rows - cell // columns % rows], 1)
        sizes = torch.stack([box[:, 2] * state.size[0], box[:, 3] * state.size[1]], 1)
        ratios = sizes / self.anchors[self.own[matches.slot % count]]
        return torch.cat([offsets, (ratios / 4).sqrt() if self.options.new_coords else ratios.log()], 1)

    def _box_delta(self, state: State, matches: Matches, scale: Tensor) -> Tensor:
        o, output = self.options, state.output[matches.slot, :4]
        if o.iou_loss == "mse":
            return scale * (2 - matches.box[:, 2:].prod(1, keepdim=True)) * (self._box_target(state, matches) - output)
        direction = iou_direction(o.iou_loss, state.boxes[matches.slot], matches.box)
        if not o.new_coords:
            direction[:, 2:] *= output[:, 2:].exp()
        return self._limited(scale * direction)

    def _limited(self, delta: Tensor) -> Tensor:
        return delta.nan_to_num(0, 0, 0).clamp(-self.options.max_delta, self.options.max_delta)

    def report(self, stats: dict[str, float]) -> str:
        line = self.context.dialect.yolo_line
        return line.format(index=self.index, options=self.options, iou_normalizer=self.iou_normalizer, **stats)
