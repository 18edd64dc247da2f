"""JSON and CSV. Each is a valid file after every result, and an earlier one stays until there is a result."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager

from darknet_py._utils.files import PathLike
from darknet_py._utils.growing import GrowingFile
from darknet_py.inference.results import Detections
from darknet_py.inference.writers.base import Feed
from darknet_py.inference.writers.earlier import writable

COLUMNS = [
    *("source", "frame", "class_id", "name", "confidence", "left", "top", "right", "bottom"),
    *("time", "track_id", "crossed"),
]
JSON_ENDING = b"\n]\n"


def json_entry(found: Detections, frame_id: int) -> dict[str, object]:
    """One element of AlexeyAB's `-out` array. That of a video also has `frame`, `time` and any `crossings`."""
    entry: dict[str, object] = {"frame_id": frame_id, "filename": found.source}
    if found.frame is not None:
        entry.update(frame=found.frame, time=found.time)
    if found.crossings is not None:
        entry["crossings"] = found.crossings.to_dict()
    entry["objects"] = found.to_dicts()
    return entry


@contextmanager
def to_json(path: PathLike) -> Iterator[Feed]:
    """AlexeyAB's `-out` file: an array with `frame_id`, `filename` and `objects` for each image.

    Args:
        path: The JSON file.

    Yields:
        The function to call with each `Detections`.
    """
    with closing(GrowingFile(writable(path))) as file:
        count = 0

        def feed(found: Detections) -> None:
            nonlocal count
            opening = ",\n" if count else "[\n"
            count += 1
            text = opening + json.dumps(json_entry(found, count), ensure_ascii=False)
            file.append(_encoded(text), JSON_ENDING)

        try:
            yield feed
        finally:
            if count and not file.is_regular:  # a pipe cannot take an ending back, so it gets one only now
                file.append(JSON_ENDING)


@contextmanager
def to_csv(path: PathLike) -> Iterator[Feed]:
    """A row for each detection, in pixels. An image with nothing found has one row, without a class or a box.

    Args:
        path: The CSV file.

    Yields:
        The function to call with each `Detections`.
    """
    with closing(GrowingFile(writable(path))) as file:
        has_header = False

        def feed(found: Detections) -> None:
            nonlocal has_header
            text = io.StringIO()
            table = csv.DictWriter(text, COLUMNS)
            if not has_header:
                table.writeheader()
                has_header = True
            table.writerows(_rows(found))
            file.append(_encoded(text.getvalue()))

        yield feed


def _rows(found: Detections) -> Iterator[dict[str, object]]:
    image: dict[str, object] = {"source": _as_text(found.source or ""), "frame": found.frame}
    if found.time is not None:
        image["time"] = f"{found.time:.3f}"
    if not len(found):
        yield image
    for index, name in enumerate(found.names):
        row = image | {"class_id": found.class_id[index], "name": _as_text(name)}
        row["confidence"] = f"{found.confidence[index]:.6f}"
        for side, edge in zip(("left", "top", "right", "bottom"), found.xyxy[index]):
            row[side] = f"{edge:.2f}"
        if found.track_id is not None:
            row["track_id"] = found.track_id[index]
        if found.crossed is not None:
            row["crossed"] = found.crossed[index]
        yield row


def _as_text(cell: str) -> str:
    """A cell that a spreadsheet does not run as a formula."""
    return f"'{cell}" if re.match(r"\s*[-=+@]", cell) else cell


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
