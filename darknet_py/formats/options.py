"""Typed options from a section's entries. The schema is a dataclass whose fields are the keys, with their defaults."""

import math
import re
import types
from collections.abc import Collection
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from darknet_py._utils.files import legible
from darknet_py.errors import DarknetError, did_you_mean, excerpt
from darknet_py.formats.cfg import MOST_REMARKS, Entry, Section
from darknet_py.formats.paths import find

T = TypeVar("T")


@dataclass(frozen=True)
class Range:
    low: float = -math.inf
    high: float = math.inf
    strict: bool = False  # the bounds themselves are excluded

    def __contains__(self, value: float) -> bool:
        return self.low < value < self.high if self.strict else self.low <= value <= self.high

    def __str__(self) -> str:
        low, high = ("above", "below") if self.strict else ("at least", "at most")
        return f"{low} {self.low:g}" + (f" and {high} {self.high:g}" if self.high < math.inf else "")


@dataclass(frozen=True)
class OneOf:
    """The words that a key takes in both Darknets, and those that AlexeyAB's adds."""

    common: tuple[str, ...]
    alexeyab: tuple[str, ...] = ()


AlexeyAB = Annotated[T, "alexeyab"]  # only that fork reads the key, so a cfg that has it is in that dialect
Pjreddie = Annotated[T, "pjreddie"]
Ours = Annotated[T, "ours"]  # neither Darknet reads the key
Unused = Annotated[T, "unused"]  # Darknet reads the key, and no result depends on it
Refused = Annotated[T, "refused"]  # not implemented: any value but the default is an error
TrainingOnly = Annotated[T, "training"]  # only training uses the key, so only training refuses a bad value
Untrainable = Annotated[T, "untrainable", "training"]  # training-only and not implemented: only the default trains

Positive = Annotated[int, Range(1)]
Count = Annotated[int, Range(0)]
Factor = Annotated[float, Range(0, strict=True)]
Amount = Annotated[float, Range(0)]
Share = Annotated[float, Range(0, 1)]

NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)


@dataclass(frozen=True)
class Key:
    """One field of a schema."""

    name: str
    default: Any
    kind: Any  # int, float, bool, str or Path
    many: bool  # a list of that kind
    marks: tuple[Any, ...]

    @property
    def words(self) -> OneOf | None:
        return next((mark for mark in self.marks if isinstance(mark, OneOf)), None)


@cache
def keys(schema: type) -> dict[str, Key]:
    hints, found = get_type_hints(schema, include_extras=True), {}
    for item in fields(schema):
        kind, many = hints[item.name], False
        marks: list[Any] = []
        while origin := get_origin(kind):
            inner = get_args(kind)
            if origin is Literal:
                kind, marks = str, [*marks, OneOf(inner)]
            else:
                assert origin in (Annotated, tuple, Union, types.UnionType)
                kind, many = inner[0], many or origin is tuple
                marks += inner[1:] if origin is Annotated else []
        name = item.name.rstrip("_")  # `from` is a Python keyword
        found[name] = Key(item.name, item.default, kind, many, tuple(marks))
    return found


def read_options(schema: type[T], section: Section) -> T:
    """Read a section's entries into the dataclass `schema`.

    Notices are left in the section's `remarks`. A bad value of a `TrainingOnly` key is no error yet: the field keeps
    its default, and `Section.require_trainable` raises the error.
    """
    known = keys(cast(type, schema))
    values = {}
    for name, entry in section.entries.items():
        if name not in known:
            _remark_on_unknown_key(name, known, section)
            continue
        key = known[name]
        if "unused" in key.marks:
            continue
        try:
            values[key.name] = _value(name, key, entry, section.remarks)
        except DarknetError as error:
            given_with_set = not entry.place.line  # and so meant for this very command
            if "training" not in key.marks or given_with_set:
                raise
            section.training_errors[name] = str(error)
            continue
        if values[key.name] == key.default:
            continue
        if "refused" in key.marks:
            raise section.error(f"{name}={entry.value} is not supported. Remove it, or use Darknet itself.", name)
        if "untrainable" in key.marks:
            section.untrainable.append(name)  # TRANSITIONAL
            section.training_errors[name] = (
                f"{entry.place}: training with {name} is not supported. Remove it, or use Darknet itself."
            )
    return schema(**values)


