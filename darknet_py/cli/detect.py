"""`detect`, `detector test` and `yolo test`, and the flags that `detector demo` shares with them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darknet_py.cli import options
from darknet_py.cli.running import running
from darknet_py.notices import log

if TYPE_CHECKING:
    from darknet_py.dialect import Dialect
    from darknet_py.inference.writers.base import Draw, Feed

DEFAULT_NMS = 0.45
STREAM_FLAGS = ("hier", "classes", "agnostic", "tile", "track", "line")  # which `Detector.stream` takes as they are


def _class_list(ctx: click.Context, param: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def _line(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        x1, y1, x2, y2 = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter(f"write the two ends in pixels, as in 0,240,640,240, not '{text}'.") from None
    return x1, y1, x2, y2


selecting_options = options.together(
    click.option("--classes", metavar="NAME,...", callback=_class_list, help="Keep only these classes."),
    click.option("--agnostic", is_flag=True, help="Let a box suppress those of other classes too."),
    options.tile_option,
)
finding_options = options.together(
    click.option("-thresh", type=options.SHARE, help="Keep scores above this [default: the dialect's]."),
    click.option("-hier", type=options.SHARE, default=0.5, show_default=True, help="Where a WordTree's descent stops."),
    click.option("--nms", type=options.SHARE, help="Suppress overlaps above this; 0 for no NMS [default: Darknet's]."),
    selecting_options,
    click.option("--track", is_flag=True, help="Give each object of a video an id."),
    click.option("--line", metavar="X1,Y1,X2,Y2", callback=_line, help="Track, and count what crosses this line."),
    click.option("-ext_output", is_flag=True, help="Print each box too."),
)
csv_option = click.option(
    "--csv", "table", metavar="FILE", callback=options.output, help="Write a table of the detections."
)
drawing_options = options.together(
    click.option("--line-width", type=click.IntRange(1, 100), help="Of the boxes, in pixels [default: by their size]."),
    click.option(
        "--labels",
        type=click.Choice(["auto", "all", "none"]),
        default="auto",
        show_default=True,
        help="Which boxes get a caption. auto leaves out those that would hide something.",
    ),
)
detect_options = options.together(
    finding_options,
    click.option(
        "-out",
        metavar="PATH",
        callback=options.output,
        help="A .json or .csv file, or else the picture or video (a folder for several).",
    ),
    csv_option,
    click.option("--crops", metavar="FOLDER", callback=options.output, help="Save a picture of each detection."),
    click.option("--pictures/--no-pictures", default=True, help="Draw each image [default: yes]."),
    drawing_options,
    click.option("-save_labels", is_flag=True, help="Write labels for the images that have none."),
    options.dont_show_option,
    options.model_options,
)


def split_model(words: Sequence[str]) -> tuple[str, str | None, Sequence[str]]:
    """CFG, WEIGHTS and the sources, where an official model's name or an exported file needs no WEIGHTS."""
    from darknet_py.formats.exported import is_exported
    from darknet_py.official import model_name

    cfg, *rest = words
    stands_alone = is_exported(cfg) or model_name(cfg)
    if not rest or (stands_alone and Path(rest[0]).suffix not in (".weights", ".backup", ".bin")):
        return cfg, None, rest
    return cfg, rest[0], rest[1:]


def take_stream_flags(flags: dict[str, Any]) -> dict[str, Any]:
    """Remove from `flags` the keywords of `Detector.stream`, and return them."""
    return {name: flags.pop(name) for name in STREAM_FLAGS}


def take_drawing_flags(flags: dict[str, Any]) -> "Draw":
    """Remove the `drawing_options` from `flags`, and return a function that draws by them."""
    from darknet_py.inference.results import Detections

    return partial(Detections.draw, line_width=flags.pop("line_width"), labels=flags.pop("labels"))


@contextmanager
def to_counts() -> Iterator["Feed"]:
    """A writer that logs the count of each class. Standard output is left to Darknet's lines, which scripts parse."""
    from darknet_py.inference.tally import Tally

    tally = Tally()

    def tell(lines: list[str]) -> None:
        for line in lines:
            log.info(line)

    yield lambda found: tell(tally.add(found))
    tell(tally.finish())


