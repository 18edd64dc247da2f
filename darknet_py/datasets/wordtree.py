"""Building a WordTree, with its names, labels and maps, from WordNet ids or an indented outline."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from darknet_py import official
from darknet_py._utils import limits
from darknet_py._utils.files import PathLike, legible, read_lines, read_text
from darknet_py.datasets.wordnet import SYNSET, Parents, WordNet, grow_tree
from darknet_py.datasets.writing import as_lines, write_new
from darknet_py.errors import DarknetError, Place, did_you_mean, excerpt
from darknet_py.formats.paths import output_path
from darknet_py.formats.trees import Tree


@dataclass(frozen=True)
class WordTree:
    """A built tree, and the files that go with it.

    Attributes:
        tree: The nodes and their parents.
        labels: What marks each node in an image's path: its WordNet id, or its name.
        names: Each node's name.
        maps: By the stem of each list, the node of each of its lines.
    """

    tree: Tree
    labels: list[str]
    names: list[str]
    maps: dict[str, list[int]]

    def save(self, prefix: PathLike) -> list[Path]:
        """Write PREFIX.tree, .names and .labels, and PREFIX-LIST.map for each list. No file is ever replaced.

        Args:
            prefix: The start of the files' paths, such as "data/animals".

        Returns:
            The paths of the files.
        """
        stem = str(prefix).removesuffix(".tree")
        if Path(f"{stem}.tree").name == ".tree":
            raise DarknetError(f"{prefix}: give the start of the files' names, such as data/animals, not a folder.")
        texts = {".tree": str(self.tree), ".names": as_lines(self.names), ".labels": as_lines(self.labels)}
        texts |= {f"-{name}.map": as_lines(nodes) for name, nodes in self.maps.items()}
        start = output_path(stem)
        files = {Path(f"{start}{ending}"): text for ending, text in texts.items()}
        write_new(files)
        return list(files)


def build_wordtree(sources: Sequence[PathLike], wordnet: PathLike | None = None, prune: bool = False) -> WordTree:
    """Build a WordTree.

    Args:
        sources: Lists of WordNet ids, or an indented outline and then any lists of its names. Each list gets a map.
        wordnet: The folder of the WordNet database. By default the system's.
        prune: Drop the nodes that have one child and are in no list, whose softmax would have nothing to decide.

    Returns:
        The tree, with its names, labels and maps.
    """
    paths = [official.find_file(source) for source in sources]
    if not paths:
        raise DarknetError("Give a list of WordNet ids, or an indented outline.")
    lists = [_entries(path) for path in paths]
    _, first_line = lists[0][0]
    if SYNSET.fullmatch(first_line.split()[0]):
        database = WordNet(wordnet)
        members = [[database.synset(line.split()[0], place) for place, line in lines] for lines in lists]
        parents = grow_tree(chain(*members), database.hypernyms)
        words = database.words
    else:
        parents = read_outline(paths.pop(0))
        members = [[_known(line, place, parents) for place, line in lines] for lines in lists[1:]]
        words = {}
    if len({path.stem for path in paths}) < len(paths):
        raise DarknetError(f"Each map is named after its list, so rename one of {', '.join(map(str, paths))}.")

    if prune:
        parents = _pruned(parents, set(chain(*members)))
    labels = _siblings_together(parents)
    numbers: dict[str | None, int] = {label: node for node, label in enumerate(labels)}
    numbers[None] = -1  # the parent of a root
    node_names = tuple("_".join(label.split()) for label in labels)  # Darknet ends a node's name at the first space
    tree = Tree(node_names, tuple(numbers[parents[label]] for label in labels))
    names = [words.get(label, label) for label in labels]
    maps = {path.stem: [numbers[label] for label in part] for path, part in zip(paths, members)}
    return WordTree(tree, labels, names, maps)


def _entries(path: Path) -> list[tuple[Place, str]]:
    lines = [(place, line) for place, line in read_lines(path, limits.LABEL_BYTES) if not line.startswith("#")]
    if not lines:
        raise DarknetError(f"{path}: it is empty. Write one class a line.")
    return lines


def _known(name: str, place: Place, parents: Parents) -> str:
    if name not in parents:
        raise DarknetError(f"{place}: the outline has no {excerpt(name)}.{did_you_mean(name, parents) or ' Add it.'}")
    return name


def read_outline(path: PathLike) -> Parents:
    """Each name's parent, from one name a line, indented further than its parent and exactly as far as its siblings."""
    parents: Parents = {}
    above: list[tuple[str, str]] = []  # the indent and name of the last line and its ancestors
    for number, line in enumerate(read_text(path, limits.LABEL_BYTES).split("\n"), 1):
        place = Place(Path(path), number)
        name = line.strip()
        if not name or name[0] == "#":
            continue
        indent = line[: line.index(name)].replace("\xa0", " ")  # text from a web page has no-break spaces
        indents = [ancestor_indent for ancestor_indent, _ in above]
        if indent in indents:
            del above[indents.index(indent) :]
        elif above and not indent.startswith(indents[-1]):
            raise DarknetError(f"{place}: this indent matches no line above it. Indent with only tabs or only spaces.")
        if legible(name, place) in parents:
            raise DarknetError(f"{place}: {excerpt(name)} is in the outline twice. Give each node its own name.")
        if len(above) >= limits.TREE_DEPTH:
            raise DarknetError(f"{place}: the tree is deeper than the limit of {limits.TREE_DEPTH}.")
        parents[name] = above[-1][1] if above else None
        above.append((indent, name))
    return parents


def _pruned(parents: Parents, listed: Collection[str]) -> Parents:
    """The tree without the nodes that have one child and are not listed."""
    children = Counter(parents.values())
    dropped = {label for label in parents if children[label] == 1 and label not in listed}

    def kept(label: str | None) -> str | None:
        return kept(parents[label]) if label is not None and label in dropped else label

    return {label: kept(parent) for label, parent in parents.items() if label not in dropped}


def _siblings_together(parents: Parents) -> list[str]:
    """Breadth first, since a softmax group is a run of lines with one parent, which must come before them."""
    children = defaultdict(list)
    for label, parent in parents.items():
        children[parent].append(label)
    order = children[None]
    for label in order:  # the list is its own queue
        order.extend(children[label])
    return order