def _remark_on_unknown_key(name: str, known: Collection[str], section: Section) -> None:
    place = section.entries[name].place
    hint = did_you_mean(name, known) if len(section.remarks) < MOST_REMARKS else ""
    if not place.line:  # given with --set, where it can only be a mistake
        raise section.error(f"[{section.name}] has no key '{name}'.{hint}", name)
    section.remarks.append(f"{place}: both Darknets ignore the key {excerpt(name)}, as do we.{hint}")


def keys_only_in(fork: str, schema: type, section: Section) -> list[str]:
    """The section's keys that, by their name or their word, only this fork understands."""
    known = keys(schema)

    def only(key: Key, entry: Entry) -> bool:
        words: Collection[str] = getattr(key.words, fork, ())
        return fork in key.marks or _bare(entry.value) in words

    return [name for name, entry in section.entries.items() if name in known and only(known[name], entry)]


def _uncommented(value: str) -> str:
    return re.split("[#;]", value, maxsplit=1)[0]


def _bare(value: str) -> str:
    """A value without its comment and, as Darknet reads it, without spaces."""
    return "".join(_uncommented(value).split())


def _value(name: str, key: Key, entry: Entry, remarks: list[str]) -> Any:
    if key.kind is Path:
        return find(legible(entry.value, entry.place), entry.place)
    if key.kind is str and not key.words:
        return legible(entry.value, entry.place)

    text, where = _bare(entry.value), f"{entry.place}: {name}"
    if key.words:
        words = key.words.common + key.words.alexeyab
        if text not in words:
            raise DarknetError(f"{where} cannot be {excerpt(text)}.{did_you_mean(text, words)} Use {', '.join(words)}.")
        if entry.comment or text != "".join(entry.value.split()):
            remarks.append(
                f"{where} is read as '{text}'. Darknet takes the comment for part of it, and uses a fallback."
            )
        return text
    if re.search(r"[\d.]\s+[\d.]", _uncommented(entry.value)):
        remarks.append(f"{where} has a space between digits, so it is read as {excerpt(text)}, as in Darknet.")
    if not key.many:
        return _number(text, key, where, remarks)
    if re.match(r"[^#;]*\d;\s*[-.\d]", entry.value):
        raise DarknetError(f"{where} has semicolons, which start a comment. Put commas between its items.")
    if text.endswith(","):
        remarks.append(f"{where} ends in a comma, which we skip. Darknet reads one more item, 0.")
    elif (entry.value + entry.comment).count(",") > text.count(","):
        remarks.append(f"{where} has a comment with commas, which we skip. Darknet may read more items from it.")
    return tuple(_number(item, key, where, remarks) for item in text.removesuffix(",").split(","))


def _number(text: str, key: Key, where: str, remarks: list[str]) -> Any:
    if not NUMBER.fullmatch(text) or abs(float(text)) > (3e38 if key.kind is float else 2**31 - 1):
        remedy = "Write decimals with a point." if "," in text else "Write a plain number, such as 1."
        raise DarknetError(f"{where} cannot be {excerpt(text)}. {remedy}")
    value: float = float(text)
    if key.kind is not float:
        if "e" in text.lower():
            raise DarknetError(f"{where} is a whole number, and Darknet would misread {text}. Write all its digits.")
        if value != int(value):
            remarks.append(f"{where} is a whole number, so {text} is read as {int(value)}, as in Darknet.")
        value = key.kind(int(value))
    for mark in key.marks:
        if isinstance(mark, Range) and value not in mark:
            raise DarknetError(f"{where} must be {mark}, not {text}.")
    return value
