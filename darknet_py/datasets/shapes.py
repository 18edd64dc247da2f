"""A toy dataset that needs no download: coloured shapes on cluttered ground."""

import math
from pathlib import Path

import cv2
import numpy as np

from darknet_py._utils.files import PathLike, write_text
from darknet_py.formats.labels import format_labels
from darknet_py.images.io import write_image

NAMES = ("circle", "square", "triangle", "star")
CORNERS = {"circle": 48, "square": 4, "triangle": 3, "star": 10}
STAR_INNER_RADIUS = 0.42
SUBPIXEL_BITS = 4  # OpenCV takes fractions of a pixel as fixed-point numbers


def _outline(name: str, rng: np.random.Generator) -> np.ndarray:
    """(N, 2) points within the unit circle."""
    corners = CORNERS[name]
    upright = math.pi / 4 if name == "square" else -math.pi / 2
    start = upright + rng.uniform(-0.25, 0.25)
    angles = start + np.arange(corners) * 2 * math.pi / corners
    points = np.stack([np.cos(angles), np.sin(angles)], 1)
    if name == "star":
        points[1::2] *= STAR_INNER_RADIUS
    return points


def draw_shapes(rng: np.random.Generator, side: int = 192, most: int = 4) -> tuple[np.ndarray, np.ndarray]:
    """Draw a picture of shapes that do not touch.

    Args:
        rng: The source of random numbers.
        side: The picture's width and height.
        most: How many shapes it has at most.

    Returns:
        The (side, side, 3) BGR picture, and (N, 5) rows of class, centre x, centre y, width and height.
    """
    coarse_ground = rng.integers(10, 100, (5, 5, 3), np.uint8)
    image = cv2.resize(coarse_ground, (side, side), interpolation=cv2.INTER_CUBIC)
    rows: list[list[float]] = []
    for _ in range(most):
        label = int(rng.integers(len(NAMES)))
        radius = rng.uniform(0.1, 0.22)
        position = rng.uniform(radius, 1 - radius, 2)
        points = position + radius * _outline(NAMES[label], rng)
        centre = (points.min(0) + points.max(0)) / 2
        size = np.ptp(points, axis=0)
        overlaps = any((np.abs(centre - row[1:3]) < (size + row[3:]) / 2).all() for row in rows)
        if overlaps:
            continue

        bright_colour = rng.permutation(rng.integers([255, 120, 40], 256)).tolist()
        pixels = points * side - 0.5  # OpenCV counts from the centre of the first pixel
        fixed_point = (pixels * 2**SUBPIXEL_BITS).round().astype(np.int32)
        cv2.fillPoly(image, [fixed_point], bright_colour, cv2.LINE_AA, shift=SUBPIXEL_BITS)
        rows.append([label, *centre, *size])
    return image, np.array(rows)


def write_shapes(folder: PathLike, train: int = 1000, valid: int = 100, seed: int = 0) -> Path:
    """Write that many images with their labels, a names file and a .data file. Returns the path of the .data file."""
    root = Path(folder)
    rng = np.random.default_rng(seed)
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
