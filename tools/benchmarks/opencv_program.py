"""Times the usual ways of running YOLO with `cv2.dnn`, in a process of its own. `opencv_programs.py` starts it."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

THRESH = 0.5
NMS = 0.4


def with_row_loop(net: Any, frame: np.ndarray, size: tuple[int, int]) -> int:
    """The tutorials' way: `forward`, then a Python loop over every row. Returns the number of boxes."""
    net.setInput(cv2.dnn.blobFromImage(frame, 1 / 255, size, swapRB=True))
    extent = np.tile(frame.shape[1::-1], 2)
    rectangles = []
    confidences = []
    for rows in net.forward(net.getUnconnectedOutLayersNames()):
        for row in rows:
            scores = row[5:]
            best = scores[np.argmax(scores)]
            if best > THRESH:
                x, y, width, height = row[:4] * extent
                rectangles.append([x - width / 2, y - height / 2, width, height])
                confidences.append(float(best))
    return len(cv2.dnn.NMSBoxes(rectangles, confidences, THRESH, NMS))


def measure(detect: Callable[[], int], seconds: float) -> dict[str, float]:
    """Milliseconds a frame, on the clock and of the CPU."""
    boxes = detect()
    detect()
    frames = 0
    start = time.perf_counter()
    cpu_start = time.process_time()
    while frames < 3 or time.perf_counter() - start < seconds:
        detect()
        frames += 1
    wall = time.perf_counter() - start
    cpu = time.process_time() - cpu_start
    return {"wall": 1000 * wall / frames, "cpu": 1000 * cpu / frames, "boxes": boxes}


def main(library: str, cfg: str, photo: str, width: str, height: str, seconds: str) -> None:
    if library == "darknet-py":
        from darknet_py import dnn

        dnn.install()
    frame: Any = cv2.imread(photo)
    size = (int(width), int(height))
    net = cv2.dnn.readNet(str(Path(cfg).with_suffix(".weights")), cfg)
    results = {"loop over rows": measure(lambda: with_row_loop(net, frame, size), float(seconds))}
    model = cv2.dnn.DetectionModel(net)
    model.setInputParams(1 / 255, size, swapRB=True)
    results["DetectionModel"] = measure(lambda: len(model.detect(frame, THRESH, NMS)[0]), float(seconds))
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
