"""Annotated images become a dataset to train on: labels, lists, names and a .data file."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from darknet_py._utils.files import PathLike
from darknet_py.datasets.importing.annotations import VOC_SPELLING, label_texts, one_line
from darknet_py.datasets.importing.folder import IMPORTED, Folder
from darknet_py.datasets.importing.readers import Reading, read_dataset
from darknet_py.datasets.importing.splits import Splits, drawn_splits, given_splits
from darknet_py.datasets.writing import as_lines, write_new
from darknet_py.errors import DarknetError
from darknet_py.evaluation.coco_ids import COCO_CATEGORIES
from darknet_py.formats.data import read_names
from darknet_py.formats.paths import find
from darknet_py.notices import Remarks, notice

MOST_UNNAMED = 100_000


def import_dataset(
    source: PathLike,
    out: PathLike | None = None,
    *,
    names: PathLike | Sequence[str] | None = None,
    valid_share: float = 0.2,
    seed: int = 0,
    images: PathLike | None = None,
    format: str | None = None,
    resplit: bool = False,
) -> Path:
    """Convert a folder of VOC XML, COCO json or Darknet labels, or one json file. Returns `out`/obj.data.

    `names` picks the classes and their order. `valid_share` of the images are drawn for validation, unless the dataset
    has a split of its own and `resplit` is off. `images` is their folder, if it is not the source.
    The source is only read, and no file in `out` is ever replaced.
    """
    if not 0 <= valid_share <= 1:
        raise DarknetError(f"The share of images to validate on is from 0 to 1, not {valid_share}.")
    found = _absolute(find(source))
    out = Path("data", found.stem) if out is None else out
    target = _absolute(out)
    if re.search(r"\s[#;]|[\r\n\ud800-\udfff]", str(target)):
        raise DarknetError(f"{target}: a .data file cannot name a path with ' #', ' ;' or odd bytes. Choose another.")
    folder, pictures = _folders(found, images, target)
    format, reading = read_dataset(found, folder.files if found.is_dir() else [found], pictures, format)
    class_names = _class_names(reading, names, folder)

    items = list(reading.items.values())
    splits = {} if resplit else given_splits(items, pictures, reading.remarks)
    drawn = not (splits and splits["train"] and splits["valid"])
    if drawn:
        splits = drawn_splits([item for part in splits.values() for item in part] or items, valid_share, seed)

    files = _files(splits, class_names, target, reading.remarks)
    lists = {key: target / f"{key}.txt" for key in (*splits, "difficult") if target / f"{key}.txt" in files}
    options = {"classes": len(class_names), "names": target / "obj.names", **lists, "backup": target / "backup"}
    ids = {VOC_SPELLING.get(name, name): number for name, number in reading.categories.items()}
    if [ids.get(VOC_SPELLING.get(name, name)) for name in class_names] == COCO_CATEGORIES:
        options["eval"] = "coco"
    files[target / "obj.names"] = as_lines(class_names)
    files[target / "obj.data"] = as_lines([IMPORTED, *(f"{key} = {value}" for key, value in options.items())])
    write_new(files)
    reading.remarks.tell()
    counts = ", ".join(f"{len(part):,} {key}" for key, part in splits.items() if part)
    how = f"drawn with seed {seed}" if drawn else "the dataset's own split"
    notice(f"Imported {format} annotations of {len(class_names):,} classes. Images: {counts} ({how}).")
    return Path(out) / "obj.data"


def _absolute(path: PathLike) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - resolving would follow links


def _folders(source: Path, images: PathLike | None, out: Path) -> tuple[Folder, Folder]:
    """The folder of the annotations, and that of the images."""
    root = source if source.is_dir() else source.parent
    if images:
        image_root = _absolute(find(images))
    else:
        image_root = root.parent if root.name.lower() in ("annotations", "labels") else root
    for path in (root.resolve(), image_root.resolve()):
        if path == out.resolve() or any(path.is_relative_to(out.resolve() / name) for name in ("images", "labels")):
            raise DarknetError(f"{out}: importing to here would write into the source. Choose a new folder.")
    folder = Folder(root, out)
    return folder, folder if image_root == root or (folder.images and not images) else Folder(image_root, out)


def _class_names(reading: Reading, names: PathLike | Sequence[str] | None, folder: Folder) -> list[str]:
    """Those given, COCO's categories, a names file in the source, or else the classes that occur, sorted."""
    origins = {box.label: item.origin for item in reading.items.values() for box in item.boxes}
    words = {label for label in origins if isinstance(label, str)}
    highest = max((label for label in origins if isinstance(label, int)), default=-1)
    if names is not None:
        chosen = read_names(names) if isinstance(names, str | os.PathLike) else [one_line(name) for name in names]
    elif reading.categories:
        chosen = list(reading.categories)
    else:
        paths = [path for path in folder.files if path.suffix == ".names" or path.name == "classes.txt"]
        fitting = {tuple(own): path for path in paths if words <= set(own := read_names(path))}
        if len(fitting) > 1 and not words:
            raise DarknetError(f"{' and '.join(map(str, fitting.values()))} name other classes. Pick one with --names.")
        chosen = list(*fitting) if len(fitting) == 1 else sorted(words)
        if not chosen and 0 <= highest < MOST_UNNAMED:
            notice(f"{folder.root} has no .names file, so the classes are numbered. Give --names to name them.")
            chosen = list(map(str, range(highest + 1)))
    if highest >= len(chosen):
        raise DarknetError(
            f"{origins[highest]}: it has class {highest}, but there are only {len(chosen)} names. "
            "Correct the label, or give all names with --names."
        )
    if not chosen or not all(chosen):
        raise DarknetError(f"{folder.root}: there are no boxes or no class names. Label some, or give --names.")
    return chosen


def _files(splits: Splits, names: list[str], out: Path, remarks: Remarks) -> dict[Path, str | Path]:
    """The links, labels and lists. Paths are absolute, so that they hold in any working directory."""
    numbers = {name: number for number, name in reversed(list(enumerate(names)))}
    files: dict[Path, str | Path] = {}
    difficult: dict[Path, str] = {}
    taken: Counter[str] = Counter()
    labelled = False
    for key, items in splits.items():
        links = []
        for item in items:
            stem = base = one_line(item.image.stem) or "image"
            while taken[stem.lower()]:  # a.jpg and a.png, or a.jpg in two folders, would share a label file
                taken[base.lower()] += 1
                stem = f"{base}-{taken[base.lower()]}"
            taken[stem.lower()] += 1
            links.append(link := out / "images" / (stem + item.image.suffix))
            ordinary, hard = label_texts(item, numbers, remarks)
            files[link], files[out / "labels" / f"{stem}.txt"] = item.image, ordinary
            labelled = labelled or bool(ordinary or hard)
            if key == "valid":
                difficult[out / "difficult" / link.name] = hard
        if links:
            files[out / f"{key}.txt"] = as_lines(links)
    if not labelled and (boxed := next((item for part in splits.values() for item in part if item.boxes), None)):
        raise DarknetError(f"{boxed.origin}: no class, such as {boxed.boxes[0].label!r}, is among the names. Add it.")
    return files | difficult_files(out / "difficult.txt", difficult)


def difficult_files(path: Path, labels: dict[Path, str]) -> dict[Path, str]:
    """AlexeyAB's `difficult` list: for each valid image, a made-up one whose label file has its difficult boxes."""
    if not any(labels.values()):
        return {}
    return {**{image.with_suffix(".txt"): text for image, text in labels.items()}, path: as_lines(labels)}
