"""Built engines on disk. An entry is a folder that appears whole or not at all, and is checked each time it is read.

Windows cannot rename a folder while a file in it is open. So an entry is published before it is opened, and it is
renamed before it is deleted, which leaves one that is in use whole.
"""

import json
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash

from darknet_py._utils.files import cache_folder
from darknet_py._utils.hashing import digest
from darknet_py.errors import DarknetError

LIMIT_MB = 4096  # unless DARKNET_PY_CACHE_MB says otherwise
ABANDONED_SECONDS = 3600
METADATA = "metadata.json"  # after a first line with its own checksum
DRAFT = ".draft"  # the suffix of a folder that is not an entry yet, or not any more


def folder() -> Path:
    return cache_folder() / "engines"


def limit() -> int:
    """The most bytes that all entries may take."""
    text = os.environ.get("DARKNET_PY_CACHE_MB") or str(LIMIT_MB)
    if not text.isdecimal():
        raise DarknetError(f"DARKNET_PY_CACHE_MB is a number of megabytes, such as {LIMIT_MB}, not '{text}'.")
    return int(text) << 20


def key_of(*parts: object) -> str:
    """An entry's name: a hash of these JSON values and of this package's source, which builds the entry."""
    summary = xxhash.xxh3_128(json.dumps(parts, default=str).encode())
    package = Path(__file__).parents[2]
    for source in sorted(package.rglob("*.py")):
        summary.update(source.read_bytes())
    return summary.hexdigest()


def read(key: str) -> dict[str, Any] | None:
    """The metadata of an entry whose every byte is as it was written. A damaged entry is removed."""
    entry = folder() / key
    if not os.path.isdir(entry):  # noqa: PTH112 - Path.is_dir raises where the folder may not be read
        return None
    try:
        metadata = _verified_metadata(entry)
    except (OSError, ValueError, DarknetError):
        discard(key)
        return None
    with suppress(OSError):  # the cache may be another user's
        os.utime(entry)  # the least recently used go first
    return metadata


def _verified_metadata(entry: Path) -> dict[str, Any]:
    checksum, text = (entry / METADATA).read_bytes().split(b"\n", 1)
    if checksum.decode() != xxhash.xxh3_128_hexdigest(text):
        raise ValueError("damaged metadata")
    stored = json.loads(text)
    if any(digest(entry / name) != expected for name, expected in stored["digests"].items()):
        raise ValueError("a damaged file")
    return dict(stored["metadata"])


def discard(key: str) -> None:
    """Remove an entry, unless it is in use on Windows or is not ours to remove."""
    with suppress(OSError):
        removed = (folder() / key).rename(_new_draft_path())
        shutil.rmtree(removed)


@contextmanager
def draft() -> Iterator[Path]:
    """A folder to build in: beside the entries, or among the temporary files if the cache cannot be written."""
    path = _new_draft_path()
    try:
        path.mkdir(parents=True)  # unlike mkdtemp, it follows the umask
    except OSError:
        path = Path(tempfile.mkdtemp(DRAFT))
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def publish(built: Path, key: str, metadata: dict[str, Any]) -> Path | None:
    """Make a draft, none of whose files is open, the entry of that key.

    Returns:
        The entry's folder. None if the draft stays where it is: there is no room, or another process was first.
    """
    try:
        if built.parent != folder() or _size(built) > limit():
            return None
        digests = {path.name: digest(path) for path in built.iterdir()}
        text = json.dumps({"digests": digests, "metadata": metadata}, default=str).encode()
        (built / METADATA).write_bytes(xxhash.xxh3_128_hexdigest(text).encode() + b"\n" + text)
        for name in digests:  # onnx writes files that only their owner can read
            shutil.copymode(built / METADATA, built / name)
        entry = built.rename(folder() / key)
    except OSError:
        return None
    with suppress(OSError):  # another process may be evicting too
        _evict(spared=entry)
    return entry


def _new_draft_path() -> Path:
    return folder() / f"{uuid.uuid4().hex}{DRAFT}"


def _size(entry: Path) -> int:
    return sum(path.stat().st_size for path in entry.iterdir())


def _evict(spared: Path) -> None:
    """Remove abandoned drafts, and the least recently used entries that pass the limit."""
    room = limit() - _size(spared)
    last_used = {path: path.stat().st_mtime for path in folder().iterdir() if path != spared}
    for path in sorted(last_used, key=last_used.__getitem__, reverse=True):
        if path.suffix == DRAFT:
            if time.time() > last_used[path] + ABANDONED_SECONDS:
                shutil.rmtree(path, ignore_errors=True)
            continue
        with suppress(OSError):
            room -= _size(path)
        if room < 0:
            discard(path.name)