def _detect(
    cfg: str,
    weights: str | None,
    sources: Sequence[str],
    default_thresh: Callable[["Dialect"], float],
    default_nms: float = DEFAULT_NMS,
    *,
    thresh: float | None,
    nms: float | None,
    ext_output: bool,
    out: str | None,
    table: str | None,
    crops: str | None,
    pictures: bool,
    save_labels: bool,
    **flags: Any,
) -> None:
    from darknet_py.cli.outputs import Output, is_table, open_outputs, picture_outputs, table_outputs
    from darknet_py.inference import console, writers
    from darknet_py.inference.detector import Detector
    from darknet_py.inference.writers.earlier import DEFAULT_FOLDER

    keywords = take_stream_flags(flags)
    draw = take_drawing_flags(flags)
    detector = Detector(cfg, weights, **flags)
    dialect = detector.dialect
    thresh, nms = detector.thresholds(thresh, nms, usual=(default_thresh(dialect), default_nms))

    with running() as run:
        count = run.add_output(to_counts())  # opened first, so that it has the last word
        outputs = table_outputs(out, None, table)
        if crops:
            outputs.append(Output(partial(writers.to_crops, on_error=run.report), crops))
        if pictures:
            picture_path = out if out and not is_table(out) else DEFAULT_FOLDER
            outputs += picture_outputs(sources, picture_path, draw, run.report)
        feeds, inputs = open_outputs(run, outputs, sources)
        feed_labels = run.add_output(writers.to_labels(on_error=run.report)) if save_labels else None

        stream = partial(detector.stream, thresh=thresh, nms=nms, on_error=run.report, **keywords)
        for found, seconds in run.results(stream, inputs):
            shown = found.shown()
            if feed_labels:
                feed_labels(found)  # a hidden class is still an object to learn
            for feed in (*feeds, count):
                feed(shown)
            lines = console.detection_lines(shown, dialect, ext_output)
            run.echo("\n".join([console.timing_line(found.source, seconds, dialect), *lines]))


@options.command(
    "detect yolov2-tiny photo.jpg",
    "detect yolov2.cfg yolov2.weights photos/ --names coco.names -out result.json",
    "detect obj.cfg obj.weights 'frames/*.png' -thresh 0.4 --csv boxes.csv --no-pictures",
    "detect model.tflite photos/",
    "detect yolov4-tiny street.mp4 --classes car,bus --line 0,400,1280,400",
)
@click.argument("words", nargs=-1, required=True, metavar="(CFG WEIGHTS | MODEL) [SOURCE]...")
@detect_options
def detect(words: tuple[str, ...], **flags: Any) -> None:
    """Find objects in images, folders, globs, lists, videos or cameras."""
    _detect(*split_model(words), lambda dialect: dialect.detect_thresh, **flags)


@options.command(
    "detector test cfg/coco.data cfg/yolov2.cfg yolov2.weights dog.jpg",
    "detector test obj.data obj.cfg obj.weights -ext_output -dont_show -out result.json < list.txt",
)
@click.argument("data")
@click.argument("words", nargs=-1, required=True, metavar="(CFG WEIGHTS | MODEL) [SOURCE]...")
@detect_options
def detector_test(data: str, words: tuple[str, ...], **flags: Any) -> None:
    """Find objects, with the names of a .data file."""
    from darknet_py.formats.data import read_data

    flags = options.names_from(read_data(data), flags)
    _detect(*split_model(words), lambda dialect: dialect.test_thresh, **flags)


@options.command("yolo test cfg/yolov1-tiny.cfg yolov1-tiny.weights dog.jpg")
@click.argument("words", nargs=-1, required=True, metavar="(CFG WEIGHTS | MODEL) [SOURCE]...")
@click.option("--data", default="cfg/voc.data", show_default=True, help="What Darknet has compiled in.")
@detect_options
def yolo_test(words: tuple[str, ...], data: str, **flags: Any) -> None:
    """Find objects with YOLOv1's thresholds."""
    from darknet_py.formats.data import read_data

    flags = options.names_from(read_data(data), flags)
    _detect(*split_model(words), default_thresh=lambda _: 0.2, default_nms=0.4, **flags)
