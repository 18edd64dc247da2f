"""Writing a stream of detections in constant memory. Each writer is a context that yields a function to feed."""

import csv
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np

from darknet_py._utils.files import PathLike, atomic, file_name, write_text
from darknet_py.errors import DarknetError
from darknet_py.formats.labels import format_labels, label_candidates
from darknet_py.images.io import write_image
from darknet_py.inference.results import Detections
from darknet_py.inference.sources import files_of, open_video, opencv_name
from darknet_py.notices import notice

Feed = Callable[[Detections], object]
CODECS = {".avi": "MJPG", ".webm": "VP80"}  # and otherwise mp4v


def spare_inputs(sources: Iterable[str], outputs: Iterable[PathLike]) -> None:
    """Refuse, before anything is written, an output file that is an input, or an output folder that holds one."""
    taken = {Path(output).resolve(): output for output in outputs if Path(output).exists()}
    if not taken:
        return
    for source in sources:
        inputs: list[Path] = []
        with suppress(DarknetError):  # reported when its turn comes
            inputs = [Path(source), *files_of(source)]
        for path in filter(Path.is_file, inputs):
            for clash in taken.keys() & {path.resolve(), path.resolve().parent}:
                raise DarknetError(
                    f"{taken[clash]}: writing there would replace the input {path}. Name another output."
                )


@contextmanager
def to_json(path: PathLike) -> Iterator[Feed]:
    """AlexeyAB's `-out` file: an array with `frame_id`, `filename` and `objects` for each image."""
    with atomic(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
        count = 0

        def feed(found: Detections) -> None:
            nonlocal count
            count += 1
            entry = {"frame_id": count, "filename": found.source, "objects": found.to_dicts()}
            file.write((",\n" if count > 1 else "\n") + json.dumps(entry, ensure_ascii=False))

        file.write("[")
        yield feed
        file.write("\n]\n")


@contextmanager
def to_csv(path: PathLike) -> Iterator[Feed]:
    """A row for each detection, in pixels."""

    def text(cell: str) -> str:
        return f"'{cell}" if re.match(r"\s*[-=+@]", cell) else cell  # or a spreadsheet would run it as a formula

    with atomic(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        table = csv.writer(file)
        table.writerow(["source", "frame", "class_id", "name", "confidence", "left", "top", "right", "bottom"])

        def feed(found: Detections) -> None:
            source = text(found.source or "")
            for class_id, name, score, box in zip(found.class_id, found.names, found.confidence, found.xyxy):
                edges = [f"{edge:.2f}" for edge in box]
                table.writerow([source, found.frame, class_id, text(name), f"{score:.6f}", *edges])

        yield feed


@contextmanager
def to_labels() -> Iterator[Feed]:
    """A label file for each image that has none yet, with each box's best class."""
    kept: list[Path] = []

    def feed(found: Detections) -> None:
        if found.source is None or found.frame is not None:
            raise DarknetError("Labels are saved beside image files, so not for videos or arrays.")
        candidates = label_candidates(found.source)
        existing = [path for path in candidates if path.exists()]
        if existing:
            kept.append(existing[0])
            return
        _, first_of_each_box = np.unique(found.xyxy, axis=0, return_index=True)
        best = found[np.sort(first_of_each_box)].clipped()
        rows = np.c_[best.class_id, best.relative]
        has_area = rows[:, 3:].all(1)
        target = next(path for path in candidates if path.parent.is_dir())
        write_text(target, format_labels(rows[has_area]))

    yield feed
    if kept:
        message = f"{len(kept):,} images already have labels, which were left as they are. The first is {kept[0]}."
        notice(message, "labels-kept")


@contextmanager
def to_picture(path: PathLike) -> Iterator[Feed]:
    """One picture, replaced by each image in turn."""

    def feed(found: Detections) -> None:
        _spare_source(found, Path(path))
        found.draw(path)

    yield feed


@contextmanager
def to_pictures(folder: PathLike) -> Iterator[Feed]:
    """In a folder, a picture for each image and a video for each video, named after it."""
    name_of = _namer(Path(folder))
    with _in_background() as later, ExitStack() as video:
        feed_video: Feed | None = None

        def feed(found: Detections) -> None:
            nonlocal feed_video
            if found.frame is None:
                later(found.draw, f"{name_of(found)}.jpg")
                return
            if not found.frame or not feed_video:
                video.close()
                feed_video = video.enter_context(to_video(f"{name_of(found)}.mp4"))
            feed_video(found)

        yield feed


@contextmanager
def to_crops(folder: PathLike) -> Iterator[Feed]:
    """A picture of each detection, in a folder for each class."""
    name_of = _namer(Path(folder))
    with _in_background() as later:

        def feed(found: Detections) -> None:
            stem = name_of(found, "" if found.frame is None else f"-{found.frame}").name
            for number, (name, crop) in enumerate(zip(found.names, found.crop()), 1):
                later(write_image, Path(folder, file_name(name), f"{stem}_{number}.jpg"), crop)

        yield feed


@contextmanager
def to_video(path: PathLike) -> Iterator[Feed]:
    """The drawn frames, at the size and rate of the first."""
    with ExitStack() as stack:
        writer = cv2.VideoWriter()
        size = (0, 0)
        frames = 0
        draft = Path()

        def feed(found: Detections) -> None:
            nonlocal size, frames, draft
            if not frames:
                _spare_source(found, Path(path))
                codec = cv2.VideoWriter.fourcc(*CODECS.get(Path(path).suffix.lower(), "mp4v"))
                draft = stack.enter_context(atomic(path))
                size = found.size
                stack.callback(writer.release)
                if not writer.open(opencv_name(draft), codec, found.fps or 25, size):
                    raise DarknetError(f"{path}: this video cannot be written. End the name in .mp4 or .avi.")
            writer.write(cv2.resize(found.draw(), size))
            frames += 1

        yield feed
        writer.release()
        if frames and _frame_count(draft) < frames - 1:  # the writer keeps its failures to itself
            raise DarknetError(f"{path}: the video could not be written whole. Is the disk full?")


def _frame_count(video: Path) -> float:
    try:
        return open_video(str(video)).get(cv2.CAP_PROP_FRAME_COUNT)
    except DarknetError:
        return -1


def _spare_source(found: Detections, target: Path) -> None:
    if not found.source:
        return
    source = Path(found.source).resolve()
    if target.resolve() in (source, source.parent):
        raise DarknetError(f"{target}: writing there would replace the input {found.source}. Name another output.")


def _namer(folder: Path) -> Callable[..., Path]:
    """Paths without a suffix, named after the source, and numbered where two sources share a name."""
    taken: dict[str, int] = {}

    def name_of(found: Detections, ending: str = "") -> Path:
        _spare_source(found, folder)
        name = stem = file_name(Path(found.source or "image").stem) + ending
        while name.lower() in taken:
            taken[stem.lower()] += 1
            name = f"{stem}-{taken[stem.lower()]}"
        taken[name.lower()] = 1
        return folder / name

    return name_of


@contextmanager
def _in_background() -> Iterator[Callable[..., None]]:
    """Encode and write while the next image is detected, a few at most."""
    waiting: deque[Future] = deque()
    with ThreadPoolExecutor(2) as pool:

        def later(function: Callable[..., object], *arguments: object) -> None:
            waiting.append(pool.submit(function, *arguments))
            while len(waiting) > 4:
                waiting.popleft().result()

        yield later
        for future in waiting:
            future.result()
