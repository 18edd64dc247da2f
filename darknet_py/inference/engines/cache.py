"""Built engines on disk. An entry is a folder that appears whole or not at all, and is checked each time it is read."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash

from darknet_py._utils.downloads import cache_folder
from darknet_py._utils.hashing import digest
from darknet_py.errors import DarknetError

LIMIT_MB = 4096  # unless DARKNET_PY_CACHE_MB says otherwise
ABANDONED_SECONDS = 3600
NOTES = "notes.json"
DRAFT = ".draft"


def folder() -> Path:
    return cache_folder() / "engines"


def limit() -> int:
    text = os.environ.get("DARKNET_PY_CACHE_MB") or str(LIMIT_MB)
    if not text.isdecimal():
        raise DarknetError(f"DARKNET_PY_CACHE_MB is a number of megabytes, such as {LIMIT_MB}, not '{text}'.")
    return int(text) << 20


def key_of(*parts: object) -> str:
    """A name for whatever these JSON values shape. This package's own code counts too, since it does the shaping."""
    summary = xxhash.xxh3_128(json.dumps(parts, default=str).encode())
    for source in sorted(Path(__file__).parents[2].rglob("*.py")):
        summary.update(source.read_bytes())
    return summary.hexdigest()


def read(key: str) -> dict[str, Any] | None:
    """The notes of an entry whose every byte is as it was written. Any other entry is removed."""
    entry = folder() / key
    try:
        seal, text = (entry / NOTES).read_bytes().split(b"\n", 1)
        if seal.decode() == xxhash.xxh3_128_hexdigest(text):
            sealed = json.loads(text)
            if all(digest(entry / name) == expected for name, expected in sealed["files"].items()):
                with suppress(OSError):
                    os.utime(entry)  # the least recently used go first
                return dict(sealed["notes"])
    except (OSError, ValueError, DarknetError):
        pass
    discard(key)
    return None


def discard(key: str) -> None:
    shutil.rmtree(folder() / key, ignore_errors=True)


@contextmanager
def draft() -> Iterator[Path]:
    """A folder to build in: beside the entries, or among the temporary files if the cache cannot be written."""
    try:
        folder().mkdir(parents=True, exist_ok=True)
        path = tempfile.mkdtemp(DRAFT, dir=folder())
    except OSError:
        path = tempfile.mkdtemp(DRAFT)
    try:
        yield Path(path)
    finally:
        shutil.rmtree(path, ignore_errors=True)


def publish(built: Path, key: str, notes: dict[str, Any]) -> None:
    """Make a draft the entry of that key, if there is room and no other process was first."""
    with suppress(OSError):
        if built.parent == folder() and _size(built) <= limit():
            files = {path.name: digest(path) for path in built.iterdir()}
            text = json.dumps({"files": files, "notes": notes}, default=str).encode()
            (built / NOTES).write_bytes(xxhash.xxh3_128_hexdigest(text).encode() + b"\n" + text)
            built.rename(folder() / key)
            _trim()


def _size(entry: Path) -> int:
    return sum(path.stat().st_size for path in entry.iterdir())


def _trim() -> None:
    room = limit()
    for used, entry in sorted(((path.stat().st_mtime, path) for path in folder().iterdir()), reverse=True):
        with suppress(OSError):  # another process may be trimming too
            if entry.suffix == DRAFT and time.time() < used + ABANDONED_SECONDS:
                continue
            room -= _size(entry)
            if room < 0 or entry.suffix == DRAFT:
                shutil.rmtree(entry)
