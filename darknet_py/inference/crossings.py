"""Counting the tracks that cross a line."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypedDict

import cv2
import numpy as np

from darknet_py.errors import DarknetError
from darknet_py.images.io import Size
from darknet_py.inference.class_filter import is_hidden

Direction = Literal["in", "out", ""]
FARTHEST = 1e7  # pixels
DEAD_BAND = 0.15  # of a box's size: a centre nearer to the line than this is on neither side, so jitter counts nothing


class Line(NamedTuple):
    """A counting line, in pixels. "In" is to the right of someone walking along it: down, if it runs left to right."""

    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def checked(cls, numbers: Sequence[float]) -> "Line":
        """The line that a user gave, as four numbers or as two points."""
        try:
            line = cls(*np.asarray(numbers, float).ravel().tolist())
        except (TypeError, ValueError):
            raise DarknetError(f"A line is four numbers, x1, y1, x2, y2 in pixels, not {numbers!r}.") from None
        if not (np.abs(line).max() < FARTHEST and line.length >= 2):
            raise DarknetError(f"A line joins two different points, given in pixels. {numbers!r} does not.")
        return line

    @property
    def length(self) -> float:
        return math.hypot(self.x2 - self.x1, self.y2 - self.y1)

    @property
    def normal(self) -> np.ndarray:
        """The unit vector that points in."""
        return np.array([self.y1 - self.y2, self.x2 - self.x1]) / self.length

    def touches(self, size: Size) -> bool:
        """Whether any of it lies in a picture of that width and height."""
        x1, y1, x2, y2 = map(round, self)
        is_inside, _, _ = cv2.clipLine((0, 0, *size), (x1, y1), (x2, y2))
        return is_inside

    def coordinates(self, point: np.ndarray) -> tuple[float, float]:
        """How far a point is along the line from its start, and how far in, in pixels."""
        offset = point - (self.x1, self.y1)
        direction = np.array([self.x2 - self.x1, self.y2 - self.y1]) / self.length
        return float(offset @ direction), float(offset @ self.normal)


JsonCrossings = TypedDict("JsonCrossings", {"in": int, "out": int, "classes": dict[str, dict[str, int]]})


@dataclass(frozen=True)
class Crossings:
    """How many objects have crossed a line so far in one video.

    Attributes:
        line: The line.
        entered: For each class name, the crossings inwards.
        exited: For each class name, the crossings outwards.
    """

    line: Line
    entered: Counter[str]
    exited: Counter[str]

    def to_dict(self) -> JsonCrossings:
        """The totals as "in" and "out", and the same two for each class under "classes"."""
        names = sorted(self.entered | self.exited)
        classes = {name: {"in": self.entered[name], "out": self.exited[name]} for name in names}
        return {"in": self.entered.total(), "out": self.exited.total(), "classes": classes}

    def __str__(self) -> str:
        return f"in {_tally(self.entered)}, out {_tally(self.exited)}"


def _tally(counts: Mapping[str, int]) -> str:
    by_class = ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))
    return f"{sum(counts.values())} ({by_class})" if counts else "0"


@dataclass
class _Path:
    """What a counter remembers of one track."""

    along: float
    inward: float
    side: Direction = ""  # where it last was beyond doubt
    passed_between_ends: bool = False  # when its centre last changed sides
    votes: dict[str, float] = field(default_factory=dict)  # summed scores, since its class may flicker


class LineCounter:
    """Counts the crossings of one video. An object crosses when its box's centre has clearly passed the line."""

    def __init__(self, line: Line) -> None:
        self.line = line
        self._counts: dict[Direction, Counter[str]] = {"in": Counter(), "out": Counter()}
        self._paths: dict[int, _Path] = {}

    @property
    def crossings(self) -> Crossings:
        """The counts up to now, which later frames leave unchanged."""
        return Crossings(self.line, self._counts["in"].copy(), self._counts["out"].copy())

    def update(self, track_id: int, xyxy: np.ndarray, name: str, confidence: float) -> Direction:
        """Take a track's (4,) box in the next frame where it is seen. Returns the way it has crossed, if it has."""
        centre = (xyxy[:2] + xyxy[2:]) / 2
        along, inward = self.line.coordinates(centre)
        path = self._paths.setdefault(track_id, _Path(along, inward))
        path.votes[name] = path.votes.get(name, 0) + confidence

        if (inward > 0) != (path.inward > 0):
            share_of_step = path.inward / (path.inward - inward)
            crossed_at = path.along + share_of_step * (along - path.along)
            path.passed_between_ends = 0 <= crossed_at <= self.line.length
        path.along = along
        path.inward = inward

        size_across_line = (xyxy[2:] - xyxy[:2]) @ np.abs(self.line.normal)
        if abs(inward) <= DEAD_BAND * size_across_line:
            return ""
        previous_side = path.side
        path.side = "in" if inward > 0 else "out"
        if previous_side in ("", path.side) or not path.passed_between_ends:
            return ""
        likeliest_name = max(path.votes, key=path.votes.__getitem__)
        if is_hidden(likeliest_name):
            return ""
        self._counts[path.side][likeliest_name] += 1
        return path.side

    def keep_only(self, track_ids: Collection[int]) -> None:
        """Forget the tracks that have ended, so that memory stays flat."""
        self._paths = {track_id: path for track_id, path in self._paths.items() if track_id in track_ids}
