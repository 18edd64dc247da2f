"""Reading and writing files, with errors that a user can act on."""

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

from darknet_py.errors import DarknetError, Place

PathLike = str | os.PathLike[str]
PIECE = 1 << 16


@contextmanager
def explained(path: PathLike, action: str) -> Iterator[None]:
    """Turn a failure of the file system into an error that names the file."""
    try:
        yield
    except BrokenPipeError:  # the console's, not this file's
        raise
    except OSError as error:
        raise DarknetError(f"{path}: cannot {action}: {error.strerror or error}.") from None


def read_bytes(path: PathLike, limit: int) -> bytes:
    with explained(path, "read it"), open(path, "rb") as file:  # noqa: PTH123 - a Path costs more than a label file
        size = os.fstat(file.fileno()).st_size
        # A pipe has no size. Asking it for `limit` bytes at once would reserve them all, even for an empty file.
        pieces = islice(iter(lambda: file.read(PIECE), b""), limit // PIECE + 1)
        data = b"" if size > limit else file.read() if size else b"".join(pieces)
    if max(size, len(data)) > limit:
        raise DarknetError(
            f"{path}: this file is over the limit of {limit >> 20} MiB for its kind. "
            "Check the file and the order of arguments."
        )
    return data


def read_text(path: PathLike, limit: int) -> str:
    """The text of a file in any Unicode encoding, with LF line ends. Other bytes become U+FFFD."""
    data = read_bytes(path, limit)
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\0" in text:
        raise DarknetError(f"{path}: a text file belongs here, but this one is binary. Check the order of arguments.")
    # Joined files hold a BOM at each seam, and `copy` on Windows ends them with Ctrl-Z.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").removesuffix("\x1a")


def legible(text: str, place: Place) -> str:
    """Refuse text that matters if it could not be decoded: its code page cannot be known."""
    if "\ufffd" in text:
        raise DarknetError(f"{place}: this line is not in UTF-8. Save the file again as UTF-8.")
    return text


def read_lines(path: PathLike, limit: int, comment: str = "") -> Iterator[tuple[Place, str]]:
    """The lines that are not blank, trimmed, each with its place. What follows a `comment` mark is dropped."""
    file = path if isinstance(path, Path) else Path(path)
    for number, line in enumerate(read_text(path, limit).split("\n"), 1):
        if text := ("".join(line.partition(comment)[:2]) if comment else line).strip():
            place = Place(file, number)
            yield place, legible(text, place)


@contextmanager
def atomic(path: PathLike, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block succeeds, so no reader meets half a file.

    A `durable` file is on the disk first, so that it outlasts a power cut too.
    """
    with explained(path, "write it"):
        target = Path(path).resolve()
        if target.exists() and not target.is_file():  # such as /dev/stdout, which must not be replaced
            yield Path(path)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{_shortened(target.name, 170)}.{uuid.uuid4().hex[:8]}.part{target.suffix[:16]}")
        try:
            yield draft
            if durable:
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with atomic(path, durable=False) as draft:
        draft.write_text(text, encoding="utf-8", errors="surrogateescape", newline="")


def discard_output(stream: TextIO) -> None:
    """For a console that can no longer be written. Python would otherwise fail again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def file_name(text: str) -> str:
    """A user's text as one harmless part of a path."""
    harmless = re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.|[. ]$', "_", text)
    return _shortened(harmless, 150) or "_"


def _shortened(name: str, size: int) -> str:
    """In bytes, of which a file's name has at most 255."""
    return name.encode(errors="replace")[:size].decode(errors="ignore")
