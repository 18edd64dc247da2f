"""The forms that an exported network can take: what goes in, what comes out, and the function between."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from darknet_py.export.runtime import Arrays
from darknet_py.heads import Softmax
from darknet_py.images.io import Size
from darknet_py.images.resize import fit_image
from darknet_py.model_info import ModelInfo
from darknet_py.network import Network
from darknet_py.ops.nms import Nms, select
from darknet_py.ops.resize import fit_images, unfit_boxes

Axis = int | str  # a length, or the name of one that varies
DEFAULT_NMS = 0.45


@dataclass
class Decoded:
    """From fitted images to boxes and scores, or to a classifier's probabilities."""

    name: ClassVar[str] = "decoded"
    network: Network
    info: ModelInfo
    classes: int  # those that have a name
    dynamic: bool = False  # whether the height and width may vary

    @property
    def frame(self) -> Size:
        """The network's width and height."""
        return self.info.width, self.info.height

    @property
    def input_name(self) -> str:
        return "images"

    @property
    def input_shape(self) -> list[Axis]:
        if self.dynamic:
            return ["batch", self.info.channels, "height", "width"]
        return ["batch", self.info.channels, self.info.height, self.info.width]

    @property
    def outputs(self) -> list[str]:
        """The names of the file's outputs."""
        if not self.info.detects:
            return ["probabilities"]
        if self.info.tree:  # whose scores need not include the objectness
            return ["boxes", "scores", "objectness"]
        return ["boxes", "scores"]

    @property
    def check_outputs(self) -> list[str]:
        """The names of further tensors, which the check and `Detector` read. An ONNX file does not declare them."""
        return ["objectness"] if self.info.detects and not self.info.tree else []

    def output_shapes(self, results: Sequence[Arrays]) -> dict[str, list[Axis]]:
        """Return each output's shape. An axis varies if it differs between the first and the last of `results`."""
        shapes: dict[str, list[Axis]] = {}
        for name in results[0]:
            first = results[0][name].shape[1:]
            last = results[-1][name].shape[1:]
            if not self.info.detects:
                labels = ["outputs"]
            elif len(first) == 3:
                labels = ["filters", f"{name}_height", f"{name}_width"]
            else:
                labels = ["predictors", "values"]
            shapes[name] = ["batch", *(a if a == b else label for a, b, label in zip(first, last, labels))]
        return shapes

    def prepare(self, images: Sequence[np.ndarray], size: Size) -> np.ndarray:
        """Return the graph's input for BGR images, fitted to that size."""
        fitted = np.stack([fit_image(image, self.info.fit, size, self.info.channels) for image in images])
        return np.ascontiguousarray(fitted.transpose(0, 3, 1, 2)) / 255

    def forward(self, images: Tensor) -> Sequence[Tensor]:
        """Compute the outputs, and then the check outputs, from (N, C, H, W) fitted images."""
        if not self.info.detects:
            return [self._named_classes(self.network.classify(images))]
        boxes, scores, objectness = self.network.decode(images)
        return [boxes, self._named_classes(scores), objectness]

    def expected(self, images: Sequence[np.ndarray], size: Size) -> dict[str, Tensor]:
        """Run the network, as it is now, on BGR images. Returns the tensors that the check compares, by name."""
        return dict(zip(self.outputs + self.check_outputs, self.forward(torch.from_numpy(self.prepare(images, size)))))

    def decoded(self, results: Arrays, size: Size) -> Arrays:
        """Return the boxes and scores, or the probabilities, that the graph's results at that size stand for."""
        return results

    def _named_classes(self, scores: Tensor) -> Tensor:
        return scores if self.classes == self.info.classes else scores[..., : self.classes]


class TreeLogits(Decoded):
    """From fitted images to boxes and a WordTree's logits. The formats of phones cannot walk down a tree."""

    @property
    def outputs(self) -> list[str]:
        return ["boxes", "logits", "objectness"]

    def forward(self, images: Tensor) -> Sequence[Tensor]:
        return self.network.predict(images)

    def decoded(self, results: Arrays, size: Size) -> Arrays:
        return {"boxes": results["boxes"], "scores": results["objectness"][..., None]}


