"""Which images train and which validate: as the dataset says or, failing that, by a seeded draw."""

import random
import re
from pathlib import Path

from darknet_py._utils import limits
from darknet_py._utils.files import read_lines
from darknet_py.datasets.importing.annotations import Annotated
from darknet_py.datasets.importing.folder import Folder
from darknet_py.notices import Remarks

Splits = dict[str, list[Annotated]]  # train, valid and test
# An image in several lists takes the first.
WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
    "trainval": "train",
}


def given_splits(items: list[Annotated], folder: Folder, remarks: Remarks) -> Splits:
    """By VOC's ImageSets, by lists such as train.txt, or by the names of folders and json files."""
    lists = [path for word in WORDS for path in folder.ending(f"{word}.txt") if path.stem.lower() == word]
    image_sets = [path for path in lists if path.parts[-3:-1] == ("ImageSets", "Main")]
    others = [path for path in lists if "ImageSets" not in path.parts[:-2] and not folder.image(path.stem, path)]
    listed: dict[Path | None, str] = {}
    for path in image_sets or others:
        for _, line in read_lines(path, limits.LIST_BYTES):
            listed.setdefault(folder.image(line, path), WORDS[path.stem.lower()])

    splits: Splits = {"train": [], "valid": [], "test": []}
    only_listed = image_sets and any(item.image in listed for item in items)
    for item in items:
        if only_listed and item.image not in listed:  # VOC 2012 labels these for other tasks, and only in part
            remarks.add("images that ImageSets/Main does not list are left out", item.image)
        else:
            splits[listed.get(item.image) or _named(item, folder.root)].append(item)
    if splits["test"] and (only_listed or not splits["valid"]):  # VOC's custom: train on trainval, score on test
        return {"train": splits["train"] + splits["valid"], "valid": splits["test"], "test": []}
    return splits


def _named(item: Annotated, root: Path) -> str:
    """The split that a name such as val2017 or instances_train.json gives."""
    names = item.image.parent.parts[len(root.parts) :][::-1]
    if item.origin.suffix.lower() == ".json":
        names = (item.origin.stem, *names)
    words = (word for name in names for word in re.findall("[a-z]+", name.lower()))
    return next((WORDS[word] for word in words if word in WORDS), "train")


def drawn_splits(items: list[Annotated], valid_share: float, seed: int) -> Splits:
    """Any share between 0 and 1 leaves an image on each side, if there are two."""
    count = round(valid_share * len(items))
    if 0 < valid_share < 1:
        count = min(max(count, 1), len(items) - 1)
    drawn = set(random.Random(seed).sample(range(len(items)), count))
    return {
        "train": [item for index, item in enumerate(items) if index not in drawn],
        "valid": [items[index] for index in sorted(drawn)],
        "test": [],
    }
