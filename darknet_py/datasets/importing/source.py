"""The files of someone's dataset. Each folder is listed once, and remembered, so that a later change can be seen."""

import os
import re
import time
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import xxhash

from darknet_py._utils.files import explained
from darknet_py.datasets.importing.words import names_a_split
from darknet_py.formats.project import is_project
from darknet_py.images.io import SUFFIXES, UNDECODABLE_SUFFIXES
from darknet_py.notices import Remarks

IMAGE_SUFFIXES = SUFFIXES | UNDECODABLE_SUFFIXES  # so that a label is never dropped for its image's format
NAMES_SUFFIXES = {".names", ".labels"}
YAML_SUFFIXES = {".yaml", ".yml"}
LIST_SUFFIXES = {".txt", ".list", ".lst"}
DATASET_SUFFIXES = IMAGE_SUFFIXES | NAMES_SUFFIXES | YAML_SUFFIXES | LIST_SUFFIXES | {".xml", ".json", ".data"}
CACHES = re.compile(r"(.*[-_ ])?(cache|thumbnails?)|_*thumbs", re.IGNORECASE)
YOLO_TASKS = {"detect", "segment", "pose", "obb"}  # YOLOv5 and YOLOv8 save predictions under runs/TASK
SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information"}

ImagesByStem = dict[str, list[Path]]


class Listing(NamedTuple):
    """One folder's subfolders, and those of its files that a dataset can use."""

    files: list[Path]
    folders: list[Path]
    digest: str  # of the names, sizes and times


def list_folder(folder: Path, project: Path) -> Listing:
    """List a folder, leaving out hidden files and `project`. One that is missing or closed to us is empty."""
    try:
        with os.scandir(folder) as scan:
            entries = sorted((entry for entry in scan if not entry.name.startswith(".")), key=lambda entry: entry.name)
    except (OSError, ValueError):
        entries = []
    files = []
    folders = []
    digest = xxhash.xxh3_64()
    for entry in entries:
        suffix = suffix_of(entry.name)
        try:
            if entry.is_dir():
                if folder / entry.name != project:
                    folders.append(folder / entry.name)
                    digest.update(os.fsencode(f"{entry.name}/"))
            elif suffix in DATASET_SUFFIXES and entry.is_file():
                status = entry.stat()
                # The change time shows an edit that kept the old date. But linking to an image moves it too.
                changed = 0 if suffix in IMAGE_SUFFIXES else status.st_ctime_ns
                files.append(folder / entry.name)
                digest.update(os.fsencode(f"{entry.name}/{status.st_size}/{status.st_mtime_ns}/{changed}/"))
                _let_clock_pass(status.st_mtime_ns)
        except OSError:  # a link in a circle, or a file that has just been deleted
            continue
    return Listing(files, folders, digest.hexdigest())


def _let_clock_pass(modified_ns: int) -> None:
    """Wait while another write could give a file the same time, since that write would never be noticed."""
    whole_seconds = modified_ns % 10**9 == 0  # FAT counts in steps of two seconds
    clock_step = 2 * 10**9 if whole_seconds else 20 * 10**6
    age = time.time_ns() - modified_ns
    if 0 <= age < clock_step:
        time.sleep((clock_step - age) / 10**9)


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122 - far quicker than a Path


def folded(name: str) -> str:
    """A file's name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).lower()


def normalised(path: str | Path) -> Path:
    """An absolute path without "..", with links left as they are."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def portable(written: str) -> PurePosixPath:
    """A path that was written on any system. One with a drive letter becomes absolute."""
    text = written.strip().strip('"').replace("\\", "/")
    return PurePosixPath(f"/{text}" if re.match("[A-Za-z]:/", text) else text)


def joined(base: Path, written: PurePosixPath) -> Path:
    """Where a `portable` path leads from `base`."""
    return normalised(base / re.sub("^/(?=[A-Za-z]:)", "", str(written)))


def by_stem(images: Iterable[Path]) -> ImagesByStem:
    found: ImagesByStem = {}
    for image in images:
        found.setdefault(folded(image.stem), []).append(image)
    return found


