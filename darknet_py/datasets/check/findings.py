"""What a check found, and how many like problems are told briefly."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from darknet_py.errors import DarknetError
from darknet_py.notices import Notice, counted, redirect_notices


class Findings:
    """The problems that `check` found. Each is kept once, in the order found.

    Attributes:
        facts: Lines about what was read, such as the number of images.
    """

    def __init__(self) -> None:
        self._error_kinds: dict[str, str] = {}  # by message
        self._notices: dict[str, Notice] = {}  # by message
        self.facts: list[str] = []

    @property
    def errors(self) -> list[str]:
        """The problems that stop training or scoring."""
        return list(self._error_kinds)

    @property
    def notices(self) -> list[Notice]:
        """The problems that do not. Each is a string that also has a `kind` and a `place`."""
        return list(self._notices.values())

    def error(self, error: DarknetError) -> None:
        """Keep an error."""
        self._error_kinds.setdefault(str(error), error.kind)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Keep the block's notices, and the error that ends it."""
        try:
            with redirect_notices(lambda notice: self._notices.setdefault(notice, notice)):
                yield
        except DarknetError as error:
            self.error(error)

    def text(self, examples: int | None = 5) -> str:
        """The report as `darknet-py check` prints it.

        Args:
            examples: How many problems of each kind to show, or None for all.

        Returns:
            The errors, the notices, the facts and a line of totals.
        """
        notice_kinds = {message: notice.kind for message, notice in self._notices.items()}
        lines = _grouped("Error", self._error_kinds, examples) + _grouped("Notice", notice_kinds, examples)
        if lines:
            lines.append("")
        errors = counted(len(self._error_kinds), "error")
        notices = counted(len(self._notices), "notice")
        return "\n".join([*lines, *self.facts, f"{errors}, {notices}."])

    def __str__(self) -> str:
        return self.text()


def _grouped(title: str, kinds: Mapping[str, str], examples: int | None) -> list[str]:
    """Lines for messages, given the kind of each. One without a kind is a group of its own."""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for message, kind in kinds.items():
        groups[kind or message].append(message)
    lines = []
    for messages in groups.values():
        lines += [f"{title}: {message}" for message in messages[:examples]]
        if examples is not None and len(messages) > examples:
            lines.append(f"  ... and {len(messages) - examples:,} more like these (--all lists them).")
    return lines
