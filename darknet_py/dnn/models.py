"""OpenCV 4's `Model`, `DetectionModel` and `ClassificationModel`, for Darknet networks."""

import os
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import cv2
import numpy as np

from darknet_py._utils.files import PathLike
from darknet_py.dnn.errors import Error
from darknet_py.dnn.net import BOX_COLUMNS, DarknetNet
from darknet_py.dnn.reading import readNet

M = TypeVar("M", bound="Model")
Scalar = float | Sequence[float]


class Model:
    """Makes a blob of each frame, and runs a network on it. For any network but Darknet's, you get OpenCV's own class.

    Args:
        model: A net that has been read, or a file as `readNet` takes it.
        config: The other file, if there are two.
        network: OpenCV's keyword for a net.
    """

    _opencv_class: ClassVar[Any] = cv2.dnn.Model
    _net: DarknetNet

    def __new__(
        cls,
        model: "PathLike | DarknetNet | cv2.dnn.Net | None" = None,
        config: PathLike = "",
        *,
        network: "DarknetNet | cv2.dnn.Net | None" = None,
    ) -> Any:
        net = readNet(model, config) if isinstance(model, str | os.PathLike) else model or network
        if not isinstance(net, DarknetNet):
            return cls._opencv_class(net)
        self = super().__new__(cls)
        self._net = net
        return self

    def __init__(self, *args: object, **kwargs: object) -> None:
        self._output_names: Sequence[str] = self._net.getUnconnectedOutLayersNames()
        self.setInputParams()

    def setInputParams(
        self, scale: float = 1.0, size: Sequence[int] = (), mean: Scalar = 0, swapRB: bool = False, crop: bool = False
    ) -> None:
        """Set all of `blobFromImage`'s arguments. A Darknet network wants `scale=1/255` and `swapRB=True`."""
        self._scale: Scalar = scale
        self._size = size
        self._mean = mean
        self._swap = swapRB
        self._crop = crop

    def setInputScale(self: M, scale: Scalar) -> M:
        self._scale = scale
        return self

    def setInputSize(
        self: M, size: Sequence[int] | int | None = None, height: int | None = None, *, width: int | None = None
    ) -> M:
        """Takes `(width, height)`, or the two as arguments of their own."""
        given: list[Any] = [side for side in (size, width, height) if side is not None]
        self._size = np.ravel(given).tolist()
        return self

    def setInputMean(self: M, mean: Scalar) -> M:
        self._mean = mean
        return self

    def setInputSwapRB(self: M, swapRB: bool) -> M:
        self._swap = swapRB
        return self

    def setInputCrop(self: M, crop: bool) -> M:
        self._crop = crop
        return self

    def setOutputNames(self: M, outNames: Sequence[str]) -> M:
        self._output_names = outNames
        return self

    def setPreferableBackend(self: M, backendId: int) -> M:
        self._net.setPreferableBackend(backendId)
        return self

    def setPreferableTarget(self: M, targetId: int) -> M:
        self._net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self: M, useWinograd: bool) -> M:
        self._net.enableWinograd(useWinograd)
        return self

    def predict(self, frame: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the output layers' arrays for one (H, W, C) frame."""
        if not len(self._size):
            raise Error("Input size not specified. Call setInputSize or setInputParams first.")
        scale = np.resize(self._scale, 4).tolist()  # one number is for every channel
        padding = cv2.dnn.DNN_PMODE_CROP_CENTER if self._crop else cv2.dnn.DNN_PMODE_NULL
        params = cv2.dnn.Image2BlobParams(scale, self._size, self._mean, self._swap, mode=padding)
        self._net.setInput(cv2.dnn.blobFromImageWithParams(frame, params))
        return self._net.forward(list(self._output_names))


class DetectionModel(Model):
    """Finds objects in frames. It takes the arguments of `Model`."""

    _opencv_class = cv2.dnn.DetectionModel

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()
        self._net.disable_region_nms()
        self._across_classes = False

    def setNmsAcrossClasses(self, value: bool) -> "DetectionModel":
        self._across_classes = value
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across_classes

    def detect(
        self, frame: np.ndarray, confThreshold: float = 0.5, nmsThreshold: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray] | tuple[tuple[()], tuple[()], tuple[()]]:
        """Detect in one frame. Each box has only its best class.

        Args:
            frame: (H, W, C) pixels.
            confThreshold: The lowest score that is kept.
            nmsThreshold: The largest overlap that two boxes may have. 0 is no NMS.

        Returns:
            (N,) class ids, (N,) scores and (N, 4) left, top, width and height in whole pixels, or three empty tuples.
            After NMS they go by class and then by score, and without it in the network's order.
        """
        if self._net.getLayer(self._net.getLayerNames()[-1]).type != "Region":
            raise Error("This network has no [region] or [yolo] at its end. Use ClassificationModel.")
        rows = np.concatenate(self.predict(frame))
        scores = rows[:, BOX_COLUMNS:]
        passed = np.unique(np.flatnonzero(scores >= np.float32(confThreshold)) // scores.shape[1])
        class_ids = scores[passed].argmax(1).astype(np.int32)
        confidences = scores[passed, class_ids]
        pixels = frame.get() if isinstance(frame, cv2.UMat) else frame
        rectangles = _rectangles(rows[passed, :4], pixels.shape[1], pixels.shape[0])

        kept = np.arange(len(passed))
        if nmsThreshold and len(passed):
            groups = np.zeros_like(class_ids) if self._across_classes else class_ids
            survivors = []
            for group in np.unique(groups):
                members = np.flatnonzero(groups == group)
                candidates = rectangles[members].tolist()
                best = cv2.dnn.NMSBoxes(candidates, confidences[members], confThreshold, nmsThreshold)
                survivors.append(members[list(best)])
            kept = np.concatenate(survivors)
        if not len(kept):
            return (), (), ()
        return class_ids[kept], confidences[kept], rectangles[kept]


def _rectangles(centres: np.ndarray, width: int, height: int) -> np.ndarray:
    """(N, 4) relative centre boxes as OpenCV's rectangles. One that starts outside the frame is moved in, not cut."""
    frame = np.array([width, height], np.int32)
    middle = (centres[:, :2] * frame.astype(np.float32)).astype(np.int32)
    size = (centres[:, 2:] * frame.astype(np.float32)).astype(np.int32)
    corner = np.clip(middle - size // 2, 0, frame - 1)
    return np.hstack([corner, np.clip(size, 1, frame - corner)])


class ClassificationModel(Model):
    """Names whole frames. It takes the arguments of `Model`."""

    _opencv_class = cv2.dnn.ClassificationModel
    _applies_softmax = False

    def setEnableSoftmaxPostProcessing(self, enable: bool) -> "ClassificationModel":
        self._applies_softmax = enable
        return self

    def getEnableSoftmaxPostProcessing(self) -> bool:
        return self._applies_softmax

    def classify(self, frame: np.ndarray) -> tuple[int, float]:
        """Return the best class of one (H, W, C) frame, and its score."""
        outputs = self.predict(frame)
        if len(outputs) != 1:
            raise Error(f"A classifier has one output, and this network has {len(outputs)}. Use DetectionModel.")
        scores = outputs[0].ravel()
        if self._applies_softmax:
            scores = np.exp(scores - scores.max())
            scores /= scores.sum()
        return int(scores.argmax()), float(scores.max())
