"""Finding every problem of a dataset, its cfg and its weights in one pass."""

import re

from darknet_py import official
from darknet_py._utils.files import PathLike
from darknet_py.datasets.check.boxes import ANY_CLASS, check_anchors, check_labels, check_sizes
from darknet_py.datasets.check.findings import Findings, counted
from darknet_py.datasets.check.images import check_images, check_overlap, draw_labels
from darknet_py.datasets.samples import Samples, class_labels, class_samples
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import Overrides, read_cfg
from darknet_py.formats.data import Data, read_data, read_names
from darknet_py.formats.trees import read_map
from darknet_py.heads import BoxHead
from darknet_py.layers import KINDS
from darknet_py.network import Network, build
from darknet_py.notices import redirect_notices
from darknet_py.transfer import class_overrides, classes_that_fit, feeders, load_for_training


def check(
    data: PathLike,
    cfg: PathLike,
    weights: PathLike | None = None,
    *,
    draw: PathLike | None = None,
    dialect: str | None = None,
    overrides: Overrides | None = None,
) -> Findings:
    """Check all that training reads, going on past each problem. `draw` is a folder for pictures of the labels."""
    findings, network, detects = Findings(), None, True
    with findings.collecting():
        config = read_cfg(official.cfg_file(cfg), overrides)
        detects = any(issubclass(KINDS.get(section.name, object), BoxHead) for section in config.sections)
        network = Network(config, dialect)
    if weights is not None:
        with findings.collecting():
            _check_weights(network, weights, findings)
    if network:
        _check_network(network, findings)
    with findings.collecting():
        _check_data(read_data(data), network, detects, draw, findings)
    return findings


def compare_class_counts(network: Network, data: Data) -> list[str]:
    """What to tell the user if the cfg, the .data file and the names disagree on the number of classes."""
    key = "names" if data.names else "labels"
    names = len(read_names(data.file(key))) if getattr(data, key) else None
    messages = []
    if names and data.classes and names != data.classes:
        messages.append(
            f"{data.place('classes')}: classes={data.classes}, but {data.file(key)} has {names} names. Make them agree."
        )
    wanted = names or data.classes
    if wanted and wanted != network.classes:
        head = network.box_heads[-1] if network.box_heads else network.output
        place = head.section.entries.get("classes", head.section).place
        message = (
            f"{place}: the network has {network.classes} classes, but {data.path} has {wanted}. "
            "Only classes with both an output and a name are reported and scored."
        )
        if feeders(network) and not _has(network, "tree") and not _has(network, "map"):
            other = ", or let `darknet-py new` write a cfg" if network.box_heads else ""
            message += f" For a better fit, add `{_flags(network, wanted)}` to each command{other}."
        messages.append(message)
    return messages


def _flags(network: Network, classes: int) -> str:
    return " ".join(f"--set {key}={value}" for key, value in class_overrides(network, classes).items())


def _check_weights(network: Network | None, weights: PathLike, findings: Findings) -> None:
    path = official.weights_file(weights)
    if not network:
        return
    classes = classes_that_fit(network, path)
    if classes not in (None, network.classes):
        with redirect_notices(lambda _: None):  # that notice is the trainer's
            load_for_training(network, path)
        findings.notice(
            f"{path}: this file fits classes={classes}, and the cfg has classes={network.classes}. Training can start "
            f"from it. To run it as it is, use its own cfg or add `{_flags(network, classes or 1)}`."
        )
        return
    try:
        fresh = load_for_training(network, path)
    except DarknetError as error:
        # The usual advice is to run this very command.
        told = re.sub(r", or run `darknet-py check`| `darknet-py check` can say which\.", "", str(error))
        raise DarknetError(told + " No other class count fits it either." * (classes is None)) from None
    if fresh:
        findings.facts.append(f"weights: a backbone to train from; layers from {fresh[0]} on start fresh")
    else:
        findings.facts.append(f"weights: they fit the cfg, and have seen {network.seen:,} images")


def _check_network(network: Network, findings: Findings) -> None:
    from darknet_py.training.schedule import check_schedule  # training imports this module

    with findings.collecting():
        build.tell_remarks(network.config, network.dialect)
        network.require_trainable()
    with findings.collecting():
        check_schedule(network)
    if network.options.images_per_iteration == 1:
        net = network.config.sections[0]
        findings.notice(
            f"{net.entries.get('batch', net).place}: batch=1 is for testing. To train, set batch=64 and subdivisions=8."
        )


def _check_data(data: Data, network: Network | None, detects: bool, draw: PathLike | None, findings: Findings) -> None:
    names: list[str] = []
    with findings.collecting():
        names = read_names(data.file("names")) if data.names else [] if detects else class_labels(data)
        for message in compare_class_counts(network, data) if network else []:
            findings.notice(message)
    if not data.valid:
        findings.notice(f"{data.path}: it has no valid line, so the trained network cannot be scored.")

    digests = {}
    for key in ["train"] + ["valid"] * bool(data.valid):
        with findings.collecting():
            samples = _samples(data, key, network, detects, len(names), findings)
            boxes = f", {counted(len(samples.rows), 'box', 'es')}" if detects else ""
            findings.facts.append(f"{key}: {counted(len(samples), 'image')}{boxes}")
            pictures = check_images(samples, findings)
            digests[key] = {path: picture.digest for path, picture in pictures.items()}
            if key == "train" and len(samples.rows) and not (network and _has(network, "tree")):
                _check_examples(data, samples, names, findings)
            if network and detects:
                check_sizes(network, samples, pictures, findings)
                if key == "train":
                    check_anchors(network, samples, pictures, findings)
            if draw is not None:
                findings.facts.append(f"{key}: labels drawn in {draw_labels(samples, pictures, names, draw, key)}")
    if len(digests) == 2:
        check_overlap(digests["train"], digests["valid"], findings)


def _samples(data: Data, key: str, network: Network | None, detects: bool, named: int, findings: Findings) -> Samples:
    if not detects:
        return class_samples(data, key, network.classes if network else ANY_CLASS, findings.error)
    if not network:
        return check_labels(data, key, ANY_CLASS, ANY_CLASS, named, findings)
    heads = network.box_heads
    classes = min(head.box_classes for head in heads)
    if key == "valid":
        classes = len(read_map(data.file("map"), network.classes)) if data.map else network.classes
    return check_labels(data, key, classes, network.classes if _has(network, "tree") else 0, named, findings)


def _has(network: Network, key: str) -> bool:
    return any(key in head.section.entries for head in network.heads)


def _check_examples(data: Data, samples: Samples, names: list[str], findings: Findings) -> None:
    present = set(samples.rows[:, 0].tolist())
    for number, name in enumerate(names):
        if number not in present:
            findings.notice(f"{data.place('train')}: no training image shows class {number}, {name}. Add some.")
