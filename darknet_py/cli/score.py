"""`detector map`, `detector valid`, `detector recall`, `classifier valid` and `yolo valid`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from darknet_py.cli.options import SHARE, command, dont_show_option, model_options, names_from, tile_option, together
from darknet_py.notices import log, notice

if TYPE_CHECKING:
    from darknet_py import Detector
    from darknet_py.formats.data import Data

model_arguments = together(click.argument("cfg"), click.argument("weights", required=False))
data_arguments = together(click.argument("data"), model_arguments)
common_options = together(model_options, dont_show_option)
hier_option = click.option("-hier", type=SHARE, default=0.5, show_default=True, help="Stops the walk down a WordTree.")
out_option = click.option("-out", metavar="STEM", help="Start the files' names with this.")


def _load(data: str, cfg: str, weights: str | None, model: dict[str, Any]) -> tuple["Detector", "Data"]:
    """The detector, with the names of the .data file, and that file."""
    from darknet_py import Detector
    from darknet_py.formats.data import read_data

    options = read_data(data)
    options.lists("valid")  # say that the list is missing before a model is loaded
    return Detector(cfg, weights, **names_from(options, model)), options


def _log_written(files: list[Path]) -> None:
    named = " and ".join(map(str, files)) if len(files) <= 2 else f"{files[0]} and {len(files) - 1:,} more"
    log.info(f"Wrote {named}.")


def _sizes(ctx: click.Context, param: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    try:
        return [int(size) for size in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"write whole numbers with commas, as in 288,416,544, not '{text}'.") from None


@command(
    "detector map obj.data obj.cfg obj.weights --report report",
    "detector map obj.data model.tflite",
    "detector map cfg/voc.data yolov2-voc --sizes 288,352,416,480,544",
    "detector map cfg/voc.data yolov2-voc -points 11 --charts results",
    "detector map cfg/coco.data yolov2 --coco --annotations instances_val2017.json",
)
@data_arguments
@click.option("-thresh", type=SHARE, default=0.25, show_default=True, help="Confidence for TP, FP and F1; not for AP.")
@click.option("-iou_thresh", type=SHARE, default=0.5, show_default=True, help="The overlap that makes a match.")
@click.option("-points", default=0, show_default=True, help="Recall points: 0 for all, 11 for VOC 2007.")
@click.option("--report", metavar="FOLDER", help="Write a page there that shows what the detector gets wrong.")
@click.option("--sizes", metavar="288,416,...", callback=_sizes, help="Add mAP and speed at these input sizes.")
@click.option("--charts", metavar="FOLDER", help="Draw precision-recall curves and a confusion matrix there.")
@click.option("--coco", is_flag=True, help="Give COCO's AP@[.5:.95] and its other figures instead.")
@click.option("--annotations", metavar="FILE", help="--coco, against this COCO json and not the labels.")
@hier_option
@tile_option
@common_options
def detector_map(
    data: str,
    cfg: str,
    weights: str | None,
    thresh: float,
    iou_thresh: float,
    points: int,
    report: str | None,
    sizes: list[int] | None,
    charts: str | None,
    coco: bool,
    annotations: str | None,
    hier: float,
    tile: bool | int,
    **model: Any,
) -> None:
    """Score a detector by mean average precision."""
    from darknet_py.evaluation import evaluate, evaluate_coco

    if coco or annotations:
        _refuse_flags_of_darknets_scoring()
        detector, options = _load(data, cfg, weights, model)
        click.echo(evaluate_coco(detector, options, annotations, hier=hier, tile=tile))
        return

    detector, options = _load(data, cfg, weights, model)
    result = evaluate(
        detector,
        options,
        iou_thresh=iou_thresh,
        thresh=thresh,
        points=points,
        hier=hier,
        tile=tile,
        report=report,
        sizes=sizes,
    )
    click.echo(result)
    click.echo(f"\n{result.f1_curves}", err=True)  # standard output holds Darknet's lines alone, for scripts
    if result.sizes:
        click.echo(f"\n{result.sizes}")
    has_truths = result.truths > 0
    if not has_truths.all():
        message = (
            f"{(~has_truths).sum():,} of {len(result.names):,} classes have no truths and count as 0, as in Darknet. "
            f"The mean of the others is {result.ap[has_truths].mean():.2%}."
        )
        notice(message, "class-without-truths")
    if charts:
        from darknet_py.evaluation.charts import save_charts

        _log_written(save_charts(result, charts))
    if result.report:
        log.info(f"Wrote {result.report}. Open it in a browser.")


def _refuse_flags_of_darknets_scoring() -> None:
    context = click.get_current_context()
    for flag in ("-thresh", "-iou_thresh", "-points", "--report", "--sizes", "--charts"):
        if context.get_parameter_source(flag.lstrip("-")) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{flag} belongs to Darknet's scoring, not COCO's. Run the two one by one.")


@command("detector valid cfg/voc.data yolov2-voc", "detector valid coco.data yolov2.cfg yolov2.weights -out val2017")
@data_arguments
@out_option
@click.option("--annotations", metavar="FILE", help="Write COCO's format, with the ids of this COCO json.")
@hier_option
@tile_option
@common_options
def detector_valid(
    data: str,
    cfg: str,
    weights: str | None,
    out: str | None,
    annotations: str | None,
    hier: float,
    tile: bool | int,
    **model: Any,
) -> None:
    """Write result files for VOC, COCO or ImageNet."""
    from darknet_py.evaluation import write_results

    detector, options = _load(data, cfg, weights, model)
    files = write_results(detector, options, out, annotations=annotations, hier=hier, tile=tile)
    _log_written(files)


@command("detector recall cfg/voc.data cfg/yolov2-voc.cfg yolov2-voc.weights")
@data_arguments
@common_options
def detector_recall(data: str, cfg: str, weights: str | None, **model: Any) -> None:
    """Count the objects that any box covers, whatever its class."""
    from darknet_py.evaluation import evaluate_recall

    detector, options = _load(data, cfg, weights, model)
    result = evaluate_recall(detector, options)
    click.echo("\n".join(result.lines()), err=True)  # as Darknet does


@command("yolo valid cfg/yolov1.cfg yolov1.weights", "yolo valid obj.cfg obj.weights --data obj.data")
@model_arguments
@click.option("--data", default="cfg/voc.data", show_default=True, metavar="FILE", help="Names the images and classes.")
@out_option
@common_options
def yolo_valid(cfg: str, weights: str | None, data: str, out: str | None, **model: Any) -> None:
    """Write VOC's result files, with YOLOv1's thresholds."""
    from darknet_py.evaluation import write_results

    detector, options = _load(data, cfg, weights, model)
    files = write_results(detector, options, out, yolo=True)
    _log_written(files)


@command("classifier valid pets.data pets.cfg pets.weights", "classifier valid imagenet.data darknet19 -t 5")
@data_arguments
@click.option("-t", "--top", type=click.IntRange(0), help="The k of top-k [default: the .data file's top].")
@click.option("-topk", is_flag=True, expose_value=False, help="Accepted: top-k is always given.")
@common_options
def classifier_valid(data: str, cfg: str, weights: str | None, top: int | None, **model: Any) -> None:
    """Score a classifier by top-1 and top-k accuracy."""
    from darknet_py import Classifier
    from darknet_py.evaluation import evaluate_classifier
    from darknet_py.formats.data import read_data

    options = read_data(data)
    classifier = Classifier(cfg, weights, **names_from(options, model))
    result = evaluate_classifier(classifier, options, top)
    if result.fit != classifier.fit:
        log.info(f"Scored with fit {result.fit}, as {classifier.dialect.name}'s classifier valid.")
    click.echo("\n".join(result.lines()))
