"""The checks that open every image, and pictures of the labels."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_py._utils.hashing import digest
from darknet_py._utils.progress_bar import ProgressBar
from darknet_py.boxes import to_xyxy
from darknet_py.datasets.check.findings import Findings
from darknet_py.datasets.samples import Samples, has_box
from darknet_py.errors import DarknetError, Place
from darknet_py.images.drawing import Labels, class_colour, draw_boxes
from darknet_py.images.io import ImageInfo, image_info, read_image, write_image
from darknet_py.notices import Notice, notice, redirect_notices, send

THREADS = 4
IMAGES_AT_ONCE = 64  # few enough that Ctrl-C is prompt
WHOLE_IMAGE = (0.5, 0.5, 1, 1)


class Picture(NamedTuple):
    """What is kept of an image that could be decoded."""

    info: ImageInfo
    digest: str  # of the file's bytes
    notices: list[Notice]  # that reading it gave


def check_images(samples: Samples, findings: Findings) -> dict[str, Picture]:
    """Decode each image. Returns those that can be read, by path."""
    paths = list(dict.fromkeys(samples.paths))
    results = ProgressBar(_read_all(paths), "Reading", len(paths), leave=False, unit="image", disable=None)
    pictures = {}
    for picture, path in zip(results, paths):
        if isinstance(picture, DarknetError):
            findings.error(picture)
            continue
        pictures[path] = picture
        for told in picture.notices:
            send(told)
        if picture.info.orientation > 1:
            message = (
                "this photo has EXIF rotation. It is turned upright, so its labels must be those of the "
                "upright photo: look at them with --draw."
            )
            notice(message, "exif-rotation", Place(path))
    return pictures


def _read_all(paths: Sequence[str]) -> Iterator[Picture | DarknetError]:
    with ThreadPoolExecutor(THREADS) as pool:
        for start in range(0, len(paths), IMAGES_AT_ONCE):
            yield from pool.map(_read, paths[start : start + IMAGES_AT_ONCE])


def _read(path: str) -> Picture | DarknetError:
    notices: list[Notice] = []
    try:
        with redirect_notices(notices.append):  # the check's own handler does not reach this thread
            read_image(path)
        return Picture(image_info(path), digest(path), notices)
    except DarknetError as error:
        return DarknetError(str(error), error.kind or "unreadable-image")


def check_overlap(train: Mapping[str, Picture], valid: Mapping[str, Picture]) -> None:
    """Give a notice for each `valid` image that is trained on too, under any name."""
    trained = {picture.digest: path for path, picture in train.items()}
    for path, picture in valid.items():
        if picture.digest in trained:
            other_name = "" if path in train else f" (as {trained[picture.digest]})"
            message = f"this image is in both train{other_name} and valid, which flatters the score."
            notice(message, "image-in-both-splits", Place(path))


class Drawing(NamedTuple):
    """Where and how labels are drawn."""

    folder: Path
    line_width: int | None
    labels: Labels


def draw_labels(samples: Samples, pictures: Mapping[str, Picture], names: Sequence[str], drawing: Drawing) -> None:
    """Save each readable image with its labels on it, under a name that no dataset's image has."""
    uses: Counter[str] = Counter()
    for index, path in enumerate(ProgressBar(samples.paths, "Drawing", leave=False, unit="image", disable=None)):
        if path not in pictures:
            continue
        stem = Path(path).stem[:200]
        uses[stem.lower()] += 1
        number = uses[stem.lower()]
        name = f"{stem}.labels.jpg" if number == 1 else f"{stem}.labels{number}.jpg"
        write_image(drawing.folder / name, _drawn(read_image(path), samples.labels(index), names, drawing))


def _drawn(image: np.ndarray, rows: np.ndarray, names: Sequence[str], drawing: Drawing) -> np.ndarray:
    height, width = image.shape[:2]
    boxes = np.where(has_box(rows)[:, None], rows[:, 1:], WHOLE_IMAGE)
    corners = to_xyxy(boxes) * (width, height, width, height)
    classes = rows[:, 0].astype(int).tolist()
    colours = [class_colour(label) for label in classes]
    captions = [names[label] if label < len(names) else str(label) for label in classes]
    return draw_boxes(image, corners, colours, captions, line_width=drawing.line_width, labels=drawing.labels)
