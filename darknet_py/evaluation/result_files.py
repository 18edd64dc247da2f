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
from darknet_py.evaluation.inputs import Scored, as_data, valid_images
from darknet_py.formats.coco import Id
from darknet_py.formats.data import Data
from darknet_py.formats.paths import base_name
from darknet_py.inference.detector import Detector
from darknet_py.inference.results import Detections
from darknet_py.notices import notice

YOLO_THRESH, YOLO_NMS = 0.001, 0.5  # of `yolo valid`
LINES_AT_ONCE = 100_000
Lines = Iterator[tuple[int, str]]  # which file, and what to add to it


def write_results(
    detector: Detector,
    data: Data | PathLike,
    out: str | None = None,
    *,
    annotations: PathLike | None = None,
    hier: float = 0.5,
    yolo: bool = False,
) -> list[Path]:
    """Write the files that the .data file's `eval` asks for into its `results` folder, and return their paths.

    `out` replaces their stem. A COCO file given as `annotations` supplies the ids, and implies COCO's format. `yolo`
    follows `yolo valid`, which has thresholds of its own and always writes VOC's files, with pixels counted from 0.
    """
    data = as_data(data)
    kind = "voc" if yolo else "coco" if annotations else _format(data)
    scored, paths, folder = Scored.of(detector, data), valid_images(data), data.folder("results")
    thresh, nms = (YOLO_THRESH, YOLO_NMS) if yolo else (detector.dialect.valid_thresh, detector.dialect.valid_nms)
    if kind == "coco":
        ids = coco_ids(paths, scored.names, read_annotations(annotations) if annotations else None)
        files = [folder / f"{(out or 'coco_results').removesuffix('.json')}.json"]
        lines = _coco_lines(scored.detect(paths, thresh, nms, hier), ids)
    elif kind == "imagenet":
        files = [folder / f"{(out or 'imagenet-detection').removesuffix('.txt')}.txt"]
        lines = _imagenet_lines(scored.detect(paths, thresh, nms, hier))
    else:
        files = [folder / f"{out or 'comp4_det_test_'}{name}.txt" for name in _file_names(scored.names)]
        images = [base_name(path) for path in paths]
        images = images if len(set(images)) == len(paths) else stems(paths)  # Darknet stops at the first dot
        lines = _voc_lines(scored.detect(paths, thresh, nms, hier), images, origin=0 if yolo else 1)
    _write(files, lines)
    return files


def _format(data: Data) -> str:
    if data.eval in ("kitti", "bdd"):
        raise DarknetError(f"{data.place('eval')}: {data.eval} files are not supported. Use voc, coco or imagenet.")
    if data.eval not in ("voc", "coco", "imagenet"):
        notice(f"{data.place('eval')}: {excerpt(data.eval)} is not voc, coco or imagenet, so VOC's files are written.")
    return data.eval


def _file_names(names: Sequence[str]) -> list[str]:
    """Class names as parts of file names: with no folder in them, and distinct even where case is ignored."""
    taken: dict[str, str] = {}
    for number, name in enumerate(names):
        name = file_name(name)
        while name.casefold() in taken:
            name += f"_{number}"
        taken[name.casefold()] = name
    return list(taken.values())


def _records(found: Detections, origin: int = 0) -> Iterator[tuple[int, float, list[float]]]:
    """Class, score and corners, cut to the image. A box that lies outside it is left without area."""
    corners = np.clip(found.xyxy.astype(float) + origin, origin, found.size * 2)
    return zip(found.class_id.tolist(), found.confidence.tolist(), corners.tolist())


def _voc_lines(results: Iterable[Detections], images: Sequence[str], origin: int) -> Lines:
    for found, image in zip(results, images):
        for class_id, score, corners in _records(found, origin):
            yield class_id, "{} {:f} {:f} {:f} {:f} {:f}\n".format(image, score, *corners)


def _imagenet_lines(results: Iterable[Detections]) -> Lines:
    for position, found in enumerate(results, 1):
        for class_id, score, corners in _records(found):
            yield 0, "{} {} {:f} {:f} {:f} {:f} {:f}\n".format(position, class_id + 1, score, *corners)


def coco_records(found: Detections, image: Id, categories: Sequence[Id]) -> Iterator[dict[str, Any]]:
    for class_id, score, (left, top, right, bottom) in _records(found):
        box = [round(value, 6) for value in (left, top, right - left, bottom - top)]
        yield {"image_id": image, "category_id": categories[class_id], "bbox": box, "score": round(score, 6)}


def _coco_lines(results: Iterable[Detections], ids: Ids) -> Lines:
    yield 0, "["
    separator = "\n"
    for found, image in zip(results, ids.images):
        for record in coco_records(found, image, ids.categories):
            yield 0, separator + json.dumps(record)
            separator = ",\n"
    yield 0, "\n]\n"


def _write(files: Sequence[Path], lines: Lines) -> None:
    """No file appears before all are whole. One is open at a time, since a WordTree has thousands of classes."""
    waiting: defaultdict[int, list[str]] = defaultdict(list)

    def append(index: int) -> None:
        with explained(files[index], "write it"), drafts[index].open("ab") as file:
            file.write("".join(waiting.pop(index, [])).encode(errors="surrogateescape"))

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
