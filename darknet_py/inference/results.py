"""What a detector or a classifier found in one image."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from darknet_py._utils.files import PathLike
from darknet_py.boxes import to_centres
from darknet_py.errors import DarknetError
from darknet_py.formats.trees import Tree
from darknet_py.images.drawing import class_colour, draw_boxes
from darknet_py.images.io import write_image


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Result:
    """Parallel arrays, best first."""

    confidence: np.ndarray
    class_id: np.ndarray
    class_names: Sequence[str]  # of every class of the model
    image: np.ndarray  # BGR
    source: str | None = None  # the path of the image or video
    frame: int | None = None  # in a video, from 0
    fps: float | None = None  # the video's
    tree: Tree | None = None

    def __len__(self) -> int:
        return len(self.class_id)

    @property
    def names(self) -> list[str]:
        return [self.class_names[class_id] for class_id in self.class_id]

    @property
    def paths(self) -> list[tuple[str, ...]]:
        """Each result's names from the root of the WordTree down, as in ("animal", "dog", "terrier")."""
        nodes = (self.tree.path(class_id) if self.tree else [class_id] for class_id in self.class_id)
        return [tuple(self.class_names[node] for node in path) for path in nodes]

    def __repr__(self) -> str:
        shown = [f"{name} {score:.0%}" for name, score in zip(self.names[:8], self.confidence)]
        rest = [f"and {len(self) - 8} more"] * (len(self) > 8)
        return (
            f"<{type(self).__name__}{f' in {self.source}' if self.source else ''}: {', '.join(shown + rest) or 'none'}>"
        )


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Classes(Result):
    """A classifier's best classes."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Detections(Result):
    """One row per box and class. Index it with a mask, a slice or numbers to keep some of them."""

    xyxy: np.ndarray  # (N, 4) left, top, right, bottom in the image's pixels, unclipped as Darknet's

    def __post_init__(self) -> None:
        if self.xyxy.shape != (len(self), 4) or self.confidence.shape != (len(self),):
            raise DarknetError("Detections need (N, 4) boxes, N confidences and N class ids.")

    def __getitem__(self, index: Any) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(self, xyxy=self.xyxy[rows], confidence=self.confidence[rows], class_id=self.class_id[rows])

    @property
    def size(self) -> tuple[int, int]:
        """The image's width and height."""
        return self.image.shape[1], self.image.shape[0]

    @property
    def relative(self) -> np.ndarray:
        """(N, 4) centre x, centre y, width and height as shares of the image, as in a label file."""
        return to_centres(self.xyxy) / np.array(self.size * 2, np.float32)

    def clipped(self) -> "Detections":
        """The same detections, cut to the image."""
        return replace(self, xyxy=self.xyxy.clip(0, np.array(self.size * 2, np.float32)))

    def crop(self) -> list[np.ndarray]:
        """The BGR pixels of each box: at least one, even for a box outside the image."""
        starts = np.clip(np.floor(self.xyxy[:, :2]), 0, np.array(self.size) - 1).astype(int)
        ends = np.clip(np.ceil(self.xyxy[:, 2:]), starts + 1, self.size).astype(int)
        return [self.image[top:bottom, left:right].copy() for (left, top), (right, bottom) in zip(starts, ends)]

    def draw(self, path: PathLike | None = None) -> np.ndarray:
        """A BGR copy of the image with the boxes on it, also saved if a path is given."""
        captions = [f"{name} {score:.0%}" for name, score in zip(self.names, self.confidence)]
        picture = draw_boxes(self.image, self.xyxy, [class_colour(class_id) for class_id in self.class_id], captions)
        if path is not None:
            write_image(path, picture)
        return picture

    def to_dicts(self) -> list[dict[str, Any]]:
        """The objects of AlexeyAB's JSON output, with `xyxy` added, and `path` for a WordTree."""
        keys = ("center_x", "center_y", "width", "height")
        columns = (
            self.class_id.tolist(),
            self.paths,
            *(a.astype(float).round(6).tolist() for a in (self.relative, self.confidence)),
        )
        return [
            {"class_id": class_id, "name": path[-1], "relative_coordinates": dict(zip(keys, box)), "confidence": score}
            | {"xyxy": xyxy}
            | ({"path": path} if self.tree else {})
            for class_id, path, box, score, xyxy in zip(*columns, self.xyxy.astype(float).round(2).tolist())
        ]

    def to_json(self) -> str:
        return json.dumps(self.to_dicts(), ensure_ascii=False)

    def to_supervision(self) -> Any:
        """The same detections as a `supervision.Detections`. That package is not installed with this one."""
        import supervision

        data = {"class_name": np.array(self.names, dtype=str)}
        return supervision.Detections(self.xyxy, confidence=self.confidence, class_id=self.class_id, data=data)

    def _repr_jpeg_(self) -> bytes:
        return cv2.imencode(".jpg", self.draw())[1].tobytes()
