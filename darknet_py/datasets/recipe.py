"""The cfg that `new` writes: a model's own, fitted to a dataset. This module knows nothing of where data is kept."""

import math
import re
from collections.abc import Collection
from typing import Literal

import numpy as np

from darknet_py.datasets import fast_recipe
from darknet_py.datasets.anchors import anchors_for, input_size, tile_for
from darknet_py.datasets.fast_recipe import Changes
from darknet_py.datasets.samples import Samples
from darknet_py.datasets.trainable import MAX_DELTA, unbounded_heads
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import Overrides, parse
from darknet_py.formats.net import NetOptions
from darknet_py.formats.paths import base_name
from darknet_py.heads import Region
from darknet_py.heads.anchored import AnchoredHead
from darknet_py.heads.yolo import Yolo
from darknet_py.images.resize import SMALLEST_TILE
from darknet_py.network import Network
from darknet_py.transfer import class_overrides

EPOCHS = 100
SCRATCH_EPOCHS = 300
LEAST_IMAGES = 16_000  # to train on in all: [region] spends its first 12,800 on the anchors' prior
MINI_BATCH_OUTPUTS = 500_000_000  # layer outputs in one pass, which decide the memory that training takes
FAST_BURN_IN = 30  # iterations

Recipe = Literal["fast", "darknet"]
Fresh = Collection[int] | None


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
    network: Network, samples: Samples, classes: int, recipe: Recipe, *, fresh: Fresh, seed: int, overrides: Overrides
) -> str:
    """The text of the network's cfg, with the classes, anchors and way of training that suit a dataset.

    Args:
        network: The model to start from, with `overrides` applied.
        samples: The training images.
        classes: Their number of classes.
        recipe: "fast", or "darknet" for only such keys as Darknet itself can follow.
        fresh: The layers that the starting weights do not cover, or None if training starts from no weights.
        seed: Of the anchors' k-means.
        overrides: The keys that the user set, which win.
    """
    if recipe == "fast":
        if recipe_of(network) == "fast":
            network = _with_changes(network, {**fast_recipe.undoing(network), **overrides})
        training = _fast_changes(network, samples, classes, fresh, overrides)
    else:
        training = _darknet_changes(network, len(samples), fresh is not None, overrides)
    changes = {**class_changes(network, samples, classes), **training}
    fitted = _with_changes(network, {**changes, **overrides})
    changes |= _anchors(fitted, samples, seed)
    changes |= {f"{head.index}.max_delta": MAX_DELTA for head in unbounded_heads(fitted)}
    changes = {key: value for key, value in changes.items() if key not in overrides} | dict(overrides)  # the last wins
    model = " ".join(network.config.path.name.split())
    return (
        f"# Made by `darknet-py new` from {model}, with the {recipe} recipe, and new classes, filters and anchors.\n"
        f"# The comments below are that file's.\n\n{network.config.edited(changes)}"
    )


def made_from(text: str) -> str | None:
    """The name of the model that `fitted_cfg` made this text from, unless its first line has been removed."""
    found = re.match(r"# Made by `darknet-py new` from (.+), with", text)
    return base_name(found[1]) if found else None


def recipe_of(network: Network) -> Recipe:
    """The recipe that a cfg follows."""
    return "fast" if network.options.adamw else "darknet"


def _with_changes(network: Network, changes: Overrides) -> Network:
    """A network from this one's text with these changes. The text lacks any overrides, so pass those again."""
    return Network(parse(network.config.edited(changes), network.config.path), network.dialect.name)


def class_changes(network: Network, samples: Samples, classes: int) -> Changes:
    """The keys that depend on the number of classes."""
    changes: Changes = dict(class_overrides(network, classes))
    counts = _box_counts(samples, classes)
    counters = fast_recipe.softened(counts) if recipe_of(network) == "fast" else counts.tolist()
    for head in network.box_heads:
        if "counters_per_class" in head.section.entries:
            changes[f"{head.index}.counters_per_class"] = counters
    return changes


def _box_counts(samples: Samples, classes: int) -> np.ndarray:
    return np.bincount(samples.rows[:, 0].astype(int), minlength=classes)


