"""`detect`, `detector test` and `yolo test`."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

import click

from darknet_py.cli import options
from darknet_py.errors import DarknetError

Writer = Callable[[str], AbstractContextManager]

threshold_options = options.together(
    click.option("-thresh", type=options.SHARE, help="Keep scores above this [default: the dialect's]."),
    click.option("-hier", type=options.SHARE, default=0.5, show_default=True, help="Where a WordTree's descent stops."),
    click.option("--nms", type=options.SHARE, help="Suppress overlaps above this; 0 for no NMS [default: Darknet's]."),
    click.option("-ext_output", is_flag=True, help="Print each box too."),
)
detect_options = options.together(
    threshold_options,
    click.option("-out", metavar="PATH", help="A .json or .csv file, or else the picture (a folder for several)."),
    click.option("--csv", "table", metavar="FILE", help="Write a table of the detections."),
    click.option("--crops", metavar="FOLDER", help="Save a picture of each detection."),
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

    def asked() -> Iterator[str]:
        while not click.echo("Enter Image Path: ", nl=False) and (line := sys.stdin.readline()):  # type: ignore[func-returns-value]
            yield from [path] if (path := line.strip().lstrip("\ufeff")) else []

    cameras = [int(name) if name.isdecimal() and not Path(name).exists() else name for name in sources]
    for source in [cameras] if sources else asked():
        start = time.perf_counter()
        for result in stream(source):
            yield result, time.perf_counter() - start
            start = time.perf_counter()


def _picture_writers(sources: Sequence[str], out: str) -> list[tuple[Writer, str]]:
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
    return [picture if len(sources) == 1 and kinds.is_one_image(sources[0]) and not out.endswith("/") else folder]


def _detect(
    cfg: str,
    weights: str | None,
    sources: Sequence[str],
    defaults: Callable[[Any], tuple[float, float]],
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

    detector, failures = Detector(cfg, weights, **model), Failures()
    dialect = detector.dialect
    thresh, nms = (default if given is None else given for given, default in zip((thresh, nms), defaults(dialect)))
    file_writer = {".json": writers.to_json, ".csv": writers.to_csv}.get(Path(out or "").suffix.lower())
    asked = ((file_writer, out), (writers.to_csv, table), (writers.to_crops, crops))
    records = [(write, path) for write, path in asked if write and path]
    drawings = _picture_writers(sources, out if out and not file_writer else "predictions") if pictures else []
    writers.spare_inputs(sources, [path for _, path in [*records, *drawings]])

    with ExitStack() as stack:
        feeds, draws = ([stack.enter_context(write(path)) for write, path in group] for group in (records, drawings))
        feeds += [stack.enter_context(writers.to_labels())] if save_labels else []
        try:
            for found, seconds in timed(
                lambda source: detector.stream(source, thresh, nms, hier, on_error=failures), sources
            ):
                lines = console.detection_lines(found, dialect, ext_output)
                click.echo("\n".join([console.timing_line(found.source, seconds, dialect), *lines]))
                for feed in feeds:
                    feed(found)
                for draw in draws:
                    draw(console.shown(found, dialect))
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
    _detect(*split_model(words), lambda dialect: (dialect.detect_thresh, 0.45), **flags)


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

    _detect(
        *split_model(words), lambda dialect: (dialect.test_thresh, 0.45), **options.names_from(read_data(data), flags)
    )


@options.command("yolo test cfg/yolov1-tiny.cfg yolov1-tiny.weights dog.jpg")
@click.argument("words", nargs=-1, required=True, metavar="CFG WEIGHTS [SOURCE]...")
@click.option("--data", default="cfg/voc.data", show_default=True, help="What Darknet has compiled in.")
@detect_options
def yolo_test(words: tuple[str, ...], data: str, **flags: Any) -> None:
    """Find objects with YOLOv1's thresholds."""
    from darknet_py.formats.data import read_data

    _detect(*split_model(words), lambda _: (0.2, 0.4), **options.names_from(read_data(data), flags))
