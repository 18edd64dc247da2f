"""Commands that prepare data: import, pack, VOC, anchors and WordTrees."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from darknet_py.cli.options import SHARE, command, dont_show_option, fit_options, network_options, seed_option

FORMATS = ["yaml", "coco", "cvat", "voc", "labelme", "darknet"]  # `importing.Format`, without its slow import
Function = TypeVar("Function", bound=Callable[..., None])


def import_options(function: Function) -> Function:
    """The flags that `data import` and `new` share."""
    options = [
        click.option("--names", metavar="FILE", help="The classes to keep, one a line, in order [default: all]."),
        click.option("--images", metavar="FOLDER", help="Where the images are [default: where the annotations say]."),
        click.option("--format", type=click.Choice(FORMATS), help="The annotations to take, if there are several."),
        click.option("--valid-share", type=SHARE, help="Draw this share to validate on [default: its split, or 0.2]."),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def split_options(valid_share: float | None) -> dict[str, Any]:
    """A share that is given on the command line overrules the dataset's own split."""
    return {} if valid_share is None else {"valid_share": valid_share, "resplit": True}


@command("data import BCCD data/bccd", "data import coco/annotations/instances_val2017.json data/coco --valid-share 1")
@click.argument("source")
@click.argument("out", required=False)
@click.option("--out", "out_flag", metavar="FOLDER", help="The same as OUT.")
@import_options
@seed_option
def data_import(
    source: str, out: str | None, out_flag: str | None, valid_share: float | None, seed: int | None, **options: Any
) -> None:
    """Turn annotated images into lists and labels in OUT [default: data/ and the source's name], or refresh them.

    SOURCE is a folder, a zip or one annotation file, with Darknet or YOLO labels, VOC XML, COCO json, LabelMe json or
    CVAT XML. It is only read.
    """
    from darknet_py.datasets.importing import import_dataset

    click.echo(import_dataset(source, out or out_flag, seed=seed or 0, **split_options(valid_share), **options))


@command("data pack cells", "data pack cells for-colab.zip")
@click.argument("project")
@click.argument("out", required=False)
def data_pack(project: str, out: str | None) -> None:
    """Zip a project with its dataset and checkpoints into OUT [default: PROJECT.zip], to train on another machine."""
    from darknet_py.datasets.importing import pack_project

    click.echo(pack_project(project, out))


@command("data voc")
@click.argument("folder", default="data/voc")
def data_voc(folder: str) -> None:
    """Download PASCAL VOC 2007 and 2012 into FOLDER [default: data/voc], and write the lists of cfg/voc.data.

    Archives that are in FOLDER already are checked and used.
    """
    from darknet_py.datasets.voc import prepare_voc

    click.echo(prepare_voc(folder))


@command(
    "detector calc_anchors obj.data yolov2-tiny.cfg",
    "detector calc_anchors obj.data -num_of_clusters 9 -width 416 -height 416",
)
@click.argument("data")
@click.argument("cfg", required=False)
@click.option("-num_of_clusters", "k", type=int, help="How many anchors [default: the cfg's num, or 5].")
@click.option("-width", type=click.IntRange(1, 1 << 20), help="Without a cfg: the input's width, in the anchors' unit.")
@click.option("-height", type=click.IntRange(1, 1 << 20), help="Without a cfg: its height.")
@click.option("-show", is_flag=True, expose_value=False, help="Accepted: the chart is always saved, as anchors.png.")
@dont_show_option
@fit_options
@network_options
@seed_option
def calc_anchors(
    data: str, cfg: str | None, width: int | None, height: int | None, seed: int | None, **options: Any
) -> None:
    """Find anchors for the training boxes, in the unit that CFG's head needs."""
    from darknet_py.datasets import anchor_report

    if (width is None) != (height is None):
        raise click.UsageError("Give both -width and -height, or a cfg in their place.")
    size = (width, height) if width and height else None
    report = anchor_report.calc_anchors(data, cfg, size=size, seed=seed or 0, **options)
    click.echo(f" num_of_clusters = {len(report.anchors)}, in {report.unit}, for images fitted by {report.fit}")
    click.echo(f" read labels from {report.images} images \n\n{report.counters_text}\n")
    click.echo(f" avg IoU = {100 * report.average_iou:.2f} % ")
    if report.present_iou is not None:
        click.echo(f" The cfg's present anchors give {100 * report.present_iou:.2f} %")
    click.echo(f"\nSaving anchors to the file: anchors.txt \nanchors = {report.anchors_text}")
    report.save()
    click.echo("Saved a chart of the average IoU against k: anchors.png")


@command("wordtree imagenet.txt coco.txt --out data/joint", "wordtree animals.txt pets.names --out data/animals")
@click.argument("sources", nargs=-1, required=True)
@click.option("--out", default="wordtree", show_default=True, metavar="PREFIX", help="The start of the files' names.")
@click.option("--wordnet", metavar="FOLDER", help="The WordNet database [default: the system's].")
@click.option("--prune", is_flag=True, help="Drop the nodes that have one child and are in no list.")
def wordtree(sources: tuple[str, ...], out: str, wordnet: str | None, prune: bool) -> None:
    """Build a WordTree's .tree, .names, .labels and .map files.

    SOURCES are lists of WordNet ids, or an indented outline and then any lists of its names. Each list gets a map.
    """
    from darknet_py.datasets.wordtree import build_wordtree

    built = build_wordtree(sources, wordnet, prune)
    paths = built.save(out)
    click.echo(
        f"{len(built.tree):,} nodes, of which {built.tree.leaves.sum():,} are leaves. Set classes={len(built.tree)}."
    )
    click.echo("\n".join(map(str, paths)))
