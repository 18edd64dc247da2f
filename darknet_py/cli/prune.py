"""prune."""

import sys
from typing import Any

import click

from darknet_py.cli import options
from darknet_py.notices import notice


@options.command(
    "prune obj.data obj.cfg backup/obj_final.weights --speedup 3 --out small",
    "prune obj.data obj.cfg backup/obj_final.weights --speedup 2 --threads 1 --iterations 4000",
)
@click.argument("data")
@click.argument("cfg")
@click.argument("weights", required=False)
@click.option("--speedup", type=float, default=2, show_default=True, help="How many times as fast it must detect.")
@click.option("--out", metavar="FOLDER", default="pruned", show_default=True, help="A new folder for the model.")
@click.option("--iterations", type=int, help="Of fine-tuning [default: by the data and the speed-up].")
@click.option("--target-device", default="cpu", show_default=True, help="Where the speed is measured.")
@click.option("--threads", type=click.IntRange(1), metavar="N", help="Measure with this many CPU threads at most.")
@options.device_options
@click.option("--precision", type=click.Choice(["fp32", "bf16", "fp16"]), help="Of fine-tuning, as in training.")
@click.option("--workers", type=click.IntRange(0), help="Loader processes [default: by the device and the cores].")
@options.seed_option
@options.names_option
@options.fit_options
@options.network_options
def prune(**arguments: Any) -> None:
    """Make a detector faster by removing channels, and fine-tune it. The result is a plain Darknet model.

    --device is where it is fine-tuned. After Ctrl-C, the same command resumes.
    """
    from darknet_py.training import Interrupted
    from darknet_py.training import prune as prune_model

    try:
        click.echo(prune_model(**arguments))
    except Interrupted as stop:
        notice(str(stop), "interrupted")
        sys.exit(128 + stop.number)
