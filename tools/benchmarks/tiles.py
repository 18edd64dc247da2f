"""`tile=True` beside SAHI and supervision's slicer, on labelled mosaics of photos.

python tools/benchmark.py tiles --cfg yolov4-tiny.cfg --photos coco/val2017

The weights lie beside the cfg, and a COCO json file beside the photos' folder. Its categories, by rising id, are the
model's classes. It needs `pip install sahi supervision`. Both call this package's `Detector` for each of their tiles,
so that the model and the engine are the same, and only the slicing and joining differ.
"""

import json
import logging
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from benchmarks.inputs import Setup, table
from darknet_py import Detector
from darknet_py.images.io import read_image
from darknet_py.official import cfg_file

WIDTH = 3600
HEIGHT = 2400
ROW_HEIGHTS = (300, 640)  # they vary, so that no tile size happens to follow the photos' borders
THRESHOLDS = (0.25, 0.005)  # as in use, and as in scoring
Contender = Callable[[Detector, np.ndarray, float], np.ndarray]  # gives rows of xyxy, score and class


class Mosaic(NamedTuple):
    image: np.ndarray
    truths: list[dict[str, Any]]  # COCO annotations, with class numbers for categories


def mosaics(photos: Path, seed: int) -> Iterator[Mosaic]:
    """Every photo once, in shuffled rows on a grey ground."""
    files = sorted(photos.parent.glob("*.json"))
    if not files:
        sys.exit(f"{photos.parent} holds no COCO json file.")
    coco = json.loads(files[0].read_text("utf-8"))
    category_ids = sorted(category["id"] for category in coco["categories"])
    rng = np.random.default_rng(seed)
    waiting = [entry for entry in coco["images"] if (photos / entry["file_name"]).exists()]
    rng.shuffle(waiting)
    while waiting:
        mosaic = Mosaic(np.full((HEIGHT, WIDTH, 3), 127, np.uint8), [])
        top = 0
        while waiting and HEIGHT - top >= ROW_HEIGHTS[0]:
            height = min(int(rng.integers(*ROW_HEIGHTS)), HEIGHT - top)
            left = 0
            while waiting:
                photo = read_image(photos / waiting[-1]["file_name"])
                scale = height / photo.shape[0]
                width = min(round(scale * photo.shape[1]), WIDTH)
                if left + width > WIDTH:
                    break
                image_id = waiting.pop()["id"]
                mosaic.image[top : top + height, left : left + width] = cv2.resize(photo, (width, height))
                for truth in (truth for truth in coco["annotations"] if truth["image_id"] == image_id):
                    box = np.multiply(truth["bbox"], [width / photo.shape[1], scale] * 2)
                    box[:2] += left, top
                    class_id = category_ids.index(truth["category_id"])
                    mosaic.truths.append({"bbox": box.tolist(), "category_id": class_id, "iscrowd": truth["iscrowd"]})
                left += width
            top += height
        yield mosaic


def mean_ap(pictures: list[Mosaic], found: list[np.ndarray]) -> tuple[float, float]:
    """COCO's AP at IoU 0.5 and from 0.5 to 0.95, with no limit on the detections in an image."""
    truths = [truth | {"image_id": number} for number, mosaic in enumerate(pictures) for truth in mosaic.truths]
    detections = [
        {"image_id": number, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score, "category_id": int(class_id)}
        for number, rows in enumerate(found)
        for x1, y1, x2, y2, score, class_id in rows.tolist()
    ]
    images = [{"id": number} for number in range(len(pictures))]
    categories = [{"id": class_id} for class_id in sorted({truth["category_id"] for truth in truths})]

    def dataset(boxes: list[dict[str, Any]]) -> COCO:
        numbered = [
            {"id": number, "area": box["bbox"][2] * box["bbox"][3], "iscrowd": 0} | box
            for number, box in enumerate(boxes, 1)
        ]
        return COCO({"images": images, "categories": categories, "annotations": numbered})

    evaluator = COCOeval_faster(dataset(truths), dataset(detections), "bbox")
    evaluator.params.maxDets = [len(detections)]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][..., 0, 0]  # IoU, recall, class; -1 for a class with only crowds
    return precision[0][precision[0] >= 0].mean(), precision[precision >= 0].mean()


