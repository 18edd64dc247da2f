"""A folder of someone's data: its files, and which image an annotation means."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from darknet_py._utils.files import explained
from darknet_py.errors import DarknetError
from darknet_py.formats.labels import IMAGE_FOLDERS
from darknet_py.images.io import SUFFIXES

IMPORTED = "# Written by `darknet-py data import`."  # how its obj.data starts


class Folder:
    """The files at any depth, but for hidden ones, those in `skip`, and the results of earlier imports."""

    def __init__(self, root: Path, skip: Path) -> None:
        self.root = root
        self.files: list[Path] = []
        visited = {skip.resolve()}
        for parent, folders, names in os.walk(root, followlinks=True):
            here = Path(parent)
            if here.resolve() in visited or (here != root and "obj.data" in names and _is_import(here)):
                folders.clear()
                continue
            visited.add(here.resolve())
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            self.files += [here / name for name in sorted(names) if not name.startswith(".")]
        self.images = self.ending(*SUFFIXES)

    def ending(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.name.lower().endswith(suffixes)]

    @cached_property
    def _index(self) -> dict[tuple[str, str], list[Path]]:
        """Images by stem and each folder above them, and by stem and their own folder's bare name."""
        index = defaultdict(list)
        for image in self.images:
            parts, stem = image.parts, image.stem.lower()
            above = ("/".join(parts[:end]) for end in range(len(self.root.parts), len(parts)))
            for key in (image.parent.name, *above):
                index[key, stem].append(image)
        return dict(index)

    def image(self, written: str, near: Path) -> Path | None:
        """The image that the file `near` means by a name or path, which may be stale or lack its suffix."""
        path = PurePosixPath(written.replace("\\", "/"))
        stem = (path.stem if path.suffix.lower() in SUFFIXES else path.name).lower()
        if len(found := self._index.get((path.parent.name or near.parent.name, stem), [])) == 1:
            return found[0]
        above = [
            "/".join(parts) for parts in (*(near.parts[:-up] for up in range(1, len(near.parts))), self.root.parts)
        ]
        found = next(filter(None, (self._index.get((folder, stem)) for folder in above)), [])
        if len(found) < 2:
            return found[0] if found else None
        hints = {*near.parts, *path.parts, *re.split(r"[\W_]+", near.stem)}

        def likeness(image: Path) -> tuple[int, bool, bool]:
            in_images = image.parent.name.lower() in IMAGE_FOLDERS
            return len(hints.intersection(image.parent.parts)), image.name == path.name, in_images

        *_, second, best = sorted(found, key=likeness)
        if likeness(second) == likeness(best):
            raise DarknetError(f"{near}: {written} could be {second} or {best}. Remove one, or give --images.")
        return best


def _is_import(folder: Path) -> bool:
    with explained(folder / "obj.data", "read it"), (folder / "obj.data").open("rb") as file:
        return file.read(len(IMPORTED)) == IMPORTED.encode()
