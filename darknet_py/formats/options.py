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
    """The numbers that a key takes."""

    low: float = -math.inf
    high: float = math.inf
    strict: bool = False  # the bounds themselves are excluded

    def __contains__(self, value: float) -> bool:
        return self.low < value < self.high if self.strict else self.low <= value <= self.high

    def __str__(self) -> str:
        lower = f"above {self.low:g}" if self.strict else f"at least {self.low:g}"
        upper = f"below {self.high:g}" if self.strict else f"at most {self.high:g}"
        return f"{lower} and {upper}" if self.high < math.inf else lower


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
LARGEST_FLOAT = 3e38  # Darknet holds values in 32 bits
LARGEST_INT = 2**31 - 1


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
        """The words that the key takes, if it is a choice."""
        return next((mark for mark in self.marks if isinstance(mark, OneOf)), None)


@cache
def keys(schema: type) -> dict[str, Key]:
    """A schema's keys, by their names in a cfg."""
    hints = get_type_hints(schema, include_extras=True)
    # A field such as `from_` has an underscore because its key is a Python keyword.
    return {item.name.rstrip("_"): _key(item.name, item.default, hints[item.name]) for item in fields(schema)}


def _key(name: str, default: object, hint: Any) -> Key:
    """Unwrap a field's type hint down to a plain type, and gather its marks on the way."""
    many = False
    marks: list[Any] = []
    while get_origin(hint):
        origin = get_origin(hint)
        arguments = get_args(hint)
        assert origin in (Literal, Annotated, tuple, Union, types.UnionType)
        if origin is Literal:
            marks.append(OneOf(arguments))
        elif origin is Annotated:
            marks.extend(arguments[1:])
        elif origin is tuple:
            many = True
        hint = str if origin is Literal else arguments[0]
    return Key(name, default, hint, many, tuple(marks))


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
            values[key.name] = _value(name, key, section)
        except DarknetError as error:
            if "training" not in key.marks or entry.is_override:  # an override is meant for this very command
                raise
            section.training_errors[name] = str(error)
            continue
        if values[key.name] == key.default:
            continue
        if "refused" in key.marks:
            raise section.error(f"{name}={entry.value} is not supported. Remove it, or use Darknet itself.", name)
        if "untrainable" in key.marks:
            section.training_errors[name] = (
                f"{entry.place}: training with {name} is not supported. Remove it, or use Darknet itself."
            )
    return schema(**values)


def _remark_on_unknown_key(name: str, known: Collection[str], section: Section) -> None:
    entry = section.entries[name]
    hint = did_you_mean(name, known) if len(section.remarks) < MOST_REMARKS else ""
    if entry.is_override:
        raise section.error(f"[{section.name}] has no key '{name}'.{hint}", name)
    section.remark(f"both Darknets ignore the key {excerpt(name)}, as do we.{hint}", "unknown-key", entry.place)


def keys_only_in(fork: str, schema: type, section: Section) -> list[str]:
    """The section's keys that, by their name or their word, only this fork understands."""
    known = keys(schema)

    def is_forks_own(key: Key, entry: Entry) -> bool:
        own_words: Collection[str] = getattr(key.words, fork, ())
        return fork in key.marks or _bare(entry.value) in own_words

    return [name for name, entry in section.entries.items() if name in known and is_forks_own(known[name], entry)]


def _uncommented(value: str) -> str:
    return re.split("[#;]", value, maxsplit=1)[0]


def _bare(value: str) -> str:
    """A value without its comment and, as Darknet reads it, without spaces."""
    return "".join(_uncommented(value).split())


def _value(name: str, key: Key, section: Section) -> Any:
    """The section's entry `name`, as the type that `key` states."""
    entry = section.entries[name]
    if key.kind is Path:
        return find(legible(entry.value, entry.place), entry.place)
    if key.words:
        return _word(name, key.words, section)
    if key.kind is str:
        return legible(entry.value, entry.place)

    text = _bare(entry.value)
    if re.search(r"[\d.]\s+[\d.]", _uncommented(entry.value)):
        message = f"{name} has a space between digits, so it is read as {excerpt(text)}, as in Darknet."
        section.remark(message, "space-in-number", entry.place)
    if key.many:
        return tuple(_number(item, name, key, section) for item in _items(name, section))
    return _number(text, name, key, section)


def _word(name: str, choices: OneOf, section: Section) -> str:
    entry = section.entries[name]
    text = _bare(entry.value)
    words = choices.common + choices.alexeyab
    if text not in words:
        hint = did_you_mean(text, words)
        raise section.error(f"{name} cannot be {excerpt(text)}.{hint} Use {', '.join(words)}.", name)
    if entry.comment or _uncommented(entry.value) != entry.value:
        message = f"{name} is read as '{text}'. Darknet takes the comment for part of it, and uses a fallback."
        section.remark(message, "comment-after-word", entry.place)
    return text


def _items(name: str, section: Section) -> list[str]:
    """The text of each item of a list."""
    entry = section.entries[name]
    text = _bare(entry.value)
    if re.match(r"[^#;]*\d;\s*[-.\d]", entry.value):
        raise section.error(f"{name} has semicolons, which start a comment. Put commas between its items.", name)
    if text.endswith(","):
        message = f"{name} ends in a comma, which we skip. Darknet reads one more item, 0."
        section.remark(message, "trailing-comma", entry.place)
    elif (entry.value + entry.comment).count(",") > text.count(","):
        message = f"{name} has a comment with commas, which we skip. Darknet may read more items from it."
        section.remark(message, "commas-in-comment", entry.place)
    return text.removesuffix(",").split(",")


def _number(text: str, name: str, key: Key, section: Section) -> float:
    largest = LARGEST_FLOAT if key.kind is float else LARGEST_INT
    if not NUMBER.fullmatch(text) or abs(float(text)) > largest:
        remedy = "Write decimals with a point." if "," in text else "Write a plain number, such as 1."
        raise section.error(f"{name} cannot be {excerpt(text)}. {remedy}", name)
    value = float(text)
    if key.kind is not float:
        if "e" in text.lower():
            message = f"{name} is a whole number, and Darknet would misread {text}. Write all its digits."
            raise section.error(message, name)
        if value != int(value):
            message = f"{name} is a whole number, so {text} is read as {int(value)}, as in Darknet."
            section.remark(message, "fraction-dropped", section.entries[name].place)
        value = key.kind(int(value))
    for mark in key.marks:
        if isinstance(mark, Range) and value not in mark:
            can_offer = isinstance(key.default, int | float) and key.default in mark
            remedy = f" Without this line it is {key.default:g}." if can_offer else ""
            raise section.error(f"{name} must be {mark}, not {text}.{remedy}", name)
    return value
