"""From images to boxes."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, cast

import numpy as np

from darknet_py.dialect import Fit
from darknet_py.errors import DarknetError
from darknet_py.inference import tiling, tracking
from darknet_py.inference.class_filter import Wanted, class_ids
from darknet_py.inference.crossings import Line
from darknet_py.inference.engines.base import Engine
from darknet_py.inference.model import Model, OnError, RawOutput
from darknet_py.inference.postprocess import Boxes, Selection, only_wanted, postprocess, suppress
from darknet_py.inference.results import Detections
from darknet_py.inference.sources import Image, Item, Source
from darknet_py.inference.threads import map_in_threads
from darknet_py.notices import notice

if TYPE_CHECKING:
    from darknet_py.inference.engines.pytorch import TorchEngine

DEFAULT_NMS = 0.45
DEFAULT_HIER = 0.5
TILED_IMAGES_AT_ONCE = 2  # one's tiles fill the cores, while the next is decoded


@dataclass(frozen=True)
class _Settings:
    """The arguments of one call, checked and with their defaults filled in."""

    selection: Selection
    fit: Fit
    names: Sequence[str]
    tile: bool | int


class Detector(Model):
    """Finds objects: `Detector(cfg, weights, names)`, or `Detector("yolov2-tiny")` for an official model.

    It takes the arguments of `Model`.
    """

    detects = True

    def __call__(
        self,
        image: Image,
        thresh: float | None = None,
        nms: float | None = None,
        hier: float = DEFAULT_HIER,
        *,
        classes: Wanted = None,
        agnostic: bool = False,
        tile: bool | int = False,
        class_map: Sequence[int] | None = None,
        by_objectness: bool = False,
        names: Sequence[str] | None = None,
        fit: Fit | None = None,
    ) -> Detections:
        """Detect objects in one image.

        Args:
            image: A path, a file's bytes, an (H, W, 3) BGR array as OpenCV gives, or a PIL image.
            thresh: A score must be above this. By default it is 0.5 in pjreddie's dialect and 0.25 in AlexeyAB's,
                or else an exported pipeline's own.
            nms: A box is dropped if a better one of its class overlaps it by more than this. 0 keeps every box.
                By default it is 0.45, or else an exported pipeline's own.
            hier: The walk down a WordTree stops where the probability falls to this.
            classes: Report only these classes, given as names or numbers. In a WordTree, those below them count too.
            agnostic: Let a box suppress worse ones of any class, so that one object is not both a car and a truck.
            tile: Find small objects in a large image, by running overlapping tiles of it as well as the whole. True
                picks the tiles' size, and a number gives their width in pixels. A model whose cfg has `tile` runs on
                such tiles anyway.
            class_map: Class k of the result is the network's class `class_map[k]`.
            by_objectness: Let a box suppress those of any class, as Darknet's demo and Python wrapper do.
            names: Other names than the model's, for this call. With `class_map`, one for each of its entries.
            fit: Another fit than the model's, for this call.

        Returns:
            The boxes in the image's pixels, with their scores and classes, best first.
        """
        settings = self._settings(thresh, nms, hier, classes, agnostic, tile, class_map, by_objectness, names, fit)
        return self._process_one(image, partial(self._detect, settings))

    def stream(
        self,
        source: Source,
        thresh: float | None = None,
        nms: float | None = None,
        hier: float = DEFAULT_HIER,
        *,
        classes: Wanted = None,
        agnostic: bool = False,
        tile: bool | int = False,
        class_map: Sequence[int] | None = None,
        by_objectness: bool = False,
        names: Sequence[str] | None = None,
        fit: Fit | None = None,
        track: bool = False,
        line: Sequence[float] | None = None,
        average: int = 1,
        on_error: OnError = None,
    ) -> Iterator[Detections]:
        """Detect objects in many images, lazily and in batches.

        Args:
            source: A folder, glob, list file, video, camera number, stream address, image, or an iterable of those.
            thresh: As in `__call__`.
            nms: As in `__call__`.
            hier: As in `__call__`.
            classes: As in `__call__`.
            agnostic: As in `__call__`.
            tile: As in `__call__`.
            class_map: As in `__call__`.
            by_objectness: As in `__call__`.
            names: As in `__call__`.
            fit: As in `__call__`.
            track: Follow objects from frame to frame, and give each a `track_id`. It needs the `trackers` package.
            line: Count the objects that cross x1, y1, x2, y2, in pixels, as `crossings`. It implies `track`.
            average: Steady a video by taking the mean prediction of this many frames.
            on_error: Takes the error of each image that cannot be read, and the rest go on. By default it is raised.

        Returns:
            The detections of each image or frame, in the source's order.
        """
        settings = self._settings(thresh, nms, hier, classes, agnostic, tile, class_map, by_objectness, names, fit)
        if settings.tile and average > 1:
            notice("Frames are not averaged, since they run as tiles.", "tiles-not-averaged")
            average = 1
        if not track and line is None:
            return self._stream(settings, source, average, on_error)

        counting_line = None if line is None else Line.checked(line)
        tracking.require_trackers()
        thresh = settings.selection.thresh
        if not settings.tile:  # NMS never lets a fainter box change a better one, but joining tiles does
            settings = replace(settings, selection=replace(settings.selection, thresh=min(thresh, tracking.FAINT)))
        return tracking.tracked(self._stream(settings, source, average, on_error), thresh, counting_line)

    def thresholds(self, thresh: float | None, nms: float | None, usual: tuple[float, float]) -> tuple[float, float]:
        """Return the score and NMS thresholds: those given, or else an exported pipeline's, or else the `usual`."""
        if thresh is None:
            thresh = usual[0] if self.info.thresh is None else self.info.thresh
        if nms is None:
            nms = usual[1] if self.info.nms is None else self.info.nms
        return thresh, nms

    def _stream(self, settings: _Settings, source: Source, average: int, on_error: OnError) -> Iterator[Detections]:
        if average <= 1:
            workers = min(TILED_IMAGES_AT_ONCE, self._threads or TILED_IMAGES_AT_ONCE) if settings.tile else None
            return self._process_all(source, partial(self._detect, settings), on_error, workers)
        outputs = self.stream_raw(source, lambda output: output, fit=settings.fit, on_error=on_error)
        return (self._finish(settings, output) for output in _averaged(outputs, average))

    def _settings(
        self,
        thresh: float | None,
        nms: float | None,
        hier: float,
        classes: Wanted,
        agnostic: bool,
        tile: bool | int,
        class_map: Sequence[int] | None,
        by_objectness: bool,
        names: Sequence[str] | None,
        fit: Fit | None,
    ) -> _Settings:
        tiling.check_tile(tile)
        if self.info.tile and isinstance(tile, bool):  # it has never seen objects at the scale of a whole image
            tile = self.info.tile
        thresh, nms = self.thresholds(thresh, nms, usual=(self.dialect.test_thresh, DEFAULT_NMS))
        if self.info.tree_is_walked and (hier != DEFAULT_HIER or class_map is not None):
            raise DarknetError(
                f"{self.cfg}: this file has walked its WordTree already, with hier at {DEFAULT_HIER}. "
                "For another hier, or a map of classes, export it with --raw."
            )
        names = self._reported_names(class_map, names)
        tree = self.info.tree if class_map is None else None
        wanted = None if classes is None else class_ids(classes, names, tree)
        selection = Selection(thresh, nms, hier, len(names), class_map, by_objectness, wanted, agnostic)
        return _Settings(selection, self._fit_or_default(fit), names, tile)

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
        """One batch of the source."""
        if settings.tile:
            found = [self._tiled_boxes(settings, engine, image) for image in images]
        else:
            found = self._boxes(settings, engine, images)
        return [self._result(settings, *parts) for parts in zip(batch, images, found)]

    def _boxes(self, settings: _Settings, engine: Engine, images: list[np.ndarray]) -> list[Boxes]:
        """Each image's detections. A GPU's engine does the fit and the usual kind of post-processing itself."""
        info = self.info
        selection = settings.selection
        usual = not info.tree and selection.class_map is None and not selection.by_objectness
        if not (usual and engine.fused_postprocess):
            predictions = self._predict(settings.fit, engine, images)
            return [
                postprocess(arrays, info, settings.fit, (image.shape[1], image.shape[0]), selection)
                for arrays, image in zip(predictions, images)
            ]
        nms = 0 if selection.agnostic else selection.nms  # the engine's works within each class
        arrays = cast("TorchEngine", engine).detect(
            images, info, settings.fit, len(settings.names), selection.thresh, nms
        )
        found = [only_wanted(Boxes(*columns), selection) for columns in arrays]
        return [suppress(boxes, selection, info.nms_beta) for boxes in found] if selection.agnostic else found

    def _tiled_boxes(self, settings: _Settings, engine: Engine, image: np.ndarray) -> Boxes:
        """One image's detections, from its tiles. They are views, so only the batches under way take memory."""
        info = self.info
        selection = settings.selection
        windows = tiling.windows_of((image.shape[1], image.shape[0]), (info.width, info.height), settings.tile)
        if len(windows) == 1:
            return self._boxes(settings, engine, [image])[0]

        engine = engine.streaming()
        views = [image[top:bottom, left:right] for left, top, right, bottom in windows]
        batch_size = engine.batch
        batches = [views[start : start + batch_size] for start in range(0, len(views), batch_size)]
        workers = min(engine.concurrency, self._threads or engine.concurrency)
        found = map_in_threads(partial(self._boxes, settings, engine), batches, workers)
        joined = tiling.join(list(chain.from_iterable(found)), windows)
        return suppress(joined.take(joined.confidence > selection.thresh), selection, info.nms_beta)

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
            time=item.time,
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
