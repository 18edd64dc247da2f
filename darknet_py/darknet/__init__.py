"""A drop-in for the `darknet.py` of either Darknet: change `import darknet` to `from darknet_py import darknet`."""

# Scripts reach ctypes and the C library's functions through this module, as in `darknet.POINTER(darknet.c_float)`.
# ruff: noqa: F401

from collections.abc import Iterable, Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_void_p, cast, pointer
from dataclasses import replace
from typing import TypeVar

import numpy as np

from darknet_py import boxes
from darknet_py.darknet.library import (
    BOX,
    DETECTION,
    DETNUMPAIR,
    IMAGE,
    METADATA,
    Name,
    Net,
    array_to_image,
    bgr,
    c_array,
    copy_image_from_bytes,
    do_nms_obj,
    do_nms_sort,
    free,
    get_network_boxes,
    letterbox_image,
    load_image,
    load_meta,
    load_net,
    make_image,
    network_height,
    network_predict_batch,
    network_width,
    predict,
    predict_image,
    predict_image_letterbox,
    rgbgr_image,
    set_gpu,
)
from darknet_py.errors import DarknetError
from darknet_py.images import drawing
from darknet_py.inference.detector import Detector
from darknet_py.inference.postprocess import Selection, postprocess

T = TypeVar("T")
Box = tuple[float, ...]  # centre x, centre y, width, height

Label = str | bytes  # a class name
Row = TypeVar("Row", bound=Sequence[object])

load_net_custom = load_net
network_predict = predict
free_image = free_detections = free_batch_detections = free_network_ptr = free_ptrs = free


def _names(names: METADATA | Iterable[T]) -> Sequence[T | bytes]:
    """Versions of darknet.py pass class names either as `load_meta`'s result or as a list. Both do everywhere."""
    return names.names if isinstance(names, METADATA) else list(names)


# pjreddie's functions


def detect(
    net: Net,
    meta: METADATA | Sequence[bytes],
    image: Name | IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float | None = 0.45,
    debug: bool = False,
) -> list[tuple[bytes, float, Box]]:
    """Name, score and centre box in pixels, best first, from a path or an IMAGE. `debug` changes nothing."""
    # Step by step, since here a box that has no class above `thresh` still suppresses others.
    image = image if isinstance(image, IMAGE) else load_image(image)
    predict_image(net, image)
    dets = get_network_boxes(net, image.w, image.h, thresh, hier_thresh, None, 0)
    if nms:
        do_nms_obj(dets, len(dets), len(_names(meta)), nms)
    return sorted(remove_negatives(dets, meta, len(dets)), key=lambda detection: -detection[1])


def classify(net: Net, meta: METADATA | Sequence[bytes], im: IMAGE) -> list[tuple[bytes, float]]:
    """Name and probability of every class, best first."""
    if isinstance(net.model, Detector):
        raise DarknetError(f"{net.model.cfg}: this network is a detector. Use detect or detect_image.")
    probabilities = predict_image(net, im)
    assert probabilities is not None
    return sorted(zip(_names(meta), probabilities), key=lambda pair: -pair[1])


# AlexeyAB's functions


def load_network(
    config_file: Name, data_file: Name, weights: Name, batch_size: int = 1
) -> tuple[Net, list[str], dict[Label, drawing.Colour]]:
    """The network, its class names, and a colour for each name."""
    net = load_net(config_file, weights)
    classes = net.model.info.classes
    names = [name.decode() for name in load_meta(data_file, classes).names[:classes]]
    return net, names, class_colors(names)


def class_colors(names: METADATA | Iterable[T]) -> dict[T | bytes, drawing.Colour]:
    return {name: drawing.class_colour(number) for number, name in enumerate(_names(names))}


