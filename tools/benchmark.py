"""Times darknet-py beside its peers in one run, and prints Markdown tables. docs/speed.md explains them.

python tools/benchmark.py --opencv4 FOLDER --darknet PATH inference training
"""

import os
import tempfile
from importlib import import_module
from pathlib import Path
from unittest import mock

import click

from benchmarks.inputs import Setup
from darknet_py.notices import Notice, redirect_notices

# Each is imported when its turn comes, since each needs other libraries.
PARTS = {
    "engines": "engines:report",
    "inference": "inference:report",
    "commands": "inference:report_commands",
    "training": "training:report",
    "accuracy": "accuracy:report",
    "gpu": "gpu:report",
    "serving": "serving:report",
    "opencv": "opencv_programs:report",
    "tiles": "tiles:report",
}
USUAL_PARTS = ("engines", "inference", "commands", "training")
EXISTING = click.Path(exists=True, resolve_path=True, path_type=Path)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--opencv4", type=EXISTING, help="A folder that holds OpenCV 4's cv2 package.")
@click.option("--darknet", type=EXISTING, multiple=True, help="A Darknet binary, in its own checkout. May be repeated.")
@click.option("--cfg", "cfgs", multiple=True, help="A network to time, with its .weights beside it or else made up.")
@click.option("--train-cfg", "train_cfgs", multiple=True, help="A network to train.")
@click.option("--batch", type=int, help="Images in a training pass [default: the cfg's mini-batch; GPU: 16 or 64].")
@click.option("--photos", type=EXISTING, help="A folder of JPEG photos [default: drawn shapes].")
@click.option("--dataset", "datasets", type=EXISTING, multiple=True, help="Labelled photos, for time to accuracy.")
@click.option("--seconds", default=1.0, show_default=True, help="For each measurement, in each round.")
@click.option("--rounds", default=3, show_default=True, help="Contenders take turns, so that drift hits all alike.")
def main(parts: tuple[str, ...], cfgs: tuple[str, ...], train_cfgs: tuple[str, ...], **options: object) -> None:
    cfgs = cfgs or ("cfg/yolov2-voc.cfg", "cfg/yolov2-tiny-voc.cfg")
    train_cfgs = train_cfgs or ("cfg/yolov2-voc.cfg" if "gpu" in parts else "cfg/yolov2-tiny-voc.cfg",)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, DARKNET_PY_CACHE=f"{folder}/cache", DARKNET_PY_CACHE_MB="20000"),
        redirect_notices(_tell_of_fallbacks),
    ):
        setup = Setup(Path(folder), cfgs, train_cfgs, **options)  # type: ignore[arg-type]
        for part in parts or USUAL_PARTS:
            module, _, function = PARTS[part].partition(":")
            getattr(import_module(f"benchmarks.{module}"), function)(setup)


def _tell_of_fallbacks(notice: Notice) -> None:
    """Only these notices change what a figure means."""
    if notice.kind in ("device-failed", "no-cuda-graph", "smaller-batch", "out-of-memory", "slow-engine"):
        print(f"\n{notice}")


if __name__ == "__main__":
    main()