class Raw(Decoded):
    """From fitted images to what each head receives: for a classifier, the input of its softmax."""

    name = "raw"

    @property
    def check_outputs(self) -> list[str]:
        return []

    def decoded(self, results: Arrays, size: Size) -> Arrays:
        inputs = [torch.from_numpy(results[name]) for name in self.outputs]
        if self.info.detects:
            parts = [head.decode(x, size) for head, x in zip(self.network.box_heads, inputs)]
            boxes = torch.cat([part.boxes for part in parts], 1)
            scores = torch.cat([part.scores.amax(-1, keepdim=True) for part in parts], 1)
            return {"boxes": boxes.numpy(), "scores": scores.numpy()}
        last = self.network.output
        if not isinstance(last, Softmax):
            return results
        return {
            "probabilities": last.probabilities(inputs[0].reshape(len(inputs[0]), last.shape.channels, -1, 1))
            .flatten(1)
            .numpy()
        }

    @property
    def outputs(self) -> list[str]:
        if not self.info.detects:
            return ["logits"]
        return [f"head{number}" for number in range(len(self.network.box_heads))]

    def forward(self, images: Tensor) -> Sequence[Tensor]:
        if self.info.detects:
            return self.network.head_inputs(images)
        last = self.network.output
        index = last.index - 1 if isinstance(last, Softmax) else last.index
        return [self.network.run(images, [index])[index].flatten(1)]


@dataclass
class Pipeline(Decoded):
    """From one 8-bit BGR image of any size to what `Detector` finds in it, or to a classifier's probabilities."""

    name: ClassVar[str] = "pipeline"
    thresh: float = 0.25
    nms: float = DEFAULT_NMS

    @property
    def input_name(self) -> str:
        return "image"

    @property
    def input_shape(self) -> list[Axis]:
        return ["height", "width", 3]

    @property
    def outputs(self) -> list[str]:
        return ["xyxy", "confidence", "class_id"] if self.info.detects else super().outputs

    @property
    def check_outputs(self) -> list[str]:
        return ["boxes", "scores", "objectness"] if self.info.detects else []

    @property
    def suppresses(self) -> bool:
        """Whether NMS is a part of it."""
        return self.info.detects and self.nms > 0

    def output_shapes(self, results: Sequence[Arrays]) -> dict[str, list[Axis]]:
        if not self.info.detects:
            return {"probabilities": [self.classes]}
        return {"xyxy": ["detections", 4], "confidence": ["detections"], "class_id": ["detections"]}

    def prepare(self, images: Sequence[np.ndarray], size: Size) -> np.ndarray:
        return images[0]

    def expected(self, images: Sequence[np.ndarray], size: Size) -> dict[str, Tensor]:
        predictions = Decoded(self.network, self.info, self.classes).expected(images, size)
        return predictions if self.info.detects else {"probabilities": predictions["probabilities"][0]}

    def end_to_end(self, image: Tensor, nms: Nms) -> Sequence[Tensor]:
        """Compute the outputs, and then the check outputs, from an (H, W, 3) image."""
        predictions = self.forward(fit_images(image[None], self.info.fit, self.frame, self.info.channels))
        if not self.info.detects:
            return [predictions[0][0]]
        return [*self.postprocess(image, predictions, nms), *predictions]

    def postprocess(self, image: Tensor, predictions: Sequence[Tensor], nms: Nms) -> Sequence[Tensor]:
        """Compute a detector's outputs from its check outputs."""
        boxes, scores = predictions[:2]
        if self.info.tree:
            objectness = predictions[2]
            scores = scores * (objectness[..., None] > self.thresh).float()
        centres = unfit_boxes(boxes, self.info.fit, (image.shape[1], image.shape[0]), self.frame)
        _, xyxy, confidence, class_id = select(centres, scores, self.thresh, nms if self.suppresses else None)
        return xyxy, confidence, class_id