def detect_image(
    network: Net,
    class_names: METADATA | Sequence[str],
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float | None = 0.45,
    debug: bool = False,
) -> list[tuple[str, str, Box]] | list[tuple[bytes, float, Box]]:
    """Detect in an IMAGE, with NMS for each class. `debug` changes nothing.

    Returns:
        With a list of names: name, percentage as text and centre box in pixels. Like the original, it sorts by that
        text. With `load_meta`'s result, as scripts from before mid-2020 pass: name in bytes, score and box, best first.
    """
    names = _names(class_names)
    detector = network.detector
    output = detector.raw(bgr(image))
    plain_nms = replace(detector.info, nms_beta=None)  # the original ignores nms_kind
    selection = Selection(thresh, nms or 0, hier_thresh, classes=len(names))
    found = postprocess(output.arrays, plain_nms, output.fit, output.size, selection)

    rows = zip(found.class_id.tolist(), found.confidence.tolist(), boxes.to_centres(found.xyxy).tolist())
    detections = [(names[class_id], score, tuple(box)) for class_id, score, box in rows]
    if isinstance(class_names, METADATA):
        return detections
    return sorted(decode_detection(detections), key=lambda detection: detection[1])


def decode_detection(detections: Iterable[tuple[Label, float, Box]]) -> list[tuple[str, str, Box]]:
    """Turn each name into text, and each score into a percentage as text."""
    return [
        (name.decode() if isinstance(name, bytes) else str(name), str(round(100 * score, 2)), box)
        for name, score, box in detections
    ]


def remove_negatives(
    detections: list[DETECTION], class_names: METADATA | Sequence[T], num: int
) -> list[tuple[T | bytes, float, Box]]:
    """Name, score and box for every class that has a score."""
    names = _names(class_names)
    return [(name, score, tuple(det.bbox)) for det in detections[:num] for name, score in zip(names, det.prob) if score]


def remove_negatives_faster(
    detections: list[DETECTION], class_names: METADATA | Sequence[T], num: int
) -> list[tuple[T | bytes, float, Box]]:
    """Name, score and box for each box's best class, which is listed with a score of 0 if NMS removed it."""
    names = _names(class_names)
    named = [det for det in detections[:num] if 0 <= det.best_class_idx < len(names)]
    return [(names[det.best_class_idx], det.prob[det.best_class_idx], tuple(det.bbox)) for det in named]


def non_max_suppression_fast(detections: Sequence[Row], overlap_thresh: float) -> list[Row]:
    """Going up from the lowest bottom edge, drop what a kept box covers by more than `overlap_thresh` of its area.

    Each detection ends in its centre box. Scores play no part, and both edges of a box count as pixels of it.
    """
    xyxy = boxes.to_xyxy(np.array([detection[-1] for detection in detections], float).reshape(-1, 4))
    xyxy[:, 2:] += 1
    kept = []
    remaining = np.argsort(xyxy[:, 3])[::-1]
    while len(remaining):
        lowest = remaining[:1]
        others = remaining[1:]
        kept.append(detections[lowest[0]])
        covered = boxes.intersection(xyxy[lowest].T, xyxy[others].T)
        remaining = others[covered <= overlap_thresh * boxes.area(xyxy[others].T)]
    return kept


def bbox2points(bbox: Box) -> tuple[int, ...]:
    """Left, top, right and bottom, rounded."""
    return tuple(round(float(edge)) for edge in boxes.corners(np.array(bbox, float)))


def draw_boxes(
    detections: Sequence[tuple[T, float | str, Box]], image: np.ndarray, colors: Mapping[T, Sequence[int]]
) -> np.ndarray:
    """Draw on the image itself, and return it."""
    ranked = sorted(detections, key=lambda detection: -float(detection[1]))
    xyxy = np.array([bbox2points(box) for _, _, box in ranked]).reshape(-1, 4)
    colours = [tuple(map(int, colors[name])) for name, _, _ in ranked]
    captions = [f"{name} [{float(score):.2f}]" for name, score, _ in ranked]
    image[:] = drawing.draw_boxes(image, xyxy, colours, captions)  # type: ignore[arg-type]
    return image


def print_detections(detections: Iterable[tuple[T, float | str, Box]], coordinates: bool = False) -> None:
    """Like the original, it calls the centre left_x and top_y."""
    print("\nObjects:")
    for name, score, (x, y, w, h) in detections:
        place = f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {w:.0f}   height:  {h:.0f})"
        print(f"{name}: {score}%{place if coordinates else ''}")
