"""`darknet-py check`: training's own rules, run past each problem, and then a closer look at the images and labels."""

from collections.abc import Sequence
from pathlib import Path

from darknet_py import official
from darknet_py._utils.files import PathLike
from darknet_py.datasets import trainable
from darknet_py.datasets.check.boxes import check_anchors, check_named, check_sizes, suggest_tiles
from darknet_py.datasets.check.findings import Findings
from darknet_py.datasets.check.images import Drawing, Picture, check_images, check_overlap, draw_labels
from darknet_py.datasets.check.weights import check_weights
from darknet_py.datasets.samples import Samples, box_samples, class_labels, class_samples, read_samples
from darknet_py.datasets.validation import require_scorable
from darknet_py.dialect import DialectName
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.cfg import Overrides, read_cfg
from darknet_py.formats.data import Data, read_data, read_names
from darknet_py.formats.labels import CLASS_LIMIT
from darknet_py.formats.paths import output_path
from darknet_py.heads import BoxHead
from darknet_py.images.drawing import Labels
from darknet_py.layers import KINDS
from darknet_py.network import Network
from darknet_py.notices import counted, notice


def check(
    data: PathLike,
    cfg: PathLike,
    weights: PathLike | None = None,
    *,
    draw: PathLike | None = None,
    line_width: int | None = None,
    labels: Labels = "auto",
    dialect: DialectName | None = None,
    overrides: Overrides | None = None,
) -> Findings:
    """Check all that training reads, going on past each problem.

    Args:
        data: The .data file.
        cfg: The cfg, or an official model's name.
        weights: The weights that training would start from.
        draw: A folder in which to save each image with its labels drawn on it.
        line_width: Of the drawn boxes, in pixels. By default it suits each box.
        labels: Which drawn boxes get their name: "auto" leaves out those that would hide something. Or "all", "none".
        dialect: Whose Darknet to follow. By default the cfg and the weights decide.
        overrides: Values for keys of the cfg, such as {"net.batch": 16}.

    Returns:
        The errors, which would stop training or scoring, and the notices, which would not.
    """
    findings = Findings()
    network = None
    detects = True  # assumed if the cfg cannot even be parsed
    with findings.collecting():
        config = read_cfg(official.cfg_file(cfg), overrides)
        detects = any(issubclass(KINDS.get(section.name, object), BoxHead) for section in config.sections)
        network = Network(config, dialect)
        trainable.check_cfg(network, findings.error)

    weights_file = None
    if weights is not None:
        with findings.collecting():
            weights_file = official.weights_file(weights)
            if network:
                check_weights(network, weights_file, findings)

    options = None
    with findings.collecting():
        options = read_data(data)
    if network:
        _check_start(network, options, weights_file, findings)
    if options:
        drawing = None if draw is None else Drawing(output_path(draw), line_width, labels)
        _check_dataset(options, network, detects, drawing, findings)
    return findings


def _check_start(network: Network, data: Data | None, weights: Path | None, findings: Findings) -> None:
    def report(error: DarknetError) -> None:
        if error.kind == "nothing-left-to-train":  # no fault of the files: train has -clear for it
            notice(str(error), error.kind)
        else:
            findings.error(error)

    with findings.collecting():
        trainable.check_start(network, data, weights, report)


def _check_dataset(
    data: Data, network: Network | None, detects: bool, drawing: Drawing | None, findings: Findings
) -> None:
    names: list[str] = []
    with findings.collecting():
        names = _names(data, network, detects)
        if not data.valid:
            notice("it has no valid line, so the trained network cannot be scored.", "no-valid", Place(data.path))

    pictures: dict[str, dict[str, Picture]] = {}
    needs_tiles = False
    for key in ("train", "valid") if data.valid else ("train",):
        with findings.collecting():
            samples = _samples(data, key, network, detects, names, findings)
            boxes = f", {counted(len(samples.rows), 'box')}" if detects else ""
            findings.facts.append(f"{key}: {counted(len(samples), 'image')}{boxes}")
            pictures[key] = check_images(samples, findings)

            has_tree = network and trainable.head_has(network, "tree")  # whose inner nodes need no images
            if key == "train" and not has_tree:
                _check_examples(data, samples, names)
            if network and detects:
                check_named(data, key, network, samples, len(names))
                if key == "train":
                    needs_tiles = suggest_tiles(network, samples, pictures[key])
                if not needs_tiles:  # or each box would repeat it
                    check_sizes(network, samples, pictures[key])
                if key == "train":
                    check_anchors(network, samples, pictures[key], findings)
            if drawing:
                folder = drawing.folder / key
                draw_labels(samples, pictures[key], names, drawing._replace(folder=folder))
                findings.facts.append(f"{key}: labels drawn in {folder}")

    if len(pictures) == 2:
        with findings.collecting():
            check_overlap(pictures["train"], pictures["valid"])


def _names(data: Data, network: Network | None, detects: bool) -> list[str]:
    if network:
        return trainable.class_names(data, network) or []
    if data.names:
        return read_names(official.data_file(data, "names"), data.classes)
    return [] if detects else class_labels(data)


def _samples(
    data: Data, key: str, network: Network | None, detects: bool, names: Sequence[str], findings: Findings
) -> Samples:
    """The samples as training reads them. If the cfg could not be built, their labels may have any class."""
    if not network and detects:
        return box_samples(data, key, CLASS_LIMIT, CLASS_LIMIT, findings.error, every_notice=True)
    if not network:
        return class_samples(data, key, CLASS_LIMIT, findings.error, every_notice=True)

    errors_before = len(findings.errors)
    samples = read_samples(data, key, network, findings.error, every_notice=True)
    read_whole = len(findings.errors) == errors_before
    if key == "valid" and read_whole:
        with findings.collecting():
            require_scorable(data, samples, network, names)
    return samples


def _check_examples(data: Data, samples: Samples, names: Sequence[str]) -> None:
    present = set(samples.rows[:, 0].tolist())
    if not present:
        return
    for number, name in enumerate(names):
        if number not in present:
            notice(f"no training image shows class {number}, {name}. Add some.", "unseen-class", data.place("train"))
