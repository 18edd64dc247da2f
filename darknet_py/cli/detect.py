"""`detect`, `detector test` and `yolo test`."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darknet_py.cli import options
from darknet_py.errors import DarknetError

if TYPE_CHECKING:
    from darknet_py.dialect import Dialect

Writer = Callable[[str], AbstractContextManager]
DEFAULT_NMS = 0.45

threshold_options = options.together(
    click.option("-thresh", type=options.SHARE, help="Keep scores above this [default: the dialect's]."),
    click.option("-hier", type=options.SHARE, default=0.5, show_default=True, help="Where a WordTree's descent stops."),
    click.option("--nms", type=options.SHARE, help="Suppress overlaps above this; 0 for no NMS [default: Darknet's]."),
    click.option("-ext_output", is_flag=True, help="Print each box too."),
)
detect_options = options.together(
    threshold_options,
    click.option(
        "-out",
        metavar="PATH",
        callback=options.output,
        help="A .json or .csv file, or else the picture (a folder for several).",
    ),
    click.option("--csv", "table", metavar="FILE", callback=options.output, help="Write a table of the detections."),
    click.option("--crops", metavar="FOLDER", callback=options.output, help="Save a picture of each detection."),
    click.option("--pictures/--no-pictures", default=True, help="Draw each image [default: yes]."),
    click.option("-save_labels", is_flag=True, help="Write labels for the images that have none."),
    options.dont_show_option,
    options.model_options,
)


class Failures:
    """Reports each image that cannot be read, and lets the exit status show it."""

    count = 0

    def __call__(self, error: DarknetError) -> None:
        self.count += 1
        click.echo(f"Error: {error}", err=True)

    def exit(self) -> None:
        if self.count:
            sys.exit(1)


def split_model(words: Sequence[str]) -> tuple[str, str | None, Sequence[str]]:
    """CFG, WEIGHTS and the sources, where an official model's name needs no WEIGHTS."""
    from darknet_py.official import model_name

    cfg, *rest = words
    if not rest or (model_name(cfg) and Path(rest[0]).suffix not in (".weights", ".backup")):
        return cfg, None, rest
    return cfg, rest[0], rest[1:]


def timed(stream: Callable[[Any], Iterator[Any]], sources: Sequence[str]) -> Iterator[tuple[Any, float]]:
    """Each result and the seconds that it took. Without sources, paths are asked for as Darknet does."""
    if sources:
        streams: Iterable[Any] = [[_camera_or_name(name) for name in sources]]  # as one, so that they share batches
    else:
        streams = _prompted_paths()
    for source in streams:
        start = time.perf_counter()
        for result in stream(source):
            yield result, time.perf_counter() - start
            start = time.perf_counter()


def _camera_or_name(word: str) -> int | str:
    return int(word) if word.isdecimal() and not Path(word).exists() else word


def _prompted_paths() -> Iterator[str]:
    while True:
        click.echo("Enter Image Path: ", nl=False)
        line = sys.stdin.readline()
        if not line:
            return
        path = line.strip().lstrip("\ufeff")
        if path:
            yield path


def _picture_writers(sources: Sequence[str], out: str) -> list[tuple[Writer, str]]:
    """Where the drawn images go: one picture for one image, one video for one video, and otherwise a folder."""
    from darknet_py.images.io import SUFFIXES
    from darknet_py.inference import sources as kinds
    from darknet_py.inference import writers

    is_picture = Path(out).suffix.lower() in SUFFIXES
    picture = (writers.to_picture, out if is_picture else f"{out}.jpg")
    folder = (writers.to_pictures, str(Path(out).with_suffix("")) if is_picture else out)
    if not sources:
        return [picture, folder]
    if len(sources) == 1 and kinds.is_video(out) and kinds.is_video(sources[0]):
        return [(writers.to_video, out)]
    if len(sources) == 1 and kinds.is_one_image(sources[0]) and not out.endswith("/"):
        return [picture]
    return [folder]


