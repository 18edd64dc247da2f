"""Large pictures and videos of drawn shapes, whose boxes and paths are known."""

from pathlib import Path

import cv2
import numpy as np

from darknet_py.boxes import to_xyxy
from darknet_py.datasets.shapes import NAMES, draw_shapes

SHAPES = "cfg/shapes.cfg", Path(__file__).parents[1] / "stored/shapes.weights", NAMES
LINE = (96, 192, 96, 0)  # upwards, so that "in" is to the right
FRAMES = 60
FPS = 20


def mosaic(columns=6, rows=4, side=192):
    """A picture of many small shapes, with their (N, 4) boxes and their classes."""
    rng = np.random.default_rng(0)
    image = np.empty((rows * side, columns * side, 3), np.uint8)
    xyxy, classes = [], []
    for row, column in np.ndindex(rows, columns):
        cell, labels = draw_shapes(rng, side)
        image[row * side : (row + 1) * side, column * side : (column + 1) * side] = cell
        xyxy.append((to_xyxy(labels[:, 1:]) + np.array([column, row] * 2)) * side)
        classes.append(labels[:, 0].astype(int))
    return image, np.concatenate(xyxy), np.concatenate(classes)


def frame(number):
    """A circle goes right, and is hidden by a wall as it passes the middle. A square goes left."""
    image = np.full((192, 192, 3), 50, np.uint8)
    x = round(28 + 136 * number / FRAMES)
    cv2.circle(image, (x, 50), 21, (60, 200, 255), -1, cv2.LINE_AA)
    image[:100, 72:120] = 50
    cv2.rectangle(image, (192 - x - 18, 122), (192 - x + 18, 158), (255, 160, 60), -1)
    return image


def video(path="shapes.avi"):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), FPS, (192, 192))
    for number in range(FRAMES):
        writer.write(frame(number))
    writer.release()
    return path
