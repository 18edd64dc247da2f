"""Darknet's labels, as Yolo_mark, labelImg, DarkMark, CVAT and Roboflow write them: one text file for each image."""

import re
from collections import defaultdict
from pathlib import Path

from darknet_py._utils import limits
from darknet_py._utils.files import read_text
from darknet_py.datasets.importing.annotations import Annotated, Box
from darknet_py.datasets.importing.names_files import Names, is_names_file, names_of_folders
from darknet_py.datasets.importing.pairing import Wanted
from darknet_py.datasets.importing.reading import Dataset, Reading
from darknet_py.datasets.importing.source import Source, by_stem, folded, suffix_of
from darknet_py.errors import DarknetError
from darknet_py.formats.labels import label_candidates, read_labels
from darknet_py.images.io import undecodable_reason

DERIVED_IMAGE = re.compile(r"(.+)[-_.](thumb|thumbnail|mask|preview)", re.IGNORECASE)
Pairs = dict[Path, list[Path]]  # each label file, and the images that it may be for


def read(dataset: Dataset) -> Reading:
    reading = Reading()
    source = dataset.source
    if source.is_folder or source.path.suffix == ".data":
        with reading.keeping_errors():
            listed = dataset.lists.splits
            present = source.images_under(source.image_root) if source.is_folder else []
            read_label_files(list(dict.fromkeys([*present, *listed])), set(listed), {}, dataset, reading)
    return reading


def read_label_files(
    images: list[Path], listed: set[Path], stated: Names, dataset: Dataset, reading: Reading, keypoints: bool = False
) -> None:
    """Add the images and their labels to `reading`.

    Args:
        images: All that may be labelled.
        listed: Those that the dataset names. Without a label file, they count as background.
        stated: The class names of a data.yaml, by its path.
        dataset: Where the label files are.
        reading: What is added to.
        keypoints: Whether a box is followed by keypoints.
    """
    pairs, orphans = _pairs_by_rule(images, dataset.source)
    unlabelled = set(images).difference(*pairs.values())
    for path, found in _pairs_elsewhere(pairs, dataset).items():
        if not found:
            orphans.append(path)
        elif found[0] in unlabelled:
            pairs[path] = found
        elif _looks_like_labels(path):
            reading.remarks.add(
                "label files for images that are not used, or have other labels, are passed over",
                "unused-label-file",
                path,
            )
    for path in dict.fromkeys(orphans):
        if path not in pairs and _looks_like_labels(path):
            reading.only_image(Wanted(path, path.stem), [])
    if not pairs:
        return
    names: dict[Path, tuple[Path, list[str]]] = {}
    with reading.keeping_errors():
        names = names_of_folders({path.parent for path in pairs}, stated, dataset, reading.remarks)
    for origin, own_names in dict(names.values()).items():
        reading.declare(dict.fromkeys(own_names), origin)
    reading.numbered = True

    for path, candidates in pairs.items():
        with reading.keeping_errors():
            candidates = [image for image in candidates if image in listed] or candidates
            if image := reading.only_image(Wanted(path, path.stem), candidates):
                reading.add(Annotated(image, path, _boxes(path, names.get(path.parent), keypoints, reading)))
    _add_backgrounds(images, listed, reading)


def labelled_among(images: list[Path], source: Source) -> list[Path]:
    """The images that have a label file where Darknet looks."""
    pairs, _ = _pairs_by_rule(images, source)
    return [image for found in pairs.values() for image in found]


def _pairs_by_rule(images: list[Path], source: Source) -> tuple[Pairs, list[Path]]:
    """The label files that lie where Darknet looks, and the other text files in those folders."""
    folders = defaultdict(list)
    for image in images:
        folders[image.parent].append(image)
    pairs: Pairs = defaultdict(list)
    texts: dict[Path, dict[str, list[Path]]] = {}
    for folder, own_images in folders.items():
        for place in (candidate.parent for candidate in label_candidates(folder / "any.jpg")):
            if place not in texts:
                files = source.listing(place).files
                texts[place] = by_stem(path for path in files if suffix_of(path.name) == ".txt")
            for image in own_images:
                namesakes = texts[place].get(folded(image.stem)) or texts[place].get(folded(image.name), [])
                for path in [path for path in namesakes if path.stem == image.stem] or namesakes:
                    pairs[path].append(image)
    others = [path for found in texts.values() for paths in found.values() for path in paths if path not in pairs]
    return {path: found for path, found in pairs.items() if not is_names_file(path)}, others


def _pairs_elsewhere(by_rule: Pairs, dataset: Dataset) -> Pairs:
    """The text files in folders where Darknet would not look, such as `annotations`, each with any image it has."""
    label_folders = {path.parent for path in by_rule}
    paths = [path for path in dataset.source.annotation_files(".txt") if path.parent not in label_folders]
    paths = [path for path in paths if not is_names_file(path)]
    taken = {image for found in by_rule.values() for image in found}
    return dict(zip(paths, dataset.finder.find([Wanted(path, path.stem, sidecar=True) for path in paths], taken)))


def _looks_like_labels(path: Path) -> bool:
    try:
        return re.match(r"\s*\d+[ \t]+[\d.]", read_text(path, limits.LABEL_BYTES)) is not None
    except DarknetError:
        return False


def _boxes(path: Path, names: tuple[Path, list[str]] | None, keypoints: bool, reading: Reading) -> list[Box]:
    labels = read_labels(path, keypoints=keypoints)
    for remark, place in labels.remarks:
        reading.remarks.add(remark.message, remark.kind, place)
    boxes = []
    for (number, x, y, width, height), place in zip(labels.rows.tolist(), labels.places):
        label: str | int = int(number)
        if names:
            origin, known = names
            if number >= len(known):
                raise DarknetError(
                    f"{place}: it has class {number:.0f}, but {origin} names only {len(known)}, counted from 0. "
                    "Correct the label, or add the name."
                )
            label = known[int(number)]
        boxes.append(Box(label, (x, y, width, height)))
    return boxes


def _add_backgrounds(images: list[Path], listed: set[Path], reading: Reading) -> None:
    """An image without a label file shows nothing, if it is listed or lies among labelled ones."""
    labelled = {(image.parent, image.stem) for image in reading.items}
    folders = {folder for folder, _ in labelled}
    for image in images:
        if image in reading.items or undecodable_reason(image):
            continue
        derived = DERIVED_IMAGE.fullmatch(image.stem)
        original = derived[1] if derived else image.stem
        if (image in listed or image.parent in folders) and (image.parent, original) not in labelled:
            reading.items[image] = Annotated(image, image, [])
    for image, item in reading.items.items():
        if item.origin == image:
            reading.remarks.add("images with no label file count as background", "no-label-file", image)
