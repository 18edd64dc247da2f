"""[yolo]: the head of YOLOv3 (Redmon and Farhadi, 2018), with AlexeyAB's keys for v4 and v7."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from darknet_py.boxes import corners, giou, iou, size_iou
from darknet_py.formats.options import AlexeyAB, Amount, Count, Ours, Share, TrainingOnly, Untrainable, Unused
from darknet_py.heads.anchored import AnchoredHead, best_overlap, best_truth, overlaps
from darknet_py.heads.base import Lesson, Predictions, cell_of, focal_factor, scaled_sizes, small_box_factor
from darknet_py.heads.iou_rules import iou_direction, size_likeness
from darknet_py.heads.truths import Targets, Truths, first, mean, one_hot, overwrite
from darknet_py.layers import Shape

NEIGHBOUR_REACH = 2  # the scale_x_y at which offsets run from −0.5 to 1.5
FAVOURED_CLASS = 0.25  # AlexeyAB's ignore_thresh spares only predictors with a class probability above this


class Matches(NamedTuple):
    """Pairs of a predictor and a truth, in Darknet's order. Their number is fixed, and only active ones count."""

    slot: Tensor  # the predictor's number in the mini-batch
    active: Tensor
    label: Tensor
    box: Tensor


class State(NamedTuple):
    """One mini-batch, with a row per predictor."""

    output: Tensor  # activated entries
    boxes: Tensor  # decoded
    delta: Tensor  # written in place
    grid: tuple[int, int]  # columns and rows
    size: tuple[int, int]  # the input's width and height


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
        neighbours: Ours[TrainingOnly[bool]] = False  # the two cells nearest to a truth's own learn it too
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
        """The factor of box deltas: the cfg's, or else the dialect's."""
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
        if self.options.neighbours and self.options.scale_x_y < NEIGHBOUR_REACH:
            message = f"neighbours=1 needs scale_x_y={NEIGHBOUR_REACH}, so that a cell can predict a centre beside it."
            self.refuse_training(message, "neighbours")

    def widened(self, offsets: Tensor) -> Tensor:
        """Stretch offsets from 0 to 1 about their middle by `scale_x_y`, so that a centre can reach a cell's edge."""
        scale = self.options.scale_x_y
        return offsets if scale == 1 else offsets * scale - (scale - 1) / 2

    def activated(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Activate (..., entries) rows, and return the coordinates, the objectness and the classes."""
        squashed = rows if self.options.new_coords else rows.sigmoid()
        coordinates = torch.cat([self.widened(squashed[..., :2]), rows[..., 2:4]], -1)
        return coordinates, squashed[..., 4:5], squashed[..., 5:]

    def boxes(self, coordinates: Tensor, x: Tensor, size: tuple[int, int]) -> Tensor:
        """Return (images, predictors, 4) relative boxes, from the activated coordinates of the input `x`."""
        sides = coordinates[..., 2:]
        scales = 4 * sides * sides if self.options.new_coords else sides.exp()
        return self.placed(coordinates[..., :2], scales, x, size)

    def forward(self, x: Tensor) -> Tensor:
        return self.unrows(torch.cat(self.activated(self.rows(x)), -1), x)

    def decode(self, x: Tensor, size: tuple[int, int]) -> Predictions:
        coordinates, objectness, classes = self.activated(self.rows(x))
        return Predictions(self.boxes(coordinates, x, size), classes * objectness, objectness[..., 0])

    def lesson(self, x: Tensor, targets: Targets) -> Lesson:
        options = self.options
        at_objectness = self.coordinates
        truths = targets.boxed
        parts = self.activated(self.rows(x))
        output = torch.cat(parts, -1).flatten(0, 1)
        boxes = self.boxes(parts[0], x, targets.size)
        objectness = output[:, at_objectness]
        delta = torch.zeros_like(output)
        state = State(output, boxes.flatten(0, 1), delta, grid=(x.shape[3], x.shape[2]), size=targets.size)

        # Every predictor is background, unless it overlaps a truth or is matched with one.
        delta[:, at_objectness] = -options.obj_normalizer * objectness
        if len(truths.label):
            self._overlap_deltas(state, overlaps(boxes, truths), truths, len(x))

        matches = self._assign(state, truths)
        if options.neighbours:
            matches = self._with_neighbours(state, matches)
        object_delta = self.multipliers[matches.label] * options.obj_normalizer * (1 - objectness[matches.slot])
        sets_objectness = self._sets_objectness(state, matches)
        overwrite(delta[:, at_objectness, None], matches.slot, object_delta[:, None], sets_objectness[:, None])
        self._class_deltas(state, matches)
        self._box_deltas(state, matches)
        if self._averages_boxes:
            positive_classes = delta[:, at_objectness + 1 :].sign().relu_().sum(1).clamp(min=1)
            delta[:, :at_objectness] /= positive_classes.where(delta[:, at_objectness] != 0, 1)[:, None]

        cost, stats = self._measure(state, matches, len(x))
        delta.mul_(options.delta_normalizer)
        return Lesson(self.unrows(delta, x), cost, stats)

    def _measure(self, state: State, matches: Matches, images: int) -> tuple[Tensor, dict[str, Tensor]]:
        """The cost that Darknet logs for the finished deltas, and the scalars of its log line."""
        options = self.options
        at_objectness = self.coordinates
        objectness = state.output[:, at_objectness]
        slot = matches.slot
        active = matches.active
        predicted = corners(state.boxes[slot])
        truth = corners(matches.box)
        overlap = iou(predicted, truth)

        box_cost = state.delta[:, :at_objectness].square().sum()
        other_cost = state.delta[:, at_objectness:].square().sum()
        cost = box_cost + other_cost
        total_loss = cost / images
        class_loss = options.obj_normalizer * other_cost / images
        stats = {
            "iou": mean(overlap, active),
            "confidence": mean(state.output[slot, at_objectness + 1 + matches.label], active),
            "objectness": mean(objectness[slot], active),
            "recall": mean(overlap > 0.5, active),
            "recall75": mean(overlap > 0.75, active),
            "background": objectness.mean(),
            "count": active.float().sum(),
            "total_loss": total_loss,
            "class_loss": class_loss,
            "box_loss": total_loss - class_loss,
        }
        if self._logs_iou:
            measure = giou(predicted, truth) if options.iou_loss == "giou" else overlap
            cost = self.iou_normalizer * mean(1 - measure, active) + options.obj_normalizer * other_cost
        return cost, stats

    @property
    def _averages_boxes(self) -> bool:
        """Whether a box delta is divided by the number of classes whose truths share its predictor."""
        return self.options.iou_thresh < 1

    @property
    def _logs_iou(self) -> bool:
        """Whether the logged cost has an IoU term in place of the squared box deltas."""
        return self.options.iou_loss != "mse" and self.options.show_details

    def _overlap_deltas(self, state: State, ious: Tensor, truths: Truths, images: int) -> None:
        """Predictors that overlap a truth are spared above ignore_thresh, and are positives above truth_thresh."""
        options = self.options
        at_objectness = self.coordinates
        probabilities = state.output[:, at_objectness + 1 :]
        object_delta = state.delta[:, at_objectness]  # views, which are written in place
        class_delta = state.delta[:, at_objectness + 1 :]
        best = best_overlap(ious, truths, images)
        ignored = best > options.ignore_thresh
        if self.context.dialect.ignore_needs_class:
            ignored &= probabilities.amax(1) > FAVOURED_CLASS

        def with_nearest_truth(active: Tensor) -> Matches:
            nearest = best_truth(ious, best, truths)
            slots = torch.arange(len(best), device=best.device)
            return Matches(slots, active, self.mapped(truths.label)[nearest], truths.box[nearest])

        if options.objectness_smooth:
            self._smooth_ignored(state, best, with_nearest_truth(ignored))
        else:
            object_delta.masked_fill_(ignored, 0)
        if options.truth_thresh >= 1:
            return

        matches = with_nearest_truth(best > options.truth_thresh)
        object_target = best**2 if options.objectness_smooth else 1
        positive = options.obj_normalizer * (object_target - state.output[:, at_objectness])
        object_delta.copy_(positive.where(matches.active, object_delta))
        self._class_deltas(state, matches)
        self._box_deltas(state, matches)
        if options.objectness_smooth:
            is_own_class = one_hot(matches.label, self.classes) & matches.active[:, None]
            smooth = self.multipliers * (best[:, None] ** 2 - probabilities)
            class_delta.copy_(smooth.where(is_own_class, class_delta))

    def _smooth_ignored(self, state: State, best: Tensor, ignored: Matches) -> None:
        """With `objectness_smooth`, an ignored predictor's objectness is drawn towards its `best` IoU."""
        state.delta[:, 4] += self.options.obj_normalizer * best * ignored.active

    def _sets_objectness(self, state: State, matches: Matches) -> Tensor:
        """A mask of the matches that write their predictor's objectness delta."""
        if not self.options.objectness_smooth:
            return matches.active
        return first(matches.slot, len(state.delta), matches.active) & (state.delta[matches.slot, 4] == 0)

    def _anchor_point(self, box: Tensor) -> Tensor:
        """The point of a box that x and y predict."""
        return box[:, :2]

    def _assign(self, state: State, truths: Truths) -> Matches:
        """Each truth goes to the best of all anchors, if it is this head's, and to others above iou_thresh."""
        options = self.options
        columns, rows = state.grid
        count = len(self.mask)
        sizes = scaled_sizes(truths.box, state.size)[:, None]
        best_anchor = size_iou(self.anchors, sizes).argmax(1, keepdim=True)
        active = best_anchor == self.own  # (truths, this head's anchors)
        if len(set(self.mask)) < count:  # of an anchor that the mask repeats, only the first counts
            active &= first(self.own, options.num)
        if options.iou_thresh < 1:
            relative = torch.stack([side / length for side, length in zip(self.anchors[self.own].T, state.size)], 1)
            active |= size_likeness(options.iou_thresh_kind, relative, truths.box[:, None, 2:]) > options.iou_thresh
        cell, _ = cell_of(self._anchor_point(truths.box), columns, rows)
        cell += truths.image * columns * rows
        slot = cell[:, None] * count + torch.arange(count, device=cell.device)
        label = self.mapped(truths.label)[:, None].expand(-1, count)
        box = truths.box[:, None].expand(-1, count, -1)
        return Matches(slot.flatten(), active.flatten(), label.flatten(), box.flatten(0, 1))

    def _with_neighbours(self, state: State, matches: Matches) -> Matches:
        """Repeat each match in the nearer cell beside its own, and in the nearer one above or below, as YOLOv5 does.

        A predictor then learns one truth only, and by preference one of its own cell.
        """
        columns, rows = state.grid
        count = len(self.mask)
        cell, offsets = cell_of(self._anchor_point(matches.box), columns, rows)
        across, down = torch.where(offsets < 0.5, -1, 1).unbind(1)
        column = cell % columns + across
        row = cell // columns + down
        has_column = (column >= 0) & (column < columns)
        has_row = (row >= 0) & (row < rows)

        beside = matches.slot + across.where(has_column, 0) * count
        above_or_below = matches.slot + down.where(has_row, 0) * count * columns
        slot = torch.cat([matches.slot, beside, above_or_below])
        active = torch.cat([matches.active, matches.active & has_column, matches.active & has_row])
        active &= first(slot, len(state.delta), active)
        return Matches(slot, active, matches.label.repeat(3), matches.box.repeat(3, 1))

    def _class_deltas(self, state: State, matches: Matches) -> None:
        """The first truth of a slot writes every class. Later ones only raise their own."""
        options = self.options
        slot = matches.slot
        delta = state.delta
        start = self.coordinates + 1
        column = start + matches.label
        p = state.output[slot, start:]
        p_own = state.output[slot, column]
        own = matches.label[:, None]
        # Darknet takes a slot for unwritten while the delta of the truth's own class is still 0.
        opens = first(slot, len(delta), matches.active) & (delta[slot, column] == 0)
        miss = 1 - options.label_smooth_eps / 2 - p_own
        raised = miss * self.multipliers[matches.label]
        if options.focal_loss:
            opening = p.neg().scatter_(1, own, 1 - p_own[:, None]) * focal_factor(p_own)[:, None]
        else:
            opened = raised * options.cls_normalizer if options.counters_per_class else miss
            opening = (options.label_smooth_eps / 2 - p).scatter_(1, own, opened[:, None])
        overwrite(delta[:, start:], slot, opening, opens[:, None])
        # Selecting the matches that raise an entry would wait for the device. So the others write too: they put back
        # their slot's entry 0, which is no class. Matches that raise the same entry agree on its value.
        raises = matches.active & ~opens
        delta[slot, column.where(raises, 0)] = raised.where(raises, delta[slot, 0])

    def _box_deltas(self, state: State, matches: Matches) -> None:
        """Write the box deltas of the active matches. On one predictor they add up or the last wins, by dialect."""
        delta = state.delta[:, : self.coordinates]
        active = matches.active[:, None]
        scale = self.iou_normalizer * self.multipliers[matches.label, None]
        values = self._box_delta_values(state, matches, scale)
        if self.context.dialect.box_deltas_add:
            delta.index_add_(0, matches.slot, values.where(active, 0))
        else:
            overwrite(delta, matches.slot, values, active)

    def _box_target(self, state: State, matches: Matches) -> Tensor:
        """What x, y, w and h would be for the truth itself."""
        columns, rows = state.grid
        count = len(self.mask)
        box = matches.box
        cell = matches.slot // count
        point = self._anchor_point(box)
        column = cell % columns
        row = cell // columns % rows
        offsets = torch.stack([point[:, 0] * columns - column, point[:, 1] * rows - row], 1)
        anchors = self.anchors[self.own[matches.slot % count]]
        ratios = scaled_sizes(box, state.size) / anchors
        sides = (ratios / 4).sqrt() if self.options.new_coords else ratios.log()
        return torch.cat([offsets, sides], 1)

    def _box_delta_values(self, state: State, matches: Matches, scale: Tensor) -> Tensor:
        """The (matches, coordinates) box deltas, each times its `scale`, whether the match is active or not."""
        options = self.options
        output = state.output[matches.slot, :4]
        if options.iou_loss == "mse":
            return scale * small_box_factor(matches.box) * (self._box_target(state, matches) - output)
        direction = iou_direction(options.iou_loss, state.boxes[matches.slot], matches.box)
        if not options.new_coords:
            direction[:, 2:] *= output[:, 2:].exp()
        return self._limited(scale * direction)

    def _limited(self, delta: Tensor) -> Tensor:
        """Replace what is not finite with 0, and clamp the rest to `max_delta`."""
        return delta.nan_to_num(0, 0, 0).clamp(-self.options.max_delta, self.options.max_delta)

    def report(self, stats: dict[str, float]) -> str:
        line = self.context.dialect.yolo_line
        return line.format(index=self.index, options=self.options, iou_normalizer=self.iou_normalizer, **stats)
