"""YOLO labels with a data.yaml, as YOLOv5, YOLOv8 and Roboflow write it. It states the images, split and names."""

from pathlib import Path
from typing import Any

from darknet_py.datasets.importing.readers.darknet import labelled_among, read_label_files
from darknet_py.datasets.importing.reading import Dataset, Reading
from darknet_py.datasets.importing.source import YAML_SUFFIXES, portable
from darknet_py.datasets.importing.words import Split
from darknet_py.errors import DarknetError
from darknet_py.formats.data_yaml import read_yaml, yaml_names

KEYS: dict[str, Split] = {"train": "train", "val": "valid", "valid": "valid", "validation": "valid", "test": "test"}


def read(dataset: Dataset) -> Reading:
    readings: dict[Path, Reading] = {}
    for path in dataset.source.annotation_files(*YAML_SUFFIXES):
        reading = Reading()
        with reading.keeping_errors():
            _read_one(path, dataset, reading)
        if reading.items or reading.errors:
            readings[path] = reading
    usable = {path: reading for path, reading in readings.items() if reading.items}
    if not usable:
        return max(readings.values(), key=lambda reading: len(reading.splits), default=Reading())
    first_path, first = next(iter(usable.items()))
    for path, other in usable.items():
        if (list(other.classes), other.splits) != (list(first.classes), first.splits):
            message = f"{first_path} and {path} state different classes or images. Name one of them as the source."
            first.errors.insert(0, DarknetError(message))
    return first


def _read_one(path: Path, dataset: Dataset, reading: Reading) -> None:
    """Read the dataset that `path` describes, unless it is YAML of another kind."""
    document = read_yaml(path)
    if ("names" not in document and "nc" not in document) or not document.keys() & KEYS.keys():
        return
    missing: dict[Split, str] = {}
    for key, split in KEYS.items():
        for written in _entries(document, key, path):
            found = _located(written, document, path, dataset)
            if found:
                for image in dataset.lists.images_of(found):
                    if reading.splits.setdefault(image, split) != split:
                        reading.remarks.add(
                            "images that are listed for two splits stay in the first", "in-two-splits", image
                        )
            elif split == "train":
                raise DarknetError(f"{path}: its train images, {written}, are not there. Correct the path.")
            else:
                missing[split] = written
                reading.remarks.add(
                    "parts of the split that are not there are passed over", "missing-split", f"{path} ({written})"
                )
    scored_on: Split = "valid" if "valid" in (*missing, *reading.splits.values()) else "test"
    if scored_on in missing:
        _check_none_is_unlisted(missing[scored_on], path, dataset, reading)
    reading.splits_from = path
    names = yaml_names(document, path)
    stated = {path: names} if names else {}
    images = list(reading.splits)
    read_label_files(images, set(images), stated, dataset, reading, keypoints="kpt_shape" in document)


def _check_none_is_unlisted(written: str, path: Path, dataset: Dataset, reading: Reading) -> None:
    """Roboflow states parts that are empty. But beside labelled images that no part has, a missing one is a mistake."""
    source = dataset.source
    unlisted = [image for image in source.images_under(path.parent) if image not in reading.splits]
    if labelled := labelled_among(unlisted, source):
        raise DarknetError(
            f"{path}: its validation images, {written}, are not there, and it leaves out labelled images such as "
            f"{labelled[0]}. Correct the path, or remove it to have a split drawn."
        )


def _entries(document: dict[str, Any], key: str, path: Path) -> list[str]:
    value = document.get(key, "")
    entries = value if isinstance(value, list) else [value]
    if not all(isinstance(entry, str) for entry in entries):
        raise DarknetError(f"{path}: its {key} must be a folder or a list file, or several of them. Correct it.")
    return [entry for entry in entries if entry not in ("", "null", "~", "None")]


def _located(written: str, document: dict[str, Any], path: Path, dataset: Dataset) -> Path | None:
    base = document.get("path")
    spellings = [str(portable(base) / portable(written)), written] if base and isinstance(base, str) else [written]
    return next(filter(None, (dataset.source.stated_path(spelling, path) for spelling in spellings)), None)
