"""The check of the weights that training would start from."""

from pathlib import Path

from darknet_py.datasets.check.findings import Findings
from darknet_py.datasets.trainable import check_frozen_layers, class_flags
from darknet_py.errors import DarknetError, Place
from darknet_py.network import Network
from darknet_py.network.weights_io import WeightsSizeError
from darknet_py.notices import notice, redirect_notices
from darknet_py.transfer import classes_that_fit, load_for_training


def check_weights(network: Network, path: Path, findings: Findings) -> None:
    """Load the weights as training does, and say whether they are whole, a backbone, or for other classes."""
    classes = classes_that_fit(network, path)
    if classes and classes != network.classes:
        with redirect_notices(lambda _: None):  # the notice below says the same, and more
            load_for_training(network, path)
        message = (
            f"this file fits classes={classes}, and the cfg has classes={network.classes}. Training can start "
            f"from it. To run it as it is, use its own cfg or add `{class_flags(network, classes)}`."
        )
        notice(message, "weights-for-other-classes", Place(path))
        return

    try:
        fresh = load_for_training(network, path)
    except WeightsSizeError as error:
        message = error.finding  # the user is running this very command
        if classes is None:
            message += " No other class count fits it either."
        raise DarknetError(message, error.kind) from None
    check_frozen_layers(network, fresh)
    if fresh:
        findings.facts.append(f"weights: a backbone to train from; layers from {fresh[0]} on start fresh")
    else:
        findings.facts.append(f"weights: they fit the cfg, and have seen {network.seen:,} images")
