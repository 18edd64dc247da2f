"""summary, partial, average and download."""

from typing import Any

import click

from darknet_py.cli.options import command, network_options
from darknet_py.errors import DarknetError

force_option = click.option("--force", is_flag=True, help="Replace OUT if it exists.")


@command("summary yolov2-tiny", "summary cfg/yolov2.cfg --set net.width=608 --set net.height=608")
@click.argument("cfg")
@network_options
def summary(cfg: str, **options: Any) -> None:
    """List the layers of a cfg or an official model, with parameters and FLOPs."""
    from darknet_py.network import Network
    from darknet_py.summary import summarise

    with Network.unfilled(cfg, **options) as network:
        click.echo(summarise(network))


@command("partial cfg/darknet19_448.cfg darknet19_448.weights darknet19_448.conv.23 23")
@click.argument("cfg")
@click.argument("weights")
@click.argument("out")
@click.argument("layers", metavar="N", type=int)
@force_option
@network_options
def partial(cfg: str, weights: str, out: str, layers: int, force: bool, **options: Any) -> None:
    """Save the first N layers of WEIGHTS as a backbone to train from."""
    from darknet_py import derived
    from darknet_py.network import Network

    with Network.unfilled(cfg, **options) as network:
        derived.partial(network, weights, out, layers, force)
    click.echo(f"Saved layers 0 to {layers - 1} to {out}")


@command("average my.cfg mean.weights backup/my_8000.weights backup/my_9000.weights backup/my_final.weights")
@click.argument("cfg")
@click.argument("out")
@click.argument("weights", nargs=-1, required=True)
@force_option
@network_options
def average(cfg: str, out: str, weights: tuple[str, ...], force: bool, **options: Any) -> None:
    """Save the mean of several checkpoints as OUT, which comes before them."""
    from darknet_py import derived
    from darknet_py.network import Network

    with Network.unfilled(cfg, **options) as network:
        derived.average(network, out, weights, force)
    click.echo(f"Saved the mean of {len(weights)} files to {out}")


@command("download", "download yolov2-tiny darknet19_448.conv.23", "download yolov3 --out models")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--out", metavar="FOLDER", help="Where the weights go [default: weights/ if it exists, else the cache].")
def download(names: tuple[str, ...], out: str | None) -> None:
    """Fetch official models for use offline, or list them."""
    from darknet_py import official

    if not names:
        _list_models(out)
    failures = []
    for name in names:
        try:
            click.echo("\n".join(map(str, official.download_all(name, out))))
        except DarknetError as error:
            failures.append(str(error))
    if failures:
        raise DarknetError("\n".join(failures))


def _list_models(folder: str | None) -> None:
    from darknet_py import official

    click.echo(f"{'name':22} {'kind':10} {'size':>7}  on this machine")
    for name, entry in official.MODELS.items():
        megabytes = (entry.size or 4 * entry.floats) / 1e6
        click.echo(f"{name:22} {entry.kind:10} {megabytes:4.0f} MB  {official.local_weights(name, folder) or 'no'}")
    click.echo("Old names: " + ", ".join(f"{old} is {new}" for old, new in official.OLD_NAMES.items()) + ".")
