"""How the package speaks to its user: errors, notices and the places that they point to."""

import difflib
import logging
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

log = logging.getLogger("darknet_py")


class DarknetError(Exception):
    """A problem that the user can fix. The message names the file, the line and the remedy."""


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


def notice(message: str) -> None:
    """Tell the user something that does not stop the work."""
    log.warning(message)


class Remarks:
    """What was mended or left out, told once for each kind."""

    def __init__(self) -> None:
        self.first: dict[str, object] = {}
        self.counts: Counter[str] = Counter()

    def add(self, remark: str, place: object) -> None:
        self.first.setdefault(remark, place)
        self.counts[remark] += 1

    def tell(self) -> None:
        for remark, place in self.first.items():
            notice(f"{place}: {remark} ({self.counts[remark]:,} in all).")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing if none is near."""
    spellings = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower()[:100], spellings, n=1, cutoff=0.75)
    return f" Did you mean '{spellings[near[0]]}'?" if near else ""


def excerpt(text: str) -> str:
    """A user's text, quoted and cut to fit in a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
