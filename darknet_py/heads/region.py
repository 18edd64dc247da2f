"""[region]: the head of YOLOv2 and YOLO9000 (Redmon and Farhadi, 2016)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import torch
from torch import Tensor

from darknet_py.boxes import corners, iou, size_iou
from darknet_py.formats.options import AlexeyAB, Count, Ours, Pjreddie, Range, Refused, TrainingOnly, Unused
from darknet_py.heads.anchored import AnchoredHead, best_overlap, best_truth, overlaps
from darknet_py.heads.base import Lesson, Predictions, cell_of, focal_factor, scaled_sizes, small_box_factor
from darknet_py.heads.softmax import read_wordtree
from darknet_py.heads.truths import Targets, Truths, first, mean, one_hot, overwrite
from darknet_py.layers import Shape

PRIOR_SCALE = 0.01


class Region(AnchoredHead, section="region"):
    """Entries are x, y, w, h, objectness and classes. Anchors are in grid cells."""

    @dataclass(frozen=True)
    class Options(AnchoredHead.Options):
        softmax: bool = False
        tree: Path | None = None
        bias_match: TrainingOnly[bool] = False
        rescore: TrainingOnly[bool] = False
        thresh: TrainingOnly[float] = 0.5
        coord_scale: TrainingOnly[float] = 1
        object_scale: TrainingOnly[float] = 1
        noobject_scale: TrainingOnly[float] = 1
        class_scale: TrainingOnly[float] = 1
        classfix: Annotated[int, Range(-1, 2)] = 0
        focal_loss: AlexeyAB[TrainingOnly[bool]] = False
        anchor_images: Ours[TrainingOnly[Count]] = 12800  # until then every predictor is drawn towards its anchor
        absolute: Unused[int] = 0
        log: Unused[int] = 0
        sqrt: Unused[int] = 0
        mask_scale: Unused[float] = 1
        coords: Refused[int] = 4
        background: Pjreddie[Refused[int]] = 0

    options: Options

    def build(self, *shapes: Shape) -> None:
        super().build(*shapes)
        self.tree = read_wordtree(self, self.options.tree, self.classes)

    @property
    def classfix(self) -> int:
        """The key's value, or 0 in the dialect that ignores it."""
        return self.options.classfix if self.context.dialect.region_has_classfix else 0

    @property
    def independent_classes(self) -> bool:
        """Whether each class has a sigmoid of its own."""
        return self.context.dialect.region_sigmoid_classes and not self.options.softmax and not self.tree

    def probabilities(self, logits: Tensor) -> Tensor:
        """Activate (..., classes) logits. With a tree, each probability is conditional on the parent."""
        if self.tree:
            return self.tree.softmax(logits.reshape(-1, self.classes)).reshape(logits.shape)
        if self.options.softmax:
            return logits.softmax(-1)
        return logits.sigmoid() if self.independent_classes else logits

    def prior(self) -> Tensor:
        prior = super().prior()
        classes_are_activated = self.tree or self.options.softmax or self.independent_classes
        if not classes_are_activated:
            prior.view(-1, self.entries)[:, 5:] = 1 / self.classes
        return prior

    def forward(self, x: Tensor) -> Tensor:
        offsets, sizes, objectness, logits = self.rows(x).split([2, 2, 1, self.classes], -1)
        activated = [offsets.sigmoid(), sizes, objectness.sigmoid(), self.probabilities(logits)]
        return self.unrows(torch.cat(activated, -1), x)

    def boxes(self, rows: Tensor, x: Tensor) -> Tensor:
        """Return (images, predictors, 4) relative boxes for the `rows` of the input `x`."""
        grid = (x.shape[3], x.shape[2])
        return self.placed(rows[..., :2].sigmoid(), rows[..., 2:4].exp(), x, grid)

    def locate(self, x: Tensor) -> Predictions:
        """Like `decode`, but with the class logits in place of scores, which cost far more with a tree."""
        rows = self.rows(x)
        objectness = rows[..., 4].sigmoid()
        if self.classfix == -1:
            objectness = objectness * (objectness >= 0.5)
        return Predictions(self.boxes(rows, x), rows[..., 5:], objectness)

    def decode(self, x: Tensor, size: tuple[int, int]) -> Predictions:
        boxes, logits, objectness = self.locate(x)
        if not self.tree:
            return Predictions(boxes, self.probabilities(logits) * objectness[..., None], objectness)
        node, score = self.tree.choose(logits.reshape(-1, self.classes), objectness.flatten(), self.context.dialect)
        scores = one_hot(node, self.classes) * score[:, None]
        return Predictions(boxes, scores.reshape(logits.shape), objectness)

    def lesson(self, x: Tensor, targets: Targets) -> Lesson:
        options = self.options
        dialect = self.context.dialect
        truths = targets.boxed
        rows = self.rows(x)
        boxes = self.boxes(rows, x)
        rows = rows.flatten(0, 1)
        predicted = torch.cat([rows[:, :2].sigmoid(), rows[:, 2:4], rows[:, 4:5].sigmoid()], 1)
        objectness = predicted[:, 4]
        delta = torch.zeros_like(rows)

        self._background_deltas(delta, rows, objectness, boxes, truths)
        if self.context.seen < options.anchor_images:
            delta[:, :2] = PRIOR_SCALE * (0.5 - predicted[:, :2])
            delta[:, 2:4] = -PRIOR_SCALE * predicted[:, 2:4]

        slots, box_target = self._assign(rows, truths, columns=x.shape[3], grid_rows=x.shape[2])
        overlap = iou(corners(boxes.flatten(0, 1)[slots]), corners(truths.box))
        size_factor = small_box_factor(truths.box) if dialect.region_favours_small else 1
        box_delta = options.coord_scale * size_factor * (box_target - predicted[slots, :4])
        object_target = overlap if options.rescore else 1
        object_delta = options.object_scale * (object_target - objectness[slots])
        overwrite(delta[:, :5], slots, torch.cat([box_delta, object_delta[:, None]], 1))
        confidence = self._class_deltas(delta, rows, slots, self.mapped(truths.label))
        if self.tree and len(targets.boxless.label):
            self._label_deltas(delta, rows, objectness.view(len(x), -1), targets.boxless)

        cost = delta.square().sum()
        for squashed in (slice(0, 2), slice(4, 5)):  # back through the sigmoids of x, y and the objectness
            delta[:, squashed] *= predicted[:, squashed] * (1 - predicted[:, squashed])
        if not dialect.region_logs_raw_delta:
            cost = delta.square().sum()
        stats = {
            "iou": mean(overlap),
            "confidence": mean(confidence),
            "objectness": mean(objectness[slots]),
            "background": mean(objectness),
            "recall": mean(overlap > 0.5),
            "count": torch.ones_like(overlap).sum(),
        }
        return Lesson(self.unrows(delta, x), cost, stats)

    def _background_deltas(
        self, delta: Tensor, rows: Tensor, objectness: Tensor, boxes: Tensor, truths: Truths
    ) -> None:
        """Write that every predictor is background, unless its box already overlaps a truth by more than `thresh`."""
        options = self.options
        ious = overlaps(boxes, truths)
        best = best_overlap(ious, truths, len(boxes))
        if self.classfix == -1:
            delta[:, 4] = options.noobject_scale * (best - objectness)
        else:
            delta[:, 4] = -options.noobject_scale * objectness.where(best <= options.thresh, 0)
        if self.classfix > 0 and len(ious):  # those that overlap learn that truth's class
            labels = truths.label[best_truth(ious, best, truths)]
            weight = objectness if self.classfix == 2 else torch.ones_like(objectness)
            weight = weight.where(best > options.thresh, 0)
            self._class_deltas(delta, rows, torch.arange(len(rows), device=rows.device), labels, weight[:, None])

    def _assign(self, rows: Tensor, truths: Truths, columns: int, grid_rows: int) -> tuple[Tensor, Tensor]:
        """Give each truth to the predictor in its cell whose size is most like its own.

        Returns:
            That predictor's slot, (T,), and the x, y, w and h with which it would give the truth exactly, (T, 4).
        """
        anchors_per_cell = self.options.num
        cell, offsets = cell_of(truths.box, columns, grid_rows)
        cell += truths.image * grid_rows * columns
        sizes = scaled_sizes(truths.box, (columns, grid_rows))
        offered = self.anchors
        if not self.options.bias_match:  # the predicted sizes compete, and not the anchors
            offered = offered * rows[:, 2:4].exp().view(-1, anchors_per_cell, 2)[cell]
        anchor = size_iou(offered, sizes[:, None]).argmax(1)
        log_sizes = (sizes / self.anchors[anchor]).log()
        return cell * anchors_per_cell + anchor, torch.cat([offsets, log_sizes], 1)

    def _class_deltas(
        self, delta: Tensor, rows: Tensor, slots: Tensor, labels: Tensor, scale: Tensor | float = 1
    ) -> Tensor:
        """Write class deltas, and return the probability that each label had."""
        p = self.probabilities(rows[slots, 5:])
        touched = None
        if self.tree:
            target, touched = self.tree.targets(labels)
        else:
            target = one_hot(labels, self.classes)
            if self.independent_classes:  # a later truth adds its class to those of the slot
                touched = target | first(slots, len(delta))[:, None]
        confidence = p.where(target, 1).prod(1)
        if self.options.focal_loss and not self.tree:
            scale = scale * focal_factor(confidence)[:, None]
        overwrite(delta[:, 5:], slots, self.options.class_scale * scale * (target.float() - p), touched)
        return confidence

    def _label_deltas(self, delta: Tensor, rows: Tensor, objectness: Tensor, labels: Truths) -> None:
        """For each image with a class but no box, write deltas for the predictor that scores that class highest."""
        assert self.tree
        images, predictors = objectness.shape
        image = labels.image
        first_labels = labels.label.where(first(image, images), 0)  # an image's later labels are ignored
        label_of_image = torch.zeros_like(objectness[:, 0], dtype=torch.int32)  # MPS lacks int64 here before torch 2.9
        label_of_image.index_add_(0, image, first_labels.int())
        label = label_of_image[image].long()

        p = self.probabilities(rows.view(images, predictors, -1)[image, :, 5:])
        on_path, _ = self.tree.targets(label)
        scores = objectness[image] * p.where(on_path[:, None], 1).prod(2)
        slots = image * predictors + scores.argmax(1)

        by_image = delta.view(images, predictors, -1).index_fill_(0, image, 0)
        if self.context.dialect.labels_lower_objectness:
            by_image[image, :, 4] = -self.options.noobject_scale * objectness[image]
            delta[:, 4].index_fill_(0, slots, 0)
        self._class_deltas(delta, rows, slots, label)

    def report(self, stats: dict[str, float]) -> str:
        return (
            "Region Avg IOU: {iou:f}, Class: {confidence:f}, Obj: {objectness:f}, No Obj: {background:f}, "
            "Avg Recall: {recall:f},  count: {count:.0f}"
        ).format(**stats)