def tile_changes(network: Network, samples: Samples, tile: bool | int, seed: int, overrides: Overrides) -> Changes:
    """The keys for training on tiles that are `tile` pixels wide. True keeps the cfg's width, or else chooses one."""
    if tile is True:
        tile = network.options.tile or tile_for(samples, input_size(network))
    if tile < SMALLEST_TILE:
        raise DarknetError(f"A tile is at least {SMALLEST_TILE} pixels wide, not {tile}.")
    if tile == network.options.tile:
        return {}
    changes: Changes = {"net.tile": tile}
    return changes | _anchors(_with_changes(network, {**changes, **overrides}), samples, seed)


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


def _fast_changes(network: Network, samples: Samples, classes: int, fresh: Fresh, overrides: Overrides) -> Changes:
    """The fast recipe. Its length follows a size or a batch that the user set."""
    net = network.options
    pretrained = fresh is not None
    size_is_settled = {"net.width", "net.height", "net.tile"} & overrides.keys()
    size = {} if size_is_settled else fast_recipe.input_size(network, samples)
    resized = _with_changes(network, {**size, **overrides})
    area = resized.options.width * resized.options.height / (net.width * net.height)

    batch = net.batch if "net.batch" in overrides else fast_recipe.batch(len(samples))
    iterations = _iterations(net, fast_recipe.images_to_see(samples, area, pretrained) / batch, overrides)
    freezing = {} if fresh is None else fast_recipe.freezing(resized, samples, fresh)
    if "net.freeze" in overrides and not net.freeze:
        freezing = {}  # stopbackward would keep the layers from learning even so
    return {
        **size,
        **fast_recipe.shrinking(resized, samples),
        **batch_changes(resized, batch),
        **fast_recipe.optimiser(samples, pretrained),
        **length_changes(iterations, "fast"),
        **freezing,
        **fast_recipe.augmentation(network, samples),
        **fast_recipe.heads(network, samples, _box_counts(samples, classes), pretrained),
    }


def _darknet_changes(network: Network, images: int, pretrained: bool, overrides: Overrides) -> Changes:
    """SGD, with a rate that warms up and then falls twice. It follows a batch or length that the user set."""
    net = network.options
    batch = 16 if images < 2000 else 64
    if "net.batch" in overrides:
        batch = net.batch
    epochs = EPOCHS if pretrained else SCRATCH_EPOCHS
    iterations = _iterations(net, max(epochs * images, LEAST_IMAGES) / batch, overrides)
    highest_rate = 0.001
    if any(isinstance(head, Yolo) for head in network.heads):
        # These add up many matches for each box, and on crowded images a small batch diverges at the full rate.
        highest_rate *= min(batch / 64, 1)
    return {
        **batch_changes(network, batch),
        "net.learning_rate": np.format_float_positional(min(net.learning_rate, highest_rate), precision=8),
        "net.policy": "steps",
        **length_changes(iterations, "darknet"),
        **_scales(network),
    }


def _iterations(net: NetOptions, wanted: float, overrides: Overrides) -> int:
    return net.max_batches if "net.max_batches" in overrides else 100 * math.ceil(wanted / 100)


def batch_changes(network: Network, batch: int) -> Changes:
    """The batch, in as few passes as memory is likely to allow."""
    outputs_per_image = sum(layer.shape.size for layer in network.context.layers)
    most_per_pass = min(max(MINI_BATCH_OUTPUTS // outputs_per_image, 2), 16)
    mini_batch = max(size for size in range(1, most_per_pass + 1) if batch % size == 0)
    return {"net.batch": batch, "net.subdivisions": batch // mini_batch}


def length_changes(iterations: int, recipe: Recipe) -> Changes:
    """The keys that depend on the length of the run. Only `policy=steps` reads `steps` and `scales`."""
    if recipe == "fast":
        burn_in = min(FAST_BURN_IN, iterations // 5)
    else:
        burn_in = min(max(iterations // 10, 100), 1000, iterations // 2)
    return {
        "net.max_batches": iterations,
        "net.burn_in": burn_in,
        "net.steps": [iterations * 8 // 10, iterations * 9 // 10],
        "net.scales": [0.1, 0.1],
    }
