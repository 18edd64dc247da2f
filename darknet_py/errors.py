"""How the package speaks to its user: errors, notices and the places that they point to."""

import difflib
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

log = logging.getLogger("darknet_py")


class DarknetError(Exception):
    """A problem that the user can fix. The message names the file, the line and the remedy."""


class Place(NamedTuple):
    """A file and, where it is known, a line in it."""

    file: Path | str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else str(self.file)


def notice(message: str) -> None:
    """Tell the user something that does not stop the work."""
    log.warning(message)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing if none is near."""
    spellings = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower()[:100], spellings, n=1, cutoff=0.75)
    return f" Did you mean '{spellings[near[0]]}'?" if near else ""


def excerpt(text: str) -> str:
    """A user's text, quoted and cut to fit in a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
