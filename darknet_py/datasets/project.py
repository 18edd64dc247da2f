"""From labelled photos to a project that is ready to train."""

import math
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py import official
from darknet_py._utils.files import PathLike
from darknet_py.datasets.anchors import anchors_for
from darknet_py.datasets.importing import import_dataset
from darknet_py.datasets.samples import Samples, box_samples
from darknet_py.datasets.writing import write_new
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import Overrides, parse, read_cfg
from darknet_py.formats.data import read_data
from darknet_py.formats.paths import base_name, locate
from darknet_py.heads import Region
from darknet_py.heads.anchored import AnchoredHead
from darknet_py.heads.yolo import Yolo
from darknet_py.network import Network
from darknet_py.transfer import class_overrides, classes_that_fit, load_for_training

EPOCHS, SCRATCH_EPOCHS = 100, 300
LEAST_IMAGES = 16_000  # to train on in all: [region] spends its first 12,800 on the anchors' prior
MINI_BATCH_OUTPUTS = 500_000_000  # layer outputs in one pass, which decide the memory that training takes


@dataclass(frozen=True)
class Project:
    data: Path
    cfg: Path
    weights: str | None  # to start from: a path or an official name
    clear: bool  # they fit the new cfg whole, so training would take them for a checkpoint
    dialect: str | None  # if it was given
    classes: int
    batch: int
    iterations: int

    @property
    def commands(self) -> dict[str, str]:
        """What to run next, by purpose, quoted for a shell."""
        final = self.data.parent / "backup" / f"{base_name(self.cfg)}_final.weights"
        start = [self.weights] if self.weights else []

        def line(command: str, *files: PathLike, flags: str = "") -> str:
            words = (f"./{file}" if str(file).startswith("-") else str(file) for file in files)
            return f"darknet-py {command} {shlex.join(words)}{flags}" + (
                f" --dialect {self.dialect}" if self.dialect else ""
            )

        return {
            "train": line("detector train", self.data, self.cfg, *start, flags=" -map" + " -clear" * self.clear),
            "score": line("detector map", self.data, self.cfg, final),
            "export": line("export", self.cfg, final, self.cfg.with_suffix(".onnx")),
        }


def new_project(
    dataset: PathLike,
    model: PathLike = "yolov2-tiny",
    out: PathLike | None = None,
    *,
    weights: PathLike | None = None,
    scratch: bool = False,
    seed: int = 0,
    dialect: str | None = None,
    overrides: Overrides | None = None,
    **importing: Any,
) -> Project:
    """Import `dataset` into `out`, and write obj.cfg: `model`, an official name or a cfg, adapted to it.

    Training starts from `weights`, or else the official model's or those beside the cfg, unless `scratch`.
    `overrides` go into the cfg, and the other arguments to `import_dataset`. No file is ever replaced.
    """
    if scratch and weights:
        raise DarknetError("Give weights to start from, or --scratch, but not both.")
    overrides = overrides or {}
    network = Network(read_cfg(official.cfg_file(model), overrides), dialect)
    _require_adaptable(network)
    source = network.config.path
    out = Path(out or f"{Path(os.path.abspath(dataset)).stem}-{base_name(source)}")  # noqa: PTH100
    cfg = out / "obj.cfg"  # so that commands without a .data file find obj.names beside it
    if os.path.lexists(cfg):
        raise DarknetError(f"{out}: there is a project here already. Choose another folder with --out.")
    start = None if scratch else weights or official.model_name(model) or locate(source.with_suffix(".weights"))
    trained_classes = _trained_classes(network, start) if start else None

    path = import_dataset(dataset, out, seed=seed, **importing)
    data = read_data(path)
    classes = data.classes or 1
    samples = box_samples(data, "train", classes)
    changes = {
        **class_overrides(network, classes),
        **_anchors(network, samples, classes, seed),
        **_schedule(network, len(samples) * (EPOCHS if start else SCRATCH_EPOCHS), len(samples), overrides),
        **_scales(network),
        **overrides,
    }
    text = (
        f"# Made by `darknet-py new` from {' '.join(source.name.split())}, with new classes, filters, anchors, batch "
        f"and schedule.\n# The comments below are that file's.\n\n{network.config.edited(changes)}"
    )
    net = Network(parse(text, cfg)).options  # proves the cfg before it is written
    write_new({cfg: text})
    start_name = os.fspath(start) if start else None
    return Project(path, cfg, start_name, trained_classes == classes, dialect, classes, net.batch, net.max_batches)


