"""The cfg keys with which a pruned network is fine-tuned: the fast recipe's, with every layer learning."""

import math

from darknet_py.datasets import fast_recipe, recipe
from darknet_py.datasets.fast_recipe import Changes
from darknet_py.datasets.samples import Samples
from darknet_py.datasets.trainable import MAX_DELTA, unbounded_heads
from darknet_py.dialect import ALEXEYAB, Fit
from darknet_py.heads import Region
from darknet_py.network import Network

LEARNING_RATE = 0.002  # and less below the usual speed-up, where more of what the network knows is left
USUAL_SPEEDUP = 3  # gets the fast recipe's length. A higher one has more to recover, in quicker iterations.
# What would keep a pruned layer from loading, learning at the common rate, or being saved.
RESTRAINTS = {
    "stopbackward": 0,
    "train_only_bn": 0,
    "dont_update": 0,
    "burnin_update": 0,
    "learning_rate": 1,
    "dontload": 0,
    "dontloadscales": 0,
    "dontsave": 0,
}


def fine_tuning(network: Network, samples: Samples, fit: Fit, speedup: float, iterations: int | None) -> Changes:
    """Return the keys for a network that is pruned from this one. None of them changes what it detects."""
    batch = fast_recipe.batch(len(samples))
    severity = speedup / USUAL_SPEEDUP
    images = severity * fast_recipe.images_to_see(samples, fast_recipe.USUAL_AREA, pretrained=True)
    changes: Changes = {
        **recipe.batch_changes(network, batch),
        **fast_recipe.optimiser(samples, pretrained=True),
        "net.learning_rate": round(LEARNING_RATE * min(severity, 1), 4),
        **recipe.length_changes(iterations or 100 * math.ceil(images / batch / 100), "fast"),
        **fast_recipe.shrinking(network, samples),
    }
    del changes["net.steps"], changes["net.scales"]  # which this policy does not read
    if not network.options.adamw:  # a cfg of the fast recipe has these already, with any edits of the user's
        changes |= fast_recipe.augmentation(network, samples)
    if network.options.ema_alpha:
        changes["net.ema_alpha"] = 0
    # No weights header can record that AlexeyAB's dialect letterboxes.
    if network.dialect == ALEXEYAB and network.options.letter_box != (fit == "letterbox"):
        changes["net.letter_box"] = fit == "letterbox"

    for layer in network.context.layers:
        changes |= {f"{layer.index}.{key}": off for key, off in RESTRAINTS.items() if key in layer.section.entries}
        if isinstance(layer, Region):
            changes[f"{layer.index}.anchor_images"] = 0
    return changes | {f"{head.index}.max_delta": MAX_DELTA for head in unbounded_heads(network)}
