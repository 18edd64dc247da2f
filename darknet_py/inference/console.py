"""Results as the console lines that scripts written for Darknet parse."""

import numpy as np

from darknet_py.dialect import Dialect
from darknet_py.inference.results import Classes, Detections


def timing_line(source: str | None, seconds: float, dialect: Dialect) -> str:
    return dialect.timing_line.format(path=source, seconds=seconds, milliseconds=1000 * seconds)


def detection_lines(found: Detections, dialect: Dialect, extended: bool = False) -> list[str]:
    """A line for each detection, in the dialect's order. `extended` adds the box, as `-ext_output` does."""
    if dialect.lists_left_to_right:
        found = found[np.argsort(found.xyxy[:, 0], kind="stable")]
    lines = [f"{name}: {score:.0%}" for name, score in zip(found.names, found.confidence)]
    if not extended:
        return lines
    return [
        f"{line}\t(left_x: {left:4.0f}   top_y: {top:4.0f}   width: {right - left:4.0f}   height: {bottom - top:4.0f})"
        for line, (left, top, right, bottom) in zip(lines, found.xyxy)
    ]


def class_lines(best: Classes, dialect: Dialect) -> list[str]:
    return [
        dialect.class_line.format(name=name, probability=probability, percent=100 * probability)
        for name, probability in zip(best.names, best.confidence)
    ]
