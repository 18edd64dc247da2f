"""Notices: what the user should know, but what does not stop the work.

A notice is a value with a kind and a place. It goes to the innermost `redirect_notices` block or, outside any, to the
`darknet_py` logger as a warning. Plain progress, such as which model was loaded, is logged at the INFO level.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from darknet_py.errors import Place

log = logging.getLogger("darknet_py")


class Notice(str):
    """The text of a notice, which starts with its place if it has one.

    Attributes:
        kind: A short name that all notices of one cause share, such as "unknown-key".
        message: The text without the place.
        place: The file and line that it is about, if any.
    """

    kind: str
    message: str
    place: Place | None

    def __new__(cls, message: str, kind: str, place: Place | None = None) -> "Notice":
        self = super().__new__(cls, f"{place}: {message}" if place else message)
        self.kind = kind
        self.message = message
        self.place = place
        return self

    def __reduce__(self) -> tuple[type["Notice"], tuple[str, str, Place | None]]:
        return Notice, (self.message, self.kind, self.place)


NoticeHandler = Callable[[Notice], object]
_handler: ContextVar[NoticeHandler] = ContextVar("notice_handler", default=log.warning)


def notice(message: str, kind: str, place: Place | None = None) -> None:
    """Make a `Notice` and send it. The arguments are its attributes."""
    send(Notice(message, kind, place))


def send(value: Notice) -> None:
    """Hand a notice to the current handler."""
    _handler.get()(value)


@contextmanager
def redirect_notices(handler: NoticeHandler) -> Iterator[None]:
    """Send this thread's notices to `handler`, and nowhere else, while the block runs.

    Args:
        handler: Called with each `Notice`. A list's `append` collects them.
    """
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)


def counted(number: int, noun: str) -> str:
    """A number with a regular noun, as in "1 box" or "1,200 boxes"."""
    ending = "es" if noun.endswith(("s", "x")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else ending}"


class Remarks:
    """What was mended or left out. Each message is told once, with its first place and its count."""

    def __init__(self) -> None:
        self.first: dict[str, tuple[str, object]] = {}  # each message's kind and place
        self.counts: Counter[str] = Counter()

    def add(self, message: str, kind: str, place: object) -> None:
        self.first.setdefault(message, (kind, place))
        self.counts[message] += 1

    def tell(self) -> None:
        for message, (kind, place) in self.first.items():
            where = place if isinstance(place, Place) else Place(str(place))
            notice(f"{message} ({self.counts[message]:,} in all).", kind, where)
