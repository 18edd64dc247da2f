"""What the names of folders and files say about their contents."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

Split = Literal["train", "valid", "test"]
SPLITS: tuple[Split, ...] = ("train", "valid", "test")
SPLIT_WORDS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "val": "valid",
    "valid": "valid",
    "validation": "valid",
    "test": "test",
    "testing": "test",
}
IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages", "jpg", "photos", "pictures", "frames", "raw"}
LABEL_WORDS = {"annotation", "annotations", "ann", "anns", "label", "labels", "instances", "xml", "xmls", "txt", "json"}
GENERAL_WORDS = {"data", "dataset", "set", "obj", "default", "imagesets", "main", "coco", "voc", "yolo"}
NEUTRAL_WORDS = IMAGE_WORDS | LABEL_WORDS | GENERAL_WORDS
MASKS = re.compile(r"(.*[-_ ])?(masks?|trimaps?|pixelmaps?)|panoptic.*|segmentation(class|object).*", re.IGNORECASE)

Topic = tuple[str, ...]


def topic(parts: Iterable[str]) -> Topic:
    """What is left of a path without the words for kinds of file: `labels/val` and `valid_images` have one topic."""
    found = []
    for part in parts:
        words = [word for word in re.split(r"[\W_]+", part.lower()) if word and word not in NEUTRAL_WORDS]
        if words:
            found.append(" ".join(SPLIT_WORDS.get(word, word) for word in words))
    return tuple(found)


def _letters(name: str) -> list[str]:
    """The runs of letters, with `trainset` as two."""
    spaced = re.sub(r"(?<=[a-z])(set|data|images)\b", r" \1", name.lower())
    return re.findall(r"[^\W\d_]+", spaced)


def names_a_split(name: str) -> Split | None:
    """The split whose word is in the name, if there is exactly one."""
    found = {SPLIT_WORDS[word] for word in _letters(name) if word in SPLIT_WORDS}
    return found.pop() if len(found) == 1 else None


def split_names(names: Iterable[str]) -> dict[str, Split]:
    """Those of the names that stand for a split.

    `val2017` and `obj_train_data` do. `cells-test` does only beside a name such as `cells-train`, so that `test tube`
    is an ordinary folder.
    """
    families: dict[Topic, dict[str, Split]] = defaultdict(dict)
    for name in names:
        if split := names_a_split(name):
            other_words = tuple(
                word for word in _letters(name) if word not in SPLIT_WORDS and word not in NEUTRAL_WORDS
            )
            families[other_words][name] = split
    found: dict[str, Split] = {}
    for other_words, family in families.items():
        if not other_words or len(set(family.values())) > 1:
            found.update(family)
    return found
