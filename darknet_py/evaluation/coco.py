"""`detector map --coco`: COCO's twelve figures, computed by faster-coco-eval."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from darknet_py._utils.files import PathLike
from darknet_py.boxes import to_xyxy
from darknet_py.errors import DarknetError
from darknet_py.evaluation.coco_ids import Ids, coco_ids, read_annotations
from darknet_py.evaluation.inputs import Scorer, Truths, valid_images
from darknet_py.evaluation.result_files import Record, coco_record, cut_corners
from darknet_py.formats.coco import Coco
from darknet_py.formats.data import Data
from darknet_py.images.io import Size
from darknet_py.inference.detector import Detector
from darknet_py.inference.results import Detections

if TYPE_CHECKING:
    from faster_coco_eval import COCO

MOST_DETECTIONS = 100  # of one category in one image: no figure looks at more
NO_OBJECTS = -1.0
PACKED = np.dtype([("image", np.int32), ("score", np.float32), ("corners", np.float32, 4)])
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
    """A detector's scores by COCO's rules.

    Attributes:
        stats: The twelve figures in pycocotools' order: fractions, or −1 where there is no object of that size.
    """

    stats: tuple[float, ...]

    @property
    def map(self) -> float:
        """AP@[.5:.95]."""
        return self.stats[0]

    @property
    def map50(self) -> float:
        """AP at an IoU of 0.5."""
        return self.stats[1]

    @property
    def map75(self) -> float:
        """AP at an IoU of 0.75."""
        return self.stats[2]

    def __str__(self) -> str:
        """The lines that pycocotools prints."""
        return "\n".join(
            f" Average {measure:9}  (A{measure[0]}) @[ IoU={iou:9} | area={area:>6} | maxDets={most:3} ] = {value:.3f}"
            for (measure, iou, area, most), value in zip(FIGURES, self.stats)
        )


def evaluate_coco(
    detector: Detector,
    data: Data | PathLike,
    annotations: PathLike | None = None,
    *,
    hier: float = 0.5,
    tile: bool | int = False,
) -> CocoEvaluation:
    """Score the detections that `write_results` writes, by COCO's rules.

    Args:
        detector: The model.
        data: A .data file, whose `valid` images are scored.
        annotations: A COCO instances file. Without one the labels are the truths. They have no masks, so a box's own
            area decides its size, and difficult objects are taken for crowds.
        hier: Stops the walk down a WordTree.
        tile: Detect in tiles, as `Detector` does.

    Returns:
        COCO's twelve figures.
    """
    scorer = Scorer(detector, data, tile)
    if annotations:
        paths = valid_images(scorer.data)
        coco = read_annotations(annotations)
        truths = _renumbered(coco, coco_ids(paths, scorer.names, coco))
        labels = None
    else:
        samples = scorer.samples()
        paths = samples.paths
        truths = []  # filled below, as each image's size becomes known
        labels = scorer.truths(samples)

    packed: defaultdict[int, bytearray] = defaultdict(bytearray)  # by category
    results = scorer.detect(paths, detector.dialect.valid_thresh, detector.dialect.valid_nms, hier)
    for image, found in enumerate(results, 1):
        _pack(found, image, packed)
        if labels:
            truths += _from_labels(image, found.size, next(labels))
    return CocoEvaluation(_stats(truths, packed))


def _renumbered(annotations: Coco, ids: Ids) -> list[Record]:
    """The boxes of our images and classes, with ids that count from 1: the file's own may be text."""
    images = {id_: number for number, id_ in enumerate(ids.images, 1)}
    categories = {id_: number for number, id_ in enumerate(ids.categories, 1)}
    truths = [
        _truth(images[box.image], categories[box.category], box.bbox, box.crowd, box.area)
        for box in annotations.boxes or ()
        if box.image in images and box.category in categories
    ]
    if not truths:
        raise DarknetError(f"{annotations.path}: it has no box for these images and classes, so nothing can be scored.")
    return truths


def _from_labels(image: int, size: Size, truths: Truths) -> Iterator[Record]:
    width, height = size
    for rows, crowd in ((truths.ordinary, False), (truths.difficult, True)):
        corners = to_xyxy(rows[:, 1:]) * (width, height, width, height)
        for class_id, (left, top, right, bottom) in zip(rows[:, 0], corners):
            yield _truth(image, int(class_id) + 1, (left, top, right - left, bottom - top), crowd)


def _truth(image: int, category: int, box: Sequence[float], crowd: bool, area: float | None = None) -> Record:
    record: Record = {"image_id": image, "category_id": category, "bbox": list(map(float, box)), "iscrowd": int(crowd)}
    if area is not None:
        record["area"] = area
    return record


def _pack(found: Detections, image: int, packed: defaultdict[int, bytearray]) -> None:
    """Add an image's detections to those of each category, as `PACKED` rows. A dictionary is fifty times the size."""
    rows = np.empty(len(found), PACKED)
    rows["image"] = image
    rows["score"] = found.confidence
    rows["corners"] = cut_corners(found)
    for class_id in np.unique(found.class_id).tolist():
        best = rows[found.class_id == class_id][:MOST_DETECTIONS]
        packed[class_id + 1] += best.tobytes()


def _stats(truths: list[Record], packed: defaultdict[int, bytearray]) -> tuple[float, ...]:
    """Each figure is a mean over the categories that have such objects, so they can be scored one at a time."""
    truths_by_category = defaultdict(list)
    for truth in truths:
        truths_by_category[truth["category_id"]].append(truth)
    per_category = [
        _category_stats(category, truths_by_category.pop(category), packed.pop(category, bytearray()))
        for category in sorted(truths_by_category)
    ]
    means = np.ma.masked_equal(per_category, NO_OBJECTS).mean(axis=0)
    return tuple(means.filled(NO_OBJECTS).tolist())


def _category_stats(category: int, truths: list[Record], packed: bytearray) -> list[float]:
    from faster_coco_eval import COCOeval_faster

    detections = [
        coco_record(int(image), category, float(score), corners.tolist())
        for image, score, corners in np.frombuffer(packed, PACKED)
    ]
    images = sorted({box["image_id"] for box in chain(truths, detections)})
    evaluator = COCOeval_faster(_dataset(truths, images, category), _dataset(detections, images, category), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return list(map(float, evaluator.stats[: len(FIGURES)]))


def _dataset(boxes: list[Record], images: list[int], category: int) -> "COCO":
    """The library's form of these boxes, which gain the keys that it needs."""
    from faster_coco_eval import COCO

    for number, box in enumerate(boxes, 1):
        _, _, width, height = box["bbox"]
        box["id"] = number
        box.setdefault("area", width * height)
        box.setdefault("iscrowd", 0)
    return COCO({"images": [{"id": id_} for id_ in images], "categories": [{"id": category}], "annotations": boxes})
