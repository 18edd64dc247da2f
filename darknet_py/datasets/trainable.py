"""Whether a cfg can be trained, and the advice about it. `train` and `check` both ask here, so they cannot disagree.

The dataset's rules are in `samples` and `validation`.
"""

import math
from collections.abc import Collection
from pathlib import Path

from darknet_py import official
from darknet_py._utils.files import PathLike
from darknet_py.datasets.input_sizes import PJREDDIE_SIDES, multi_scale, random_sizes
from darknet_py.datasets.samples import class_labels
from darknet_py.errors import DarknetError, Place, Report, refuse
from darknet_py.formats.cfg import Section
from darknet_py.formats.data import Data, read_names
from darknet_py.heads.yolo import Yolo
from darknet_py.network import Network, execution
from darknet_py.network.weights_io import count_floats
from darknet_py.notices import notice, redirect_notices
from darknet_py.transfer import class_overrides, feeders

MAX_DELTA = 5  # a bound for box deltas, as in yolov4.cfg


def check_cfg(network: Network, report: Report = refuse) -> None:
    """Refuse a cfg that cannot be trained, whatever the weights. `report` gets each error, and by default raises it."""
    net = network.options
    section = network.config.sections[0]
    try:
        network.require_trainable()
    except DarknetError as error:
        report(error)
    if net.policy == "steps" and not 0 < len(net.steps) <= len(net.scales):
        message = "policy=steps needs steps, and a scale for each, as in steps=800,900 scales=.1,.1."
        report(section.error(message, "policy"))
    if not net.max_batches and (network.box_heads or net.policy in ("poly", "sgdr")):
        message = "max_batches is 0, so there is nothing to train. Set it, as in max_batches=6000."
        report(section.error(message, "max_batches"))
    if net.channels not in (1, 3):
        message = f"image files have 1 or 3 channels, not {net.channels}. Train on other inputs with Network.loss."
        report(section.error(message, "channels"))


def check_start(network: Network, data: Data | None, weights: Path | None, report: Report = refuse) -> None:
    """Refuse a run that cannot start or end well, and give the advice about it as notices.

    Call it once the weights are loaded, since they settle the dialect and the iteration.

    Args:
        network: The network as training would start from it.
        data: The .data file, if it could be read.
        weights: The file that was loaded, if any.
        report: Gets each error, and by default raises it.
    """
    if weights:
        _check_iterations_left(network, weights, report)
    _check_something_learns(network, report)
    _check_random_sizes(network, report)
    _check_fit(network, report)
    network.tell_remarks()
    _advise(network)
    if data:
        compare_class_counts(network, data)
        data.section.require_trainable()
        data.folder("backup")  # refuses a path that this system cannot have


def class_names(data: Data, network: Network, names: PathLike | None = None) -> list[str] | None:
    """Those in the file `names`, or else the .data file's, or else a classifier's labels."""
    if names or data.names:
        file = official.find_file(names) if names else official.data_file(data, "names")
        return read_names(file, network.classes)
    if network.box_heads:
        return None
    return [label or str(number) for number, label in enumerate(class_labels(data, network.classes))]


def first_trained_layer(network: Network) -> int:
    """The first layer whose weights may change, after those that `stopbackward` or `train_only_bn` freezes."""
    first = execution.frozen(network.context)
    for layer in network.context.layers:
        if layer.options.train_only_bn:
            first = max(first, layer.index + 1)
    return first


def check_frozen_layers(network: Network, fresh: Collection[int]) -> None:
    """Refuse to let `freeze=1` keep any of the `fresh` layers at its random starting values."""
    frozen = network.context.layers[: execution.frozen(network.context)]
    untrained = [layer for layer in frozen if layer.index in fresh and layer.stored()]
    if network.options.freeze and untrained:
        last = frozen[-1]
        message = (
            f"layers 0 to {last.index} are frozen, but no weights were given for layer {untrained[0].index}. Name the "
            f"weights to start from after the cfg, or train every layer with --set {last.index}.stopbackward=0."
        )
        raise last.section.error(message, "stopbackward")


def _check_something_learns(network: Network, report: Report) -> None:
    trained_layers = network.context.layers[first_trained_layer(network) :]
    if not any(list(layer.parameters()) for layer in trained_layers):
        report(network.config.sections[0].error("no layer has weights that may change, so there is nothing to train."))


