"""The nouns of a WordNet database, and the YOLO9000 paper's rule that makes a tree of their graph."""

import os
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from darknet_py._utils import limits
from darknet_py._utils.files import PathLike, read_text
from darknet_py.errors import DarknetError, Place, excerpt
from darknet_py.notices import notice

SYNSET = re.compile(r"n\d{8}|\S+\.n\.\d{1,3}", re.ASCII)  # n02084071, or dog.n.01
FOLDERS = ("/usr/share/wordnet", "/usr/local/WordNet-3.0", "~/nltk_data/corpora/wordnet")
HYPERNYM = "@"  # the kind of pointer that leads to a parent
OFFSET_DIGITS = 8
Parents = dict[str, str | None]  # a root has None


class WordNet:
    """WordNet's nouns. Synsets go by ImageNet's ids: "n" and their offset in data.noun.

    Attributes:
        path: The file data.noun.
        words: Each synset's first word.
        hypernyms: Each synset's parents.
    """

    def __init__(self, folder: PathLike | None = None) -> None:
        self.path = _database(folder)
        self.words: dict[str, str] = {}
        self.hypernyms: dict[str, list[str]] = {}
        text = read_text(self.path, limits.LIST_BYTES)
        for number, line in enumerate(text.split("\n"), 1):
            if _is_record(line):
                self._add(line, Place(self.path, number))

        lost = {parent for parents in self.hypernyms.values() for parent in parents} - self.words.keys()
        if lost:
            raise DarknetError(f"{self.path}: it points to {min(lost)}, but lacks it. Install WordNet again.")
        version = re.search(r"WordNet (\d\.\d)", text[:4096])
        if version and version[1] != "3.0":
            message = f"this is WordNet {version[1]}. ImageNet's ids are those of 3.0, and mean other things here."
            notice(message, "wordnet-version", Place(self.path))

    def _add(self, line: str, place: Place) -> None:
        record, _, _ = line.partition("|")  # the definition follows
        try:
            offset, _, _, word_count, *fields = record.split()
            word = fields[0]
            # Each word has two fields. Then come the number of pointers, and four fields for each.
            pointers = fields[2 * int(word_count, 16) + 1 :]
        except (ValueError, IndexError):
            raise DarknetError(f"{place}: this is not a WordNet synset. Install it again.") from None
        kinds = pointers[::4]
        targets = pointers[1::4]
        self.words[f"n{offset}"] = word.replace("_", " ")
        self.hypernyms[f"n{offset}"] = [f"n{target}" for kind, target in zip(kinds, targets) if HYPERNYM in kind]

    @cached_property
    def _senses(self) -> dict[str, list[str]]:
        """Each word's synsets, by sense number."""
        senses = {}
        for line in read_text(self.path.with_name("index.noun"), limits.LIST_BYTES).split("\n"):
            if _is_record(line):
                word, *fields = line.split()
                senses[word] = [f"n{field}" for field in fields if len(field) == OFFSET_DIGITS]
        return senses

    def synset(self, text: str, place: Place) -> str:
        """The id of n02084071 or dog.n.01."""
        if not SYNSET.fullmatch(text):
            raise DarknetError(f"{place}: expected a WordNet id, such as n02084071 or dog.n.01, not {excerpt(text)}.")
        if ".n." in text:
            word, _, sense = text.lower().rpartition(".n.")
            senses = self._senses.get(word, [])
            if not 1 <= int(sense) <= len(senses):
                raise DarknetError(f"{place}: the noun {excerpt(word)} has {len(senses)} senses in WordNet, from 01.")
            text = senses[int(sense) - 1]
        if text not in self.words:
            raise DarknetError(
                f"{place}: {self.path} has no {text}. An id is a position in that file, so it differs between versions "
                "and patched builds. Give --wordnet with Princeton's 3.0, which ImageNet uses, or write it as dog.n.01."
            )
        return text


def _is_record(line: str) -> bool:
    """The lines of the licence, at the top of each file, are indented."""
    return bool(line[:1].strip())


def _database(folder: PathLike | None) -> Path:
    from_environment = [os.environ[name] for name in ("WNSEARCHDIR", "WNHOME") if os.environ.get(name)]
    folders = [folder] if folder else [*from_environment, *FOLDERS]
    for candidate in folders:
        for name in ("data.noun", "dict/data.noun"):
            path = Path(os.path.expanduser(candidate), name)  # noqa: PTH111 - Path's raises for an unknown user
            if os.path.isfile(path):  # noqa: PTH113
                return path
    raise DarknetError(
        f"There is no WordNet database (data.noun) in {' or '.join(map(str, folders))}. "
        "Install one, as with `apt install wordnet-base`, or name its folder with --wordnet."
    )


def grow_tree(synsets: Iterable[str], hypernyms: Mapping[str, Sequence[str]]) -> Parents:
    """Each node's parent. Synsets with one path to the root go in first; each other one by the path that adds least."""
    parents: Parents = {}
    for synset in sorted(synsets, key=lambda synset: not _has_one_path(synset, hypernyms)):
        if synset not in parents:
            parents.update(_shortest_addition(synset, hypernyms, parents))
    return parents


def _has_one_path(synset: str, hypernyms: Mapping[str, Sequence[str]]) -> bool:
    for _ in range(limits.TREE_DEPTH):
        if len(hypernyms[synset]) != 1:
            break
        (synset,) = hypernyms[synset]
    return not hypernyms[synset]


def _shortest_addition(synset: str, hypernyms: Mapping[str, Sequence[str]], tree: Parents) -> Parents:
    """Search upwards, breadth first, for the tree or a root. A tie goes to the hypernym that WordNet lists first."""
    paths = deque([[synset]])
    seen = {synset}
    while paths:
        path = paths.popleft()
        above = hypernyms[path[-1]]
        joint = next((parent for parent in above if parent in tree), None)
        if joint or not above:
            parents = [*path[1:], joint]
            return dict(zip(path, parents))
        if len(path) < limits.TREE_DEPTH:
            paths.extend([*path, parent] for parent in above if parent not in seen)
            seen.update(above)
    raise DarknetError(f"The hypernyms of {synset} run in a circle, or deeper than {limits.TREE_DEPTH}. Check WordNet.")
