"""`detector demo`."""

import time
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import click

from darknet_py.cli import options
from darknet_py.cli.detect import split_model, threshold_options, timed


@options.command(
    "detector demo cfg/coco.data cfg/yolov2-tiny.cfg yolov2-tiny.weights -c 0",
    "detector demo obj.data obj.cfg obj.weights street.mp4 -dont_show -out_filename result.mp4",
)
@click.argument("data")
@click.argument("words", nargs=-1, required=True, metavar="CFG WEIGHTS [VIDEO]")
@click.option("-c", "camera", type=click.IntRange(0), default=0, show_default=True, help="The camera, without a VIDEO.")
@click.option("-out_filename", metavar="FILE", callback=options.output, help="Write the drawn video.")
@click.option(
    "-prefix", metavar="PATH", callback=options.output, help="Save each drawn frame as PATH_00000000.jpg and so on."
)
@click.option(
    "-avgframes", "-avg", type=click.IntRange(1, 100), default=3, show_default=True, help="Frames to average."
)
@click.option("-time_limit_sec", type=click.FloatRange(0), default=0, help="Stop after this long.")
@click.option("-dont_show", is_flag=True, help="Open no window.")
@threshold_options
@options.model_options
def detector_demo(
    data: str,
    words: tuple[str, ...],
    camera: int,
    out_filename: str | None,
    prefix: str | None,
    avgframes: int,
    time_limit_sec: float,
    dont_show: bool,
    thresh: float | None,
    nms: float | None,
    hier: float,
    ext_output: bool,
    **model: Any,
) -> None:
    """Detect in a video or from a camera, in a window if there is a display. Esc, q or Ctrl-C ends it."""
    from darknet_py.formats.data import read_data
    from darknet_py.inference import console, window, writers
    from darknet_py.inference.detector import Detector

    cfg, weights, sources = split_model(words)
    detector = Detector(cfg, weights, **options.names_from(read_data(data), model))
    dialect = detector.dialect
    stream = partial(
        detector.stream,
        thresh=thresh,
        nms=dialect.demo_nms if nms is None else nms,
        hier=hier,
        by_objectness=dialect.demo_nms_by_objectness,
        average=avgframes,
    )
    start = time.perf_counter()

    with ExitStack() as stack, suppress(KeyboardInterrupt, BrokenPipeError):
        feeds = [stack.enter_context(writers.to_video(out_filename))] if out_filename else []
        if not dont_show and not prefix and window.has_display():
            feeds.append(stack.enter_context(window.to_window()))
        for number, (found, _) in enumerate(timed(stream, sources or [str(camera)])):
            shown = found.shown()
            rate = (number + 1) / (time.perf_counter() - start)
            lines = console.detection_lines(shown, dialect, ext_output)
            click.echo("\n".join([f"\nFPS:{rate:.1f}", "Objects:\n", *lines]))
            for feed in feeds:
                feed(shown)
            if prefix:
                shown.draw(f"{prefix}_{number:08d}.jpg")
            if 0 < time_limit_sec < time.perf_counter() - start:
                break
