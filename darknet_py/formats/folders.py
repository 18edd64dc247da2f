"""Listing the files under a folder, through links."""

# Over a large folder, Path objects would cost more than the listing.
# ruff: noqa: PTH110

import os
from collections import deque
from pathlib import Path

from darknet_py.errors import Place
from darknet_py.notices import notice


def walk(root: Path) -> list[tuple[Path, list[str]]]:
    """Each folder at any depth of `root` with the names of its files, all sorted. Hidden ones are left out.

    Links to folders are followed. A folder that can be reached in several ways is listed once, under its own path if
    that lies in `root`. A link to a folder above it, or above `root`, is a loop and is not followed.
    """
    listed: list[tuple[Path, list[str]]] = []
    seen = {os.path.realpath(parent) for parent in Path(os.path.realpath(root)).parents}
    waiting = deque([root])
    while waiting:
        folder = waiting.popleft()
        real_path = os.path.realpath(folder)
        if real_path in seen:
            continue
        seen.add(real_path)

        files = []
        for entry in _entries(folder):
            if not _is_folder(entry):
                files.append(entry.name)
            elif not entry.is_symlink():
                waiting.appendleft(folder / entry.name)  # ahead of every link, so that a folder's own path wins
            elif not Path(real_path).is_relative_to(os.path.realpath(entry)):
                waiting.append(folder / entry.name)
        listed.append((folder, files))
    return sorted(listed, key=lambda pair: pair[0].parts)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if not entry.name.startswith(".")]
    except OSError as error:
        notice(f"this folder is left out, since it cannot be read: {error.strerror}.", "unread-folder", Place(folder))
        return []
    return sorted(visible, key=lambda entry: entry.name)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    if not entry.is_symlink():
        return entry.is_dir()
    if os.path.exists(entry):
        return entry.is_dir()
    if "." not in entry.name:  # a lost file is told by whoever wants it
        notice(
            "this link leads nowhere. If it was a folder, its images are left out.", "broken-link", Place(entry.path)
        )
    return False
