"""The checks that open every image, and pictures of the labels."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from darknet_py._utils.files import PathLike
from darknet_py._utils.hashing import digest
from darknet_py.boxes import to_xyxy
from darknet_py.datasets.check.findings import Findings
from darknet_py.datasets.samples import Samples
from darknet_py.errors import DarknetError
from darknet_py.images.drawing import class_colour, draw_boxes
from darknet_py.images.io import ImageInfo, image_info, read_image, write_image


class Picture(NamedTuple):
    info: ImageInfo
    digest: str


def check_images(samples: Samples, findings: Findings) -> dict[str, Picture]:
    """Decode each image. Returns those that can be read, by path."""

    def look(path: str) -> Picture | DarknetError:
        try:
            read_image(path)
            return Picture(image_info(path), digest(path))
        except DarknetError as error:
            return error

    paths, pictures = list(dict.fromkeys(samples.paths)), {}
    for path, picture in zip(paths, _each(look, paths, "Reading")):
        if isinstance(picture, DarknetError):
            findings.error(picture)
            continue
        pictures[path] = picture
        if picture.info.orientation > 1:
            findings.notice(
                f"{path}: this photo has EXIF rotation. It is turned upright, so its labels must be those of the "
                "upright photo: look at them with --draw."
            )
    return pictures


def check_overlap(train: Mapping[str, str], valid: Mapping[str, str], findings: Findings) -> None:
    """Each maps a path to its digest, so that copies under other names are found too."""
    trained = {content: path for path, content in train.items()}
    for path, content in valid.items():
        if content in trained:
            copy = "" if path in train else f" (as {trained[content]})"
            findings.notice(f"{path}: this image is in both train{copy} and valid, which flatters the score.")


def draw_labels(
    samples: Samples, pictures: Mapping[str, Picture], names: Sequence[str], folder: PathLike, key: str
) -> Path:
    """Save each readable image with its labels on it, under a name that no dataset's image has. Returns where."""
    taken: Counter[str] = Counter()
    for index, path in enumerate(tqdm(samples.paths, "Drawing", leave=False, unit="image", disable=None)):
        if path in pictures:
            stem = Path(path).stem[:200]
            taken[stem.lower()] += 1
            number = taken[stem.lower()]
            target = Path(folder, key, f"{stem}.labels{number if number > 1 else ''}.jpg")
            write_image(target, _drawn(read_image(path), samples.labels(index), names))
    return Path(folder, key)


def _drawn(image: np.ndarray, rows: np.ndarray, names: Sequence[str]) -> np.ndarray:
    boxes = np.where(rows[:, 3:4] > 0, rows[:, 1:], [0.5, 0.5, 1, 1])  # a label without a box frames the image
    classes = rows[:, 0].astype(int).tolist()
    captions = [names[label] if label < len(names) else str(label) for label in classes]
    return draw_boxes(image, to_xyxy(boxes) * (image.shape[1::-1] * 2), list(map(class_colour, classes)), captions)


def _each(work: Callable[[str], Any], paths: Sequence[str], title: str) -> list[Any]:
    """`work` on a few threads, a slice of the paths at a time so that Ctrl-C is prompt."""
    results: list[Any] = []
    with ThreadPoolExecutor(4) as pool, tqdm(None, title, len(paths), leave=False, unit="image", disable=None) as bar:
        for start in range(0, len(paths), 64):
            results += pool.map(work, paths[start : start + 64])
            bar.update(len(results) - start)
    return results