def _ours(detector: Detector, image: np.ndarray, thresh: float, tile: bool | int) -> np.ndarray:
    found = detector(image, thresh, tile=tile).clipped()
    return np.column_stack([found.xyxy, found.confidence, found.class_id])


def _supervision(detector: Detector, image: np.ndarray, thresh: float) -> np.ndarray:
    import supervision

    found: Any = supervision.InferenceSlicer(lambda tile: detector(tile, thresh).clipped().to_supervision())(image)
    return np.column_stack([found.xyxy, found.confidence, found.class_id])


def _sahi(detector: Detector, image: np.ndarray, thresh: float, side: int | None) -> np.ndarray:
    from sahi.models.base import DetectionModel
    from sahi.predict import get_sliced_prediction
    from sahi.prediction import ObjectPrediction

    class Adapter(DetectionModel):
        def load_model(self) -> None:
            self.model = detector

        def perform_inference(self, image: np.ndarray) -> None:
            self._original_predictions = detector(image, thresh).clipped()  # SAHI passes the channels on as they are

        def _create_object_prediction_list_from_original_predictions(
            self, shift_amount_list: Any, full_shape_list: Any
        ) -> None:
            found = self._original_predictions
            place = {"shift_amount": np.ravel(shift_amount_list).tolist(), "full_shape": list(image.shape[:2])}
            rows = zip(found.xyxy.tolist(), found.class_id.tolist(), found.names, found.confidence.tolist())
            predictions = [
                ObjectPrediction(box, class_id, name, score=score, **place) for box, class_id, name, score in rows
            ]
            self._object_prediction_list_per_image = [predictions]

    logging.getLogger("sahi").setLevel(logging.ERROR)
    model = Adapter(confidence_threshold=thresh, device="cpu")
    found = get_sliced_prediction(image, model, side, side, verbose=0).object_prediction_list
    return np.array([[*box.bbox.to_xyxy(), box.score.value, box.category.id] for box in found]).reshape(-1, 6)


CONTENDERS: dict[str, Contender] = {
    "no tiles": partial(_ours, tile=False),
    "SAHI, its own size": partial(_sahi, side=None),
    "SAHI, 640": partial(_sahi, side=640),
    "supervision, its own 640": _supervision,
    # SAHI's own tiles are 900 by 1200 here, so this is the like of it.
    "darknet-py, `tile=950`": partial(_ours, tile=950),
    "**darknet-py, `tile=True`**": partial(_ours, tile=True),
}


def report(setup: Setup) -> None:
    """Print a table for each threshold. Each round shuffles the photos into other mosaics."""
    cfg = cfg_file(setup.cfgs[0])
    if not setup.photos or not cfg.with_suffix(".weights").exists():
        sys.exit(__doc__)
    detector = Detector(cfg, cfg.with_suffix(".weights"), device="cpu")
    pictures = [mosaic for seed in range(setup.rounds) for mosaic in mosaics(setup.photos, seed)]
    for contender in CONTENDERS.values():  # imports, and builds the engines
        contender(detector, pictures[0].image[:900, :900], 0.25)

    for thresh in THRESHOLDS:
        found: dict[str, list[np.ndarray]] = {name: [] for name in CONTENDERS}
        seconds = {name: np.zeros(2) for name in CONTENDERS}
        for mosaic in pictures:
            for name, contender in CONTENDERS.items():  # in turns, so that drift hits all alike
                start = _clocks()
                found[name].append(contender(detector, mosaic.image, thresh))
                seconds[name] += (_clocks() - start) / len(pictures)
        rows = [
            [name, *(f"{100 * ap:.1f}" for ap in mean_ap(pictures, found[name])), *map("{:.2f}".format, seconds[name])]
            for name in CONTENDERS
        ]
        title = f"{cfg.stem} at threshold {thresh}, on {len(pictures)} mosaics of {WIDTH}×{HEIGHT}"
        table(title, ["", "mAP@0.5", "mAP@0.5:0.95", "CPU seconds an image", "seconds an image"], rows)


def _clocks() -> np.ndarray:
    return np.array([time.process_time(), time.perf_counter()])
