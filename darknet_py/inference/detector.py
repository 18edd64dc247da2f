"""From images to boxes."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from darknet_py.dialect import Fit
from darknet_py.errors import DarknetError
from darknet_py.inference.engines.base import Engine
from darknet_py.inference.model import Model, OnError, RawOutput
from darknet_py.inference.postprocess import Boxes, Selection, postprocess
from darknet_py.inference.results import Detections
from darknet_py.inference.sources import Image, Item, Source

if TYPE_CHECKING:
    from darknet_py.inference.engines.pytorch import TorchEngine


@dataclass(frozen=True)
class _Settings:
    """The arguments of one call, checked and with their defaults filled in."""

    selection: Selection
    fit: Fit
    names: Sequence[str]


class Detector(Model):
    """Finds objects: `Detector(cfg, weights, names)`, or `Detector("yolov2-tiny")` for an official model.

    It takes the arguments of `Model`.
    """

    detects = True

    def __call__(
        self,
        image: Image,
        thresh: float | None = None,
        nms: float = 0.45,
        hier: float = 0.5,
        *,
        class_map: Sequence[int] | None = None,
        by_objectness: bool = False,
        names: Sequence[str] | None = None,
        fit: Fit | None = None,
    ) -> Detections:
        """Detect objects in one image.

        Args:
            image: A path, an (H, W, 3) BGR array as OpenCV gives, or a PIL image.
            thresh: A score must be above this. By default it is 0.5 in pjreddie's dialect and 0.25 in AlexeyAB's.
            nms: A box is dropped if a better one of its class overlaps it by more than this. 0 keeps every box.
            hier: The walk down a WordTree stops where the probability falls to this.
            class_map: Class k of the result is the network's class `class_map[k]`.
            by_objectness: Let a box suppress those of any class, as Darknet's demo and Python wrapper do.
            names: Other names than the model's, for this call. With `class_map`, one for each of its entries.
            fit: Another fit than the model's, for this call.

        Returns:
            The boxes in the image's pixels, with their scores and classes, best first.
        """
        settings = self._settings(thresh, nms, hier, class_map, by_objectness, names, fit)
        return self._process_one(image, lambda *batch: self._detect(settings, *batch))

    def stream(
        self,
        source: Source,
        thresh: float | None = None,
        nms: float = 0.45,
        hier: float = 0.5,
        *,
        class_map: Sequence[int] | None = None,
        by_objectness: bool = False,
        names: Sequence[str] | None = None,
        fit: Fit | None = None,
        average: int = 1,
        on_error: OnError = None,
    ) -> Iterator[Detections]:
        """Detect objects in many images, lazily and in batches.

        Args:
            source: A folder, glob, list file, video, camera number, stream address, image, or an iterable of those.
            thresh: As in `__call__`.
            nms: As in `__call__`.
            hier: As in `__call__`.
            class_map: As in `__call__`.
            by_objectness: As in `__call__`.
            names: As in `__call__`.
            fit: As in `__call__`.
            average: Steady a video by taking the mean prediction of this many frames.
            on_error: Takes the error of each image that cannot be read, and the rest go on. By default it is raised.

        Returns:
            The detections of each image or frame, in the source's order.
        """
        settings = self._settings(thresh, nms, hier, class_map, by_objectness, names, fit)
        if average <= 1:
            return self._process_all(source, lambda *batch: self._detect(settings, *batch), on_error)
        outputs = self.stream_raw(source, lambda output: output, fit=fit, on_error=on_error)
        return (self._finish(settings, output) for output in _averaged(outputs, average))

    def _settings(
        self,
        thresh: float | None,
        nms: float,
        hier: float,
        class_map: Sequence[int] | None,
        by_objectness: bool,
        names: Sequence[str] | None,
        fit: Fit | None,
    ) -> _Settings:
        thresh = self.dialect.test_thresh if thresh is None else thresh
        names = self._reported_names(class_map, names)
        selection = Selection(thresh, nms, hier, len(names), class_map, by_objectness)
        return _Settings(selection, self._fit_or_default(fit), names)

    def _reported_names(self, class_map: Sequence[int] | None, names: Sequence[str] | None) -> Sequence[str]:
        if class_map is None:
            return self.names if names is None else names
        usable = len(self.names) if names is None else self.info.classes
        if not all(0 <= class_id < usable for class_id in class_map):
            raise DarknetError(f"class_map must hold named classes, from 0 to {usable - 1}.")
        if names is None:
            return [self.names[class_id] for class_id in class_map]
        if len(names) != len(class_map):
            raise DarknetError(f"class_map has {len(class_map)} entries, so give as many names, not {len(names)}.")
        return names

    def _detect(
        self, settings: _Settings, engine: Engine, batch: list[Item], images: list[np.ndarray]
    ) -> list[Detections]:
        """One batch. A GPU's engine does the fit and the usual kind of post-processing itself."""
        selection = settings.selection
        usual = not self.info.tree and selection.class_map is None and not selection.by_objectness
        if not (usual and engine.fused_postprocess):
            return [self._finish(settings, output) for output in self._forward(settings.fit, engine, batch, images)]
        found = cast("TorchEngine", engine).detect(
            images, self.info, settings.fit, len(settings.names), selection.thresh, selection.nms
        )
        return [
            self._result(settings, item, image, Boxes(*arrays)) for item, image, arrays in zip(batch, images, found)
        ]

    def _finish(self, settings: _Settings, output: RawOutput) -> Detections:
        found = postprocess(output.arrays, self.info, output.fit, output.size, settings.selection)
        return self._result(settings, output.item, output.image, found)

    def _result(self, settings: _Settings, item: Item, image: np.ndarray, found: Boxes) -> Detections:
        return Detections(
            xyxy=found.xyxy,
            confidence=found.confidence,
            class_id=found.class_id,
            class_names=settings.names,
            image=image,
            source=item.source,
            frame=item.frame,
            fps=item.fps,
            tree=self.info.tree if settings.selection.class_map is None else None,
        )


def _averaged(outputs: Iterator[RawOutput], frames: int) -> Iterator[RawOutput]:
    """Replace each frame's predictions by their mean over the latest frames of the same video."""
    recent: deque[Sequence[np.ndarray]] = deque(maxlen=frames)
    for output in outputs:
        if not output.item.frame:  # a still image, or a video's first frame
            recent.clear()
        recent.append(output.arrays)
        yield output._replace(arrays=[np.mean(arrays, axis=0) for arrays in zip(*recent)])
