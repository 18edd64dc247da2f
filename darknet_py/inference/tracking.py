"""Following objects through a video, with the `trackers` package's ByteTrack (Zhang et al., 2022)."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from darknet_py import boxes
from darknet_py.errors import DarknetError
from darknet_py.inference.crossings import Line, LineCounter
from darknet_py.inference.results import NO_TRACK, Detections
from darknet_py.notices import notice

FAINT = 0.1  # ByteTrack lets a box down to this score continue a track, as when its object is half hidden
SAME_OBJECT = 0.7  # the IoU above which a "car" and a "truck" are one object
USUAL_STEP = 1 / 30  # seconds between images that have no time
LONGEST_STEP = 0.5  # seconds; a time lapse would otherwise lose every track between two frames


def require_trackers() -> None:
    """Fail now, and not at the first frame, if the library is missing."""
    try:
        from trackers import BIoU, ByteTrackTracker  # noqa: F401
    except ImportError as error:
        raise DarknetError(f'Tracking needs another package: pip install "trackers>=2.6" ({error}).') from None


def tracked(results: Iterable[Detections], thresh: float, line: Line | None) -> Iterator[Detections]:
    """Give detections their track ids, and count crossings. Each video starts afresh.

    Args:
        results: Frames in order. Consecutive still images count as the frames of one video.
        thresh: Only boxes above this score are reported, or start a track. The others can continue one.
        line: Where to count, if anywhere.

    Returns:
        The boxes above `thresh` of each frame.
    """
    video = None
    for found in results:
        if video is None or not found.follows(video.latest):
            video = _Video(found, thresh, line)
        yield video.update(found)


class _Video:
    """The tracks and counts of one video."""

    def __init__(self, first: Detections, thresh: float, line: Line | None) -> None:
        from darknet_py.inference.bytetrack import new_tracker

        self.thresh = thresh
        self.tracker = new_tracker(thresh)
        self.counter = LineCounter(line) if line else None
        self.latest = first
        self.clock = 0.0
        if line and not line.touches(first.size):
            width, height = first.size
            notice(
                f"The line lies outside the picture of {width}x{height} pixels. Nothing can cross it.", "line-outside"
            )

    def update(self, found: Detections) -> Detections:
        self._advance_clock(found)
        found = replace(found, track_id=self._track_ids(found))
        found = found[found.confidence > self.thresh]
        return self._counted(found, self.counter) if self.counter else found

    def _advance_clock(self, found: Detections) -> None:
        """Follow the video's own time, so that motion is predicted across dropped frames."""
        step = USUAL_STEP
        before = self.latest.time
        if found.time is not None and before is not None and found.time > before:
            step = min(found.time - before, LONGEST_STEP)
        self.clock += step
        self.latest = found

    def _track_ids(self, found: Detections) -> np.ndarray:
        """An id for each box. Of an object that is reported under several classes, only the best box gets one."""
        import supervision

        one_class = np.zeros(len(found))
        rows = np.flatnonzero(boxes.nms(found.xyxy, one_class, SAME_OBJECT))
        objects = supervision.Detections(found.xyxy[rows], confidence=found.confidence[rows], data={"row": rows})
        matched = self.tracker.update(objects, timestamp=self.clock)
        track_id = np.full(len(found), NO_TRACK)
        if len(matched):
            track_id[np.asarray(matched.data["row"])] = matched.tracker_id
        return track_id

    def _counted(self, found: Detections, counter: LineCounter) -> Detections:
        assert found.track_id is not None
        crossed = np.full(len(found), "", "U3")
        names = found.names
        for row in np.flatnonzero(found.track_id != NO_TRACK):
            crossed[row] = counter.update(found.track_id[row], found.xyxy[row], names[row], found.confidence[row])
        counter.keep_only({track.tracker_id for track in self.tracker.tracks})
        return replace(found, crossed=crossed, crossings=counter.crossings)
