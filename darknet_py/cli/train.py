"""`detector train`, `classifier train` and `yolo train`."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import click

from darknet_py._utils.files import discard_output
from darknet_py.cli import options, serve
from darknet_py.notices import notice

training_options = options.together(
    click.option("-clear", is_flag=True, help="Start the schedule again, whatever the weights have seen."),
    click.option(
        "-map", "-topk", "score", is_flag=True, help="Score the validation set as it goes, and keep the best."
    ),
    click.option(
        "-mAP_epochs", "score_epochs", type=click.IntRange(1), default=4, show_default=True, help="How often."
    ),
    click.option(
        "-iou_thresh", type=options.SHARE, default=0.5, show_default=True, help="The overlap that -map asks for."
    ),
    click.option("-thresh", type=options.SHARE, default=0.25, show_default=True, help="For -map's TP, FP and F1."),
    click.option("-gpus", metavar="0,1,...", help="Train on these GPUs together."),
    click.option("-show_imgs", is_flag=True, expose_value=False, help="Accepted: the first batch is always saved."),
    options.dont_show_option,
    click.option(
        "--precision",
        type=click.Choice(["fp32", "bf16", "fp16"]),
        help="fp16 suits GPUs without bf16, such as the T4. [default: bf16 where the hardware has it]",
    ),
    click.option("--workers", type=click.IntRange(0), help="Loader processes [default: by the device and the cores]."),
    serve.stream_port_option("-mjpeg_port", "Serve the chart on this port."),
    serve.listen_options,
    options.seed_option,
    options.names_option,
    options.device_options,
    options.network_options,
)
files = options.together(click.argument("cfg"), click.argument("weights", required=False))


def _train(
    data: Any,
    gpus: str | None,
    device: str | None,
    mjpeg_port: int | None,
    host: str,
    api_key: str | None,
    **settings: Any,
) -> None:
    from darknet_py.training import Interrupted, train

    try:
        with _serving_chart(data, settings["cfg"], mjpeg_port, host, api_key):
            train(data, device=gpus or device, **settings)
    except Interrupted as stop:
        notice(str(stop), "interrupted")
        sys.exit(128 + stop.number)
    finally:
        _flush_output()


def _serving_chart(
    data: Any, cfg: str, port: int | None, host: str, api_key: str | None
) -> AbstractContextManager[None]:
    is_main = os.environ.get("RANK", "0") == "0"  # torchrun starts this command once for each device
    if not port or not is_main:
        return nullcontext()
    from darknet_py.formats.data import Data, read_data
    from darknet_py.official import cfg_file
    from darknet_py.serving.streams import chart
    from darknet_py.training.backup import chart_path

    described = data if isinstance(data, Data) else read_data(data)
    return chart(chart_path(described, cfg_file(cfg)), port, host, api_key)


def _flush_output() -> None:
    """If the log's reader has gone, drop what is left. Python would otherwise fail on it again as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        discard_output(sys.stdout)


@options.command(
    "detector train cfg/voc.data cfg/yolov2-voc.cfg darknet19_448.conv.23 -map",
    "detector train obj.data obj.cfg backup/obj.backup",
    "detector train obj.data obj.cfg yolov2-tiny -gpus 0,1 --set net.max_batches=2000",
)
@click.argument("data")
@files
@training_options
@options.fit_options
def detector_train(**arguments: Any) -> None:
    """Train a detector: from nothing, a backbone, another model or a checkpoint."""
    _train(**arguments)


@options.command("classifier train flowers.data cfg/darknet19.cfg -topk")
@click.argument("data")
@files
@training_options
def classifier_train(**arguments: Any) -> None:
    """Train a classifier: from nothing, a backbone, another model or a checkpoint."""
    _train(**arguments)


@options.command("yolo train cfg/yolov1.cfg extraction.conv")
@files
@click.option("--data", default="cfg/voc.data", show_default=True, help="What Darknet has compiled in.")
@training_options
def yolo_train(data: str, **arguments: Any) -> None:
    """Train YOLOv1, with a numbered checkpoint every 1000 iterations."""
    from dataclasses import replace

    from darknet_py.formats.data import read_data

    described = read_data(data)
    _train(replace(described, saveweights=described.saveweights or 1000), **arguments)
