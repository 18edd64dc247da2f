"""A drop-in for the `darknet.py` of either Darknet: change `import darknet` to `from darknet_py import darknet`."""

# Scripts reach ctypes and the C library's functions through this module, as in `darknet.POINTER(darknet.c_float)`.
# ruff: noqa: F401

from collections.abc import Iterable, Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_void_p, cast, pointer
from typing import Any, TypeVar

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

T = TypeVar("T")
Box = tuple[float, ...]  # centre x, centre y, width, height

load_net_custom, network_predict = load_net, predict
free_image = free_detections = free_batch_detections = free_network_ptr = free_ptrs = free


# pjreddie's functions


def detect(
    net: Net,
    meta: METADATA,
    image: Name | IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float | None = 0.45,
) -> list[tuple[bytes, float, Box]]:
    """Name, score and centre box in pixels, best first, from a path or an IMAGE."""
    # Step by step, since here a box that has no class above `thresh` still suppresses others.
    image = image if isinstance(image, IMAGE) else load_image(image)
    predict_image(net, image)
    dets = get_network_boxes(net, image.w, image.h, thresh, hier_thresh, None, 0)
    if nms:
        do_nms_obj(dets, len(dets), meta.classes, nms)
    return sorted(remove_negatives(dets, meta.names, len(dets)), key=lambda detection: -detection[1])


def classify(net: Net, meta: METADATA, im: IMAGE) -> list[tuple[bytes, float]]:
    """Name and probability of every class, best first."""
    if isinstance(net.model, Detector):
        raise DarknetError(f"{net.model.cfg}: this network is a detector. Use detect or detect_image.")
    best = net.model(bgr(im), meta.classes, among=range(meta.classes))
    return [(meta.names[class_id], score) for class_id, score in zip(best.class_id, best.confidence.tolist())]


# AlexeyAB's functions


def load_network(
    config_file: Name, data_file: Name, weights: Name, batch_size: int = 1
) -> tuple[Net, list[str], dict[str, drawing.Colour]]:
    """The network, its class names, and a colour for each name."""
    meta, net = load_meta(data_file), load_net(config_file, weights)
    names = [name.decode() for name in meta.names[: net.model.info.classes]]
    return net, names, class_colors(names)


def class_colors(names: Iterable[T]) -> dict[T, drawing.Colour]:
    return {name: drawing.class_colour(number) for number, name in enumerate(names)}


def detect_image(
    network: Net,
    class_names: Sequence[str],
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float | None = 0.45,
) -> list[tuple[str, str, Box]]:
    """Name, percentage as text, and centre box in the image's pixels. Like the original, it sorts by that text."""
    found = network.detector(bgr(image), thresh, nms or 0, hier_thresh)
    rows = zip(found.class_id.tolist(), found.confidence.tolist(), boxes.to_centres(found.xyxy).tolist())
    named = ((class_names[k], score, tuple(box)) for k, score, box in rows if k < len(class_names))
    return sorted(decode_detection(named), key=lambda detection: detection[1])


def decode_detection(detections: Iterable[tuple[Any, float, Box]]) -> list[tuple[str, str, Box]]:
    return [(str(name), str(round(100 * score, 2)), box) for name, score, box in detections]


def remove_negatives(detections: list[DETECTION], class_names: Sequence[T], num: int) -> list[tuple[T, float, Box]]:
    """Name, score and box for every class that has a score."""
    return [
        (name, score, tuple(det.bbox))
        for det in detections[:num]
        for name, score in zip(class_names, det.prob)
        if score
    ]


def remove_negatives_faster(
    detections: list[DETECTION], class_names: Sequence[T], num: int
) -> list[tuple[T, float, Box]]:
    """The same for each box's best class alone, which is listed with a score of 0 if NMS removed it."""
    best = ((det, det.best_class_idx) for det in detections[:num])
    return [(class_names[k], det.prob[k], tuple(det.bbox)) for det, k in best if 0 <= k < len(class_names)]


def non_max_suppression_fast(detections: Sequence[Sequence[Any]], overlap_thresh: float) -> list[Sequence[Any]]:
    """Going up from the lowest bottom edge, drop what a kept box covers by more than `overlap_thresh` of its area.

    Each detection ends in its centre box. Scores play no part, and both edges of a box count as pixels of it.
    """
    xyxy = boxes.to_xyxy(np.array([detection[-1] for detection in detections], float).reshape(-1, 4))
    xyxy[:, 2:] += 1
    kept, left = [], np.argsort(xyxy[:, 3])[::-1]
    while len(left):
        kept.append(detections[left[0]])
        rest = xyxy[left[1:]].T
        left = left[1:][boxes.intersection(xyxy[left[:1]].T, rest) <= overlap_thresh * boxes.area(rest)]
    return kept


def bbox2points(bbox: Box) -> tuple[int, ...]:
    """Left, top, right and bottom, rounded."""
    return tuple(round(float(edge)) for edge in boxes.corners(np.array(bbox, float)))


def draw_boxes(detections: Sequence[tuple[Any, Any, Box]], image: np.ndarray, colors: Mapping[Any, Any]) -> np.ndarray:
    """Draw on the image itself, and return it."""
    ranked = sorted(detections, key=lambda detection: -float(detection[1]))
    xyxy = np.array([bbox2points(box) for _, _, box in ranked]).reshape(-1, 4)
    colours = [tuple(map(int, colors[name])) for name, _, _ in ranked]
    captions = [f"{name} [{float(score):.2f}]" for name, score, _ in ranked]
    image[:] = drawing.draw_boxes(image, xyxy, colours, captions)  # type: ignore[arg-type]
    return image


def print_detections(detections: Iterable[tuple[Any, Any, Box]], coordinates: bool = False) -> None:
    """Like the original, it calls the centre left_x and top_y."""
    print("\nObjects:")
    for name, score, (x, y, w, h) in detections:
        place = f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {w:.0f}   height:  {h:.0f})"
        print(f"{name}: {score}%{place if coordinates else ''}")
