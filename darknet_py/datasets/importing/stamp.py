"""A quick test of whether a project has to read its dataset again: one `stat` for each file, and no file is opened."""

import json
import os
from dataclasses import replace
from pathlib import Path

import xxhash

from darknet_py._utils.files import write_text
from darknet_py.datasets.importing.index import relative
from darknet_py.datasets.importing.source import Listing, Source, list_folder, normalised
from darknet_py.datasets.importing.store import IMAGES, LABELS
from darknet_py.formats.project import OWN_FILES, read_record

STAMP = ".stamp"  # it may be lost, which costs one reading


def is_current(project: Path) -> bool:
    try:
        stamp = json.loads((project / STAMP).read_bytes())
        listings = [list_folder(normalised(project / folder), project) for folder in stamp["folders"]]
        return bool(stamp["digest"] == _digest(project, listings, stamp["archive"]))
    except (OSError, ValueError, TypeError, KeyError):
        return False


def write_stamp(project: Path, source: Source, archive: Path | None) -> None:
    """Note the state that the folders were in before they were read."""
    listings = list(source.listings.values())
    stamp = {
        "digest": _digest(project, listings, str(archive or "")),
        "archive": str(archive or ""),
        "folders": [relative(folder, project) for folder in source.listings],
    }
    write_text(project / STAMP, json.dumps(stamp))


def _digest(project: Path, listings: list[Listing], archive: str) -> str:
    own_files = [project / name for name in ("obj.data", *OWN_FILES.values()) if name != "backup"]
    record = read_record(project)
    state = [
        str(project),
        replace(record, model={}).text() if record else None,  # `new` adds the model after the import
        [listing.digest for listing in listings],
        [_version(path) for path in own_files],
        _version(Path(archive)) if archive else None,
        [len(os.listdir(folder)) for folder in (project / IMAGES, project / LABELS) if folder.is_dir()],  # noqa: PTH208
    ]
    return xxhash.xxh3_64_hexdigest(json.dumps(state).encode())


def _version(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
