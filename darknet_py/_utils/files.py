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

import platformdirs

from darknet_py.errors import DarknetError, Place

PathLike = str | os.PathLike[str]
CHUNK_BYTES = 1 << 16


def cache_folder() -> Path:
    """Where downloads and compiled engines are kept."""
    return Path(os.environ.get("DARKNET_PY_CACHE") or platformdirs.user_cache_dir("darknet-py", appauthor=False))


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
    """The content of a file or a pipe. More than `limit` bytes are an error."""
    with explained(path, "read it"), open(path, "rb") as file:  # noqa: PTH123 - a Path costs more than a label file
        size = os.fstat(file.fileno()).st_size
        if size > limit:
            data = b""
        elif size:
            data = file.read()
        else:
            # A pipe has no size. Asking it for `limit` bytes at once would reserve them all, even for an empty file.
            chunks = iter(lambda: file.read(CHUNK_BYTES), b"")
            data = b"".join(islice(chunks, limit // CHUNK_BYTES + 1))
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
    """The lines that are not blank, trimmed, each with its place.

    What follows a `comment` mark is dropped. The mark stays, so that the caller can tell that there was a comment.
    """
    file = path if isinstance(path, Path) else Path(path)
    for number, line in enumerate(read_text(path, limit).split("\n"), 1):
        if comment and comment in line:
            line = line[: line.index(comment) + len(comment)]
        text = line.strip()
        if text:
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
        unique = uuid.uuid4().hex[:8]
        suffix = target.suffix[:16]  # some writers choose their format by it
        draft = target.with_name(f".{_shortened(target.name, 170)}.{unique}.part{suffix}")
        try:
            yield draft
            if durable:
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically, with its line ends as they are."""
    with atomic(path, durable=False) as draft:
        draft.write_text(text, encoding="utf-8", errors="surrogateescape", newline="")


def discard_output(stream: TextIO) -> None:
    """Send a stream that can no longer be written to the null device, or Python would fail on it again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def file_name(text: str) -> str:
    """A user's text as one harmless part of a path."""
    harmless = re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.|[. ]$', "_", text)
    return _shortened(harmless, 150) or "_"


def _shortened(name: str, size: int) -> str:
    """Cut a name to `size` bytes of UTF-8. File systems allow 255."""
    return name.encode(errors="replace")[:size].decode(errors="ignore")
