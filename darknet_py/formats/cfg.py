"""The syntax of .cfg and .data files: sections of `key=value` entries that remember their lines."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from lark import Lark, Token, Tree, UnexpectedInput

from darknet_py._utils import limits
from darknet_py._utils.files import PathLike, read_text
from darknet_py.errors import DarknetError, Place, did_you_mean, excerpt
from darknet_py.formats.paths import find
from darknet_py.notices import Notice, notice, send

Overrides = Mapping[str, object]  # {"net.max_batches": 500}; a layer's number may stand for a section's name
MOST_REMARKS = 20  # that one section gives: more would bury the rest of the output
ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "soft": "softmax",
    "local_avg": "local_avgpool",
    "silence": "empty",
}


class Entry(NamedTuple):
    """The value of one key, as text."""

    value: str
    place: Place  # an override has no line
    comment: str = ""

    @property
    def is_override(self) -> bool:
        """Whether it was given with --set or `overrides`, and is not in the file."""
        return not self.place.line


@dataclass
class Section:
    """A header such as [convolutional], and the entries under it."""

    name: str
    place: Place
    entries: dict[str, Entry] = field(default_factory=dict)
    remarks: list[Notice] = field(default_factory=list)  # notices that wait until the whole file is known to be good
    training_errors: dict[str, str] = field(default_factory=dict)  # by key: bad values that only training refuses

    def error(self, message: str, key: str = "") -> DarknetError:
        """An error that points to the key's line, or to the header if the key is absent."""
        place = self.entries[key].place if key in self.entries else self.place
        return DarknetError(f"{place}: {message}")

    def require_trainable(self) -> None:
        """Raise the errors of the keys that only training uses, all at once."""
        if self.training_errors:
            raise DarknetError("\n".join(self.training_errors.values()), "untrainable-key")

    def remark(self, message: str, kind: str, place: Place) -> None:
        """Keep a notice for `tell`."""
        self.remarks.append(Notice(message, kind, place))

    def tell(self) -> None:
        """Send the notices that were kept, and forget them."""
        for remark in self.remarks[:MOST_REMARKS]:
            send(remark)
        more = len(self.remarks) - MOST_REMARKS
        if more > 0:
            notice(f"there are {more:,} more notices like these.", "more-notices", self.place)
        self.remarks.clear()


@dataclass
class Config:
    """A parsed cfg or .data file."""

    path: Path
    text: str
    preamble: Section  # whatever precedes the first header: all of a .data file
    sections: list[Section]

    def select(self, selector: str) -> list[Section]:
        """The sections of that name, or the layer of that number."""
        if re.fullmatch(r"-?\d{1,9}", selector):
            layers = self.sections[1:]
            index = int(selector)
            return [layers[index]] if -len(layers) <= index < len(layers) else []
        name = ALIASES.get(selector, selector)
        return [section for section in self.sections if section.name == name]

    def override(self, overrides: Overrides) -> None:
        """Set keys in the sections, as --set does. `text` stays as it is."""
        for target, value in overrides.items():
            selector, _, key = target.partition(".")
            text = _as_cfg_text(value)
            place = Place(f"--set {target}={text}")
            sections = self.select(selector)
            if not key or not sections:
                hint = did_you_mean(selector, (section.name for section in self.sections))
                raise DarknetError(
                    f"{place}: name a section or layer number of {self.path} and a key, as in net.batch=64.{hint}"
                )
            if not text.strip() or len(text.splitlines()) > 1:
                raise DarknetError(f"{place}: give one value after the =, as in net.batch=64.")
            for section in sections:
                section.entries[key] = Entry(text, place)

    def edited(self, overrides: Overrides) -> str:
        """The file's text with these keys set, and everything else as it was, comments included."""
        lines = self.text.split("\n")
        original = parse(self.text, self.path)
        changed = parse(self.text, self.path)
        changed.override(overrides)
        for old, new in zip(original.sections, changed.sections):
            for key, entry in new.entries.items():
                if not entry.is_override:
                    continue
                if key in old.entries:
                    row = _row(old.entries[key].place)
                    comment = re.search(r"\s*[#;].*", lines[row])
                    lines[row] = f"{key}={entry.value}{comment[0] if comment else ''}"
                else:
                    lines[_row(old.place)] += f"\n{key}={entry.value}"  # in the header's item, so that no row moves
        return "\n".join(lines)


