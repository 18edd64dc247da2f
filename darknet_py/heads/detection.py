"""[detection]: the head of YOLOv1 (Redmon et al., 2015)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from darknet_py.boxes import corners, iou
from darknet_py.formats.options import Positive, TrainingOnly, Unused
from darknet_py.heads.base import BoxHead, Lesson, Predictions, cell_of
from darknet_py.heads.truths import Targets, first, mean, one_hot
from darknet_py.layers import Shape

RANDOM_IMAGES = 64000  # until then, `random` makes any predictor responsible


class Detection(BoxHead, section="detection"):
    """The input is flat: the classes of each cell, then its confidences, then its boxes."""

    @dataclass(frozen=True)
    class Options(BoxHead.Options):
        classes: Positive = 1
        coords: int = 1
        side: Positive = 7
        softmax: bool = False
        sqrt: bool = False
        rescore: TrainingOnly[bool] = False
        forced: TrainingOnly[bool] = False
        coord_scale: TrainingOnly[float] = 1
        object_scale: TrainingOnly[float] = 1
        noobject_scale: TrainingOnly[float] = 1
        class_scale: TrainingOnly[float] = 1
        reorg: Unused[int] = 0

    options: Options

    def output_shape(self, *shapes: Shape) -> Shape:
        o = self.options
        needed = o.side**2 * (o.classes + 5 * o.num)
        if o.coords != 4:
            raise self.error("a box has four coordinates. Set coords=4.", "coords")
        if o.forced and o.num < 2:
            self.refuse_training("forced=1 chooses between two predictors. Raise num.", "forced")
        if shapes[0].size != needed:
            raise self.error(
                f"the layer before has {shapes[0].size} outputs, but side={o.side}, classes={o.classes} and "
                f"num={o.num} need {needed}. Set output={needed} there, or correct classes.",
                "classes",
            )
        return Shape(needed, 1, 1)

    def parts(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Activated classes, confidences and raw boxes, each with one row per cell of the mini-batch."""
        o, cells = self.options, self.options.side**2
        classes, confidences, boxes = x.flatten(1).split([cells * o.classes, cells * o.num, cells * o.num * 4], 1)
        classes = classes.reshape(-1, o.classes)
        return classes.softmax(1) if o.softmax else classes, confidences.reshape(-1, o.num), boxes.reshape(-1, o.num, 4)

    def joined(self, parts: tuple[Tensor, ...], like: Tensor) -> Tensor:
        return torch.cat([part.reshape(like.shape[0], -1) for part in parts], 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.joined(self.parts(x), x)[..., None, None]

    def sizes(self, boxes: Tensor) -> Tensor:
        return boxes[..., 2:].square() if self.options.sqrt else boxes[..., 2:]

    def decode(self, x: Tensor, size: tuple[int, int]) -> Predictions:
        o, cells = self.options, self.options.side**2
        classes, confidences, boxes = self.parts(x)
        steps = torch.arange(o.side, device=x.device)
        origins = torch.stack(torch.meshgrid(steps, steps, indexing="ij")[::-1], -1).reshape(cells, 1, 2)
        boxes = boxes.reshape(-1, cells, o.num, 4)
        boxes = torch.cat([(boxes[..., :2] + origins) / o.side, self.sizes(boxes)], -1)
        scores = (confidences[..., None] * classes[:, None]).reshape(-1, cells * o.num, o.classes)
        return Predictions(boxes.flatten(1, 2), scores, confidences.reshape(-1, cells * o.num))

    def lesson(self, x: Tensor, targets: Targets) -> Lesson:
        o, truths = self.options, targets.boxed
        classes, confidences, boxes = self.parts(x)
        cell, offsets = cell_of(truths.box, o.side, o.side)
        cell += truths.image * o.side**2
        kept = first(cell, len(classes))  # a cell holds one truth

        # Boxes are compared as if their cell were at the origin.
        truth = torch.cat([offsets / o.side, truths.box[:, 2:]], 1)[:, None]
        offered = torch.cat([boxes[cell, :, :2] / o.side, self.sizes(boxes[cell])], -1)
        ious = iou(corners(offered), corners(truth))
        chosen = ious.argmax(1).where((ious > 0).any(1), (offered - truth).square().sum(2).argmin(1))
        if o.forced:
            chosen = (truths.box[:, 2:].prod(1) < 0.1).long()
        if o.random and self.context.seen < RANDOM_IMAGES:
            chosen = torch.randint_like(chosen, o.num)
        overlap, confidence = ious.gather(1, chosen[:, None])[:, 0], confidences[cell, chosen]

        target = one_hot(truths.label, o.classes)
        box_target = torch.cat([offsets, truths.box[:, 2:].sqrt() if o.sqrt else truths.box[:, 2:]], 1)
        object_delta = o.object_scale * ((overlap if o.rescore else 1) - confidence)
        deltas = torch.zeros_like(classes), -o.noobject_scale * confidences, torch.zeros_like(boxes)
        deltas[0].index_add_(0, cell, kept[:, None] * o.class_scale * (target.float() - classes[cell]))
        deltas[1].index_put_((cell, chosen), kept * (object_delta - deltas[1][cell, chosen]), accumulate=True)
        box_delta = kept[:, None] * o.coord_scale * (box_target - boxes[cell, chosen])
        deltas[2].index_put_((cell, chosen), box_delta, accumulate=True)

        delta = self.joined(deltas, x).view(x.shape)
        stats = {
            "iou": mean(overlap, kept),
            "confidence": mean((classes[cell] * target).sum(1), kept),
            "any_class": mean(classes[cell].mean(1), kept),
            "objectness": mean(confidence, kept),
            "background": confidences.mean(),
            "count": kept.float().sum(),
        }
        return Lesson(delta, delta.square().sum(), stats)

    def report(self, stats: dict[str, float]) -> str:
        return (
            "Detection Avg IOU: {iou:f}, Pos Cat: {confidence:f}, All Cat: {any_class:f}, Pos Obj: {objectness:f}, "
            "Any Obj: {background:f}, count: {count:.0f}"
        ).format(**stats)
