"""What a detector gets wrong on a dataset: by kind of error, by box size, image by image, and in the labels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_py.boxes import to_xyxy
from darknet_py.errors import Place
from darknet_py.evaluation.costs import Ledger, SizeScore, ap_by_size, box_sizes, error_costs
from darknet_py.evaluation.diagnosis import Kind, diagnose
from darknet_py.evaluation.label_files import LineFinder, label_files
from darknet_py.evaluation.matching import Confusion, Matching
from darknet_py.evaluation.suspects import Doubt, Mistake, doubts
from darknet_py.evaluation.thresholds import OperatingPoint
from darknet_py.formats.data import Data
from darknet_py.images.io import Size

KIND_WORDS = np.array([kind.word for kind in Kind], object)
LEAST_SHARE_SEEN = 0.5  # for "nothing_there": the detector sees at least this share of the class's other objects


@dataclass(frozen=True, repr=False, eq=False)
class ImageResult:
    """One image's T truths, and its N detections above `thresh`, best first. Boxes are corners in its pixels.

    Attributes:
        path: The image.
        label_file: Where its labels are corrected. In a project that is the dataset's own annotation.
        size: Its width and height.
        xyxy: (N, 4) the detections.
        class_id: (N,) their classes.
        confidence: (N,) their scores.
        kind: (N,) "correct", "localisation", "wrong_class", "class_and_place", "duplicate" or "background".
        iou: (N,) with the truth that each is about.
        actual: (N,) each one's row of the confusion matrix: a class, or -1 for the background.
        truth_xyxy: (T, 4) the truths.
        truth_class_id: (T,) their classes.
        detected_as: (T,) each one's column of the confusion matrix: a class, or -1 if it was not seen.
        difficult_xyxy: (D, 4) the objects that scoring ignores.
    """

    path: str
    label_file: Path
    size: Size
    xyxy: np.ndarray
    class_id: np.ndarray
    confidence: np.ndarray
    kind: np.ndarray
    iou: np.ndarray
    actual: np.ndarray
    truth_xyxy: np.ndarray
    truth_class_id: np.ndarray
    detected_as: np.ndarray
    difficult_xyxy: np.ndarray

    @property
    def false(self) -> np.ndarray:
        """(N,) whether each detection is a false positive."""
        return self.kind != Kind.CORRECT.word

    @property
    def missed(self) -> np.ndarray:
        """(T,) whether each truth is a false negative."""
        return self.detected_as != self.truth_class_id

    @property
    def errors(self) -> int:
        """False positives and false negatives together."""
        return int(self.false.sum() + self.missed.sum())

    def __repr__(self) -> str:
        return f"<ImageResult {self.path}: {self.false.sum()} false, {self.missed.sum()} missed>"


class Suspect(NamedTuple):
    """A likely label mistake.

    Attributes:
        mistake: "missing", "wrong_class", "misplaced", "nothing_there" or "repeated".
        score: From 0 to 1, how strongly the detector disagrees. It ranks suspects, and is no probability.
        image: The image's results.
        place: The label file, with the line if it is a Darknet label file and the label is in it.
        truth: The label, as an index into the image's truths. None for "missing".
        detection: What the detector says instead, as an index into the image's detections, if it says anything.
    """

    mistake: Mistake
    score: float
    image: ImageResult
    place: Place
    truth: int | None
    detection: int | None


class ErrorTotal(NamedTuple):
    """One kind of result over a dataset.

    Attributes:
        total: How many there are above `thresh`. For "missed", the false negatives.
        per_class: (classes,) the same by class: that of the detection, or of the missed truth.
        cost: How far mAP would rise if this kind alone were put right. `thresh` has no bearing on it.
    """

    total: int
    per_class: np.ndarray
    cost: float


@dataclass(frozen=True, repr=False, eq=False)
class Analysis:
    """What a detector gets wrong.

    Attributes:
        kinds: By "correct", "localisation", "wrong_class", "class_and_place", "duplicate", "background" and "missed".
        by_size: By "small", "medium" and "large".
        images: Every image, with those that have the most errors first.
        suspects: Likely label mistakes, the likeliest first.
    """

    kinds: dict[str, ErrorTotal]
    by_size: dict[str, SizeScore]
    images: list[ImageResult]
    suspects: list[Suspect]

    def __repr__(self) -> str:
        costs = ", ".join(f"{word} {kind.cost:.1%}" for word, kind in self.kinds.items() if kind.cost)
        return f"<Analysis: mAP lost to {costs or 'nothing'}; {len(self.suspects):,} likely label mistakes>"


class Analyser:
    """Gathers an `Analysis` image by image, and keeps no box of a detection below `thresh`."""

    def __init__(self, data: Data, paths: Sequence[str], classes: int, iou_thresh: float, thresh: float) -> None:
        self._files = zip(paths, label_files(data, paths))
        self._classes = classes
        self._iou_thresh = iou_thresh
        self._thresh = thresh
        self._ledgers: list[Ledger] = []
        self._images: list[ImageResult] = []
        self._doubts: list[tuple[ImageResult, np.ndarray, Doubt]] = []  # with the image's truths, as rows

    def add(self, matching: Matching, cells: Confusion, difficult: np.ndarray, size: Size) -> None:
        """Take the next image."""
        diagnosis = diagnose(matching, self._iou_thresh)
        self._ledgers.append(Ledger.of_image(matching, diagnosis, size))
        path, label_file = next(self._files)
        confident = matching.confidence > self._thresh
        image = ImageResult(
            path=path,
            label_file=label_file,
            size=size,
            xyxy=_in_pixels(matching.found[confident], size),
            class_id=matching.found[confident, 0].astype(np.int32),
            confidence=matching.confidence[confident],
            kind=KIND_WORDS[diagnosis.kind[confident]],
            iou=diagnosis.overlap[confident],
            actual=cells.actual,
            truth_xyxy=_in_pixels(matching.truths, size),
            truth_class_id=matching.truths[:, 0].astype(np.int32),
            detected_as=cells.detected_as,
            difficult_xyxy=_in_pixels(difficult, size),
        )
        self._images.append(image)
        for doubt in doubts(matching, diagnosis, difficult, self._thresh):
            self._doubts.append((image, matching.truths, doubt))

    def finish(self, points: int, best: OperatingPoint | None) -> Analysis:
        """The analysis of all the images. A detection below the `best` threshold casts no doubt on a label."""
        trusted_confidence = best.thresh if best else 1.0
        ledger = Ledger.joined(self._ledgers)
        self._ledgers.clear()
        costs = error_costs(ledger, self._classes, points)
        kinds = {}
        for kind, counts in self._counts().items():
            kinds[kind.word] = ErrorTotal(int(counts.sum()), counts, costs.get(kind, 0.0))
        worst_first = sorted(self._images, key=_badness, reverse=True)
        suspects = sorted(self._suspects(ledger, trusted_confidence), key=lambda suspect: -suspect.score)
        return Analysis(kinds, ap_by_size(ledger, self._classes, points), worst_first, suspects)

    def _counts(self) -> dict[Kind, np.ndarray]:
        detected = np.concatenate([image.class_id for image in self._images])
        words = np.concatenate([image.kind for image in self._images])
        classes = {kind: detected[words == kind.word] for kind in Kind}
        classes[Kind.MISSED] = np.concatenate([image.truth_class_id[image.missed] for image in self._images])
        return {kind: np.bincount(ids, minlength=self._classes) for kind, ids in classes.items()}

    def _suspects(self, ledger: Ledger, trusted_confidence: float) -> Iterator[Suspect]:
        labelled = Counter(zip(ledger.truths["class_id"].tolist(), ledger.truths["size"].tolist()))
        unseen = Counter(
            _class_and_size(truths[doubt.truth], image.size)
            for image, truths, doubt in self._doubts
            if doubt.mistake == "nothing_there"
        )
        lines = LineFinder()
        for image, truths, (mistake, score, detection, truth) in self._doubts:
            if mistake == "nothing_there":
                # Seeing nothing counts for as much as the detector sees other objects of this class and size.
                alike = _class_and_size(truths[truth], image.size)
                share_seen = (labelled[alike] - unseen[alike]) / (labelled[alike] + 1)
                score *= share_seen
                is_likely = share_seen >= LEAST_SHARE_SEEN
            else:
                is_likely = detection is None or image.confidence[detection] > trusted_confidence
            if is_likely:
                place = lines.place(image.label_file, None if truth is None else truths[truth])
                yield Suspect(mistake, score, image, place, truth, detection)


def _in_pixels(rows: np.ndarray, size: Size) -> np.ndarray:
    return to_xyxy(rows[:, 1:]) * np.array([*size, *size], np.float32)


def _class_and_size(row: np.ndarray, size: Size) -> tuple[int, int]:
    return int(row[0]), int(box_sizes(row[None], size)[0])


def _badness(image: ImageResult) -> tuple[int, float]:
    """Among images with equally many errors, those with confident ones are worse."""
    return image.errors, float(image.confidence[image.false].sum())
