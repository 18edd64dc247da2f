"""[region]: the head of YOLOv2 and YOLO9000 (Redmon and Farhadi, 2016)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import torch
from torch import Tensor

from darknet_py.boxes import corners, iou, size_iou
from darknet_py.formats.options import AlexeyAB, Pjreddie, Range, Refused, TrainingOnly, Unused
from darknet_py.heads.anchored import AnchoredHead, best_overlap, best_truth, overlaps
from darknet_py.heads.base import Lesson, Predictions, cell_of, focal_factor
from darknet_py.heads.softmax import read_wordtree
from darknet_py.heads.truths import Targets, Truths, first, mean, one_hot, overwrite
from darknet_py.layers import Shape

PRIOR_IMAGES = 12800  # until then every predictor is drawn towards its anchor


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
        return self.options.classfix * self.context.dialect.region_has_classfix

    @property
    def independent_classes(self) -> bool:
        return self.context.dialect.region_sigmoid_classes and not self.options.softmax and not self.tree

    def probabilities(self, logits: Tensor) -> Tensor:
        if self.tree:
            return self.tree.softmax(logits.reshape(-1, self.classes)).reshape(logits.shape)
        if self.options.softmax:
            return logits.softmax(-1)
        return logits.sigmoid() if self.independent_classes else logits

    def forward(self, x: Tensor) -> Tensor:
        offsets, sizes, objectness, logits = self.rows(x).split([2, 2, 1, self.classes], -1)
        return self.unrows(
            torch.cat([offsets.sigmoid(), sizes, objectness.sigmoid(), self.probabilities(logits)], -1), x
        )

    def boxes(self, rows: Tensor, x: Tensor) -> Tensor:
        return self.placed(rows[..., :2].sigmoid(), rows[..., 2:4].exp(), x, (x.shape[3], x.shape[2]))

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
        return Predictions(boxes, (one_hot(node, self.classes) * score[:, None]).reshape(logits.shape), objectness)

    def lesson(self, x: Tensor, targets: Targets) -> Lesson:
        o, dialect, truths = self.options, self.context.dialect, targets.boxed
        images, _, height, width = x.shape
        rows = self.rows(x)
        boxes, rows = self.boxes(rows, x), rows.flatten(0, 1)
        predicted = torch.cat([rows[:, :2].sigmoid(), rows[:, 2:4], rows[:, 4:5].sigmoid()], 1)
        objectness, delta = predicted[:, 4], torch.zeros_like(rows)

        # Every predictor is background, unless it already overlaps a truth.
        ious = overlaps(boxes, truths)
        best = best_overlap(ious, truths, images)
        background = best - objectness if self.classfix == -1 else objectness.where(best <= o.thresh, 0).neg()
        delta[:, 4] = o.noobject_scale * background
        if self.classfix > 0 and len(ious):
            labels = truths.label[best_truth(ious, best, truths)]
            trust = (best > o.thresh) * (objectness if self.classfix == 2 else 1)
            self._teach_classes(delta, rows, torch.arange(len(rows), device=x.device), labels, trust[:, None])
        if self.context.seen < PRIOR_IMAGES:
            delta[:, :2], delta[:, 2:4] = 0.01 * (0.5 - predicted[:, :2]), -0.01 * predicted[:, 2:4]

        # Each truth goes to the predictor in its cell whose size is most like its own.
        cell, offsets = cell_of(truths.box, width, height)
        cell += truths.image * height * width
        sizes = torch.stack([truths.box[:, 2] * width, truths.box[:, 3] * height], 1)
        offered = self.anchors if o.bias_match else self.anchors * rows[:, 2:4].exp().view(-1, o.num, 2)[cell]
        anchor = size_iou(offered, sizes[:, None]).argmax(1)
        slots = cell * o.num + anchor

        overlap = iou(corners(boxes.flatten(0, 1)[slots]), corners(truths.box))
        scale = o.coord_scale * (2 - truths.box[:, 2:].prod(1, keepdim=True) if dialect.region_favours_small else 1)
        box_delta = scale * (torch.cat([offsets, (sizes / self.anchors[anchor]).log()], 1) - predicted[slots, :4])
        object_delta = o.object_scale * ((overlap if o.rescore else 1) - objectness[slots])
        overwrite(delta[:, :5], slots, torch.cat([box_delta, object_delta[:, None]], 1))
        confidence = self._teach_classes(delta, rows, slots, self.mapped(truths.label))
        if self.tree and len(targets.boxless.label):
            self._teach_labels(delta, rows, objectness.view(images, -1), targets.boxless)

        raw_cost = delta.square().sum()
        for squashed in (slice(0, 2), slice(4, 5)):
            delta[:, squashed] *= predicted[:, squashed] * (1 - predicted[:, squashed])
        stats = {"iou": overlap, "confidence": confidence, "objectness": objectness[slots], "background": objectness}
        stats = {name: mean(values) for name, values in (stats | {"recall": overlap > 0.5}).items()}
        stats["count"] = torch.ones_like(overlap).sum()
        return Lesson(self.unrows(delta, x), raw_cost if dialect.region_logs_raw_delta else delta.square().sum(), stats)

    def _teach_classes(
        self, delta: Tensor, rows: Tensor, slots: Tensor, labels: Tensor, scale: Tensor | float = 1
    ) -> Tensor:
        """Write class deltas, and return the probability that each label had."""
        p, touched = self.probabilities(rows[slots, 5:]), None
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

    def _teach_labels(self, delta: Tensor, rows: Tensor, objectness: Tensor, labels: Truths) -> None:
        """An image with a class but no box teaches it to the predictor that already believes in it most."""
        assert self.tree
        images, predictors = objectness.shape
        image = labels.image
        label = torch.zeros_like(objectness[:, 0], dtype=torch.long)
        label = label.index_add_(0, image, labels.label * first(image, images))[image]  # each image's first

        p = self.probabilities(rows.view(images, predictors, -1)[image, :, 5:])
        on_path = self.tree.targets(label)[0][:, None]
        slots = image * predictors + (objectness[image] * p.where(on_path, 1).prod(2)).argmax(1)

        by_image = delta.view(images, predictors, -1).index_fill_(0, image, 0)
        if self.context.dialect.labels_lower_objectness:
            by_image[image, :, 4] = -self.options.noobject_scale * objectness[image]
            delta[:, 4].index_fill_(0, slots, 0)
        self._teach_classes(delta, rows, slots, label)

    def report(self, stats: dict[str, float]) -> str:
        return (
            "Region Avg IOU: {iou:f}, Class: {confidence:f}, Obj: {objectness:f}, No Obj: {background:f}, "
            "Avg Recall: {recall:f},  count: {count:.0f}"
        ).format(**stats)
