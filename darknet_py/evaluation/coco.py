"""`detector map --coco`: COCO's twelve figures."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from darknet_py._utils.files import PathLike
from darknet_py.boxes import to_xyxy
from darknet_py.errors import DarknetError
from darknet_py.evaluation.coco_ids import Ids, coco_ids, read_annotations
from darknet_py.evaluation.coco_rules import CocoTally, CocoTruths, Figure
from darknet_py.evaluation.inputs import Scorer, Truths, valid_images
from darknet_py.evaluation.result_files import cut_corners
from darknet_py.formats.coco import Coco, CocoBox, Id
from darknet_py.formats.data import Data
from darknet_py.images.io import Size
from darknet_py.inference.detector import Detector

SIZES = ("small", "medium", "large")
FIGURES = [  # in the order of pycocotools
    *(Figure("Precision", iou, "all", 100) for iou in (None, 0.5, 0.75)),
    *(Figure("Precision", None, area, 100) for area in SIZES),
    *(Figure("Recall", None, "all", most) for most in (1, 10, 100)),
    *(Figure("Recall", None, area, 100) for area in SIZES),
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
        lines = []
        for (measure, iou, area, most), value in zip(FIGURES, self.stats):
            ious = "0.50:0.95" if iou is None else f"{iou:.2f}"
            setting = f"IoU={ious:9} | area={area:>6} | maxDets={most:3}"
            lines.append(f" Average {measure:9}  (A{measure[0]}) @[ {setting} ] = {value:.3f}")
        return "\n".join(lines)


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
    all_truths: Iterator[CocoTruths | Truths]
    if annotations:
        paths = valid_images(scorer.data)
        coco = read_annotations(annotations)
        all_truths = _from_annotations(coco, coco_ids(paths, scorer.names, coco))
    else:
        samples = scorer.samples()
        paths = samples.paths
        all_truths = scorer.truths(samples)

    tally = CocoTally()
    results = scorer.detect(paths, detector.dialect.valid_thresh, detector.dialect.valid_nms, hier)
    for found in results:
        truths = cast(CocoTruths | Truths, next(all_truths))  # mypy would join the two as plain tuples
        # Labels are relative, and only now is the image's size known.
        in_pixels = truths if isinstance(truths, CocoTruths) else _from_labels(truths, found.size)
        tally.add(found.class_id, found.confidence, _to_xywh(cut_corners(found)), in_pixels)
    return CocoEvaluation(tally.figures(FIGURES))


def _from_annotations(annotations: Coco, ids: Ids) -> Iterator[CocoTruths]:
    """The objects of our classes in each of our images."""
    classes = {id_: number for number, id_ in enumerate(ids.categories)}
    images: dict[Id, list[CocoBox]] = {id_: [] for id_ in ids.images}
    for box in annotations.boxes or ():
        if box.image in images and box.category in classes:
            images[box.image].append(box)
    if not any(images.values()):
        raise DarknetError(f"{annotations.path}: it has no box for these images and classes, so nothing can be scored.")
    return (_as_arrays(boxes, classes) for boxes in images.values())


def _as_arrays(boxes: list[CocoBox], classes: dict[Id, int]) -> CocoTruths:
    return CocoTruths(
        class_id=np.array([classes[box.category] for box in boxes], int),
        boxes=np.array([box.bbox for box in boxes], float).reshape(-1, 4),
        area=np.array([box.bbox[2] * box.bbox[3] if box.area is None else box.area for box in boxes], float),
        crowd=np.array([box.crowd for box in boxes], bool),
    )


def _from_labels(truths: Truths, size: Size) -> CocoTruths:
    rows = np.concatenate([truths.ordinary, truths.difficult])
    boxes = _to_xywh(to_xyxy(rows[:, 1:]) * (*size, *size))
    is_difficult = np.arange(len(rows)) >= len(truths.ordinary)
    return CocoTruths(rows[:, 0].astype(int), boxes, boxes[:, 2] * boxes[:, 3], is_difficult)


def _to_xywh(xyxy: np.ndarray) -> np.ndarray:
    return np.concatenate([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]], 1)
