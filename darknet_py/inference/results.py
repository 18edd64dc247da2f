"""What a detector or a classifier found in one image."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypedDict

import cv2
import numpy as np

from darknet_py._utils.files import PathLike
from darknet_py.boxes import to_centres
from darknet_py.errors import DarknetError
from darknet_py.formats.paths import output_path
from darknet_py.formats.trees import Tree
from darknet_py.images.drawing import Labels, class_colour, draw_boxes, draw_line
from darknet_py.images.io import write_image
from darknet_py.inference.class_filter import is_hidden
from darknet_py.inference.crossings import Crossings

if TYPE_CHECKING:
    import supervision

MOST_IN_REPR = 8
NO_TRACK = -1
COLUMNS = ("xyxy", "confidence", "class_id", "track_id", "crossed")  # of `Detections`: a row for each box


class ClassNames(list[str]):
    """A list of names. Compared with one name, it gives a mask, as an array would: `found[found.names == "dog"]`."""

    def __eq__(self, other: object) -> np.ndarray | bool:  # type: ignore[override]
        if isinstance(other, str):
            return np.array([name == other for name in self], bool)
        return super().__eq__(other)

    def __ne__(self, other: object) -> np.ndarray | bool:  # type: ignore[override]
        if isinstance(other, str):
            return np.array([name != other for name in self], bool)
        return super().__ne__(other)


class _JsonKeys(TypedDict):
    class_id: int
    name: str
    relative_coordinates: dict[str, float]
    confidence: float
    xyxy: list[float]


class JsonObject(_JsonKeys, total=False):
    """One detection as in AlexeyAB's JSON output, with `xyxy` added, and these keys where they apply."""

    path: tuple[str, ...]
    track_id: int
    crossed: str


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Result:
    """N results for one image, as parallel arrays, best first.

    Attributes:
        confidence: (N,) scores from 0 to 1.
        class_id: (N,) indices into `class_names`.
        class_names: The names of all the classes that could be reported.
        image: The (H, W, 3) BGR image.
        source: The path of the image or video, if it has one.
        frame: The frame's number in a video, from 0.
        fps: The video's frames a second.
        time: The frame's time in seconds, from the video's start.
        tree: The model's WordTree, if it has one.
    """

    confidence: np.ndarray
    class_id: np.ndarray
    class_names: Sequence[str]
    image: np.ndarray
    source: str | None = None
    frame: int | None = None
    fps: float | None = None
    time: float | None = None
    tree: Tree | None = None

    def __len__(self) -> int:
        return len(self.class_id)

    def follows(self, earlier: "Result") -> bool:
        """Whether both are still images, or this is a later frame of the same video."""
        if self.frame is None or earlier.frame is None:
            return self.frame is None and earlier.frame is None
        return self.source == earlier.source and self.frame > earlier.frame

    @property
    def names(self) -> ClassNames:
        """Each result's class name, as a list. `names == "dog"` is a mask."""
        return ClassNames(self.class_names[class_id] for class_id in self.class_id)

    @property
    def paths(self) -> list[tuple[str, ...]]:
        """Each result's names from the root of the WordTree down, as in ("animal", "dog", "terrier")."""
        nodes = (self.tree.path(class_id) if self.tree else [class_id] for class_id in self.class_id)
        return [tuple(self.class_names[node] for node in path) for path in nodes]

    def __repr__(self) -> str:
        parts = [f"{name} {score:.0%}" for name, score in zip(self.names[:MOST_IN_REPR], self.confidence)]
        if len(self) > MOST_IN_REPR:
            parts.append(f"and {len(self) - MOST_IN_REPR} more")
        where = f" in {self.source}" if self.source else ""
        return f"<{type(self).__name__}{where}: {', '.join(parts) or 'none'}>"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Classes(Result):
    """A classifier's best classes."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Detections(Result):
    """A detector's boxes: one row for each box and class. Index it with a mask, a slice or numbers to keep some.

    Attributes:
        xyxy: (N, 4) left, top, right and bottom in the image's pixels. Like Darknet's, they may pass its edges.
        track_id: (N,) numbers that stay with an object through a video: -1 until its track is confirmed. None
            without tracking.
        crossed: (N,) "in" or "out" for a box that crosses the line in this frame, and otherwise "". None without a
            line.
        crossings: The video's crossings up to and including this frame. None without a line.
    """

    xyxy: np.ndarray
    track_id: np.ndarray | None = None
    crossed: np.ndarray | None = None
    crossings: Crossings | None = None

    def __post_init__(self) -> None:
        if self.xyxy.shape != (len(self), 4) or self.confidence.shape != (len(self),):
            raise DarknetError("Detections need (N, 4) boxes, N confidences and N class ids.")

    def __getitem__(self, index: int | slice | list[int] | list[bool] | np.ndarray) -> "Detections":
        """Keep some of the detections.

        Args:
            index: An (N,) mask, a slice, or row numbers.

        Returns:
            Those rows, with the same image. One number gives `Detections` of length 1.
        """
        rows = np.atleast_1d(np.arange(len(self))[index])
        columns = {name: getattr(self, name) for name in COLUMNS}
        return replace(self, **{name: column[rows] for name, column in columns.items() if column is not None})

    @property
    def counts(self) -> dict[str, int]:
        """The number of boxes of each class that was found, the commonest first."""
        return dict(Counter(self.names).most_common())

    @property
    def size(self) -> tuple[int, int]:
        """The image's width and height."""
        return self.image.shape[1], self.image.shape[0]

    @property
    def relative(self) -> np.ndarray:
        """(N, 4) centre x, centre y, width and height as shares of the image, as in a label file."""
        return to_centres(self.xyxy) / self._extent

    @property
    def _extent(self) -> np.ndarray:
        """The image's size along the axis of each of a box's four numbers."""
        width, height = self.size
        return np.array([width, height, width, height], np.float32)

    def shown(self) -> "Detections":
        """The same detections, without those whose class name starts with `dont_show`."""
        hidden = np.array([is_hidden(name) for name in self.names], bool)
        return self[~hidden] if hidden.any() else self

    def clipped(self) -> "Detections":
        """The same detections, cut to the image."""
        return replace(self, xyxy=self.xyxy.clip(0, self._extent))

    def crop(self) -> list[np.ndarray]:
        """The BGR pixels of each box: at least one, even for a box outside the image."""
        starts = np.clip(np.floor(self.xyxy[:, :2]), 0, np.array(self.size) - 1).astype(int)
        ends = np.clip(np.ceil(self.xyxy[:, 2:]), starts + 1, self.size).astype(int)
        return [self.image[top:bottom, left:right].copy() for (left, top), (right, bottom) in zip(starts, ends)]

    def draw(
        self, path: PathLike | None = None, *, line_width: int | None = None, labels: Labels = "auto"
    ) -> np.ndarray:
        """Draw the boxes that are `shown`, with their names and scores or track ids, and the counting line.

        Args:
            path: Where to save the picture too. Its suffix names the format.
            line_width: In pixels. By default it suits the image and each box.
            labels: "auto" leaves out those that would hide a small object or another label. Or "all", or "none".

        Returns:
            An (H, W, 3) BGR copy of the image.
        """
        shown = self.shown()
        colours = [class_colour(class_id) for class_id in shown.class_id]
        picture = draw_boxes(self.image, shown.xyxy, colours, shown._captions(), line_width=line_width, labels=labels)
        if self.crossings:
            line = self.crossings.line
            draw_line(picture, line, line.normal, str(self.crossings), line_width)
        if path is not None:
            write_image(output_path(path), picture)
        return picture

    def _captions(self) -> list[str]:
        track_ids = np.full(len(self), NO_TRACK) if self.track_id is None else self.track_id
        return [
            f"{name} {score:.0%}" if track_id == NO_TRACK else f"#{track_id} {name}"
            for name, score, track_id in zip(self.names, self.confidence, track_ids)
        ]

    def to_dicts(self) -> list[JsonObject]:
        """The objects of AlexeyAB's JSON output, with `xyxy` and, where they apply, `path`, `track_id`, `crossed`."""
        relative = self.relative.astype(float).round(6).tolist()
        confidence = self.confidence.astype(float).round(6).tolist()
        xyxy = self.xyxy.astype(float).round(2).tolist()
        objects = []
        for row, (class_id, path) in enumerate(zip(self.class_id.tolist(), self.paths)):
            entry = JsonObject(
                class_id=class_id,
                name=path[-1],
                relative_coordinates=dict(zip(("center_x", "center_y", "width", "height"), relative[row])),
                confidence=confidence[row],
                xyxy=xyxy[row],
            )
            if self.tree:
                entry["path"] = path
            if self.track_id is not None:
                entry["track_id"] = int(self.track_id[row])
            if self.crossed is not None and self.crossed[row]:
                entry["crossed"] = str(self.crossed[row])
            objects.append(entry)
        return objects

    def to_json(self) -> str:
        """`to_dicts` as JSON text."""
        return json.dumps(self.to_dicts(), ensure_ascii=False)

    def to_supervision(self) -> "supervision.Detections":
        """The same detections as a `supervision.Detections`. That package is not installed with this one."""
        import supervision

        names = np.array(self.names, dtype=str)
        return supervision.Detections(
            self.xyxy,
            confidence=self.confidence,
            class_id=self.class_id,
            tracker_id=self.track_id,
            data={"class_name": names},
        )

    def _repr_jpeg_(self) -> bytes:
        return cv2.imencode(".jpg", self.draw())[1].tobytes()
