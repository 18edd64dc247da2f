"""`detector map`: PASCAL VOC's mean average precision."""

import numpy as np

from darknet_py._utils.files import PathLike
from darknet_py.datasets.samples import Samples
from darknet_py.errors import DarknetError
from darknet_py.evaluation.inputs import Scored, as_data
from darknet_py.evaluation.matching import BACKGROUND, Matches, match
from darknet_py.evaluation.scores import Evaluation, curves
from darknet_py.formats.data import Data
from darknet_py.inference.detector import Detector

FLOOR, NMS = 0.005, 0.45  # fixed in Darknet's `detector map`
MOST_POINTS = 10_001


def evaluate(
    detector: Detector,
    data: Data | PathLike,
    *,
    iou_thresh: float = 0.5,
    thresh: float = 0.25,
    points: int = 0,
    hier: float = 0.5,
    samples: Samples | None = None,
) -> Evaluation:
    """Score a detector on the `valid` images of a .data file, or on `samples` that are already read.

    `points` is 0 for the area under each curve (VOC 2010 and later), or 11 for VOC 2007.
    """
    if not (0 <= iou_thresh <= 1 and 0 <= thresh <= 1):
        raise DarknetError(f"iou_thresh and thresh are shares from 0 to 1, not {iou_thresh} and {thresh}.")
    if points and not 2 <= points <= MOST_POINTS:
        raise DarknetError(f"points is 0 for all, or from 2 to {MOST_POINTS:,}, such as VOC 2007's 11, not {points}.")
    data = as_data(data)
    scored = Scored.of(detector, data)
    samples = scored.samples(data) if samples is None else samples
    labels = scored.truths(data, samples)

    images = []
    for found, (truths, difficult) in zip(scored.detect(samples.paths, FLOOR, NMS, hier), labels):
        rows = np.column_stack([found.class_id.astype(np.float32), found.relative])
        images.append(match(rows, found.confidence, truths, difficult, iou_thresh, thresh))
    matches = Matches(*map(np.concatenate, zip(*(matches for matches, _ in images))))
    pairs = np.concatenate([pairs for _, pairs in images])

    sure = matches.iou[matches.confidence > thresh]
    return Evaluation(
        names=scored.names,
        curves=curves(matches, np.bincount(pairs[pairs[:, 0] != BACKGROUND, 0], minlength=len(scored.names))),
        pairs=pairs,
        detections=len(matches.iou),
        average_iou=float(sure.mean()) if len(sure) else 0.0,
        iou_thresh=iou_thresh,
        thresh=thresh,
        points=points,
    )
