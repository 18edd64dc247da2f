"""One zip that holds a project and its dataset, for training on another machine."""

import os
import zipfile
from pathlib import Path

from darknet_py._utils.files import PathLike, atomic
from darknet_py.datasets.importing.archives import UNPACKED
from darknet_py.datasets.importing.index import read_index
from darknet_py.datasets.importing.opening import LOCK, Opened, located, open_source
from darknet_py.datasets.importing.refreshing import refresh
from darknet_py.datasets.importing.source import IMAGE_SUFFIXES, suffix_of
from darknet_py.datasets.importing.stamp import STAMP
from darknet_py.datasets.importing.store import IMAGES, OLD_IMAGES, foreign_images, list_lines
from darknet_py.errors import DarknetError
from darknet_py.formats.paths import find, output_path
from darknet_py.formats.project import RECORD, is_project, read_record
from darknet_py.notices import Remarks, redirect_notices


def pack_project(project: PathLike, out: PathLike | None = None) -> Path:
    """Zip a project, its checkpoints and its dataset. Wherever it is unpacked, it trains as it is.

    Args:
        project: The project's folder, or its obj.data.
        out: The zip to write, which must not exist; by default the project's name with `.zip`.

    Returns:
        The zip's path.
    """
    found = find(project).resolve()
    folder = found if found.is_dir() else found.parent
    if not is_project(folder):
        raise DarknetError(f"{project}: this is not a project. `darknet-py new` makes one.")
    target = output_path(out or f"{folder.name}.zip")
    if os.path.lexists(target):
        raise DarknetError(f"{target}: it exists already. Remove it, or name another file.")
    refresh(folder)
    record = read_record(folder)
    if not record or not (located(record.source, folder) or (folder / UNPACKED).is_dir()):
        raise DarknetError(f"{project}: its dataset is not known. Run `darknet-py new DATASET --out {project}` first.")
    with redirect_notices(lambda _: None):
        opened = open_source(folder, record)

    files = {path.relative_to(folder).as_posix(): path for path in _project_files(folder)}
    for image in foreign_images(folder, read_index(folder) or {}):
        files[f"{IMAGES}/{image.name}"] = image
    _tell_unpacked_lines(folder)
    source = opened.dataset.source
    outside = [path for path in _dataset_files(opened) if not path.is_relative_to(folder)]
    if outside:
        tops = [path for path in (source.root, source.images) if path and not path.is_relative_to(folder)]
        top = Path(os.path.commonpath([*tops, *{path.parent for path in outside}]))
        home = "dataset-files" if (folder / UNPACKED).exists() else UNPACKED

        def packed(path: Path) -> str:
            return Path(home, path.relative_to(top)).as_posix()

        files.update((packed(path), path) for path in outside)
        if source.root in tops:
            record.source = [packed(source.path)]
        if source.images in tops:
            record.images = [packed(source.images)]
    record.format_asked = True  # unpacking may lose the times that tell which format's files are the newer
    if opened.archive:
        record.source = [f"{UNPACKED}/{opened.archive.name}"]  # where no zip is, so that the unpacked files count

    with atomic(target) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr(f"{folder.name}/{RECORD}", record.text())
        for name, path in files.items():
            is_compressed = suffix_of(name) in (".jpg", ".jpeg", ".png", ".webp", ".weights")
            archive.write(path, f"{folder.name}/{name}", zipfile.ZIP_STORED if is_compressed else None)
    return target


def _project_files(folder: Path) -> list[Path]:
    """All but the links, which are made again where the project is next opened."""
    tops = [path for path in folder.iterdir() if path.name not in (IMAGES, OLD_IMAGES, RECORD, LOCK, STAMP)]
    paths = [path for top in sorted(tops) for path in (top, *sorted(top.rglob("*")))]
    return [path for path in paths if path.is_file()]


def _tell_unpacked_lines(folder: Path) -> None:
    remarks = Remarks()
    for _, line in list_lines(folder):
        if not line.startswith("#") and not Path(line).is_relative_to(folder / IMAGES):
            remarks.add("images that were added to the lists by hand are not packed", "not-packed", line)
    remarks.tell()


def _dataset_files(opened: Opened) -> list[Path]:
    """The annotated images, their annotations, and the lists and names that may go with them."""
    source = opened.dataset.source
    items = opened.reading.items.values()
    files = [path for item in items for path in (item.image, item.origin)]
    if source.is_folder:
        nearby = (path for folder, listing in source.listings.items() if source.holds(folder) for path in listing.files)
        files += [path for path in nearby if suffix_of(path.name) not in IMAGE_SUFFIXES]
    else:  # what else lies beside one file may be anything
        files.append(source.path)
    files += source.stated
    if opened.reading.classes_from:
        files.append(opened.reading.classes_from)
    return list(dict.fromkeys(files))
