"""Writing a dataset's files without ever replacing one."""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from darknet_py._utils.files import atomic, explained, write_text
from darknet_py.errors import DarknetError

Contents = Mapping[Path, str | Path]  # each file's text, or the file that it links to


def write_new(files: Contents) -> None:
    """Write the files that are missing, so that a run can be repeated. If any differs from the plan, write none."""
    missing = {path: content for path, content in files.items() if not os.path.lexists(path)}
    if clashes := [path for path, content in files.items() if path not in missing and not holds(path, content)]:
        others = f", as do {len(clashes) - 1:,} more" if clashes[1:] else ""
        raise DarknetError(
            f"{clashes[0]}: it exists with other contents{others}. Nothing was written: "
            "choose another place, or remove what is there."
        )
    for path, content in missing.items():
        if isinstance(content, Path):
            _link(path, content)
        else:
            write_text(path, content)


def holds(path: Path, content: str | Path) -> bool:
    with explained(path, "read it"):
        if not path.is_file():
            return False
        if isinstance(content, Path):
            return path.samefile(content) or path.read_bytes() == content.read_bytes()
        return path.read_bytes() == content.encode(errors="surrogateescape")


def _link(path: Path, original: Path) -> None:
    with explained(path, "write it"):
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.symlink_to(original.resolve())
    except OSError:  # Windows without the privilege, or a FAT drive
        with atomic(path, durable=False) as draft:
            shutil.copyfile(original, draft)


def as_lines(items: Iterable[object]) -> str:
    return "".join(f"{item}\n" for item in items)
