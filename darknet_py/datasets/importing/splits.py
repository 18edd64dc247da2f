"""Which images train and which validate: as the dataset says or, failing that, by a seeded draw."""

import random
from pathlib import Path
from typing import NamedTuple

from darknet_py.datasets.importing.annotations import Annotated
from darknet_py.datasets.importing.reading import Dataset, Reading
from darknet_py.datasets.importing.words import Split, split_names


class StatedSplit(NamedTuple):
    splits: dict[Path, Split]  # of each image that the dataset puts in one
    origin: str  # what states it, for the summary
    exhaustive: bool  # other images are not meant to be used

    @property
    def is_usable(self) -> bool:
        return {"train", "valid"} <= set(self.splits.values())


def stated_split(reading: Reading, dataset: Dataset) -> StatedSplit:
    """By the annotations themselves, by the dataset's lists, or by the names of folders and json files."""
    lists = dataset.lists
    named = _by_name(list(reading.items.values()), dataset)
    stated = reading.splits or lists.splits
    stated = {image: split for image, split in stated.items() if image in reading.items}
    # VOC 2012 labels the images outside its lists for other tasks, and only in part.
    is_voc = bool(stated and not reading.splits and lists.image_sets and lists.lists[0] in lists.image_sets)
    if not stated:
        origin = "the names of its folders and files"
    elif reading.splits:
        origin = str(reading.splits_from)
    else:
        origin = ", ".join(dict.fromkeys(path.name for path, _ in lists.lists))

    splits = stated if is_voc else named | stated
    if not is_voc:
        has_parts = len(set(splits.values())) > 1
        for image in reading.items:
            if has_parts and image not in splits:
                reading.remarks.add(
                    "images that the dataset puts in no split count as its training images", "in-no-split", image
                )
            splits.setdefault(image, "train")
    present = set(splits.values())
    if "test" in present and (is_voc or "valid" not in present):  # VOC's custom: train on trainval, score on test
        splits = {image: "valid" if split == "test" else "train" for image, split in splits.items()}
    return StatedSplit(splits, origin, is_voc)


def _by_name(items: list[Annotated], dataset: Dataset) -> dict[Path, Split]:
    """The split that a name such as val2017 or instances_train.json gives. The innermost name counts."""
    source = dataset.source
    names = {}
    for item in items:
        image_folders = item.image.parts[len(source.image_root.parts) : -1]
        label_folders = item.origin.parts[len(source.root.parts) : -1]
        is_sidecar = item.origin.stem in (item.image.stem, item.image.name)
        file = [] if is_sidecar else [item.origin.stem]
        names[item.image] = (*file, *reversed(image_folders), *reversed(label_folders))
    known = split_names({name for own in names.values() for name in own})
    found = {}
    for image, own in names.items():
        if name := next((name for name in own if name in known), None):
            found[image] = known[name]
    return found


def drawn_split(new: list[Path], present: list[Split], valid_share: float, seed: int) -> dict[Path, Split]:
    """Draw so many of the new images for validation that the whole comes nearest to `valid_share`.

    Any share between 0 and 1 leaves an image on each side, if there are two.

    Args:
        new: The images that have no split yet.
        present: The split of each image that has one.
        valid_share: From 0 to 1.
        seed: Of the draw.
    """
    total = len(new) + len(present)
    wanted = round(valid_share * total)
    if 0 < valid_share < 1:
        wanted = min(max(wanted, 1), total - 1)
    count = min(max(wanted - present.count("valid"), 0), len(new))
    drawn = set(random.Random(seed).sample(range(len(new)), count))
    return {image: "valid" if index in drawn else "train" for index, image in enumerate(new)}