def _row(place: Place) -> int:
    """The index of a place's line in its file's list of lines."""
    assert place.line
    return place.line - 1


def _as_cfg_text(value: object) -> str:
    """A Python value as a cfg spells it: commas between items, and 1 and 0 for True and False."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    text = str(value)
    return {"True": "1", "False": "0"}.get(text, text)


def read_cfg(path: PathLike, overrides: Overrides | None = None) -> Config:
    """Parse a cfg file and apply `overrides`. Keys and values are not checked yet: `options.read_options` does that."""
    found = find(path)
    if found.suffix in (".weights", ".backup"):
        raise DarknetError(f"{found}: a cfg belongs here, and its weights after it. Check the order of arguments.")
    config = parse(read_text(found, limits.CFG_BYTES), found)
    if not config.sections:
        raise DarknetError(f"{found}: there is no [net] section, so this is not a cfg. Check the order of arguments.")
    if len(config.sections) > limits.LAYERS + 1:
        raise DarknetError(f"{found}: {len(config.sections) - 1:,} layers are over the limit of {limits.LAYERS:,}.")
    config.override(overrides or {})
    return config


def parse(text: str, path: Path) -> Config:
    """Parse the text of a cfg or .data file. `path` is only for the places in errors and notices."""
    if text.lstrip().startswith("<"):
        raise DarknetError(f"{path}:1: this is a web page. Download the raw file instead.")
    try:
        tree = _parser().parse(f"\n{text}\n")
    except UnexpectedInput as error:
        line = max(error.line - 1, 1)
        found = excerpt(text.split("\n")[line - 1].strip())
        raise DarknetError(f"{path}:{line}: expected [section] or key=value, but found {found}.") from None
    preamble, *headed = _children(tree)
    sections = []
    for header, *lines in map(_children, headed):
        inside_brackets = header[1 : header.index("]")]
        name = "".join(inside_brackets.split())  # Darknet drops every space
        sections.append(_section(ALIASES.get(name, name), _place(path, header), lines))
    lines = _children(preamble)
    start = _place(path, lines[0].children[0]) if lines else Place(path)
    return Config(path, text, _section("", start, lines), sections)


@cache
def _parser() -> Lark:
    return Lark.open("grammar.lark", rel_to=__file__, parser="lalr")


def _children(tree: Tree) -> list[Any]:
    return tree.children


def _place(path: Path | str, token: Token) -> Place:
    return Place(path, (token.line or 0) - 1)  # parse() puts a line in front


def _section(name: str, place: Place, lines: Iterable[Tree]) -> Section:
    section = Section(name, place)
    bare_words = set()
    for line in lines:
        tokens = {token.type: token for token in _children(line)}
        key = "".join(tokens["KEY"].split())
        here = _place(place.file, tokens["KEY"])
        if "VALUE" not in tokens:
            if line.data == "stray":
                bare_words.add(key)
            found = excerpt(tokens["KEY"].strip())
            section.remark(f"{found} is not key=value. Ignored, as by Darknet.", "not-key-value", here)
        elif key in section.entries:
            first = section.entries[key]
            message = f"{key} is set again. The first ({first.value}, line {first.place.line}) wins, as in Darknet."
            section.remark(message, "repeated-key", here)
        else:
            section.entries[key] = Entry(str(tokens["VALUE"]), here, str(tokens.get("COMMENT", "")))
            if key in bare_words:
                section.remark(f"{key} is applied here. In Darknet, the bare word above hides it.", "hidden-key", here)
    return section
