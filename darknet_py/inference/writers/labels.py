"""Label files, as AlexeyAB's `-save_labels` writes them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from darknet_py._utils.files import write_text
from darknet_py.errors import DarknetError, Report, refuse
from darknet_py.formats.labels import format_labels, label_candidates
from darknet_py.inference.results import Detections
from darknet_py.inference.writers.base import Feed
from darknet_py.notices import notice


@contextmanager
def to_labels(*, on_error: Report = refuse) -> Iterator[Feed]:
    """A label file for each image that has none yet, with each box's best class.

    Args:
        on_error: Takes the error of each file that cannot be written. By default it is raised.

    Yields:
        The function to call with each `Detections`.
    """
    kept: list[Path] = []

    def save(found: Detections) -> None:
        if found.frame:  # a video is refused once, at its first frame
            return
        if found.source is None or found.frame is not None:
            raise DarknetError("Labels are saved beside image files, so not for videos or arrays.")
        candidates = label_candidates(found.source)
        existing = [path for path in candidates if path.exists()]
        if existing:
            kept.append(existing[0])
            return
        _, first_of_each_box = np.unique(found.xyxy, axis=0, return_index=True)
        best = found[np.sort(first_of_each_box)].clipped()
        rows = np.c_[best.class_id, best.relative]
        has_area = rows[:, 3:].all(1)
        target = next(path for path in candidates if path.parent.is_dir())
        write_text(target, format_labels(rows[has_area]))

    def feed(found: Detections) -> None:
        try:
            save(found)
        except DarknetError as error:
            on_error(error)

    yield feed
    if kept:
        message = f"Images that already have labels keep them ({len(kept):,} in all), such as {kept[0]}."
        notice(message, "labels-kept")
