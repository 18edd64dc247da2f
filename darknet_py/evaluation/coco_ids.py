"""The numbers by which COCO's files know images and categories."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from darknet_py._utils.files import PathLike
from darknet_py.errors import DarknetError, excerpt
from darknet_py.formats.coco import Coco, Id, read_coco
from darknet_py.notices import notice

COCO_CATEGORIES = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


class Ids(NamedTuple):
    images: Sequence[Id]  # of each path
    categories: Sequence[Id]  # of each class


def read_annotations(path: PathLike) -> Coco:
    """Those of a test set, which have no boxes, will do."""
    if coco := read_coco(Path(path)):
        return coco
    raise DarknetError(f"{path}: this is not a COCO instances file, which lists `images` and `categories`.")


def coco_ids(paths: Sequence[str], names: Sequence[str], annotations: Coco | None) -> Ids:
    """The ids that the annotations give; without them, those that the file names and the number of classes suggest."""
    if annotations:
        return Ids(_annotated_images(paths, annotations), _annotated_categories(names, annotations))
    categories = COCO_CATEGORIES if len(names) == len(COCO_CATEGORIES) else range(1, len(names) + 1)
    texts = stems(paths)
    numbers = [int(found[1]) for stem in texts if (found := re.search(r"(?:^|_)([0-9]{1,18})$", stem))]
    if len(set(numbers)) == len(paths):
        return Ids(numbers, categories)
    notice("Not every image's name ends in a number of its own, so the names serve as ids. --annotations gives others.")
    return Ids(texts, categories)


def stems(paths: Sequence[str]) -> list[str]:
    """The images' names without folder and suffix, which is all that a result file has to tell them apart."""
    seen: dict[str, str] = {}
    for path in paths:
        if (stem := Path(path).stem) in seen:
            raise DarknetError(f"{path}: results name it {excerpt(stem)}, like {seen[stem]}. Rename or remove one.")
        seen[stem] = path
    return list(seen)


def _annotated_images(paths: Sequence[str], annotations: Coco) -> list[Id]:
    known = [(PureWindowsPath(image.file_name).name, id_) for id_, image in annotations.images.items()]
    ids, counts = dict(known), Counter(name for name, _ in known)
    names = [Path(path).name for path in paths]
    if wrong := next((name for name in names if counts[name] != 1), None):
        raise DarknetError(
            f"{annotations.path}: it has {counts[wrong]} images named {excerpt(wrong)}, where it needs one. "
            "Give the annotations of the images that `valid` lists."
        )
    stems(paths)  # refuses an image that is listed twice
    return [ids[name] for name in names]


def _annotated_categories(names: Sequence[str], annotations: Coco) -> list[Id]:
    ids, in_order = {name: id_ for id_, name in annotations.categories.items()}, list(annotations.categories)
    if len(ids.keys() & set(names)) == len(names):
        return [ids[name] for name in names]
    # Darknet's coco.names says "motorbike" and "sofa" where COCO says "motorcycle" and "couch".
    if len(names) == len(in_order) and all(ids.get(name, id_) == id_ for name, id_ in zip(names, in_order)):
        notice(f"{annotations.path}: some class names differ from its categories, so they are paired in order.")
        return in_order
    wrong = next((name for name in names if name not in ids), None) or Counter(names).most_common(1)[0][0]
    raise DarknetError(
        f"{annotations.path}: the class {excerpt(wrong)} has no category of its own. Use the names in this file."
    )
