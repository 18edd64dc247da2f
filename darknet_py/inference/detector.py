"""From images to boxes."""

from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from darknet_py import boxes
from darknet_py.errors import DarknetError
from darknet_py.images.resize import unfit_terms
from darknet_py.inference.model import Forward, Model, OnError, Output
from darknet_py.inference.results import Detections


class Selection(NamedTuple):
    """How predictions become detections."""

    thresh: float
    nms: float
    hier: float = 0.5
    class_map: Sequence[int] | None = None
    by_objectness: bool = False


class Detector(Model):
    """Finds objects. `Detector(cfg, weights, names)`, or `Detector("yolov2-tiny")` for an official model."""

    detects = True

    def __call__(
        self,
        image: Any,
        thresh: float | None = None,
        nms: float = 0.45,
        hier: float = 0.5,
        *,
        class_map: Sequence[int] | None = None,
        by_objectness: bool = False,
    ) -> Detections:
        """Detect in a path, a BGR array or a PIL image.

        Scores must be above `thresh`, which is the dialect's by default. `nms=0` keeps every box. `hier` stops the
        walk down a WordTree. With `class_map`, class k is the network's class `class_map[k]`. `by_objectness` lets a
        box suppress those of any class, as Darknet's demo and Python wrapper do.
        """
        finish, forward = self._steps(self._selection(thresh, nms, hier, class_map, by_objectness))
        return finish(self._output(image, forward))

    def stream(
        self,
        source: Any,
        thresh: float | None = None,
        nms: float = 0.45,
        hier: float = 0.5,
        *,
        class_map: Sequence[int] | None = None,
        by_objectness: bool = False,
        average: int = 1,
        on_error: OnError = None,
    ) -> Iterator[Detections]:
        """Detect lazily in a folder, glob, list file, video, camera number, stream address or iterable of those.

        `average` steadies a video by the mean prediction of that many frames. An image that cannot be read raises,
        unless `on_error` takes its error; the rest then go on.
        """
        selection = self._selection(thresh, nms, hier, class_map, by_objectness)
        if average <= 1:
            finish, forward = self._steps(selection)
            return self._stream(source, finish, on_error, forward)
        outputs = _averaged(self._stream(source, lambda output: output, on_error), average)
        return (self.select(output, selection) for output in outputs)

    def _selection(
        self, thresh: float | None, nms: float, hier: float, class_map: Sequence[int] | None, by_objectness: bool
    ) -> Selection:
        thresh = self.dialect.test_thresh if thresh is None else thresh
        for name, value in (("thresh", thresh), ("nms", nms), ("hier", hier)):
            if not isinstance(value, Real) or not 0 <= float(value) <= 1:
                raise DarknetError(f"{name} is a share from 0 to 1, such as 0.25, not {value!r}.")
        if class_map is not None and not all(0 <= node < len(self.names) for node in class_map):
            raise DarknetError(f"class_map must hold named classes, from 0 to {len(self.names) - 1}.")
        return Selection(thresh, nms, hier, class_map, by_objectness)

    def _steps(self, selection: Selection) -> tuple[Callable[[Output], Detections], Forward | None]:
        """How an output becomes detections, and what makes the output. A GPU does all the work in the second."""
        special = self.info.tree or selection.class_map is not None or selection.by_objectness
        if special or not self.engine.fused_postprocess:
            return lambda output: self.select(output, selection), None

        def forward(engine: Any, images: list[np.ndarray]) -> list[list[np.ndarray]]:
            return engine.detect(images, self.info, self.fit, len(self.names), selection.thresh, selection.nms)

        return lambda output: self._detections(output, output.arrays), forward

    def select(self, output: Output, selection: Selection) -> Detections:
        """Threshold and suppress one image's predictions."""
        (centres, scores, objectness), info, image = output.arrays, self.info, output.image
        if info.tree:
            from darknet_py.inference.tree_scores import tree_candidates

            rows, classes, confidence = tree_candidates(info, scores, objectness, selection)
            named = classes < len(self.names)
            rows, classes, confidence = rows[named], classes[named], confidence[named]
        else:
            scores = scores[:, : len(self.names)] if selection.class_map is None else scores[:, selection.class_map]
            rows, classes = np.divmod(np.flatnonzero(scores > selection.thresh), scores.shape[1])
            confidence = scores[rows, classes]

        scale, shift = unfit_terms(self.fit, (image.shape[1], image.shape[0]), (info.width, info.height))
        order = np.argsort(-confidence, kind="stable")
        order = order[np.abs(centres[rows[order]]).max(1, initial=0) < 1e9]  # an untrained network's can overflow
        xyxy = boxes.to_xyxy(centres[rows[order]] * scale + shift)
        if not selection.nms:
            keep = np.ones(len(order), bool)
        elif selection.by_objectness:
            keep = _nms_by_objectness(boxes.to_xyxy(centres), objectness, selection)[rows[order]]
        else:
            keep = boxes.nms(xyxy, classes[order], selection.nms, info.nms_beta)
        return self._detections(
            output, [xyxy[keep], confidence[order[keep]], classes[order[keep]]], selection.class_map
        )

    def _detections(
        self, output: Output, found: list[np.ndarray], class_map: Sequence[int] | None = None
    ) -> Detections:
        return Detections(
            xyxy=found[0],
            confidence=found[1],
            class_id=found[2],
            class_names=self.names if class_map is None else [self.names[node] for node in class_map],
            image=output.image,
            source=output.item.source,
            frame=output.item.frame,
            fps=output.item.fps,
            tree=self.info.tree if class_map is None else None,
        )


def _nms_by_objectness(xyxy: np.ndarray, objectness: np.ndarray, selection: Selection) -> np.ndarray:
    """A mask of all predictors. Any box whose objectness passes can suppress, whether or not a class of it does."""
    order = np.argsort(-objectness, kind="stable")
    order = order[(objectness[order] > selection.thresh) & np.isfinite(xyxy[order]).all(1)]
    keep = objectness <= selection.thresh
    keep[order] = boxes.nms(xyxy[order], np.zeros(len(order)), selection.nms)
    return keep


def _averaged(outputs: Iterator[Output], frames: int) -> Iterator[Output]:
    recent: list[list[np.ndarray]] = []
    for output in outputs:
        recent = [*recent[1 - frames :], output.arrays] if output.item.frame else [output.arrays]
        yield output._replace(arrays=[np.mean(arrays, axis=0) for arrays in zip(*recent)])
