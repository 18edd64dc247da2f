"""What a check found, and how many like problems are told briefly."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from darknet_py.errors import DarknetError
from darknet_py.notices import redirect_notices


class Findings:
    """Errors stop training or scoring, and notices do not. Each is kept once, in the order found."""

    def __init__(self) -> None:
        self._errors: dict[str, None] = {}
        self._notices: dict[str, None] = {}
        self.facts: list[str] = []

    @property
    def errors(self) -> list[str]:
        return list(self._errors)

    @property
    def notices(self) -> list[str]:
        return list(self._notices)

    def error(self, error: DarknetError) -> None:
        self._errors[str(error)] = None

    def notice(self, message: str) -> None:
        self._notices[message] = None

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Keep the block's notices, and the error that ends it."""
        try:
            with redirect_notices(self.notice):
                yield
        except DarknetError as error:
            self.error(error)

    def text(self, examples: int | None = 5) -> str:
        """The report, with that many examples of each kind of problem, or all of them."""
        lines = []
        for title, messages in (("Error", self.errors), ("Notice", self.notices)):
            kinds: dict[tuple[str, ...], list[str]] = {}
            for message in messages:
                kinds.setdefault(_kind(message), []).append(message)
            for alike in kinds.values():
                lines += [f"{title}: {message}" for message in alike[:examples]]
                if examples is not None and len(alike) > examples:
                    lines.append(f"  ... and {len(alike) - examples:,} more like these (--all lists them).")
        total = f"{counted(len(self._errors), 'error')}, {counted(len(self._notices), 'notice')}."
        return "\n".join([*lines, *[""] * bool(lines), *self.facts, total])

    def __str__(self) -> str:
        return self.text()


def counted(number: int, noun: str, ending: str = "s") -> str:
    return f"{number:,} {noun}{ending * (number != 1)}"


def _kind(message: str) -> tuple[str, ...]:
    """A message's first words after its place, without the numbers and paths among them."""
    return tuple(word for word in message.split(": ", 1)[-1].split()[:4] if re.fullmatch("[A-Za-z]+", word))
