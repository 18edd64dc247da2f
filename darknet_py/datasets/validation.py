"""What decides whether the `valid` images can be scored. Scoring, `train -map` and `check` all ask here."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from darknet_py import official
from darknet_py._utils import limits
from darknet_py._utils.files import read_lines
from darknet_py.datasets.samples import Samples, has_box, read_samples
from darknet_py.errors import DarknetError, excerpt
from darknet_py.formats.data import Data
from darknet_py.formats.trees import Tree, read_map

if TYPE_CHECKING:
    from darknet_py.network import Network


class ScoredClasses(NamedTuple):
    """A detector's classes as a dataset numbers them. With a map, class k is the network's class `class_map[k]`."""

    names: list[str]
    class_map: tuple[int, ...] | None


def read_validation(data: Data, network: "Network", names: Sequence[str] | None) -> Samples:
    """The `valid` samples. They are refused now, and not after hours of training, if they cannot be scored."""
    samples = read_samples(data, "valid", network)
    require_scorable(data, samples, network, names)
    return samples


def require_scorable(data: Data, samples: Samples, network: "Network", names: Sequence[str] | None) -> None:
    """Raise the error that scoring this network on these samples would raise."""
    network.require_predictable()
    names = names[: network.classes] if names else [str(number) for number in range(network.classes)]
    if network.box_heads:
        classes = scored_classes(data, names, network.classes)
        require_truths(data, samples, len(classes.names))
    else:
        hierarchy = getattr(network.output, "tree", None)
        ranked_classes(data, hierarchy.tree if hierarchy else None, len(names))


def scored_classes(data: Data, names: Sequence[str], classes: int) -> ScoredClasses:
    """What is scored of a detector with these names and that many classes. The names may be those of the map."""
    if not data.map:
        return ScoredClasses(list(names), None)
    class_map = read_map(official.data_file(data, "map"), classes)
    if len(names) == len(class_map) < classes:  # the dataset's names, not the network's
        return ScoredClasses(list(names), class_map)
    if max(class_map) >= len(names):
        raise DarknetError(
            f"{data.place('map')}: class {max(class_map)} of the map has no name. "
            f"Give one name for each of the network's {classes} classes, or for each of the map's {len(class_map)}."
        )
    return ScoredClasses([names[node] for node in class_map], class_map)


def scored_rows(rows: np.ndarray, named_classes: int) -> np.ndarray:
    """Those of (N, 5) label rows that count in a score: only boxes, and only of named classes."""
    return rows[has_box(rows) & (rows[:, 0] < named_classes)]


def require_truths(data: Data, samples: Samples, named_classes: int) -> None:
    """Refuse samples in which a detector has nothing to find."""
    if not len(scored_rows(samples.rows, named_classes)):
        raise DarknetError(f"{data.place('valid')}: no image has a box of a named class, so nothing can be scored.")


def ranked_classes(data: Data, tree: Tree | None, named_classes: int) -> list[int]:
    """A classifier's named classes; of a WordTree, only its leaves or the nodes that the file `leaves` lists."""
    named = range(named_classes)
    if not data.leaves:
        return [node for node in named if not tree or tree.leaves[node]]
    if not tree:
        raise DarknetError(f"{data.place('leaves')}: the network has no tree, and so no leaves. Remove this line.")
    nodes = set(tree.names)
    leaves = set()
    for place, name in read_lines(official.data_file(data, "leaves"), limits.LABEL_BYTES):
        if name not in nodes:
            raise DarknetError(f"{place}: the tree has no node {excerpt(name)}. Spell it as the tree does.")
        leaves.add(name)
    return [node for node in named if tree.names[node] in leaves]
