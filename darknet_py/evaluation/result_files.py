"""`detector valid`: detections in the formats of the VOC, COCO and ImageNet evaluation servers."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py._utils.files import PathLike, atomic, explained, file_name
from darknet_py.errors import DarknetError, excerpt
from darknet_py.evaluation.coco_ids import Ids, coco_ids, read_annotations, stems
from darknet_py.evaluation.inputs import Scorer, valid_images
from darknet_py.formats.coco import Id
from darknet_py.formats.data import Data
from darknet_py.formats.paths import base_name
from darknet_py.inference.detector import Detector
from darknet_py.inference.results import Detections
from darknet_py.notices import notice

# Fixed in Darknet's `yolo valid`.
YOLO_THRESH = 0.001
YOLO_NMS = 0.5

LINES_AT_ONCE = 100_000
Lines = Iterator[tuple[int, str]]  # which file, and what to add to it
Record = dict[str, Any]  # one box, as COCO's json has it


def write_results(
    detector: Detector,
    data: Data | PathLike,
    out: str | None = None,
    *,
    annotations: PathLike | None = None,
    hier: float = 0.5,
    tile: bool | int = False,
    yolo: bool = False,
) -> list[Path]:
    """Write result files in the format that the .data file's `eval` asks for, into its `results` folder.

    Args:
        detector: The model.
        data: A .data file, whose `valid` images are run. They need no labels.
        out: Replaces the stem of the files' names.
        annotations: A COCO file that supplies the ids. It implies COCO's format.
        hier: Stops the walk down a WordTree.
        tile: Detect in tiles, as `Detector` does.
        yolo: Follow `yolo valid`, which has thresholds of its own and always writes VOC's files, with pixels counted
            from 0.

    Returns:
        The paths of the files.
    """
    scorer = Scorer(detector, data, tile)
    if yolo:
        kind = "voc"
        thresh = YOLO_THRESH
        nms = YOLO_NMS
    else:
        kind = "coco" if annotations else _format(scorer.data)
        thresh = detector.dialect.valid_thresh
        nms = detector.dialect.valid_nms
    paths = valid_images(scorer.data)
    folder = scorer.data.folder("results")

    if kind == "coco":
        ids = coco_ids(paths, scorer.names, read_annotations(annotations) if annotations else None)
        stem = (out or "coco_results").removesuffix(".json")
        files = [folder / f"{stem}.json"]
        lines = _coco_lines(scorer.detect(paths, thresh, nms, hier), ids)
    elif kind == "imagenet":
        stem = (out or "imagenet-detection").removesuffix(".txt")
        files = [folder / f"{stem}.txt"]
        lines = _imagenet_lines(scorer.detect(paths, thresh, nms, hier))
    else:
        stem = out or "comp4_det_test_"
        files = [folder / f"{stem}{name}.txt" for name in _file_names(scorer.names)]
        images = _voc_image_names(paths)
        lines = _voc_lines(scorer.detect(paths, thresh, nms, hier), images, origin=0 if yolo else 1)
    _write(files, lines)
    return files


def _format(data: Data) -> str:
    if data.eval in ("kitti", "bdd"):
        raise DarknetError(f"{data.place('eval')}: {data.eval} files are not supported. Use voc, coco or imagenet.")
    if data.eval not in ("voc", "coco", "imagenet"):
        message = f"{excerpt(data.eval)} is not voc, coco or imagenet, so VOC's files are written."
        notice(message, "unknown-eval", data.place("eval"))
    return data.eval


def _voc_image_names(paths: Sequence[str]) -> list[str]:
    """Darknet's names, which stop at the first dot, or whole stems if those would not tell the images apart."""
    names = [base_name(path) for path in paths]
    return names if len(set(names)) == len(paths) else stems(paths)


def _file_names(names: Sequence[str]) -> list[str]:
    """Class names as parts of file names: with no folder in them, and distinct even where case is ignored."""
    taken: dict[str, str] = {}
    for number, name in enumerate(names):
        name = file_name(name)
        while name.casefold() in taken:
            name += f"_{number}"
        taken[name.casefold()] = name
    return list(taken.values())


def cut_corners(found: Detections, origin: int = 0) -> np.ndarray:
    """(N, 4) corners, cut to the image. A box that lies outside it is left without area."""
    width, height = found.size
    return np.clip(found.xyxy.astype(float) + origin, origin, (width, height, width, height))


def _records(found: Detections, origin: int = 0) -> Iterator[tuple[int, float, list[float]]]:
    """Each detection's class, score and corners."""
    return zip(found.class_id.tolist(), found.confidence.tolist(), cut_corners(found, origin).tolist())


def _voc_lines(results: Iterable[Detections], images: Sequence[str], origin: int) -> Lines:
    for found, image in zip(results, images):
        for class_id, score, corners in _records(found, origin):
            yield class_id, "{} {:f} {:f} {:f} {:f} {:f}\n".format(image, score, *corners)


def _imagenet_lines(results: Iterable[Detections]) -> Lines:
    for position, found in enumerate(results, 1):
        for class_id, score, corners in _records(found):
            yield 0, "{} {} {:f} {:f} {:f} {:f} {:f}\n".format(position, class_id + 1, score, *corners)


def _coco_records(found: Detections, image: Id, categories: Sequence[Id]) -> Iterator[Record]:
    """One image's detections as a COCO results file lists them."""
    for class_id, score, (left, top, right, bottom) in _records(found):
        box = [round(value, 6) for value in (left, top, right - left, bottom - top)]
        yield {"image_id": image, "category_id": categories[class_id], "bbox": box, "score": round(score, 6)}


def _coco_lines(results: Iterable[Detections], ids: Ids) -> Lines:
    yield 0, "["
    separator = "\n"
    for found, image in zip(results, ids.images):
        for record in _coco_records(found, image, ids.categories):
            yield 0, separator + json.dumps(record)
            separator = ",\n"
    yield 0, "\n]\n"


def _write(files: Sequence[Path], lines: Lines) -> None:
    """No file appears before all are whole. One is open at a time, since a WordTree has thousands of classes."""
    waiting: defaultdict[int, list[str]] = defaultdict(list)

    def append(index: int) -> None:
        text = "".join(waiting.pop(index, []))
        with explained(files[index], "write it"), drafts[index].open("ab") as file:
            file.write(text.encode(errors="surrogateescape"))

    with ExitStack() as stack:
        drafts = [stack.enter_context(atomic(file, durable=False)) for file in files]
        for index in range(len(files)):  # a class without detections gets a file too
            append(index)
        for count, (index, line) in enumerate(lines, 1):
            waiting[index].append(line)
            if count % LINES_AT_ONCE == 0:
                for index in list(waiting):
                    append(index)
        for index in list(waiting):
            append(index)
