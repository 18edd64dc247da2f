"""`serve`, and the flags with which `demo` and training serve their streams."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from darknet_py.cli import options
from darknet_py.cli.detect import DEFAULT_NMS, selecting_options, split_model

PORT = click.IntRange(0, 65535)
DEFAULT_THRESH = 0.4
MILLION = 1_000_000

listen_options = options.together(
    click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 lets other machines connect."),
    click.option(
        "--api-key", envvar="DARKNET_PY_API_KEY", show_envvar=True, metavar="KEY", help="Ask clients for this key."
    ),
)


def stream_port_option(flag: str, help: str) -> options.Decorator:
    """One of AlexeyAB's port flags. As in his Darknet, 0 or less turns it off, which gives None."""

    def port_or_none(ctx: click.Context, param: click.Parameter, port: int) -> int | None:
        return port if port > 0 else None

    return click.option(flag, type=int, default=-1, callback=port_or_none, metavar="PORT", help=help)


@options.command(
    "serve yolov4-tiny",
    "serve obj.cfg obj.weights --names obj.names --host 0.0.0.0 --api-key SECRET",
)
@click.argument("words", nargs=-1, required=True, metavar="(CFG WEIGHTS | MODEL)")
@click.option("--port", type=PORT, default=5000, show_default=True, help="0 picks a free one.")
@listen_options
@click.option("-thresh", type=options.SHARE, help=f"If min_confidence is not sent [default: {DEFAULT_THRESH}].")
@click.option("--nms", type=options.SHARE, help=f"Suppress overlaps above this [default: {DEFAULT_NMS}].")
@selecting_options
@click.option("--max-detections", type=click.IntRange(1), metavar="N", help="Report only an image's N best.")
@click.option("--max-megabytes", type=click.IntRange(1), default=20, show_default=True, help="Of one request.")
@click.option("--max-megapixels", type=click.IntRange(1, 175), default=64, show_default=True, help="Of one image.")
@click.option("--max-queue", type=click.IntRange(1), default=64, show_default=True, help="Requests held at once.")
@options.model_options
def serve(
    words: tuple[str, ...],
    port: int,
    host: str,
    api_key: str | None,
    thresh: float | None,
    nms: float | None,
    classes: list[str] | None,
    agnostic: bool,
    tile: bool | int,
    max_detections: int | None,
    max_megabytes: int,
    max_megapixels: int,
    max_queue: int,
    **model: Any,
) -> None:
    """Detect over HTTP, with DeepStack's API and a page for photos. Ctrl-C ends it."""
    from darknet_py.inference.detector import Detector
    from darknet_py.serving import Limits, create_app, listening

    cfg, weights, extra = split_model(words)
    if extra:
        raise click.UsageError(f"serve takes only a model, not '{extra[0]}'. Its clients send the images.")
    detector = Detector(cfg, weights, **model)
    thresh, nms = detector.thresholds(thresh, nms, usual=(DEFAULT_THRESH, DEFAULT_NMS))
    app = create_app(
        detector,
        api_key=api_key,
        thresh=thresh,
        max_detections=max_detections,
        limits=Limits(max_megabytes * MILLION, max_megapixels * MILLION, max_queue),
        settings={"nms": nms, "classes": classes, "agnostic": agnostic, "tile": tile},
    )
    with _until_interrupted(), listening(app, port, host) as address:
        click.echo(f"Open {address} in a browser, or post images to {address}/v1/vision/detection")
        while True:
            time.sleep(3600)


@contextmanager
def _until_interrupted() -> Iterator[None]:
    """Ctrl-C ends the block quietly, and so does SIGTERM, which Docker and systemd send."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, before)
