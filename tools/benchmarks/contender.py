"""One way to go from pixels to boxes, timed in a process of its own. Reads a job as JSON and prints one back.

The peers are written as their own tutorials have it, with OpenCV's resize and NMS.
"""

import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
cv2: Any = import_module("cv2")  # 4 or 5, whose functions differ
Found = tuple[np.ndarray, np.ndarray]  # classes and scores


class Peer:
    def __init__(self, name: str, cfg: Path, size: tuple[int, int]) -> None:
        loaders = {"opencv": self._opencv, "onnxruntime": self._onnxruntime, "pytorch": self._pytorch}
        self.size = size
        self.forward = loaders[name](cfg)  # from an (N, C, H, W) blob to centre boxes and scores

    def _opencv(self, cfg: Path) -> Callable[[np.ndarray], Any]:
        net = cv2.dnn.readNetFromDarknet(str(cfg), str(cfg.with_suffix(".weights")))
        names = net.getUnconnectedOutLayersNames()

        def forward(blob: np.ndarray) -> Any:
            net.setInput(blob)
            rows = np.concatenate(net.forward(names))
            return rows[:, :4], rows[:, 5:]

        return forward

    def _onnxruntime(self, cfg: Path) -> Callable[[np.ndarray], Any]:
        import onnxruntime

        session = onnxruntime.InferenceSession(cfg.with_suffix(".onnx"))
        return lambda blob: [part[0] for part in session.run(None, {session.get_inputs()[0].name: blob})[:2]]

    def _pytorch(self, cfg: Path) -> Callable[[np.ndarray], Any]:
        import torch

        from darknet_py import Network

        network = Network.from_cfg(cfg, cfg.with_suffix(".weights")).eval()
        return torch.no_grad()(lambda blob: [part[0].numpy() for part in network.decode(torch.from_numpy(blob))[:2]])

    def one(self, image: np.ndarray, thresh: float) -> Found:
        centres, scores = self.forward(cv2.dnn.blobFromImage(image, 1 / 255, self.size, swapRB=True))
        rows, classes = np.divmod(np.flatnonzero(scores > thresh), scores.shape[1])
        boxes = np.c_[centres[rows, :2] - centres[rows, 2:] / 2, centres[rows, 2:]] * (image.shape[1::-1] * 2)
        keep: Any = np.array(cv2.dnn.NMSBoxesBatched(boxes, scores[rows, classes], classes, thresh, 0.45), int)
        return classes[keep], scores[rows, classes][keep]

    def folder(self, folder: Path, thresh: float) -> None:
        for path in sorted(folder.iterdir()):
            self.one(cv2.imread(str(path)), thresh)


class Ours:
    def __init__(self, precision: Any, cfg: Path, calibration: str) -> None:
        from darknet_py import Detector

        weights = cfg.with_suffix(".weights")
        self.detector = Detector(cfg, weights, precision=precision, calibration=calibration, fit="stretch")

    def one(self, image: np.ndarray, thresh: float) -> Found:
        found = self.detector(image, thresh)
        return found.class_id, found.confidence

    def folder(self, folder: Path, thresh: float) -> None:
        for _ in self.detector.stream(folder, thresh):
            pass


def milliseconds(work: Callable[[], object], seconds: float) -> float:
    """The median, after one call to warm up."""
    work()
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def peak_megabytes() -> float:
    """Of this process alone. The figure that getrusage gives survives exec, and so would include the parent's."""
    status = Path("/proc/self/status")
    if not status.exists():
        return float("nan")
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", status.read_text())
    return int(kibibytes) * 1024 / 1e6


def measure(job: dict[str, Any]) -> dict[str, Any]:
    """Milliseconds an image in each case, the peak memory, and each class's best score in one image."""
    name = job["name"]
    cfg = Path(job["cfg"])
    seconds = job["seconds"]
    small, large, exact = (Path(job[key]) for key in ("small", "large", "exact"))
    model = Ours(name, cfg, str(small)) if name in ("fp32", "bf16", "int8") else Peer(name, cfg, tuple(job["size"]))

    def first(folder: Path) -> Any:
        return cv2.imread(str(min(folder.iterdir())))

    photo = first(small)
    result: dict[str, Any] = {f"array {t}": milliseconds(partial(model.one, photo, t), seconds) for t in (0.25, 0.005)}
    if isinstance(model, Ours):
        pixels = cv2.resize(photo, job["size"]).astype(np.float32)[None]
        result["forward"] = milliseconds(lambda: model.detector.engine(pixels), seconds)
    result["folder"] = milliseconds(lambda: model.folder(small, 0.005), seconds) / len(list(small.iterdir()))
    result["memory"] = peak_megabytes()
    photo = first(large)
    result["large array"] = milliseconds(lambda: model.one(photo, 0.25), seconds)
    result["large folder"] = milliseconds(lambda: model.folder(large, 0.25), seconds) / len(list(large.iterdir()))
    classes, scores = model.one(first(exact), 0.005)
    result["best"] = {int(label): float(scores[classes == label].max()) for label in np.unique(classes)}
    return result


if __name__ == "__main__":
    print(json.dumps(measure(json.load(sys.stdin))))
