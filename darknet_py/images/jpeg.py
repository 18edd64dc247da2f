"""JPEG files that lack their end marker, as some cameras and frame grabbers write them.

Such a file is whole if every pixel is there, and cut short otherwise. OpenCV cannot tell which: version 5 refuses
both, and 4.10 returns both with wrong pixels at the end.
"""

import io
import re
from collections.abc import Iterator

START = b"\xff\xd8\xff"
END = b"\xff\xd9"
MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # all but the restart markers, which lie inside a scan
FRAME_MARKERS = (b"\xff\xc0", b"\xff\xc1", b"\xff\xc2")  # baseline, extended and progressive
SCAN_MARKER = b"\xff\xda"
FILLERS = (b"\x00" * 16, b"\xff\x00" * 16, b"\xaa" * 16)  # as a scan's bits: zeros, ones, and both in turn


def with_end_marker(data: bytes) -> bytes | None:
    """The bytes of a JPEG file, with the end marker added if only that is missing. None if pixels are missing."""
    if data.endswith(END):
        return data
    segments = list(_segments(data))
    if any(marker == END for marker, _ in segments):  # other data follows it, such as a phone's short video
        return data
    if data.endswith(bytes(64)):  # space that was reserved for the file, and never filled
        data = data.rstrip(b"\0")
        if data.endswith(b"\xff"):  # in a scan, a zero follows each FF
            data += b"\0"
    data = data.rstrip(b"\xff")  # the marker's first half
    frames = [content for marker, content in segments if marker in FRAME_MARKERS]
    scans = [content for marker, content in segments if marker == SCAN_MARKER]
    if frames and _has_every_scan(frames[0], scans) and _last_scan_is_whole(data, several_scans=len(scans) > 1):
        return data + END
    return None


def _segments(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each marker and its segment's content. Thumbnails lie inside a segment, so their markers are passed over."""
    match = MARKER.search(data)
    while match:
        start = match.end()
        end = start + int.from_bytes(data[start : start + 2], "big")  # the length counts its own two bytes
        yield match[0], data[start + 2 : end]
        match = MARKER.search(data, end)


def _has_every_scan(frame: bytes, scans: list[bytes]) -> bool:
    """Whether the scans' headers promise the lowest bit of all 64 coefficients of each colour component."""
    finished = 0
    for scan in scans:
        if len(scan) < 6:
            return False
        components = scan[0]
        first, last, bits = scan[-3:]
        if bits & 0x0F == 0:
            finished += components * (last - first + 1)
    return len(frame) > 5 and finished >= 64 * frame[5]


def _last_scan_is_whole(data: bytes, several_scans: bool) -> bool:
    """A whole scan gives the same pixels whatever follows it. One that is cut short reads on into the filler."""
    from PIL import Image  # unlike OpenCV, it keeps the decoder's warnings off standard error

    ending = END if several_scans else b""  # the decoder waits for the marker only if more scans could come
    results = set()
    for filler in FILLERS:
        try:
            with Image.open(io.BytesIO(data + filler + ending)) as image:
                results.add(image.tobytes())
        except OSError:
            return False
    return len(results) == 1
