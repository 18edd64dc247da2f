"""An evaluation as the JSON that page.js reads. Its size has a bound, whatever the dataset's."""

import math
import os
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from darknet_py.datasets.importing.index import relative
from darknet_py.evaluation.analysis import Analysis, ImageResult
from darknet_py.evaluation.report.pictures import by_interest, pictures
from darknet_py.evaluation.scores import Evaluation
from darknet_py.evaluation.thresholds import F1Curve
from darknet_py.formats.data import Data
from darknet_py.inference.detector import Detector

MOST_BOXES = 100_000
BOXES_PER_ENTRY = 3  # an image's own entry takes as much room as that many boxes
MOST_CURVES = 200  # of the classes with the most truths
MOST_CELLS = 1_000
MOST_SUSPECTS = 500  # of each kind
Json = dict[str, Any]


def contents(evaluation: Evaluation, page: Path, detector: Detector, data: Data) -> Json:
    """All that the page shows."""
    analysis = evaluation.analysis
    assert analysis
    listed = _listed(by_interest(analysis))
    urls = pictures(listed)
    is_listed = set(listed)
    worst_first = [image for image in analysis.images if image in is_listed]
    folders: dict[Path, int] = {}
    images = [_image(image, list(analysis.kinds), folders, urls.get(image)) for image in worst_first]
    cells, counts = np.unique(evaluation.pairs, axis=0, return_counts=True)
    commonest_first = np.argsort(-counts, kind="stable")[:MOST_CELLS]
    return {
        "model": repr(detector),
        "data": str(data.path),
        "imageCount": len(analysis.images),
        "imagesWithErrors": sum(image.errors > 0 for image in analysis.images),
        "thresh": evaluation.thresh,
        "iouThresh": evaluation.iou_thresh,
        "map": evaluation.map,
        "f1": evaluation.f1,
        "precision": evaluation.precision,
        "recall": evaluation.recall,
        "best": _best(evaluation.f1_curves.overall),
        "thresholds": evaluation.f1_curves.overall.thresholds.tolist(),
        "curve": _curve(evaluation.f1_curves.overall),
        "names": list(evaluation.names),
        "classes": _classes(evaluation, analysis),
        "kinds": [{"word": word, "total": kind.total, "cost": kind.cost} for word, kind in analysis.kinds.items()],
        "sizes": [{"truths": size.truths, "map": _share(size.map)} for size in analysis.by_size.values()],
        "cells": np.column_stack([cells, counts])[commonest_first].tolist(),
        "folders": [{"text": f"{folder}{os.sep}", "url": _url(folder, page)} for folder in folders],
        "images": images,
        "suspectCounts": Counter(suspect.mistake for suspect in analysis.suspects),
        "suspects": _suspects(analysis, worst_first),
    }


def _listed(images: list[ImageResult]) -> list[ImageResult]:
    """The first images, as many as the page has room for the boxes of."""
    boxes = np.cumsum([len(image.xyxy) + len(image.truth_xyxy) + BOXES_PER_ENTRY for image in images])
    return images[: max(int(np.count_nonzero(boxes <= MOST_BOXES)), 1)]


def _image(image: ImageResult, kinds: list[str], folders: dict[Path, int], picture: str | None) -> list[Any]:
    """A list and not an object, since there are thousands. `folders` gains the folders that it names."""

    def split(path: Path) -> list[int | str]:
        path = path.absolute()
        return [folders.setdefault(path.parent, len(folders)), path.name]

    kind = [kinds.index(word) for word in image.kind]
    detections = _rows(image.xyxy, image.class_id, image.actual, kind, 100 * image.confidence, 100 * image.iou)
    truths = _rows(image.truth_xyxy, image.truth_class_id, image.detected_as)
    files = split(Path(image.path)), split(image.label_file)
    return [*files, *image.size, detections, truths, _rows(image.difficult_xyxy), picture]


def _rows(*columns: np.ndarray | list[int]) -> list[list[int]]:
    return np.column_stack(columns).clip(-1e9, 1e9).round().astype(int).tolist()


def _classes(evaluation: Evaluation, analysis: Analysis) -> list[Json]:
    """Those that have a truth or a confident detection."""
    truths = evaluation.truths
    ap = evaluation.ap
    tp = evaluation.tp
    fp = evaluation.fp
    with_curve = set(np.argsort(-truths, kind="stable")[:MOST_CURVES].tolist())
    classes = []
    for number in np.flatnonzero(truths + fp).tolist():
        curve = evaluation.f1_curves.classes[number]
        entry = {
            "id": number,
            "truths": int(truths[number]),
            "ap": _share(ap[number]),
            "tp": int(tp[number]),
            "fp": int(fp[number]),
            "best": _best(curve),
            "bySize": [_share(size.ap[number]) for size in analysis.by_size.values()],
            "curve": _curve(curve) if truths[number] and number in with_curve else None,
        }
        classes.append(entry)
    return classes


def _suspects(analysis: Analysis, images: list[ImageResult]) -> list[Json]:
    positions = {image: position for position, image in enumerate(images)}
    taken: Counter[str] = Counter()
    suspects = []
    for mistake, _, image, place, truth, detection in analysis.suspects:
        if image in positions and taken[mistake] < MOST_SUSPECTS:
            taken[mistake] += 1
            where = {"image": positions[image], "line": place.line, "truth": truth, "detection": detection}
            suspects.append({"mistake": mistake, **where})
    return suspects


def _curve(curve: F1Curve) -> Json:
    return {name: getattr(curve, name).round(3).tolist() for name in ("f1", "precision", "recall")}


def _best(curve: F1Curve) -> Json | None:
    return {"thresh": curve.best.thresh, "f1": _share(curve.best.f1)} if curve.best else None


def _share(value: float) -> float | None:
    return None if math.isnan(value) else round(float(value), 5)


def _url(folder: Path, page: Path) -> str:
    """Relative, so that it survives a move of the report together with the dataset."""
    path = relative(folder, page.resolve().parent)
    is_on_another_drive = Path(path).is_absolute()
    return f"{folder.as_uri()}/" if is_on_another_drive else f"./{quote(os.fsencode(path))}/"