class Source:
    """A dataset on the disk.

    Attributes:
        path: The folder or the one file that the user named.
        root: That folder, or the file's.
        images: The folder that the user named for the images, if any.
        confined: Whether paths that lead outside count as missing, as they do for the contents of a zip.
        listings: Every folder that has been looked at.
        stated: The files that a data.yaml or a .data file has led to.
        remarks: What was passed over, whatever the format.
    """

    def __init__(self, path: Path, project: Path, images: Path | None = None, confined: bool = False) -> None:
        self.path = path
        self.root = path if path.is_dir() else path.parent
        self.project = project
        self.images = images
        self.confined = confined
        self.listings: dict[Path, Listing] = {}
        self.remarks = Remarks()
        self.stated: list[Path] = []
        self._walks: dict[Path, list[Path]] = {}
        self._images: dict[Path, ImagesByStem] = {}
        self.listing(self.root)

    @property
    def is_folder(self) -> bool:
        return self.path == self.root

    @cached_property
    def image_root(self) -> Path:
        """Where images are sought. A folder such as `annotations` has them beside it."""
        if self.images:
            return self.images
        holds_only_labels = self.root.name.lower() in ("annotations", "labels")
        return self.root.parent if holds_only_labels and not self.confined else self.root

    def holds(self, path: Path) -> bool:
        """Whether a path lies in the dataset."""
        return any(path.parts[: len(top.parts)] == top.parts for top in (self.root, self.image_root))

    def listing(self, folder: Path) -> Listing:
        if folder not in self.listings:
            if self.confined and not self.holds(folder):
                return Listing([], [], "")
            self.listings[folder] = list_folder(folder, self.project)
        return self.listings[folder]

    def walk(self, top: Path) -> list[Path]:
        """A folder and all below it, linked ones too, but no caches and no projects."""
        if top in self._walks:
            return self._walks[top]
        found = []
        visited = {self.project.resolve()}
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            real = folder.resolve()
            if real in visited:
                continue
            visited.add(real)
            with explained(folder, "read it"):
                os.scandir(folder).close()  # a part of the dataset that is closed to us is an error
            found.append(folder)
            waiting += [below for below in reversed(self.listing(folder).folders) if self._is_data(below)]
        self._walks[top] = found
        return found

    def _is_data(self, folder: Path) -> bool:
        if CACHES.fullmatch(folder.name):
            self.remarks.add("folders of thumbnails and caches are passed over", "cache-folder", folder)
            return False
        if folder.parent.name == "runs" and folder.name in YOLO_TASKS:
            self.remarks.add("folders of a model's predictions are passed over", "predictions-folder", folder)
            return False
        return folder.name not in SYSTEM_FOLDERS and not is_project(folder)

    def files_under(self, top: Path, *suffixes: str) -> list[Path]:
        files = (path for folder in self.walk(top) for path in self.listing(folder).files)
        return [path for path in files if path.name.lower().endswith(suffixes)]

    def annotation_files(self, *suffixes: str) -> list[Path]:
        """The files with these suffixes, of those that the user named."""
        if self.is_folder:
            return self.files_under(self.root, *suffixes)
        return [self.path] if suffix_of(self.path.name) in suffixes else []

    def side_files(self, *suffixes: str) -> list[Path]:
        """The files with these suffixes that may go with the annotations, such as lists and names."""
        tops = dict.fromkeys([self.root, self.image_root])
        return list(dict.fromkeys(path for top in tops for path in self.files_under(top, *suffixes)))

    def images_in(self, folder: Path) -> ImagesByStem:
        if folder not in self._images:
            files = self.listing(folder).files
            self._images[folder] = by_stem(path for path in files if suffix_of(path.name) in IMAGE_SUFFIXES)
        return self._images[folder]

    def images_under(self, top: Path) -> list[Path]:
        return self.files_under(top, *IMAGE_SUFFIXES)

    def bases(self, near: Path) -> list[Path]:
        """What a relative path in the file `near` may start from: its folder, and each above it up to the root's."""
        depth = max(len(near.parts) - len(self.root.parts), 1)
        return list(near.parents)[: depth + 1]

    def stated_path(self, written: str, near: Path) -> Path | None:
        """The file or folder that a line of `near` names, though the dataset may have been moved since."""
        path = portable(written)
        bases = self.bases(near)
        exact = [joined(base, path) for base in bases]
        parts = [part for part in path.parts if part not in ("/", "..")]
        # Leading folders may be dropped, but `valid/images` never becomes `images`.
        droppable = next((index for index, part in enumerate(parts) if names_a_split(part)), len(parts) - 1)
        tails = [base.joinpath(*parts[start:]) for start in range(droppable + 1) for base in bases]
        tails = list(filter(self.holds, tails))
        inside = list(filter(self.holds, exact))
        outside = [] if self.confined else [candidate for candidate in exact if not self.holds(candidate)]
        if path.is_absolute():
            candidates = [*inside, *tails, *outside]
        else:
            without_dots = near.parent.joinpath(*parts)  # Roboflow's ../train lies beside its data.yaml
            candidates = [*inside, without_dots, *outside, *tails]
        found = next(filter(self._exists, candidates), None)
        if found and self.holds(found) and any(map(self._exists, outside)):
            self.remarks.add(
                "paths that fit a place outside the dataset too are taken within it", "path-fits-twice", near
            )
        if found and found.is_file():
            self.stated.append(found)
        return found

    def _exists(self, path: Path) -> bool:
        self.listing(path.parent)  # so that it is noticed when the path comes or goes
        return os.path.exists(path)  # noqa: PTH110 - Path.exists raises for a name that is too long