def _require_adaptable(network: Network) -> None:
    if not network.box_heads:
        raise DarknetError(f"{network.config.path}: this is not a detector. Start from one, such as yolov2-tiny.")
    for head in network.box_heads:
        for key in {"tree", "map"} & head.section.entries.keys():
            raise head.error(f"its {key} ties it to its own classes. Start from another model, such as yolov2.", key)
    network.require_trainable()
    class_overrides(network, 1)


def _trained_classes(network: Network, weights: PathLike) -> int | None:
    """The class count of full weights. A file is loaded, to refuse a wrong one and to settle the dialect."""
    if name := official.model_name(weights):
        entry = official.MODELS[name]
        return Network(read_cfg(official.cfg_file(name))).classes if entry.fit else None
    path = official.weights_file(weights)
    classes = classes_that_fit(network, path)
    load_for_training(network, path)
    return classes


def _anchors(network: Network, samples: Samples, classes: int, seed: int) -> dict[str, object]:
    heads = sorted((head for head in network.heads if isinstance(head, AnchoredHead)), key=lambda head: min(head.mask))
    if not heads:
        return {}
    # Masks are dealt again, since some cfgs leave an anchor out, and boxes nearest to that one would never be learnt.
    masked = all("mask" in head.section.entries for head in heads)
    anchors = anchors_for(network, samples, sum(len(head.mask) for head in heads) if masked else None, seed)
    digits = 4 if isinstance(heads[-1], Region) else 0
    text = ", ".join(f"{w:.{digits}f},{h:.{digits}f}" for w, h in anchors.clip(min=10.0**-digits))
    changes: dict[str, object] = {}
    first = 0
    for head in heads:
        changes[f"{head.index}.anchors"] = text
        if masked:
            changes[f"{head.index}.num"] = len(anchors)
            changes[f"{head.index}.mask"] = list(range(first, first := first + len(head.mask)))
        if "counters_per_class" in head.section.entries:
            counts = np.bincount(samples.rows[:, 0].astype(int), minlength=classes)
            changes[f"{head.index}.counters_per_class"] = counts.tolist()
    return changes


def _scales(network: Network) -> dict[str, object]:
    """pjreddie's random=1 trains at 320 to 608 pixels whatever the cfg says, which spoils other sizes."""
    sides = network.options.width, network.options.height
    if not network.dialect.fixed_scales or all(320 <= side <= 608 for side in sides):
        return {}
    return {
        f"{head.index}.random": 0
        for head in network.box_heads
        if head.options.random and head.section.name != "detection"
    }


def _schedule(network: Network, to_see: int, images: int, overrides: Overrides) -> dict[str, object]:
    """The batch, and a rate that warms up and then falls twice. They follow a batch or length that the user set."""
    net = network.options
    batch = net.batch if "net.batch" in overrides else 16 if images < 2000 else 64
    iterations = 100 * math.ceil(max(to_see, LEAST_IMAGES) / batch / 100)
    iterations = net.max_batches if "net.max_batches" in overrides else iterations
    most = min(max(MINI_BATCH_OUTPUTS // sum(layer.shape.size for layer in network.context.layers), 2), 16)
    # [yolo] heads add up many matches for each box, and on crowded images a small batch diverges at the full rate.
    fastest = 0.001 * min(batch / 64, 1) if any(isinstance(head, Yolo) for head in network.heads) else 0.001
    return {
        "net.batch": batch,
        "net.subdivisions": batch // max(size for size in range(1, most + 1) if batch % size == 0),
        "net.learning_rate": np.format_float_positional(min(net.learning_rate, fastest), precision=8),
        "net.burn_in": min(max(iterations // 10, 100), 1000, iterations // 2),
        "net.max_batches": iterations,
        "net.policy": "steps",
        "net.steps": [iterations * 8 // 10, iterations * 9 // 10],
        "net.scales": [0.1, 0.1],
    }
