"""`detector map`: PASCAL VOC's mean average precision."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from darknet_py._utils.files import PathLike
from darknet_py.datasets.samples import Samples
from darknet_py.errors import DarknetError
from darknet_py.evaluation.analysis import Analyser
from darknet_py.evaluation.curves import curves
from darknet_py.evaluation.inputs import Scorer
from darknet_py.evaluation.matching import BACKGROUND, Matches, class_pairs, confusion, match
from darknet_py.evaluation.report import page_path, write_report
from darknet_py.evaluation.scores import Evaluation
from darknet_py.evaluation.sizes import SizeRow, SizeTable, input_sizes, seconds_per_image
from darknet_py.evaluation.thresholds import f1_curves
from darknet_py.formats.data import Data
from darknet_py.images.io import Size
from darknet_py.inference.detector import Detector

# Fixed in Darknet's `detector map`.
MIN_CONFIDENCE = 0.005
NMS = 0.45

MOST_POINTS = 10_001


class _Rules(NamedTuple):
    iou_thresh: float
    thresh: float
    points: int
    hier: float


def evaluate(
    detector: Detector,
    data: Data | PathLike,
    *,
    iou_thresh: float = 0.5,
    thresh: float = 0.25,
    points: int = 0,
    hier: float = 0.5,
    tile: bool | int = False,
    analyse: bool = False,
    report: PathLike | None = None,
    sizes: Sequence[int] | None = None,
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
        tile: Detect in tiles, as `Detector` does.
        analyse: Fill the result's `analysis`: kinds of error, AP by size, the worst images and likely label mistakes.
        report: A folder in which to write that analysis as a page, index.html. It implies `analyse`.
        sizes: Fill the result's `sizes`: mAP and speed with the network's longer side at each of these.
        samples: The `valid` samples, if they are already read.

    Returns:
        The scores, overall and for each class.
    """
    if not (0 <= iou_thresh <= 1 and 0 <= thresh <= 1):
        raise DarknetError(f"iou_thresh and thresh are shares from 0 to 1, not {iou_thresh} and {thresh}.")
    if points and not 2 <= points <= MOST_POINTS:
        raise DarknetError(f"points is 0 for all, or from 2 to {MOST_POINTS:,}, such as VOC 2007's 11, not {points}.")
    shapes = input_sizes(detector.info, sizes or ())
    page = None if report is None else page_path(report)
    scorer = Scorer(detector, data, tile)
    samples = scorer.samples(samples)
    rules = _Rules(iou_thresh, thresh, points, hier)

    # Other sizes go first, since a model may refuse them.
    own_size = (detector.info.width, detector.info.height)
    rows = {shape: _at_size(scorer, samples, rules, shape) for shape in shapes if shape != own_size}
    result = _score(scorer, samples, rules, analyse or page is not None)
    if page:
        write_report(result, page, detector, scorer.data)
        result = replace(result, report=page)
    if own_size in shapes:
        rows[own_size] = SizeRow(*own_size, result.map, seconds_per_image(detector, samples.paths, thresh, tile))
    if shapes:
        result = replace(result, sizes=SizeTable([rows[shape] for shape in shapes]))
    return result


def _score(scorer: Scorer, samples: Samples, rules: _Rules, analyse: bool = False) -> Evaluation:
    iou_thresh, thresh, points, hier = rules
    analyser = Analyser(scorer.data, samples.paths, len(scorer.names), iou_thresh, thresh) if analyse else None
    image_matches = []
    image_pairs = []
    for found, truths in zip(scorer.detect(samples.paths, MIN_CONFIDENCE, NMS, hier), scorer.truths(samples)):
        rows = np.column_stack([found.class_id.astype(np.float32), found.relative])
        matching = match(rows, found.confidence, truths.ordinary, truths.difficult, iou_thresh)
        cells = confusion(matching, iou_thresh, thresh)
        image_matches.append(matching.matches)
        image_pairs.append(class_pairs(matching, cells))
        if analyser:
            analyser.add(matching, cells, truths.difficult, found.size)
    matches = Matches.joined(image_matches)
    image_matches.clear()  # they are most of the memory, and the curves need as much again
    pairs = np.concatenate(image_pairs)

    true_classes = pairs[:, 0]
    truth_counts = np.bincount(true_classes[true_classes != BACKGROUND], minlength=len(scorer.names))
    confident_ious = matches.iou[matches.confidence > thresh]
    f1 = f1_curves(matches, truth_counts, scorer.names)
    return Evaluation(
        names=scorer.names,
        curves=curves(matches, truth_counts),
        pairs=pairs,
        detections=len(matches.iou),
        average_iou=float(confident_ious.mean()) if len(confident_ious) else 0.0,
        iou_thresh=iou_thresh,
        thresh=thresh,
        points=points,
        f1_curves=f1,
        analysis=analyser.finish(points, f1.overall.best) if analyser else None,
    )


def _at_size(scorer: Scorer, samples: Samples, rules: _Rules, size: Size) -> SizeRow:
    detector = scorer.detector.resized(*size)
    result = _score(Scorer(detector, scorer.data, scorer.tile), samples, rules)
    return SizeRow(*size, result.map, seconds_per_image(detector, samples.paths, rules.thresh, scorer.tile))
