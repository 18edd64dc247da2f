"""COCO's way of scoring boxes, which gives pycocotools' figures.

The COCO libraries hold every detection as a dictionary until the end, which takes gigabytes for 5,000 images. Here an
image is matched as soon as it is run, and 15 bytes of each detection are kept. Boxes are left, top, width, height.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from darknet_py.boxes import TINY, Corners, intersection
from darknet_py.evaluation.curves import Curve

IOUS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
AREAS = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}  # ends included
MOST_DETECTIONS = 100  # of one class in one image
DECIMALS = 6  # of a result file, whose figures these must be
NO_OBJECTS = -1.0

SETTINGS = (len(AREAS), len(IOUS))  # a detection has an outcome for each area and IoU
FLAG_BYTES = 5  # a bit for each
OUTCOME = np.dtype(
    [
        ("score", np.int32),  # in millionths
        ("rank", np.uint8),  # among its image's detections of its class
        ("hit", np.uint8, FLAG_BYTES),
        ("ignored", np.uint8, FLAG_BYTES),
    ]
)


class CocoTruths(NamedTuple):
    """One image's T objects."""

    class_id: np.ndarray  # (T,)
    boxes: np.ndarray  # (T, 4)
    area: np.ndarray  # (T,) which decides whether each is small, medium or large
    crowd: np.ndarray  # (T,)


class Figure(NamedTuple):
    """One of COCO's figures. `iou` is None for the mean over all of `IOUS`."""

    measure: str
    iou: float | None
    area: str
    most: int


class CocoTally:
    """Takes images one by one, and then gives any figure."""

    def __init__(self) -> None:
        self._outcomes: defaultdict[int, bytearray] = defaultdict(bytearray)  # OUTCOME rows, by class
        self._objects: defaultdict[int, np.ndarray] = defaultdict(lambda: np.zeros(len(AREAS), int))  # by class

    def add(self, class_id: np.ndarray, scores: np.ndarray, boxes: np.ndarray, truths: CocoTruths) -> None:
        """Match an image's N detections, which come best first, with its truths."""
        by_class = np.argsort(class_id, kind="stable")
        ranks = np.arange(len(by_class)) - np.searchsorted(class_id[by_class], class_id[by_class])
        kept = by_class[ranks < MOST_DETECTIONS]
        class_id = class_id[kept]
        boxes = boxes[kept].round(DECIMALS)

        hit = np.zeros((len(kept), *SETTINGS), bool)
        ignored = _outside(boxes[:, 2] * boxes[:, 3])[:, :, None].repeat(len(IOUS), 2)  # unless it finds an object
        for number in np.unique(truths.class_id).tolist():
            own = CocoTruths(*(column[truths.class_id == number] for column in truths))
            passed_over = _outside(own.area) | own.crowd[:, None]
            self._objects[number] += (~passed_over).sum(0)
            rows = slice(*np.searchsorted(class_id, [number, number + 1]))
            _match(_overlaps(boxes[rows], own), passed_over, own.crowd, hit[rows], ignored[rows])

        outcomes = np.empty(len(kept), OUTCOME)
        outcomes["score"] = (scores[kept].astype(float) * 10**DECIMALS).round()
        outcomes["rank"] = ranks[ranks < MOST_DETECTIONS]
        outcomes["hit"] = _packed(hit)
        outcomes["ignored"] = _packed(ignored)
        numbers, starts = np.unique(class_id, return_index=True)
        for number, part in zip(numbers.tolist(), np.split(outcomes, starts[1:])):
            self._outcomes[number] += part.tobytes()

    def figures(self, wanted: list[Figure]) -> tuple[float, ...]:
        """Each is a mean over the classes that have objects of its area, or `NO_OBJECTS` if none has."""
        values: dict[Figure, list[float]] = {figure: [] for figure in wanted}
        for number, objects in sorted(self._objects.items()):
            outcomes = np.frombuffer(self._outcomes[number], OUTCOME)
            outcomes = outcomes[np.argsort(-outcomes["score"], kind="stable")]
            hit = _unpacked(outcomes["hit"])
            ignored = _unpacked(outcomes["ignored"])
            for figure in wanted:
                index = list(AREAS).index(figure.area)
                if not objects[index]:
                    continue
                counted = ~ignored[index] & (outcomes["rank"] < figure.most)
                steps = range(len(IOUS)) if figure.iou is None else np.flatnonzero(np.isclose(IOUS, figure.iou))
                measure = _average_precision if figure.measure == "Precision" else _recall
                values[figure] += [measure(hit[index, step][counted[step]], objects[index]) for step in steps]
        return tuple(float(np.mean(values[figure] or NO_OBJECTS)) for figure in wanted)


