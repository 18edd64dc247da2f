"""`detector demo`."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any

import click

from darknet_py.cli import detect, options, serve
from darknet_py.cli.running import running
from darknet_py.errors import DarknetError

if TYPE_CHECKING:
    import numpy as np

    from darknet_py.inference.results import Detections
    from darknet_py.inference.sources import Source

DARKNETS_AVERAGE = 3  # frames


@options.command(
    "detector demo cfg/coco.data cfg/yolov2-tiny.cfg yolov2-tiny.weights -c 0",
    "detector demo obj.data obj.cfg obj.weights street.mp4 -dont_show -out_filename result.mp4",
    "detector demo obj.data obj.cfg obj.weights rtsp://camera.local/stream --track --csv seen.csv",
)
@click.argument("data")
@click.argument("words", nargs=-1, required=True, metavar="(CFG WEIGHTS | MODEL) [VIDEO]")
@click.option("-c", "camera", type=click.IntRange(0), default=0, show_default=True, help="The camera, without a VIDEO.")
@click.option("-w", "width", type=click.IntRange(0), default=0, help="The width to ask that camera for.")
@click.option("-h", "height", type=click.IntRange(0), default=0, help="The height to ask it for.")
@click.option("-fps", type=click.FloatRange(0), default=0, help="The frames a second to ask it for.")
@click.option("-out_filename", metavar="FILE", callback=options.output, help="Write the drawn video.")
@click.option("-out", metavar="FILE", callback=options.output, help="Write the detections to a .json or .csv file.")
@click.option("-json_file_output", metavar="FILE", callback=options.output, help="Write them as JSON, under any name.")
@detect.csv_option
@click.option(
    "-prefix", metavar="PATH", callback=options.output, help="Save each drawn frame as PATH_00000000.jpg and so on."
)
@click.option(
    "-avgframes", "-avg", type=click.IntRange(1, 100), help="Frames to average [default: 3, or 1 to tile or track]."
)
@click.option("-time_limit_sec", type=click.FloatRange(0, 1e6), default=0, help="Stop after this long.")
@click.option("-benchmark", is_flag=True, help="Time the model on the first frame, again and again, until stopped.")
@click.option("-dont_show", is_flag=True, help="Open no window.")
@click.option("-fullscreen", is_flag=True, help="Let the window fill the screen.")
@click.option("-dontdraw_bbox", is_flag=True, help="Show and record the frames without boxes.")
@serve.stream_port_option("-mjpeg_port", "Serve the drawn video on this port.")
@serve.stream_port_option("-json_port", "Serve the detections on this port.")
@serve.listen_options
@detect.drawing_options
@detect.finding_options
@options.model_options
def detector_demo(
    data: str,
    words: tuple[str, ...],
    camera: int,
    width: int,
    height: int,
    fps: float,
    out_filename: str | None,
    out: str | None,
    json_file_output: str | None,
    table: str | None,
    prefix: str | None,
    avgframes: int | None,
    time_limit_sec: float,
    benchmark: bool,
    dont_show: bool,
    fullscreen: bool,
    dontdraw_bbox: bool,
    mjpeg_port: int | None,
    json_port: int | None,
    host: str,
    api_key: str | None,
    thresh: float | None,
    nms: float | None,
    ext_output: bool,
    **flags: Any,
) -> None:
    """Detect in a video or from a camera, in a window if there is a display. Esc, q or Ctrl-C ends it."""
    from darknet_py.cli.outputs import Output, frames_under, is_table, open_outputs, table_outputs
    from darknet_py.formats.data import read_data
    from darknet_py.inference import console, window, writers
    from darknet_py.inference.detector import Detector
    from darknet_py.inference.video.device import Camera

    if out and not is_table(out):
        raise DarknetError(f"{out}: end -out in .json or .csv. For the video, use -out_filename.")
    cfg, weights, sources = detect.split_model(words)
    keywords = detect.take_stream_flags(flags)
    draw = detect.take_drawing_flags(flags)
    if dontdraw_bbox:
        draw = _without_boxes
    # Tiles cannot be averaged, and a mean of three frames smears what a tracker is to follow.
    averages = not (keywords["tile"] or keywords["track"] or keywords["line"])
    detector = Detector(cfg, weights, **options.names_from(read_data(data), flags))
    dialect = detector.dialect
    thresh, nms = detector.thresholds(thresh, nms, usual=(dialect.test_thresh, dialect.demo_nms))

    with running() as run:
        count = run.add_output(detect.to_counts())  # opened first, so that it has the last word
        outputs = table_outputs(out, json_file_output, table)
        if out_filename:
            outputs.append(Output(partial(writers.to_video, draw=draw), out_filename))
        feeds, inputs = open_outputs(run, outputs, sources, frames_under(prefix) if prefix else [])
        if prefix:
            feeds.append(run.add_output(writers.to_frames(prefix, draw=draw, on_error=run.report)))
        if mjpeg_port or json_port:
            from darknet_py.serving import streams  # which needs an extra

            if mjpeg_port:
                feeds.append(run.add_output(streams.to_mjpeg(mjpeg_port, host, api_key, draw)))
            if json_port:
                feeds.append(run.add_output(streams.to_json(json_port, host, api_key)))
        feeds.append(count)
        if not (dont_show or prefix or benchmark) and window.has_display():
            feeds.append(run.add_output(window.to_window(draw=draw, fullscreen=fullscreen)))
        inputs = inputs or [Camera(camera, width, height, fps)]
        if benchmark:
            inputs = [_first_frame_for_ever(inputs)]
            run.expect_stop()
        if time_limit_sec:
            run.stop_after(time_limit_sec)

        stream = partial(
            detector.stream,
            thresh=thresh,
            nms=nms,
            by_objectness=dialect.demo_nms_by_objectness,
            average=avgframes or (DARKNETS_AVERAGE if averages else 1),
            on_error=run.report,
            **keywords,
        )
        start = time.perf_counter()
        for number, (found, _) in enumerate(run.results(stream, inputs), 1):
            shown = found.shown()
            for feed in feeds:
                feed(shown)
            rate = number / (time.perf_counter() - start)
            lines = console.detection_lines(shown, dialect, ext_output)
            run.echo("\n".join([f"\nFPS:{rate:.1f}", "Objects:\n", *lines]))


def _without_boxes(found: "Detections") -> "np.ndarray":
    return found.image


def _first_frame_for_ever(sources: Sequence["Source"]) -> Iterator["np.ndarray"]:
    """So that a benchmark leaves out the time that reading takes."""
    from darknet_py.images.io import as_image
    from darknet_py.inference.sources import items

    content = next(items(sources)).content
    if isinstance(content, DarknetError):
        raise content
    yield from repeat(as_image(content))
