"""Errors that a user can fix, and the places that they point to."""

import difflib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple


class DarknetError(Exception):
    """A problem that the user can fix. The message names the file, the line and the remedy.

    Attributes:
        kind: A short name that errors of one cause share, so that `check` can group them. It may be empty.
    """

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind


Report = Callable[[DarknetError], None]  # takes each error of a reader that can go on after one


def refuse(error: DarknetError) -> None:
    """The usual `Report`: the first error ends the work."""
    raise error


class Place(NamedTuple):
    """A file and, where it is known, a line in it."""

    file: Path | str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else str(self.file)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing if none is near."""
    spellings = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower()[:100], spellings, n=1, cutoff=0.75)
    return f" Did you mean '{spellings[near[0]]}'?" if near else ""


def excerpt(text: str) -> str:
    """A user's text, quoted and cut to fit in a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
