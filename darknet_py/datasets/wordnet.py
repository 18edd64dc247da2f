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
Parents = dict[str, str | None]


class WordNet:
    """Synsets go by ImageNet's ids: "n" and their offset in data.noun."""

    def __init__(self, folder: PathLike | None = None) -> None:
        self.path = _database(folder)
        self.words: dict[str, str] = {}
        self.hypernyms: dict[str, list[str]] = {}
        text = read_text(self.path, limits.LIST_BYTES)
        for number, line in enumerate(text.split("\n"), 1):
            if not line[:1].strip():  # the licence is indented
                continue
            try:
                offset, _, _, count, *fields = line.partition("|")[0].split()
                pointers = fields[2 * int(count, 16) + 1 :]  # in fours: kind, offset, part of speech, words
                self.words[f"n{offset}"] = fields[0].replace("_", " ")
            except (ValueError, IndexError):
                raise DarknetError(f"{self.path}:{number}: this is not a WordNet synset. Install it again.") from None
            self.hypernyms[f"n{offset}"] = [f"n{to}" for kind, to in zip(pointers[::4], pointers[1::4]) if "@" in kind]
        if lost := next((up for ups in self.hypernyms.values() for up in ups if up not in self.words), None):
            raise DarknetError(f"{self.path}: it points to {lost}, but lacks it. Install WordNet again.")
        if (version := re.search(r"WordNet (\d\.\d)", text[:4096])) and version[1] != "3.0":
            notice(f"{self.path} is WordNet {version[1]}. ImageNet's ids are those of 3.0, and mean other things here.")

    @cached_property
    def _senses(self) -> dict[str, list[str]]:
        lines = read_text(self.path.with_name("index.noun"), limits.LIST_BYTES).split("\n")
        rows = (line.split() for line in lines if line[:1].strip())
        return {word: [f"n{field}" for field in rest if len(field) == 8] for word, *rest in rows}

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


def _database(folder: PathLike | None) -> Path:
    folders = [folder] if folder else [*filter(None, map(os.environ.get, ("WNSEARCHDIR", "WNHOME"))), *FOLDERS]
    paths = (Path(os.path.expanduser(f), name) for f in folders for name in ("data.noun", "dict/data.noun"))  # noqa: PTH111
    if not (path := next(filter(os.path.isfile, paths), None)):
        raise DarknetError(
            f"There is no WordNet database (data.noun) in {' or '.join(map(str, folders))}. "
            "Install one, as with `apt install wordnet-base`, or name its folder with --wordnet."
        )
    return path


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
    paths, seen = deque([[synset]]), {synset}
    while paths:
        path = paths.popleft()
        above = hypernyms[path[-1]]
        if (joint := next((up for up in above if up in tree), None)) or not above:
            return dict(zip(path, [*path[1:], joint]))
        if len(path) < limits.TREE_DEPTH:
            paths.extend([*path, up] for up in above if up not in seen)
            seen.update(above)
    raise DarknetError(f"The hypernyms of {synset} run in a circle, or deeper than {limits.TREE_DEPTH}. Check WordNet.")
