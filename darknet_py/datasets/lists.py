"""The images that a .data file lists, and which of them exist."""

import os
from pathlib import Path

from darknet_py.errors import DarknetError, Place, Report, refuse
from darknet_py.formats.data import Data, read_list, scan_images, tell_undecodable
from darknet_py.formats.labels import find_labels, read_labels
from darknet_py.images.io import undecodable_reason
from darknet_py.notices import Remarks, notice

# Labelling tools keep deleted images in their lists. More missing ones than this are a wrong path or a bad copy.
MISSING_SHARE = 0.25


def listed_images(
    data: Data, key: str, report: Report = refuse, every_notice: bool = False
) -> tuple[list[Path], list[float]]:
    """The images that exist among those listed under `key`, and the sampling weight of each.

    `report` and `every_notice` are those of `read_samples`.
    """
    lists = data.lists(key)
    list_weights = data.train_weights if key == "train" and data.train_weights else [1.0] * len(lists)
    if len(list_weights) != len(lists):
        raise DarknetError(f"{data.place('train_weights')}: give one weight for each of the {len(lists)} train lists.")

    images: list[Path] = []
    weights: list[float] = []
    for path, weight in zip(lists, list_weights):
        existing = _folder_images(path, report) if path.is_dir() else _existing_images(path, report, every_notice)
        images += existing
        weights += [weight] * len(existing)
    return images, weights


def _folder_images(folder: Path, report: Report) -> list[Path]:
    images, others = scan_images(folder)
    unlabelled = []
    unknown = Remarks()
    for file in others:
        labels = find_labels(file)
        reason = undecodable_reason(file)
        if not labels:
            unlabelled.append(file)
        elif reason:
            report(DarknetError(f"{file}: it has labels, but {reason}.", "undecodable-image"))
        elif _holds_boxes(labels):  # notes.txt beside notes.pdf does not
            unknown.add(
                "files that have labels, but no image's suffix such as .jpg or .png, are left out",
                "unknown-suffix",
                file,
            )
    unknown.tell()
    tell_undecodable(unlabelled)
    if not images:
        report(DarknetError(f"{folder}: there are no images in it. Add some, or name another folder.", "empty-list"))
    return images


def _holds_boxes(path: Path) -> bool:
    try:
        return len(read_labels(path).rows) > 0
    except DarknetError:
        return False


def _existing_images(path: Path, report: Report, every_notice: bool) -> list[Path]:
    entries = read_list(path)
    if not entries:
        report(DarknetError(f"{path}: there are no images in it. List one a line.", "empty-list"))
    images = []
    missing: list[tuple[Place, str]] = []
    for place, image in entries:
        if os.path.isfile(image):  # noqa: PTH113 - Path.is_file raises for a name that is too long
            images.append(image)
        else:
            missing.append((place, f"there is no image {image}, from the working directory or near the list."))

    too_many = not images or len(missing) > max(1, MISSING_SHARE * len(entries))
    if too_many:
        for place, message in missing:
            report(DarknetError(f"{place}: {message}", "missing-image"))
    elif every_notice:
        for place, message in missing:
            notice(f"{message} It is left out.", "missing-image", place)
    elif missing:
        place, message = missing[0]
        total = f"{len(missing):,} of the {len(entries):,} are missing, and are left out."
        notice(f"{message} {total}", "missing-image", place)
    return images