def _outputs(
    sources: Sequence[str], out: str | None, table: str | None, crops: str | None, pictures: bool
) -> list[tuple[Writer, str]]:
    """Each output that the flags ask for, as its writer and its path."""
    from darknet_py.inference import writers

    outputs: list[tuple[Writer, str]] = []
    picture_path = out or "predictions"
    file_writer = {".json": writers.to_json, ".csv": writers.to_csv}.get(Path(picture_path).suffix.lower())
    if out and file_writer:
        outputs.append((file_writer, out))
        picture_path = "predictions"
    if table:
        outputs.append((writers.to_csv, table))
    if crops:
        outputs.append((writers.to_crops, crops))
    if pictures:
        outputs += _picture_writers(sources, picture_path)
    return outputs


def _detect(
    cfg: str,
    weights: str | None,
    sources: Sequence[str],
    default_thresh: Callable[["Dialect"], float],
    default_nms: float = DEFAULT_NMS,
    *,
    thresh: float | None,
    nms: float | None,
    hier: float,
    ext_output: bool,
    out: str | None,
    table: str | None,
    crops: str | None,
    pictures: bool,
    save_labels: bool,
    **model: Any,
) -> None:
    from darknet_py.inference import console, writers
    from darknet_py.inference.detector import Detector

    detector = Detector(cfg, weights, **model)
    dialect = detector.dialect
    thresh = default_thresh(dialect) if thresh is None else thresh
    nms = default_nms if nms is None else nms
    failures = Failures()
    stream = partial(detector.stream, thresh=thresh, nms=nms, hier=hier, on_error=failures)
    outputs = _outputs(sources, out, table, crops, pictures)
    writers.spare_inputs(sources, [path for _, path in outputs])

    with ExitStack() as stack:
        feeds = [stack.enter_context(write(path)) for write, path in outputs]
        feed_labels = stack.enter_context(writers.to_labels()) if save_labels else None
        try:
            for found, seconds in timed(stream, sources):
                shown = found.shown()
                lines = console.detection_lines(shown, dialect, ext_output)
                click.echo("\n".join([console.timing_line(found.source, seconds, dialect), *lines]))
                if feed_labels:
                    feed_labels(found)  # a hidden class is still an object to learn
                for feed in feeds:
                    feed(shown)
        except (KeyboardInterrupt, BrokenPipeError):  # what was found so far is still written
            failures(DarknetError("Stopped early."))
    failures.exit()


@options.command(
    "detect yolov2-tiny photo.jpg",
    "detect yolov2.cfg yolov2.weights photos/ --names coco.names -out result.json",
    "detect obj.cfg obj.weights 'frames/*.png' -thresh 0.4 --csv boxes.csv --no-pictures",
)
@click.argument("words", nargs=-1, required=True, metavar="(CFG WEIGHTS | MODEL) [SOURCE]...")
@detect_options
def detect(words: tuple[str, ...], **flags: Any) -> None:
    """Find objects in images, folders, globs, lists or videos."""
    _detect(*split_model(words), lambda dialect: dialect.detect_thresh, **flags)


@options.command(
    "detector test cfg/coco.data cfg/yolov2.cfg yolov2.weights dog.jpg",
    "detector test obj.data obj.cfg obj.weights -ext_output -dont_show -out result.json < list.txt",
)
@click.argument("data")
@click.argument("words", nargs=-1, required=True, metavar="CFG WEIGHTS [SOURCE]...")
@detect_options
def detector_test(data: str, words: tuple[str, ...], **flags: Any) -> None:
    """Find objects, with the names of a .data file."""
    from darknet_py.formats.data import read_data

    flags = options.names_from(read_data(data), flags)
    _detect(*split_model(words), lambda dialect: dialect.test_thresh, **flags)


@options.command("yolo test cfg/yolov1-tiny.cfg yolov1-tiny.weights dog.jpg")
@click.argument("words", nargs=-1, required=True, metavar="CFG WEIGHTS [SOURCE]...")
@click.option("--data", default="cfg/voc.data", show_default=True, help="What Darknet has compiled in.")
@detect_options
def yolo_test(words: tuple[str, ...], data: str, **flags: Any) -> None:
    """Find objects with YOLOv1's thresholds."""
    from darknet_py.formats.data import read_data

    flags = options.names_from(read_data(data), flags)
    _detect(*split_model(words), default_thresh=lambda _: 0.2, default_nms=0.4, **flags)
