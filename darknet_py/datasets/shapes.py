"""A toy dataset that needs no download: coloured shapes on cluttered ground."""

import math
from pathlib import Path

import cv2
import numpy as np

from darknet_py._utils.files import PathLike, write_text
from darknet_py.formats.labels import format_labels
from darknet_py.images.io import write_image

NAMES = ("circle", "square", "triangle", "star")


def _outline(name: str, rng: np.random.Generator) -> np.ndarray:
    """(N, 2) points within the unit circle."""
    corners = {"circle": 48, "square": 4, "triangle": 3, "star": 10}[name]
    start = (math.pi / 4 if name == "square" else -math.pi / 2) + rng.uniform(-0.25, 0.25)
    angles = start + np.arange(corners) * 2 * math.pi / corners
    radii = np.resize([1, 0.42] if name == "star" else [1], corners)
    return np.stack([np.cos(angles), np.sin(angles)], 1) * radii[:, None]


def draw_shapes(rng: np.random.Generator, side: int = 192, most: int = 4) -> tuple[np.ndarray, np.ndarray]:
    """A BGR picture of up to `most` shapes that do not touch, and its (N, 5) labels."""
    image = cv2.resize(rng.integers(10, 100, (5, 5, 3), np.uint8), (side, side), interpolation=cv2.INTER_CUBIC)
    rows: list[list[float]] = []
    for _ in range(most):
        label, radius = int(rng.integers(len(NAMES))), rng.uniform(0.1, 0.22)
        points = rng.uniform(radius, 1 - radius, 2) + radius * _outline(NAMES[label], rng)
        centre, size = (points.min(0) + points.max(0)) / 2, np.ptp(points, axis=0)
        if any((np.abs(centre - row[1:3]) < (size + row[3:]) / 2).all() for row in rows):
            continue
        colour = rng.permutation(rng.integers([255, 120, 40], 256)).tolist()
        cv2.fillPoly(image, [((points * side - 0.5) * 16).round().astype(np.int32)], colour, cv2.LINE_AA, shift=4)
        rows.append([label, *centre, *size])
    return image, np.array(rows)


def write_shapes(folder: PathLike, train: int = 1000, valid: int = 100, seed: int = 0) -> Path:
    """Write images, labels, names and a .data file. Returns the last."""
    root, rng = Path(folder), np.random.default_rng(seed)
    for part, count in (("train", train), ("valid", valid)):
        for index in range(count):
            image, rows = draw_shapes(rng)
            write_image(root / part / f"{index:04d}.jpg", image)
            write_text(root / part / f"{index:04d}.txt", format_labels(rows))
    write_text(root / "shapes.names", "\n".join(NAMES) + "\n")
    keys = {"train": "train", "valid": "valid", "names": "shapes.names", "backup": "backup"}
    lines = "".join(f"{key} = {(root / name).as_posix()}\n" for key, name in keys.items())
    write_text(root / "shapes.data", f"classes = {len(NAMES)}\n{lines}")
    return root / "shapes.data"