def _outside(areas: np.ndarray) -> np.ndarray:
    """(N, AREAS) whether each of N areas is outside each range."""
    low, high = np.array(list(AREAS.values())).T
    return (areas[:, None] < low) | (areas[:, None] > high)


def _overlaps(boxes: np.ndarray, truths: CocoTruths) -> np.ndarray:
    """(N, T) IoU. With a crowd, it is the share of the detection that lies in the crowd."""
    shared = intersection(_corners(boxes[:, None]), _corners(truths.boxes))
    own_area = boxes[:, 2:3] * boxes[:, 3:]
    union = own_area + truths.boxes[:, 2] * truths.boxes[:, 3] - shared
    return shared / np.where(truths.crowd, own_area, union).clip(min=TINY)


def _corners(boxes: np.ndarray) -> Corners[np.ndarray]:
    left, top, width, height = np.moveaxis(boxes, -1, 0)
    return left, top, left + width, top + height


def _match(
    overlaps: np.ndarray, passed_over: np.ndarray, crowd: np.ndarray, hit: np.ndarray, ignored: np.ndarray
) -> None:
    """Give each detection in turn its nearest free truth, in all settings at once, and fill `hit` and `ignored`.

    A truth that is passed over is taken only if no other will do, and its detection is then ignored. A crowd can be
    taken again and again.

    Args:
        overlaps: (N, T) of one class's detections, best first, with its truths.
        passed_over: (T, AREAS) whether each truth is a crowd or of another size.
        crowd: (T,).
        hit: (N, AREAS, IOUS).
        ignored: (N, AREAS, IOUS).
    """
    free = np.ones((len(crowd), *SETTINGS), bool)
    for row in np.flatnonzero(overlaps.max(1) >= IOUS[0]).tolist():
        near = np.flatnonzero(overlaps[row] >= IOUS[0])
        nearest_first = near[np.argsort(overlaps[row, near], kind="stable")][::-1]  # of equals, the last
        searching = np.ones(SETTINGS, bool)
        for last_resort in (False, True):
            for truth in nearest_first.tolist():
                in_this_round = passed_over[truth, :, None] == last_resort
                taken = searching & free[truth] & in_this_round & (overlaps[row, truth] >= IOUS)
                searching &= ~taken
                ignored[row][taken] = last_resort
                if not crowd[truth]:
                    free[truth] &= ~taken
        hit[row] = ~searching


def _packed(flags: np.ndarray) -> np.ndarray:
    """(N, AREAS, IOUS) flags as (N, FLAG_BYTES)."""
    return np.packbits(flags).reshape(-1, FLAG_BYTES)


def _unpacked(packed: np.ndarray) -> np.ndarray:
    """(N, FLAG_BYTES) as (AREAS, IOUS, N) flags."""
    return np.unpackbits(packed.T.copy(), axis=0).view(bool).reshape(*SETTINGS, len(packed))


def _average_precision(is_hit: np.ndarray, objects: int) -> float:
    ranks = np.flatnonzero(is_hit)
    return Curve.of(ranks, np.zeros(len(ranks)), objects).mean_precision(RECALLS)  # AP has no use for the confidences


def _recall(is_hit: np.ndarray, objects: int) -> float:
    return np.count_nonzero(is_hit) / objects
