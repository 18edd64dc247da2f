"""WordTree files (.tree) and class maps (.map)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from darknet_py._utils import limits
from darknet_py._utils.files import PathLike, read_lines
from darknet_py.errors import DarknetError, Place, excerpt


@dataclass(frozen=True)
class Tree:
    """Nodes in file order. Parents precede their children, and a root's parent is −1."""

    names: tuple[str, ...]
    parents: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.parents)

    @cached_property
    def groups(self) -> np.ndarray:
        """Each node's softmax group: a run of consecutive nodes with one parent."""
        starts_a_group = np.diff(self.parents, prepend=self.parents[0]) != 0
        return np.cumsum(starts_a_group)

    @cached_property
    def leaves(self) -> np.ndarray:
        """A mask of the nodes that have no children."""
        return ~np.isin(np.arange(len(self)), self.parents)

    def path(self, node: int) -> list[int]:
        """The nodes from the root down to this one."""
        return [*self.path(self.parents[node]), node] if node >= 0 else []

    def __str__(self) -> str:
        return "".join(f"{name} {parent}\n" for name, parent in zip(self.names, self.parents))


def read_tree(path: PathLike) -> Tree:
    """Read a .tree file: a name and its parent's number on each line."""
    names: list[str] = []
    parents: list[int] = []
    depths = {-1: 0}
    for node, (place, line) in enumerate(read_lines(path, limits.LABEL_BYTES)):
        columns = line.rsplit(maxsplit=1)
        if len(columns) < 2:
            raise DarknetError(f"{place}: expected a name and its parent's number, but found {excerpt(line)}.")
        parent = _integer(columns[1], place, "its parent's number")
        if parent not in depths:
            raise DarknetError(
                f"{place}: the parent of node {node} must be -1 or an earlier node, counted from 0, not {parent}. "
                "A tree has no cycles."
            )
        depths[node] = depths[parent] + 1
        if depths[node] > limits.TREE_DEPTH:
            raise DarknetError(f"{place}: the tree is deeper than the limit of {limits.TREE_DEPTH}.")
        names.append(columns[0])
        parents.append(parent)
    if not parents:
        raise DarknetError(f"{path}: the tree is empty. Each line holds a name and its parent's number.")
    return Tree(tuple(names), tuple(parents))


def read_map(path: PathLike, classes: int) -> tuple[int, ...]:
    """The network's class for each class of a dataset."""
    mapped = []
    for place, line in read_lines(path, limits.LABEL_BYTES):
        class_id = _integer(line.split()[0], place, "a class number")
        if not 0 <= class_id < classes:
            raise DarknetError(f"{place}: the network has classes 0 to {classes - 1}, not {class_id}.")
        mapped.append(class_id)
    if not mapped:
        raise DarknetError(f"{path}: the map is empty. Each line holds one of the network's class numbers.")
    return tuple(mapped)


def _integer(text: str, place: Place, meaning: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise DarknetError(f"{place}: expected {meaning}, but found {excerpt(text)}.") from None
