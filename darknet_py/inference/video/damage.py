"""What a video has lost. Several of FFmpeg's readers pass over damage without a word, so signs of it are collected."""

import math

import av

LARGEST_GAP = {"matroska": 256, "avi": 256, "mpegts": 1024, "flv": 2048}  # bytes between a sound file's packets
TS_HEADER_SHARE = 0.05  # what MPEG-TS's headers add to a packet
STATE_THEIR_LENGTH = {"mov", "matroska", "flv", "asf"}  # the length of other formats is an estimate
INDEX_SHARE = 0.05  # of a fragmented MP4, which its closing index may take
INDEX_BYTES = 4096  # that it may take besides


class Damage:
    """The signs of damage in one video, and the counts of what it cost.

    Attributes:
        suspected: Whether there has been any sign. Until then, a long step in time is only a variable frame rate.
        rejected: Packets that the decoder refused.
        missing: Frames that the timestamps show to be absent.
        blemished: Frames that the decoder patched up.
        failure: Why reading stopped before the end.
        bytes_read: Where in the file the farthest packet ends.
    """

    def __init__(self, container: "av.container.InputContainer", stream: av.VideoStream) -> None:
        self.suspected = False
        self.rejected = 0
        self.missing = 0
        self.blemished = 0
        self.failure = ""
        self.bytes_read = 0.0
        self._container = container
        self._stream = stream
        self._format = format_of(container)
        self._size = container.size or 0  # a server need not state it
        self._seconds_read = 0.0  # in any of the streams
        self._largest_gap = LARGEST_GAP.get(self._format, math.inf)
        if self._format == "mpegts" and len(container.streams) > 1:  # their packets do not come in the file's order
            self._largest_gap = math.inf

    @property
    def lost_frames(self) -> int:
        return max(self.rejected, self.missing)

    @property
    def misses_fragments(self) -> bool:
        """Whether a fragmented MP4 goes on well beyond the packets that have been read."""
        index_start = (1 - INDEX_SHARE) * self._size - INDEX_BYTES
        return is_fragmented(self._container, self._stream) and self.bytes_read < index_start

    def see(self, packet: av.Packet) -> None:
        """Note how far a packet of any stream goes, and whether bytes were skipped before it."""
        if packet.pts is not None:
            end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
            self._seconds_read = max(self._seconds_read, end)
        if packet.pos is None:
            return
        if self.bytes_read and packet.pos - self.bytes_read > self._largest_gap:
            self.suspected = True
        headers = TS_HEADER_SHARE * packet.size if self._format == "mpegts" else 0
        self.bytes_read = max(self.bytes_read, packet.pos + packet.size + headers)

    def losses(self, interval: float) -> list[str]:
        """A phrase for each kind of loss, once a finite video has been read. `interval` is a frame's seconds."""
        losses = []
        if self.lost_frames:
            losses.append(f"frames lost: {self.lost_frames:,}")
        if self.blemished:
            losses.append(f"frames with blemishes: {self.blemished:,}")
        stated = self._stated_seconds()
        is_exact = self._format == "avi" and self.suspected
        slack = (0.5 if is_exact else 2.5) * interval  # the last frame's length is not always stored
        if stated and self._seconds_read < stated - slack:
            losses.append(f"only {self._seconds_read:.2f} of its {stated:.2f} seconds are there")
        if self.misses_fragments:
            losses.append(f"only the first {self.bytes_read / self._size:.0%} of the file can be read")
        if self.failure:
            losses.append(f"reading stopped early: {self.failure}")
        return losses

    def _stated_seconds(self) -> float | None:
        """Where the file's header says that it ends."""
        if self._format == "avi":  # FFmpeg shortens the duration of a cut one, but not the count
            return float(self._stream.frames * (self._stream.time_base or 0))
        if self._format in STATE_THEIR_LENGTH and self._container.duration:
            return self._container.duration / av.time_base
        return None


def format_of(container: "av.container.InputContainer") -> str:
    """The first of FFmpeg's names for a format, such as "mov" for MP4."""
    return container.format.name.partition(",")[0]


def is_fragmented(container: "av.container.InputContainer", stream: av.VideoStream) -> bool:
    """Whether this is an MP4 in pieces. Its duration is only that of the pieces that were found."""
    return format_of(container) == "mov" and not stream.frames
