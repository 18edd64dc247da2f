"""[softmax] and [cost]: the heads of classifiers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from darknet_py.formats.options import Factor, Pjreddie, Positive, TrainingOnly, Untrainable
from darknet_py.formats.trees import read_tree
from darknet_py.heads.base import Head, Lesson
from darknet_py.heads.truths import Targets, one_hot
from darknet_py.heads.wordtree import WordTree
from darknet_py.layers import Layer, Shape


def read_wordtree(layer: Layer, path: Path | None, classes: int) -> WordTree | None:
    """Read the tree that a layer's `tree` key names, if it has one."""
    if path is None:
        return None
    tree = read_tree(path)
    if len(tree) != classes:
        raise layer.error(f"{path} has {len(tree)} nodes, but there are {classes} classes. Make them agree.", "tree")
    return WordTree(tree)


class ClassHead(Head):
    """A head whose every output is a class."""

    @property
    def classes(self) -> int:
        return self.shape.size

    def require_classes(self, outputs: int) -> None:
        """Refuse an image size at which the head gets this many `outputs` in place of its classes."""
        if outputs != self.input_shapes[0].size:
            raise self.error("at this image size it gets another number of classes. Put [avgpool] before it.")

    def target(self, x: Tensor, targets: Targets, tree: WordTree | None) -> tuple[Tensor, Tensor]:
        """(images, classes) truths, and the mask of those that count: in a tree, the groups that hold a positive."""
        self.require_classes(x[0].numel())
        truths = targets.boxless
        zeros = x.new_zeros(len(x), self.classes)
        weight = truths.weight[:, None]
        if tree:
            on_path, touched = tree.targets(truths.label)
            target = zeros.index_add(0, truths.image, on_path * weight).clamp(max=1)
            counted = zeros.index_add(0, truths.image, touched.float()) > 0
            return target, counted
        eps = self.context.net.label_smooth_eps
        target = zeros.index_add(0, truths.image, one_hot(truths.label, self.classes) * weight)
        smoothed = target * (1 - eps) + (1 - target) * eps / max(self.classes - 1, 1)
        return smoothed, torch.ones_like(zeros, dtype=torch.bool)


class Softmax(ClassHead, section="softmax"):
    """Class probabilities, and a cross-entropy loss unless `noloss`."""

    @dataclass(frozen=True)
    class Options(Layer.Options):
        groups: Positive = 1
        temperature: Factor = 1
        tree: Path | None = None
        spatial: bool = False
        noloss: TrainingOnly[bool] = False

    options: Options

    @property
    def has_loss(self) -> bool:
        return super().has_loss and not self.options.noloss

    def output_shape(self, *shapes: Shape) -> Shape:
        if shapes[0].size % self.options.groups:
            raise self.error(f"groups must divide the {shapes[0].size} inputs.", "groups")
        if self.options.tree:
            self.require_classes(shapes[0].size)
        return shapes[0]

    def build(self, *shapes: Shape) -> None:
        self.tree = read_wordtree(self, self.options.tree, self.classes)

    def probabilities(self, x: Tensor) -> Tensor:
        """The softmax of the input, in its shape and in float32 at least."""
        options = self.options
        logits = x.to(torch.promote_types(x.dtype, torch.float32)) / options.temperature
        if self.tree:
            return self.tree.softmax(logits.flatten(1)).reshape(x.shape)
        if options.spatial:
            return logits.softmax(1)
        return logits.reshape(x.shape[0], options.groups, -1).softmax(2).reshape(x.shape)

    def forward(self, x: Tensor) -> Tensor:
        return self.ruled(x, self.probabilities, lambda delta, _: delta)  # later deltas skip the Jacobian

    def lesson(self, x: Tensor, targets: Targets) -> Lesson:
        p = self.probabilities(x).flatten(1)
        target, counted = self.target(x, targets, self.tree)
        cost = -p.clamp(min=1e-38).log().where(target > 0, 0).sum()
        delta = (target - p) * counted
        return Lesson(delta.view(x.shape), cost, {})


class Cost(ClassHead, section="cost"):
    """A loss on the output before it. It does nothing at inference."""

    @dataclass(frozen=True)
    class Options(Layer.Options):
        type: TrainingOnly[Literal["sse", "masked", "smooth", "L1"]] = "sse"
        scale: TrainingOnly[float] = 1
        ratio: Untrainable[float] = 0
        noobj: Pjreddie[Untrainable[float]] = 1
        thresh: Pjreddie[Untrainable[float]] = 0

    options: Options

    def forward(self, x: Tensor) -> Tensor:
        return x

    def lesson(self, x: Tensor, targets: Targets) -> Lesson:
        before = self.context.layers[max(self.index - 1, 0)]
        tree = before.tree if isinstance(before, Softmax) else None
        target, counted = self.target(x, targets, tree)
        miss = (target - x.flatten(1)) * counted
        if self.options.type == "L1":
            delta = miss.sign()
            cost = miss.abs()
        elif self.options.type == "smooth":
            delta = miss.clamp(-1, 1)
            cost = torch.where(miss.abs() < 1, miss.square(), 2 * miss.abs() - 1)
        else:
            delta = miss
            cost = miss.square()
        return Lesson((self.options.scale * delta).view(x.shape), cost.sum(), {})
