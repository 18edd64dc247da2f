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
USUAL_SIDE = 0.25  # of a box, relative to the image. It stands in for an anchor.
SMALL_AREA = 0.1  # `forced` gives boxes below this share of the image to predictor 1, and the others to predictor 0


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
        options = self.options
        needed = options.side**2 * (options.classes + 5 * options.num)
        if options.coords != 4:
            raise self.error("a box has four coordinates. Set coords=4.", "coords")
        if options.forced and options.num < 2:
            self.refuse_training("forced=1 chooses between two predictors. Raise num.", "forced")
        if shapes[0].size != needed:
            raise self.error(
                f"the layer before has {shapes[0].size} outputs, but side={options.side}, classes={options.classes} "
                f"and num={options.num} need {needed}. Set output={needed} there, or correct classes.",
                "classes",
            )
        return Shape(needed, 1, 1)

    def prior(self) -> Tensor:
        options = self.options
        cells = options.side**2
        side = USUAL_SIDE**0.5 if options.sqrt else USUAL_SIDE
        classes = torch.full([cells * options.classes], 1 / options.classes)
        confidences = torch.zeros(cells * options.num)
        boxes = torch.tensor([0.5, 0.5, side, side]).repeat(cells * options.num)
        return torch.cat([classes, confidences, boxes])

    def parts(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Activated classes, confidences and raw boxes, each with one row per cell of the mini-batch."""
        options = self.options
        cells = options.side**2
        lengths = [cells * options.classes, cells * options.num, cells * options.num * 4]
        classes, confidences, boxes = x.flatten(1).split(lengths, 1)
        classes = classes.reshape(-1, options.classes)
        if options.softmax:
            classes = classes.softmax(1)
        return classes, confidences.reshape(-1, options.num), boxes.reshape(-1, options.num, 4)

    def joined(self, parts: tuple[Tensor, ...], like: Tensor) -> Tensor:
        """The inverse of `parts`: one flat row for each image of `like`."""
        return torch.cat([part.reshape(like.shape[0], -1) for part in parts], 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.joined(self.parts(x), x)[..., None, None]

    def sizes(self, boxes: Tensor) -> Tensor:
        """The relative widths and heights that (..., 4) raw boxes stand for."""
        return boxes[..., 2:].square() if self.options.sqrt else boxes[..., 2:]

    def decode(self, x: Tensor, size: tuple[int, int]) -> Predictions:
        options = self.options
        cells = self.options.side**2
        classes, confidences, boxes = self.parts(x)
        steps = torch.arange(options.side, device=x.device)
        row, column = torch.meshgrid(steps, steps, indexing="ij")
        origins = torch.stack([column, row], -1).reshape(cells, 1, 2)
        boxes = boxes.reshape(-1, cells, options.num, 4)
        boxes = torch.cat([(boxes[..., :2] + origins) / options.side, self.sizes(boxes)], -1)
        scores = (confidences[..., None] * classes[:, None]).reshape(-1, cells * options.num, options.classes)
        return Predictions(boxes.flatten(1, 2), scores, confidences.reshape(-1, cells * options.num))

    def lesson(self, x: Tensor, targets: Targets) -> Lesson:
        options = self.options
        truths = targets.boxed
        classes, confidences, boxes = self.parts(x)
        cell, offsets = cell_of(truths.box, options.side, options.side)
        cell += truths.image * options.side**2
        kept = first(cell, len(classes))  # a cell holds one truth
        true_sizes = truths.box[:, 2:]
        chosen, overlap = self._assign(boxes[cell], offsets, true_sizes)

        # Deltas are added up, with 0 for the truths that are not kept: selecting would wait for the device.
        class_target = one_hot(truths.label, options.classes)
        class_delta = torch.zeros_like(classes)
        class_delta.index_add_(0, cell, kept[:, None] * options.class_scale * (class_target.float() - classes[cell]))

        confidence = confidences[cell, chosen]
        object_target = overlap if options.rescore else 1
        object_delta = -options.noobject_scale * confidences
        correction = options.object_scale * (object_target - confidence) - object_delta[cell, chosen]
        object_delta.index_put_((cell, chosen), kept * correction, accumulate=True)

        box_target = torch.cat([offsets, true_sizes.sqrt() if options.sqrt else true_sizes], 1)
        box_error = box_target - boxes[cell, chosen]
        box_delta = torch.zeros_like(boxes)
        box_delta.index_put_((cell, chosen), kept[:, None] * options.coord_scale * box_error, accumulate=True)

        delta = self.joined((class_delta, object_delta, box_delta), x).view(x.shape)
        stats = {
            "iou": mean(overlap, kept),
            "confidence": mean((classes[cell] * class_target).sum(1), kept),
            "any_class": mean(classes[cell].mean(1), kept),
            "objectness": mean(confidence, kept),
            "background": confidences.mean(),
            "count": kept.float().sum(),
        }
        return Lesson(delta, delta.square().sum(), stats)

    def _assign(self, boxes: Tensor, offsets: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """Choose the responsible predictor: the one with the best IoU or, if none overlaps, the nearest.

        Args:
            boxes: (T, num, 4) raw boxes of each truth's cell.
            offsets: (T, 2) centres of the truths within their cells.
            sizes: (T, 2) relative widths and heights of the truths.

        Returns:
            The predictor's number in its cell, and its IoU with the truth, each (T,).
        """
        options = self.options
        # Boxes are compared as if their cell were at the origin.
        truth = torch.cat([offsets / options.side, sizes], 1)[:, None]
        offered = torch.cat([boxes[..., :2] / options.side, self.sizes(boxes)], -1)
        ious = iou(corners(offered), corners(truth))
        nearest = (offered - truth).square().sum(2).argmin(1)
        chosen = ious.argmax(1).where((ious > 0).any(1), nearest)
        if options.forced:
            chosen = (sizes.prod(1) < SMALL_AREA).long()
        if options.random and self.context.seen < RANDOM_IMAGES:
            chosen = torch.randint_like(chosen, options.num)
        return chosen, ious.gather(1, chosen[:, None])[:, 0]

    def report(self, stats: dict[str, float]) -> str:
        return (
            "Detection Avg IOU: {iou:f}, Pos Cat: {confidence:f}, All Cat: {any_class:f}, Pos Obj: {objectness:f}, "
            "Any Obj: {background:f}, count: {count:.0f}"
        ).format(**stats)
