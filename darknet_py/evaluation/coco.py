"""`detector map --coco`: COCO's twelve figures, computed by faster-coco-eval."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from darknet_py._utils.files import PathLike
from darknet_py.boxes import to_xyxy
from darknet_py.errors import DarknetError
from darknet_py.evaluation.coco_ids import Ids, coco_ids, read_annotations
from darknet_py.evaluation.inputs import Scored, as_data, valid_images
from darknet_py.evaluation.result_files import coco_records
from darknet_py.formats.coco import Coco
from darknet_py.formats.data import Data
from darknet_py.images.io import Size
from darknet_py.inference.detector import Detector

SIZES = ("small", "medium", "large")
# Measure, IoU, area and most detections, in the order of COCOeval.stats.
FIGURES = [
    *(("Precision", iou, "all", 100) for iou in ("0.50:0.95", "0.50", "0.75")),
    *(("Precision", "0.50:0.95", area, 100) for area in SIZES),
    *(("Recall", "0.50:0.95", "all", most) for most in (1, 10, 100)),
    *(("Recall", "0.50:0.95", area, 100) for area in SIZES),
]


@dataclass(frozen=True)
class CocoEvaluation:
    stats: tuple[float, ...]  # as pycocotools': fractions, or −1 where there is no object of that size

    @property
    def map(self) -> float:
        """AP@[.5:.95]."""
        return self.stats[0]

    @property
    def map50(self) -> float:
        return self.stats[1]

    @property
    def map75(self) -> float:
        return self.stats[2]

    def __str__(self) -> str:
        """The lines that pycocotools prints."""
        return "\n".join(
            f" Average {measure:9}  (A{measure[0]}) @[ IoU={iou:9} | area={area:>6} | maxDets={most:3} ] = {value:.3f}"
            for (measure, iou, area, most), value in zip(FIGURES, self.stats)
        )


def evaluate_coco(
    detector: Detector, data: Data | PathLike, annotations: PathLike | None = None, *, hier: float = 0.5
) -> CocoEvaluation:
    """Score the detections that `write_results` writes, against a COCO instances file or else against the labels.

    Labels have no masks, so a box's own area decides its size, and difficult objects are taken for crowds.
    """
    data = as_data(data)
    scored = Scored.of(detector, data)
    if annotations:
        paths, known = valid_images(data), read_annotations(annotations)
        truths, labels = _renumbered(known, coco_ids(paths, scored.names, known)), None
    else:
        samples = scored.samples(data)
        paths, truths, labels = samples.paths, [], scored.truths(data, samples)

    numbers = Ids(range(1, len(paths) + 1), range(1, len(scored.names) + 1))
    records: list[dict[str, Any]] = []
    results = scored.detect(paths, detector.dialect.valid_thresh, detector.dialect.valid_nms, hier)
    for image, found in enumerate(results, 1):
        records += coco_records(found, image, numbers.categories)
        if labels:
            truths += _from_labels(image, found.size, *next(labels))
    return CocoEvaluation(_stats(truths, records, numbers))


def _renumbered(annotations: Coco, ids: Ids) -> list[dict[str, Any]]:
    """The boxes of our images and classes, with ids that count from 1: the file's own may be text."""
    images, categories = ({id_: number for number, id_ in enumerate(part, 1)} for part in ids)
    truths = [
        _truth(images[box.image], categories[box.category], box.bbox, box.crowd, box.area)
        for box in annotations.boxes or ()
        if box.image in images and box.category in categories
    ]
    if not truths:
        raise DarknetError(f"{annotations.path}: it has no box for these images and classes, so nothing can be scored.")
    return truths


def _from_labels(image: int, size: Size, plain: np.ndarray, difficult: np.ndarray) -> Iterator[dict[str, Any]]:
    for rows, crowd in ((plain, False), (difficult, True)):
        for class_id, (left, top, right, bottom) in zip(rows[:, 0], to_xyxy(rows[:, 1:]) * (size * 2)):
            yield _truth(image, int(class_id) + 1, (left, top, right - left, bottom - top), crowd)


def _truth(image: int, category: int, box: Sequence[float], crowd: bool, area: float | None = None) -> dict[str, Any]:
    record = {"image_id": image, "category_id": category, "bbox": list(map(float, box)), "iscrowd": int(crowd)}
    return record if area is None else record | {"area": area}


def _stats(truths: Sequence[dict[str, Any]], records: list[dict[str, Any]], ids: Ids) -> tuple[float, ...]:
    from faster_coco_eval import COCO, COCOeval_faster

    def dataset(boxes: Sequence[dict[str, Any]]) -> Any:
        for number, box in enumerate(boxes, 1):
            box.update(id=number, area=box.get("area", box["bbox"][2] * box["bbox"][3]), iscrowd=box.get("iscrowd", 0))
        images, categories = ([{"id": id_} for id_ in part] for part in ids)
        return COCO({"images": images, "categories": categories, "annotations": boxes})

    evaluator = COCOeval_faster(dataset(truths), dataset(records), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return tuple(map(float, evaluator.stats[: len(FIGURES)]))
