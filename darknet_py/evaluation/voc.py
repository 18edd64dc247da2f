"""`detector map`: PASCAL VOC's mean average precision."""

import numpy as np

from darknet_py._utils.files import PathLike
from darknet_py.datasets.samples import Samples
from darknet_py.errors import DarknetError
from darknet_py.evaluation.inputs import Scorer
from darknet_py.evaluation.matching import BACKGROUND, Matches, match
from darknet_py.evaluation.scores import Evaluation, curves
from darknet_py.formats.data import Data
from darknet_py.inference.detector import Detector

# Fixed in Darknet's `detector map`.
MIN_CONFIDENCE = 0.005
NMS = 0.45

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
    """Score a detector by mean average precision, as AlexeyAB's `detector map` does.

    Args:
        detector: The model. Only its named classes are scored.
        data: A .data file, whose `valid` images are scored.
        iou_thresh: A detection matches a truth of its class when their IoU is strictly above this.
        thresh: The confidence above which detections count for precision, recall and F1. It does not affect AP.
        points: 0 for the area under each curve (VOC 2010 and later), or 11 for VOC 2007's rule.
        hier: Stops the walk down a WordTree.
        samples: The `valid` samples, if they are already read.

    Returns:
        The scores, overall and for each class.
    """
    if not (0 <= iou_thresh <= 1 and 0 <= thresh <= 1):
        raise DarknetError(f"iou_thresh and thresh are shares from 0 to 1, not {iou_thresh} and {thresh}.")
    if points and not 2 <= points <= MOST_POINTS:
        raise DarknetError(f"points is 0 for all, or from 2 to {MOST_POINTS:,}, such as VOC 2007's 11, not {points}.")
    scorer = Scorer(detector, data)
    samples = scorer.samples(samples)

    image_matches = []
    image_pairs = []
    for found, truths in zip(scorer.detect(samples.paths, MIN_CONFIDENCE, NMS, hier), scorer.truths(samples)):
        rows = np.column_stack([found.class_id.astype(np.float32), found.relative])
        matches, pairs = match(rows, found.confidence, truths.ordinary, truths.difficult, iou_thresh, thresh)
        image_matches.append(matches)
        image_pairs.append(pairs)
    matches = Matches.joined(image_matches)
    pairs = np.concatenate(image_pairs)

    true_classes = pairs[:, 0]
    truth_counts = np.bincount(true_classes[true_classes != BACKGROUND], minlength=len(scorer.names))
    confident_ious = matches.iou[matches.confidence > thresh]
    return Evaluation(
        names=scorer.names,
        curves=curves(matches, truth_counts),
        pairs=pairs,
        detections=len(matches.iou),
        average_iou=float(confident_ious.mean()) if len(confident_ious) else 0.0,
        iou_thresh=iou_thresh,
        thresh=thresh,
        points=points,
    )
