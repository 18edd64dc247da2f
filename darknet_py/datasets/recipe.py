"""The cfg that `new` writes: a model's own, fitted to a dataset. This module knows nothing of where data is kept."""

import math
import re

import numpy as np

from darknet_py.datasets.anchors import anchors_for
from darknet_py.datasets.samples import Samples
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import Overrides
from darknet_py.formats.paths import base_name
from darknet_py.heads import Region
from darknet_py.heads.anchored import AnchoredHead
from darknet_py.heads.yolo import Yolo
from darknet_py.network import Network
from darknet_py.transfer import class_overrides

EPOCHS = 100
SCRATCH_EPOCHS = 300
LEAST_IMAGES = 16_000  # to train on in all: [region] spends its first 12,800 on the anchors' prior
MINI_BATCH_OUTPUTS = 500_000_000  # layer outputs in one pass, which decide the memory that training takes
Changes = dict[str, object]


def require_adaptable(network: Network) -> None:
    """Refuse a network that cannot be given other classes and trained."""
    if not network.box_heads:
        raise DarknetError(f"{network.config.path}: this is not a detector. Start from one, such as yolov2-tiny.")
    for head in network.box_heads:
        for key in {"tree", "map"} & head.section.entries.keys():
            raise head.error(f"its {key} ties it to its own classes. Start from another model, such as yolov2.", key)
    network.require_trainable()
    class_overrides(network, 1)


def fitted_cfg(
    network: Network, samples: Samples, classes: int, *, pretrained: bool, seed: int, overrides: Overrides
) -> str:
    """The text of the network's cfg, with the classes, anchors, batch and schedule that suit a dataset.

    Args:
        network: The model to start from, with `overrides` applied.
        samples: The training images.
        classes: Their number of classes.
        pretrained: Whether training will start from weights.
        seed: Of the anchors' k-means.
        overrides: The keys that the user set, which win.
    """
    epochs = EPOCHS if pretrained else SCRATCH_EPOCHS
    changes = {
        **class_changes(network, samples, classes),
        **_anchors(network, samples, seed),
        **_schedule(network, epochs, len(samples), overrides),
        **_scales(network),
        **overrides,
    }
    model = " ".join(network.config.path.name.split())
    return (
        f"# Made by `darknet-py new` from {model}, with new classes, filters, anchors, batch and schedule.\n"
        f"# The comments below are that file's.\n\n{network.config.edited(changes)}"
    )


def made_from(text: str) -> str | None:
    """The name of the model that `fitted_cfg` made this text from, unless its first line has been removed."""
    found = re.match(r"# Made by `darknet-py new` from (.+), with", text)
    return base_name(found[1]) if found else None


def class_changes(network: Network, samples: Samples, classes: int) -> Changes:
    """The keys that depend on the number of classes."""
    changes: Changes = dict(class_overrides(network, classes))
    for head in network.box_heads:
        if "counters_per_class" in head.section.entries:
            counts = np.bincount(samples.rows[:, 0].astype(int), minlength=classes)
            changes[f"{head.index}.counters_per_class"] = counts.tolist()
    return changes


def _anchors(network: Network, samples: Samples, seed: int) -> Changes:
    heads = [head for head in network.heads if isinstance(head, AnchoredHead)]
    if not heads:
        return {}
    heads.sort(key=lambda head: min(head.mask))
    # Masks are dealt again, since some cfgs leave an anchor out, and boxes nearest to that one would never be learnt.
    masked = all("mask" in head.section.entries for head in heads)
    count = sum(len(head.mask) for head in heads) if masked else None
    anchors = anchors_for(network, samples, count, seed)
    digits = 4 if isinstance(heads[-1], Region) else 0  # cells or pixels
    text = ", ".join(f"{width:.{digits}f},{height:.{digits}f}" for width, height in anchors.clip(min=10.0**-digits))
    changes: Changes = {}
    first = 0
    for head in heads:
        changes[f"{head.index}.anchors"] = text
        if masked:
            changes[f"{head.index}.num"] = len(anchors)
            changes[f"{head.index}.mask"] = list(range(first, first + len(head.mask)))
            first += len(head.mask)
    return changes


def _scales(network: Network) -> Changes:
    """pjreddie's random=1 trains at 320 to 608 pixels whatever the cfg says, which spoils other sizes."""
    sides = network.options.width, network.options.height
    if not network.dialect.fixed_scales or all(320 <= side <= 608 for side in sides):
        return {}
    resizing = [head for head in network.box_heads if head.options.random and head.section.name != "detection"]
    return {f"{head.index}.random": 0 for head in resizing}


def _schedule(network: Network, epochs: int, images: int, overrides: Overrides) -> Changes:
    """The batch, and a rate that warms up and then falls twice. They follow a batch or length that the user set."""
    net = network.options
    batch = 16 if images < 2000 else 64
    if "net.batch" in overrides:
        batch = net.batch
    iterations = 100 * math.ceil(max(epochs * images, LEAST_IMAGES) / batch / 100)
    if "net.max_batches" in overrides:
        iterations = net.max_batches
    outputs_per_image = sum(layer.shape.size for layer in network.context.layers)
    most_per_pass = min(max(MINI_BATCH_OUTPUTS // outputs_per_image, 2), 16)
    mini_batch = max(size for size in range(1, most_per_pass + 1) if batch % size == 0)
    highest_rate = 0.001
    if any(isinstance(head, Yolo) for head in network.heads):
        # These add up many matches for each box, and on crowded images a small batch diverges at the full rate.
        highest_rate *= min(batch / 64, 1)
    return {
        "net.batch": batch,
        "net.subdivisions": batch // mini_batch,
        "net.learning_rate": np.format_float_positional(min(net.learning_rate, highest_rate), precision=8),
        "net.burn_in": min(max(iterations // 10, 100), 1000, iterations // 2),
        "net.max_batches": iterations,
        "net.policy": "steps",
        "net.steps": [iterations * 8 // 10, iterations * 9 // 10],
        "net.scales": [0.1, 0.1],
    }
