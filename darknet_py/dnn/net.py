"""What stands for a `cv2.dnn.Net` that was read from Darknet's files."""

import math
from collections.abc import Sequence
from typing import overload

import cv2
import numpy as np

from darknet_py import boxes
from darknet_py.dnn import layers
from darknet_py.dnn.errors import Error, as_opencv_error
from darknet_py.dnn.files import ModelFiles
from darknet_py.dnn.layers import Layer, Thresholds
from darknet_py.dnn.runner import Prediction, Runner
from darknet_py.errors import did_you_mean
from darknet_py.formats.net import read_net
from darknet_py.inference.threads import fork_safe

BOX_COLUMNS = 5  # centre x, centre y, width, height and objectness come before a row's class scores


class DarknetNet:
    """The methods of OpenCV 4's `Net` that programs use to run a network. `readNetFromDarknet` makes one."""

    def __init__(self, files: ModelFiles) -> None:
        config = files.config()
        self._channels = read_net(config.sections[0]).channels
        self._sections = config.sections[1:]
        if not self._sections:
            raise config.sections[0].error("there is no layer after [net].")
        self._files = files
        self._layers = layers.layers_of(self._sections)
        self._ids = {layer.name: layer_id for layer_id, layer in enumerate(self._layers)}
        self._last_ids = {layer.section: layer_id for layer_id, layer in enumerate(self._layers)}
        self._unconnected = [self._last_ids[index] for index in sorted(layers.unconnected(self._sections))]
        self._heads = layers.head_thresholds(self._sections)
        self._runner = Runner(files)
        self._target: int | None = None
        self._images: np.ndarray | None = None
        self._ticks = 0

    # Layers

    def empty(self) -> bool:
        return False

    def getLayerNames(self) -> tuple[str, ...]:
        """Every layer but the input. So the layer with the id `n` is at `n - 1`."""
        return tuple(layer.name for layer in self._layers[1:])

    def getUnconnectedOutLayers(self) -> np.ndarray:
        """The (N,) ids of the output layers."""
        return np.array(self._unconnected, np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(self._layers[layer_id].name for layer_id in self._unconnected)

    def getLayerId(self, layer: str) -> int:
        """The id of the layer of that name, or -1."""
        return self._ids.get(layer, -1)

    def getLayer(self, layerId: int | str) -> Layer:
        """A layer by its id or its name."""
        layer_id = self.getLayerId(layerId) if isinstance(layerId, str) else int(layerId)
        if not 0 <= layer_id < len(self._layers):
            raise Error(f"The network has no layer {layerId!r}.{did_you_mean(str(layerId), self._ids)}")
        return self._layers[layer_id]

    def getLayerTypes(self) -> tuple[str, ...]:
        return tuple(sorted({layer.type or "__NetInputLayer__" for layer in self._layers}))

    def getLayersCount(self, layerType: str) -> int:
        return sum(layer.type == layerType for layer in self._layers)

    # Settings

    def setPreferableTarget(self, targetId: int) -> None:
        """`DNN_TARGET_CPU` keeps to the CPU. Any other target, like none, takes the best device there is."""
        if targetId != self._target:
            self._target = targetId
            self._runner = Runner(self._files, targetId)

    def setPreferableBackend(self, backendId: int) -> None:
        """Accepted. The device decides the engine."""

    def enableWinograd(self, useWinograd: bool) -> None:
        """Accepted. The engine decides."""

    def enableFusion(self, fusion: bool) -> None:
        """Accepted. The engine decides."""

    def disable_region_nms(self) -> None:
        """Keep the scores of overlapping boxes from now on, as a net does once a `DetectionModel` has it."""
        self._heads = {index: thresholds._replace(nms=0) for index, thresholds in self._heads.items()}

    # Running

    def setInput(
        self, blob: np.ndarray, name: str = "", scalefactor: float = 1.0, mean: float | Sequence[float] = 0
    ) -> None:
        """Set the input of the next `forward` to `(blob - mean) * scalefactor`.

        Args:
            blob: (N, C, H, W) of any height and width, as `blobFromImage` makes it.
            name: Ignored, since the network has one input.
            scalefactor: 1/255 for a blob that holds bytes.
            mean: For each channel. As in any OpenCV scalar, missing values are 0.
        """
        blob = np.asarray(blob.get() if isinstance(blob, cv2.UMat) else blob, np.float32)
        if blob.ndim != 4 or blob.shape[1] != self._channels or not blob.size:
            raise Error(f"The blob's shape must be (N, {self._channels}, H, W), not {blob.shape}. Use blobFromImage.")
        means = [*np.ravel(mean), *np.zeros(self._channels)]
        count, channels, height, width = blob.shape
        images = np.empty((count, height, width, channels), np.float32)  # an engine's layout, and its range of 255
        for channel in range(channels):  # plane by plane is several times quicker than a transposed copy
            plane = blob[:, channel] - np.float32(means[channel]) if means[channel] else blob[:, channel]
            np.multiply(plane, np.float32(255 * scalefactor), out=images[..., channel])
        self._images = images

    @overload
    def forward(self, outputName: str | None = None) -> np.ndarray: ...
    @overload
    def forward(self, outputName: list[str] | tuple[str, ...]) -> tuple[np.ndarray, ...]: ...
    @overload
    def forward(self, *, outBlobNames: Sequence[str]) -> tuple[np.ndarray, ...]: ...

    def forward(
        self, outputName: str | Sequence[str] | None = None, *, outBlobNames: Sequence[str] | None = None
    ) -> np.ndarray | tuple[np.ndarray, ...]:
        """Run the network.

        Args:
            outputName: A layer's name, or several. By default, the last layer.
            outBlobNames: OpenCV's keyword for several.

        Returns:
            An array for one name, and a tuple for several. A head gives (predictors, 5 + classes), with the batch in
            front if it has several images. Rows go by grid row, column and anchor. Each holds centre x, centre y, width
            and height as shares of the input, objectness, and the class scores.
        """
        names = outputName if outBlobNames is None else outBlobNames
        if names is None or isinstance(names, str):
            (output,) = self._outputs([names or self._layers[-1].name])
            return output
        return self._outputs(names)

    def getPerfProfile(self) -> tuple[int, np.ndarray]:
        """The last `forward`'s time in `cv2.getTickCount`'s ticks, and 0 for each layer, as for OpenCV's fused ones."""
        return self._ticks, np.zeros(len(self._layers) - 1)

    @fork_safe
    @as_opencv_error()
    def _outputs(self, names: Sequence[str]) -> tuple[np.ndarray, ...]:
        images = self._images
        if images is None:
            raise Error("Call setInput before forward.")
        start = cv2.getTickCount()
        wanted = [self._section_of(name) for name in names]
        outputs: dict[int, np.ndarray] = {}
        final = len(self._sections) - 1
        if self._heads.keys() & set(wanted):
            outputs = self._head_outputs(self._runner.predict(images))
        elif final in wanted and not self._heads:
            (values,), (shape,) = self._runner.predict(images)
            outputs = {final: values.reshape(-1, *shape)}
        inner = set(wanted) - outputs.keys()
        if inner:
            outputs |= self._runner.inner_outputs(images, inner)
        self._ticks = cv2.getTickCount() - start
        return tuple(self._flattened(index, outputs[index]) for index in wanted)

    def _section_of(self, name: str) -> int:
        layer = self.getLayer(name)
        last = self._layers[self._last_ids[layer.section]]
        if layer is not last or layer is layers.INPUT:
            raise Error(f"{name} is computed as part of its section. Ask for a section's last layer, as {last.name}.")
        return layer.section

    def _flattened(self, index: int, output: np.ndarray) -> np.ndarray:
        """From [connected] on, OpenCV's outputs are (N, values)."""
        is_flat = any(section.name == "connected" for section in self._sections[: index + 1])
        return output.reshape(len(output), -1) if is_flat and index not in self._heads else output

    def _head_outputs(self, prediction: Prediction) -> dict[int, np.ndarray]:
        """Split an engine's predictors among the heads, in OpenCV's rows."""
        centres, scores, objectness = prediction.arrays
        columns = BOX_COLUMNS + scores.shape[2]
        outputs = {}
        start = 0
        for (index, thresholds), shape in zip(self._heads.items(), prediction.shapes):
            own = slice(start, start + math.prod(shape) // columns)
            rows = np.zeros((len(scores), own.stop - own.start, columns), np.float32)
            rows[..., :4] = centres[:, own]
            rows[..., 4] = objectness[:, own]
            for image_rows, image_scores in zip(rows, scores[:, own]):
                _fill_scores(image_rows, image_scores, thresholds)
            outputs[index] = rows[0] if len(rows) == 1 else rows
            start = own.stop
        return outputs


def _fill_scores(rows: np.ndarray, scores: np.ndarray, thresholds: Thresholds) -> None:
    """Copy the (P, classes) scores that pass the threshold and the NMS into one image's rows."""
    row, class_id = np.divmod(np.flatnonzero(scores > thresholds.score), scores.shape[1])
    if thresholds.nms:
        order = np.argsort(-scores[row, class_id], kind="stable")
        xyxy = np.nan_to_num(boxes.to_xyxy(rows[row[order], :4]))
        kept = order[boxes.nms(xyxy, class_id[order], thresholds.nms)]
        row = row[kept]
        class_id = class_id[kept]
    rows[row, BOX_COLUMNS + class_id] = scores[row, class_id]
