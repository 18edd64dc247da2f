"""The counts of a whole run, in constant memory."""

from collections import Counter

from darknet_py.inference.results import Detections
from darknet_py.notices import counted


class Tally:
    """Counts the objects of still images together, and those of each video apart.

    A sum over frames would count one object many times. So a video's count is the most in any one frame or, with
    tracking, the number of tracks.
    """

    def __init__(self) -> None:
        self._latest: Detections | None = None
        self._images = 0
        self._counts: Counter[str] = Counter()
        self._highest_track = -1

    def add(self, found: Detections) -> list[str]:
        """Count one result. If it starts a video or ends one, return the lines of what came before."""
        goes_on = self._latest is not None and found.follows(self._latest)
        lines = [] if goes_on else self.finish()
        self._latest = found
        self._images += 1
        if found.track_id is not None:
            is_new = found.track_id > self._highest_track  # ids are given out in rising order
            self._counts.update(found[is_new].counts)
            self._highest_track = found.track_id.max(initial=self._highest_track)
        elif found.frame is None:
            self._counts.update(found.counts)
        else:
            self._counts |= Counter(found.counts)  # the larger of each
        return lines

    def finish(self) -> list[str]:
        """Return the lines of what has been added, and start afresh."""
        latest = self._latest
        if latest is None:
            return []
        if latest.frame is None:
            where = counted(self._images, "image")
            what = "Found"
        else:
            where = f"{latest.source} ({counted(self._images, 'frame')})"
            what = "Most at once"
        if latest.track_id is not None:
            what = "Tracked"
        counts = ", ".join(f"{name} {count:,}" for name, count in self._counts.most_common())
        lines = [f"{what} in {where}: {counts or 'nothing'}"]
        if latest.crossings is not None:
            lines.append(f"Crossed the line: {latest.crossings}")
        self._latest = None
        self._images = 0
        self._counts.clear()
        self._highest_track = -1
        return lines
