"""`quickstart`."""

import sys
from typing import Any

import click

from darknet_py._utils.shell import command_line
from darknet_py.cli import options


@options.command("quickstart", "quickstart shapes --set net.max_batches=300")
@click.argument("folder", default="quickstart")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@options.device_options
@options.network_options
def quickstart(folder: str, **training: Any) -> None:
    """Draw some shapes, train a small YOLOv2 on them for about a minute, and show what it finds."""
    from darknet_py.training import Step
    from darknet_py.training.quickstart import quickstart

    on_terminal = sys.stdout.isatty()

    def sparse_log(step: Step) -> None:
        if not on_terminal and step.iteration % 100 == 0:
            click.echo(f"iteration {step.iteration}: average loss {step.average:.3f}")

    done = quickstart(folder, verbose=on_terminal, callback=sparse_log, **training)
    again = ["darknet-py", "detect", done.cfg, done.weights, done.cfg.parent / "valid" / "0000.jpg"]
    click.echo(f"mAP@0.50 on unseen images: {done.map:.1%}\nDetections: {done.picture}")
    click.echo(f"Try it yourself: {command_line(again)}")
