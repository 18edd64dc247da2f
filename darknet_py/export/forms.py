"""The forms that an exported network can take: what goes in, what comes out, and the function between."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from darknet_py.heads import Softmax
from darknet_py.images.io import Size
from darknet_py.images.resize import fit_image
from darknet_py.model_info import ModelInfo
from darknet_py.network import Network
from darknet_py.ops.nms import greedy_nms, select
from darknet_py.ops.resize import fit_images, unfit_boxes

Arrays = dict[str, np.ndarray]
Axis = int | str  # a length, or the name of one that varies


@dataclass
class Decoded:
    """From fitted images to boxes and scores, or to a classifier's probabilities."""

    network: Network
    info: ModelInfo
    classes: int  # those that have a name
    dynamic: bool = False

    @property
    def frame(self) -> Size:
        return self.info.width, self.info.height

    @property
    def input(self) -> tuple[str, list[Axis]]:
        sides: list[Axis] = ["height", "width"] if self.dynamic else [self.info.height, self.info.width]
        return "images", ["batch", self.info.channels, *sides]

    @property
    def outputs(self) -> list[str]:
        if not self.info.detects:
            return ["probabilities"]
        return ["boxes", "scores"] + ["objectness"] * bool(self.info.tree)  # a tree's scores need not include it

    @property
    def check_outputs(self) -> list[str]:
        """Further outputs, for the check alone."""
        return []

    def shapes(self, answers: Sequence[Arrays]) -> dict[str, list[Axis]]:
        """The input's shape and the outputs', given the answers at two sizes if the size may vary."""
        shapes = dict([self.input])
        for name in self.outputs:
            first, last = answers[0][name].shape[1:], answers[-1][name].shape[1:]
            labels = ["", f"{name}_height", f"{name}_width"] if len(first) == 3 else ["predictors", ""]
            labels = labels if self.info.detects else ["outputs"]
            shapes[name] = ["batch", *(a if a == b else label for a, b, label in zip(first, last, labels))]
        return shapes

    def feed(self, images: Sequence[np.ndarray], size: Size) -> np.ndarray:
        """BGR images as the graph's input."""
        fitted = np.stack([fit_image(image, self.info.fit, size, self.info.channels) for image in images])
        return np.ascontiguousarray(fitted.transpose(0, 3, 1, 2)) / 255

    def compute(self, images: Tensor) -> Sequence[Tensor]:
        if not self.info.detects:
            return [self._named(self.network.classify(images))]
        boxes, scores, objectness = self.network.decode(images)
        return [boxes, self._named(scores)] + [objectness] * bool(self.info.tree)

    def expected(self, images: Sequence[np.ndarray], size: Size) -> dict[str, Tensor]:
        """What the network, as it is now, makes of these BGR images."""
        return dict(zip(self.outputs, self.compute(torch.from_numpy(self.feed(images, size)))))

    def function(self) -> Callable[[Tensor], Sequence[Tensor]]:
        """What is traced. It gives the outputs, then the check_outputs."""
        return self.compute

    def _named(self, scores: Tensor) -> Tensor:
        return scores if self.classes == self.info.classes else scores[..., : self.classes]


class Raw(Decoded):
    """From fitted images to what each head receives: for a classifier, the input of its softmax."""

    @property
    def outputs(self) -> list[str]:
        return [f"head{number}" for number in range(len(self.network.box_heads))] or ["logits"]

    def compute(self, images: Tensor) -> Sequence[Tensor]:
        if self.info.detects:
            return self.network.head_inputs(images)
        index = self.network.output.index - isinstance(self.network.output, Softmax)
        return [self.network.run(images, [index])[index].flatten(1)]


@dataclass
class Pipeline(Decoded):
    """From one 8-bit BGR image of any size to what `Detector` finds in it, or to a classifier's probabilities."""

    thresh: float = 0.25
    nms: float = 0.45

    @property
    def input(self) -> tuple[str, list[Axis]]:
        return "image", ["height", "width", 3]

    @property
    def outputs(self) -> list[str]:
        return ["xyxy", "confidence", "class_id"] if self.info.detects else super().outputs

    @property
    def check_outputs(self) -> list[str]:
        return super().outputs if self.info.detects else []

    def shapes(self, answers: Sequence[Arrays]) -> dict[str, list[Axis]]:
        if not self.info.detects:
            return dict([self.input, ("probabilities", [self.classes])])
        return dict([self.input], xyxy=["detections", 4], confidence=["detections"], class_id=["detections"])

    def feed(self, images: Sequence[np.ndarray], size: Size) -> np.ndarray:
        return images[0]

    def expected(self, images: Sequence[np.ndarray], size: Size) -> dict[str, Tensor]:
        plain = Decoded(self.network, self.info, self.classes).expected(images, size)
        return plain if self.info.detects else {name: values[0] for name, values in plain.items()}

    def function(self) -> Callable[[Tensor], Sequence[Tensor]]:
        finish = self.finisher(traceable=True)

        def whole(image: Tensor) -> Sequence[Tensor]:
            predicted = self.compute(fit_images(image[None], self.info.fit, self.frame, self.info.channels))
            return [*finish(image, *predicted), *predicted] if self.info.detects else [predicted[0][0]]

        return whole

    def finisher(self, traceable: bool = False) -> Callable[..., Sequence[Tensor]]:
        """The function from the image and the check_outputs to the outputs."""
        nms = greedy_nms(self.nms, self.info.nms_beta, traceable) if self.nms else None

        def finish(image: Tensor, boxes: Tensor, scores: Tensor, objectness: Tensor | None = None) -> Sequence[Tensor]:
            centres = unfit_boxes(boxes, self.info.fit, (image.shape[1], image.shape[0]), self.frame)
            scores = scores if objectness is None else scores * (objectness[..., None] > self.thresh)
            return select(centres, scores, self.thresh, nms)[1:]

        return finish
