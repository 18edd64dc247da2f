"""export"""

from typing import Any

import click

from darknet_py.cli.options import SHARE, command, fit_options, names_option, network_options


@command(
    "export yolov2.cfg yolov2.weights yolov2.onnx --names coco.names",
    "export yolov4-tiny model.onnx --pipeline -thresh 0.4",
    "export my.cfg my.weights small.tflite --precision int8 --images photos/",
    "export my.cfg my.weights model.param --precision fp16",
)
@click.argument("cfg")
@click.argument("paths", nargs=-1, metavar="[WEIGHTS] OUT")
@click.option("--raw", is_flag=True, help="Give what each head receives, not decoded boxes and scores.")
@click.option("--dynamic", is_flag=True, help="Let the height and width vary, as the batch does.")
@click.option("--pipeline", is_flag=True, help="From one 8-bit BGR image of any size to final boxes, NMS included.")
@click.option("-thresh", "--thresh", type=SHARE, help="The pipeline's score threshold [default: the dialect's].")
@click.option("--nms", type=SHARE, help="The pipeline's NMS threshold; 0 keeps every box [default: 0.45].")
@click.option("--precision", type=click.Choice(["fp32", "fp16", "int8"]), default="fp32", show_default=True)
@click.option("--images", "--calibration", "images", metavar="SOURCE", help="Typical images, for int8 and the check.")
@click.option("--opset", type=int, metavar="N", help="ONNX's operator set, from 11 up [default: 18].")
@names_option
@fit_options
@network_options
def export(cfg: str, paths: tuple[str, ...], **options: Any) -> None:
    """Write a network as ONNX, LiteRT or ncnn, checked against PyTorch.

    CFG is a cfg file, or an official model's name, which needs no WEIGHTS. OUT ends in .onnx, .tflite (LiteRT) or
    .param (ncnn, whose .bin goes beside it). --dynamic, --pipeline and --opset are for ONNX.
    """
    if len(paths) not in (1, 2):
        raise click.UsageError("Give CFG WEIGHTS OUT, or an official model's name and OUT.")
    from darknet_py.export import export as write

    click.echo(write(cfg, paths[0] if len(paths) == 2 else None, paths[-1], **options))