def _check_iterations_left(network: Network, weights: Path, report: Report) -> None:
    iteration = network.context.iteration
    max_batches = network.options.max_batches
    if 0 < max_batches <= iteration:
        message = (
            f"{weights} has seen {network.seen:,} images, which is iteration {iteration:,} with this batch, and "
            f"max_batches is {max_batches:,}: there is nothing left to train. Add -clear to start the schedule again "
            "from these weights, or raise max_batches to go on."
        )
        report(DarknetError(message, "nothing-left-to-train"))


def _check_random_sizes(network: Network, report: Report) -> None:
    for width, height in random_sizes(network):
        try:
            network.check_size(width, height)
        except DarknetError as error:
            message = f"{error}\nrandom can ask for {width} x {height}. Set random=0 to keep one size."
            report(DarknetError(message, "random-size"))
            return


def _check_fit(network: Network, report: Report) -> None:
    if not network.box_heads:
        return
    fit = network.trained_fit or network.training_fit
    floats = count_floats(network.context.layers)
    if not network.fit_rule.version_for(fit, network.dialect, floats):
        message = (
            f"{network.config.path}: no weights header can record the fit {fit} for this cfg, so the trained model "
            "would later be run wrongly. Leave --fit out, and set letter_box in the cfg instead."
        )
        report(DarknetError(message, "unrecordable-fit"))


def _advise(network: Network) -> None:
    net = network.options
    section = network.config.sections[0]
    if net.images_per_iteration == 1:
        message = (
            "batch=1 is for testing. It is trained as written, but it learns far better with "
            "--set net.batch=64 --set net.subdivisions=8."
        )
        notice(message, "batch-of-one", place_of(section, "batch"))
    elif net.images_per_iteration != net.batch:
        message = f"subdivisions does not divide the batch, so as in Darknet it is {net.images_per_iteration}."
        notice(message, "uneven-batch", place_of(section, "subdivisions"))

    if 0 < net.max_batches <= net.burn_in:
        message = f"the run ends within burn_in={net.burn_in}, so it will learn little. Lower burn_in too."
        notice(message, "long-burn-in", place_of(section, "burn_in"))

    fixed_sides = network.box_heads and network.dialect.fixed_scales and multi_scale(network)
    if fixed_sides and not PJREDDIE_SIDES[0] <= max(net.width, net.height) <= PJREDDIE_SIDES[-1]:
        head = network.box_heads[-1]
        message = (
            f"random=1 trains at 320 to 608 pixels, as in Darknet, so the model may do badly at its own "
            f"{net.width} x {net.height}. To train at that size, add --set {head.index}.random=0."
        )
        notice(message, "size-outside-random", place_of(head.section, "random"))


def compare_class_counts(network: Network, data: Data) -> None:
    """Give a notice if the cfg, the .data file and the names disagree on the number of classes."""
    key = "names" if data.names else "labels"
    named = 0
    if getattr(data, key):
        with redirect_notices(lambda _: None):  # whoever uses the names tells of their faults
            named = len(read_names(official.data_file(data, key), network.classes))
    if named and data.classes and named != data.classes:
        message = f"classes={data.classes}, but {getattr(data, key)} has {named} names. Make them agree."
        notice(message, "data-class-count", data.place("classes"))

    wanted = named or data.classes
    if not wanted or wanted == network.classes:
        return
    message = (
        f"the network has {network.classes} classes, but {data.path} has {wanted}. "
        "Only classes with both an output and a name are reported and scored."
    )
    if feeders(network) and not head_has(network, "tree") and not head_has(network, "map"):
        other_way = ", or let `darknet-py new` write a cfg" if network.box_heads else ""
        message += f" For a better fit, add `{class_flags(network, wanted)}` to each command{other_way}."
    head = network.box_heads[-1] if network.box_heads else network.output
    notice(message, "network-class-count", place_of(head.section, "classes"))


def unbounded_heads(network: Network) -> list[Yolo]:
    """The heads with an IoU loss and no `max_delta`. Their box deltas grow with the exponential of a predicted size."""
    heads = [head for head in network.box_heads if isinstance(head, Yolo)]
    return [head for head in heads if head.options.iou_loss != "mse" and math.isinf(head.options.max_delta)]


def class_flags(network: Network, classes: int) -> str:
    """The `--set` flags that give the cfg this many classes."""
    return " ".join(f"--set {key}={value}" for key, value in class_overrides(network, classes).items())


def head_has(network: Network, key: str) -> bool:
    """Whether the cfg sets this key in some head."""
    return any(key in head.section.entries for head in network.heads)


def place_of(section: Section, key: str) -> Place:
    """The line that sets a key, or the section's header if none does."""
    return section.entries.get(key, section).place
