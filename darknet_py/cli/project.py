"""new and check."""

import sys
from typing import Any

import click

from darknet_py.cli.data import import_options, split_options
from darknet_py.cli.detect import drawing_options
from darknet_py.cli.options import command, network_options, seed_option, tile_option
from darknet_py.notices import counted


@command("new BCCD", "new BCCD --minutes 2", "new photos --from my.cfg --out cells --set net.max_batches=500")
@click.argument("dataset")
@click.option("--from", "model", help="An official detector's name or a cfg [default: yolov4-tiny].")
@click.option("--out", metavar="FOLDER", help="Where the project goes [default: DATASET-MODEL, here].")
@click.option("--weights", metavar="FILE", help="To start from [default: the official ones, or those beside the cfg].")
@click.option("--scratch", is_flag=True, help="Start from random weights, which needs no download.")
@click.option(
    "--recipe",
    type=click.Choice(["fast", "darknet"]),
    help="How to train. darknet writes only what Darknet itself can follow [default: fast].",
)
@click.option("--minutes", type=float, help="Train for about this long on this machine [default: by the data].")
@tile_option
@import_options
@network_options
@seed_option
def new(valid_share: float | None, seed: int | None, **options: Any) -> None:
    """Make a project from annotated images, or refresh one, and print the commands that train it.

    DATASET is a folder, a zip or one annotation file, with Darknet or YOLO labels, VOC XML, COCO json, LabelMe json or
    CVAT XML. It is only read.
    """
    from darknet_py.datasets.project import new_project

    project = new_project(seed=seed or 0, **split_options(valid_share), **options)
    classes = counted(project.classes, "class")
    schedule = f"{counted(project.iterations, 'iteration')} of {counted(project.batch, 'image')}"
    click.echo(
        f"{project.data} and {project.cfg} are ready: {classes}, "
        f"{schedule}, from {project.weights or 'random weights'}."
    )
    click.echo(f"Training will take about {_duration(project.expected_seconds())} on this machine.")
    for purpose, line in project.commands.items():
        click.echo(f"\nTo {purpose}:\n  {line}")


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(round(seconds, -1), 10):.0f} seconds"
    if seconds < 100 * 60:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:,.1f} hours"


@command("check obj.data obj.cfg", "check obj.data obj.cfg start.weights --draw labelled")
@click.argument("data")
@click.argument("cfg")
@click.argument("weights", required=False)
@click.option("--draw", metavar="FOLDER", help="Save each image there, with its labels on it.")
@drawing_options
@click.option("--all", "everything", is_flag=True, help="List every problem, not five of each kind.")
@network_options
def check(everything: bool, **options: Any) -> None:
    """Find the problems of a dataset, its cfg and its weights. Only errors make the exit status 1."""
    from darknet_py.datasets.check import check as find_problems

    findings = find_problems(**options)
    click.echo(findings.text(None) if everything else findings)
    if findings.errors:
        sys.exit(1)
