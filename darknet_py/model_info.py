"""The one way to open a model: its network, the facts that running it takes, and its class names.

Only `ModelSpec.load` needs torch. The rest is plain data, so that an engine from the cache starts without it.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from darknet_py import official
from darknet_py._utils.files import PathLike
from darknet_py.dialect import DialectName, Fit
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.cfg import Overrides
from darknet_py.formats.data import read_names
from darknet_py.formats.trees import Tree
from darknet_py.images.fit_rule import fit_named
from darknet_py.notices import notice, redirect_notices

if TYPE_CHECKING:
    from darknet_py.network import Network

Names = PathLike | Sequence[str] | None  # a names file, or the names themselves
FitSource = Literal["asked", "cfg", "training", "official", "weights", "dialect", "export"]
OFFICIAL_REASON = "as Darknet runs this official model"


@dataclass(frozen=True)
class ModelInfo:
    """What running a network takes besides its layers.

    Attributes:
        width: Of the network's input, in pixels.
        height: Of the network's input, in pixels.
        channels: 1 or 3.
        classes: How many the network predicts.
        dialect: The name of the Darknet whose rules apply.
        detects: Whether it is a detector, and not a classifier.
        yolov1: Whether it ends in `[detection]`.
        fit: How an image is brought to the input's size.
        fit_source: What decided the fit.
        fit_reason: The same in words, for people.
        nms_beta: The exponent of the distance that NMS takes off the IoU, if it does.
        tree: The WordTree of its classes, if it has one.
        tile: The width of the tiles that it was trained on, or 0 if it was trained on whole images.
        output_shapes: The (channels, height, width) of each detection head, or of a classifier's output.
        thresh: The score threshold that an exported pipeline holds.
        nms: The NMS threshold that an exported pipeline holds.
        tree_is_walked: Whether an exported graph has chosen each predictor's node of the WordTree already.
        has_objectness: False for the exported files that give only scores. The best score stands in for it.
    """

    width: int
    height: int
    channels: int
    classes: int
    dialect: str
    detects: bool
    yolov1: bool
    fit: Fit
    fit_source: FitSource
    fit_reason: str
    nms_beta: float | None
    tree: Tree | None
    tile: int = 0
    output_shapes: Sequence[Sequence[int]] = field(default=(), compare=False)
    thresh: float | None = None
    nms: float | None = None
    tree_is_walked: bool = False
    has_objectness: bool = True

    def with_fit(self, fit: Fit | None) -> "ModelInfo":
        """Return a copy with the fit that the user asked for, or this one if `fit` is None."""
        if not fit:
            return self
        return replace(self, fit=fit_named(fit, self.detects), fit_source="asked", fit_reason="as asked")


@dataclass(frozen=True)
class ModelSpec:
    """A model's files, found but not yet read, and the user's choices. Make one with `resolve`."""

    cfg: Path
    weights: Path
    names: Names = None
    fit: Fit | None = None  # as asked
    official_fit: Fit | None = None
    dialect: DialectName | None = None
    overrides: Overrides = field(default_factory=dict)

    @classmethod
    def resolve(
        cls,
        cfg: PathLike,
        weights: PathLike | None = None,
        names: Names = None,
        *,
        fit: Fit | None = None,
        dialect: DialectName | None = None,
        overrides: Overrides | None = None,
    ) -> "ModelSpec":
        """Find a model's files, and download those of an official one. The arguments are `open_model`'s."""
        files = official.resolve(cfg, weights)
        if names is None:
            names = files.names()
        elif isinstance(names, str | os.PathLike):
            names = official.find_file(names)  # a wrong path should not have to wait for the model to load
        return cls(files.cfg, files.weights, names, fit, files.fit, dialect, overrides or {})

    def load(self) -> tuple["Network", ModelInfo]:
        """Return the network in eval mode, and its description, which a cache may keep. `finish` completes that."""
        from darknet_py.network import Network

        network = Network.from_cfg(self.cfg, self.weights, self.dialect, self.overrides, whole=True)
        network.official_fit = self.official_fit  # a path alone does not tell every official file
        return network.eval(), describe(network)

    def finish(self, info: ModelInfo) -> tuple[ModelInfo, list[str]]:
        """Return `info` with the fit that applies, and the names of the classes that are reported."""
        if self.official_fit and info.fit_source == "weights":
            info = replace(info, fit=self.official_fit, fit_source="official", fit_reason=OFFICIAL_REASON)
        if self.names is None and not info.tree:
            _hint_at_names(self.cfg, info.classes)
        return info.with_fit(self.fit), reported_names(self.names, info, self.cfg)


class OpenedModel(NamedTuple):
    network: "Network"
    info: ModelInfo
    names: list[str]


def open_model(
    cfg: PathLike,
    weights: PathLike | None = None,
    names: Names = None,
    *,
    fit: Fit | None = None,
    dialect: DialectName | None = None,
    overrides: Overrides | None = None,
) -> OpenedModel:
    """Load a trained model.

    Args:
        cfg: A cfg's path, or an official model's name.
        weights: Weights for every layer, by path or official name. An official model needs none.
        names: A names file, or the names. By default the official model's, or a `.names` file beside the cfg.
        fit: How images are fitted. By default, as the model was trained.
        dialect: Whose rules apply. By default the cfg and the weights decide.
        overrides: cfg keys to set, such as `{"net.width": 608}`.

    Returns:
        The network in eval mode, its description, and the names of the classes that are reported.
    """
    spec = ModelSpec.resolve(cfg, weights, names, fit=fit, dialect=dialect, overrides=overrides)
    network, info = spec.load()
    return OpenedModel(network, *spec.finish(info))


def describe(network: "Network") -> ModelInfo:
    """Describe a network as it is now. Its fit is that of its weights file or, once it is trained, of its training."""
    net = network.options
    heads = network.box_heads
    network.require_decodable()
    if net.channels not in (1, 3):
        raise DarknetError(f"{network.config.path}: images have 1 or 3 channels, not {net.channels}. Use Network.")
    fit, source, reason = _default_fit(network)
    wordtree = getattr(heads[-1] if heads else network.output, "tree", None)
    return ModelInfo(
        width=net.width,
        height=net.height,
        channels=net.channels,
        classes=network.classes,
        dialect=network.dialect.name,
        detects=bool(heads),
        yolov1=network.fit_rule.yolov1,
        fit=fit,
        fit_source=source,
        fit_reason=reason,
        nms_beta=heads[-1].nms_beta if heads else None,
        tree=wordtree.tree if wordtree else None,
        output_shapes=output_shapes(network),
        tile=net.tile,
    )


def output_shapes(network: "Network") -> list[tuple[int, ...]]:
    """Return the (channels, height, width) of each detection head, or of a classifier's output, at the cfg's size."""
    layers = network.box_heads or (network.output,)
    return [tuple(layer.shape) for layer in layers]


def _default_fit(network: "Network") -> tuple[Fit, FitSource, str]:
    dialect = network.dialect
    rule = network.fit_rule
    if not network.box_heads:
        return dialect.predict_fit, "dialect", f"as {dialect.name}'s classifier predict"
    if network.trained_fit:
        return network.trained_fit, "training", "as in training"
    fit, reason = rule.choose(dialect, network.header.version, network.weights_size)
    if rule.letter_box or rule.yolov1:
        return fit, "cfg", reason
    if network.official_fit:
        return network.official_fit, "official", OFFICIAL_REASON
    return fit, "weights", reason


def reported_names(names: Names, info: ModelInfo, cfg: Path) -> list[str]:
    """Return the names of the classes that have both an output and a name. Without names, classes are numbered."""
    if names is None:
        return list(info.tree.names) if info.tree else [str(number) for number in range(info.classes)]
    given = read_names(names, info.classes) if isinstance(names, str | os.PathLike) else list(names)
    if len(given) != info.classes:
        reported = min(len(given), info.classes)
        message = (
            f"it has {info.classes} classes, and there are {len(given)} names. Only the first {reported} are reported."
        )
        notice(message, "class-count", Place(cfg))
    return given[: info.classes]


def _hint_at_names(cfg: Path, classes: int) -> None:
    """Point to the one .names file of the right length beside a cfg. It may be another's, so it is not used."""
    fitting = []
    for path in sorted(cfg.parent.glob("*.names")):
        with suppress(DarknetError), redirect_notices(lambda _: None):
            if len(read_names(path, classes)) == classes:
                fitting.append(path)
    if len(fitting) == 1:
        message = f"its classes are numbered. If {fitting[0].name} has their names, add --names {fitting[0]}"
        notice(message, "names-nearby", Place(cfg))
