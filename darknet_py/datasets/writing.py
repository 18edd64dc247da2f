"""Writing a dataset's files without ever replacing one."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from darknet_py._utils.files import explained, write_text
from darknet_py.errors import DarknetError


def write_new(files: Mapping[Path, str]) -> None:
    """Write the files that are missing, so that a run can be repeated. If any differs from the plan, write none."""
    refuse_clashes(files)
    for path, text in files.items():
        if not os.path.lexists(path):
            write_text(path, text)


def refuse_clashes(files: Mapping[Path, str | Path]) -> None:
    """Refuse to write over other contents. Each path is given with its text, or with the file that it stands for."""
    clashes = [path for path, content in files.items() if os.path.lexists(path) and not holds(path, content)]
    if clashes:
        others = f", as do {len(clashes) - 1:,} more" if len(clashes) > 1 else ""
        raise DarknetError(
            f"{clashes[0]}: it exists with other contents{others}. Nothing was written: "
            "choose another place, or remove what is there."
        )


def holds(path: Path, content: str | Path) -> bool:
    with explained(path, "read it"):
        if not path.is_file():
            return False
        if isinstance(content, Path):
            return path.samefile(content) or path.read_bytes() == content.read_bytes()
        return path.read_bytes() == content.encode(errors="surrogateescape")


def as_lines(items: Iterable[object]) -> str:
    return "".join(f"{item}\n" for item in items)
