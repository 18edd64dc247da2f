"""`classify` and `classifier predict`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from darknet_py.cli import options
from darknet_py.cli.detect import split_model
from darknet_py.cli.running import camera_or_name, running

classify_options = options.together(
    click.option("-t", "top", type=click.IntRange(0), default=0, help="How many classes to print."),
    options.dont_show_option,
    options.model_options,
)


def _classify(cfg: str, weights: str | None, sources: Sequence[str], top: int, model: dict[str, Any]) -> None:
    from darknet_py.inference import console
    from darknet_py.inference.classifier import Classifier

    classifier = Classifier(cfg, weights, **model)
    dialect = classifier.dialect
    with running() as run:
        stream = partial(classifier.stream, top=top, on_error=run.report)
        for best, seconds in run.results(stream, [camera_or_name(word) for word in sources]):
            run.echo(console.timing_line(best.source, seconds, dialect), err=dialect.classifier_times_on_stderr)
            run.echo("\n".join(console.class_lines(best, dialect)))


@options.command("classify darknet19 photo.jpg", "classify tiny.cfg tiny.weights photos/ --names imagenet.names -t 3")
@click.argument("words", nargs=-1, required=True, metavar="(CFG WEIGHTS | MODEL) [SOURCE]...")
@classify_options
def classify(words: tuple[str, ...], top: int, **model: Any) -> None:
    """Name the five likeliest classes of each image."""
    _classify(*split_model(words), top or 5, model)


@options.command("classifier predict flowers.data flowers.cfg backup/flowers.weights rose.jpg")
@click.argument("data")
@click.argument("words", nargs=-1, required=True, metavar="(CFG WEIGHTS | MODEL) [SOURCE]...")
@classify_options
def classifier_predict(data: str, words: tuple[str, ...], top: int, **model: Any) -> None:
    """Name the likeliest classes, with the names and `top` of a .data file."""
    from darknet_py.datasets.samples import class_labels
    from darknet_py.formats.data import read_data

    described = read_data(data)
    model = options.names_from(described, model)
    model["names"] = model["names"] or class_labels(described)
    _classify(*split_model(words), top or described.top, model)
