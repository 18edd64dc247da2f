"""What running a network takes besides its layers. It is plain data, so that a cached engine needs no torch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from darknet_py._utils.files import PathLike
from darknet_py.dialect import Fit
from darknet_py.errors import DarknetError
from darknet_py.formats.data import read_names
from darknet_py.formats.trees import Tree
from darknet_py.notices import notice

if TYPE_CHECKING:
    from darknet_py.network import Network


@dataclass(frozen=True)
class ModelInfo:
    width: int
    height: int
    channels: int
    classes: int
    dialect: str
    detects: bool
    yolov1: bool
    fit: Fit  # by default
    fit_reason: str
    nms_beta: float | None
    tree: Tree | None


def describe(network: "Network", weights_size: int) -> ModelInfo:
    net, dialect, heads = network.options, network.dialect, network.box_heads
    if net.channels not in (1, 3):
        raise DarknetError(f"{network.config.path}: images have 1 or 3 channels, not {net.channels}. Use Network.")
    if heads:
        fit, reason = network.fit_rule.choose(dialect, network.header.version, weights_size)
    else:
        fit, reason = dialect.predict_fit, f"as {dialect.name}'s classifier predict"
    tree = getattr(heads[-1] if heads else network.output, "tree", None)
    return ModelInfo(
        width=net.width,
        height=net.height,
        channels=net.channels,
        classes=network.classes,
        dialect=dialect.name,
        detects=bool(heads),
        yolov1=network.fit_rule.yolov1,
        fit=fit,
        fit_reason=reason,
        nms_beta=heads[-1].nms_beta if heads else None,
        tree=tree.tree if tree else None,
    )


def reported_names(names: PathLike | Sequence[str] | None, info: ModelInfo, cfg: Path) -> list[str]:
    """The classes that have both an output and a name."""
    if names is None:
        return list(info.tree.names) if info.tree else [str(number) for number in range(info.classes)]
    given = read_names(names) if isinstance(names, str | os.PathLike) else list(names)
    if len(given) != info.classes:
        notice(
            f"{cfg} has {info.classes} classes, and there are {len(given)} names. "
            f"Only the first {min(len(given), info.classes)} are reported."
        )
    return given[: info.classes]
