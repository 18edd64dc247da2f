"""The numbers by which COCO's files know images and categories."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from darknet_py._utils.files import PathLike
from darknet_py.errors import DarknetError, Place, excerpt
from darknet_py.formats.coco import COCO_CATEGORIES, Coco, Id, read_coco
from darknet_py.notices import notice


class Ids(NamedTuple):
    """COCO's ids for our images and classes."""

    images: Sequence[Id]  # of each path
    categories: Sequence[Id]  # of each class


def read_annotations(path: PathLike) -> Coco:
    """Read a COCO instances file. That of a test set, which has no boxes, will do."""
    coco = read_coco(Path(path))
    if not coco:
        raise DarknetError(f"{path}: this is not a COCO instances file, which lists `images` and `categories`.")
    return coco


def coco_ids(paths: Sequence[str], names: Sequence[str], annotations: Coco | None) -> Ids:
    """The ids that the annotations give; without them, those that the file names and the number of classes suggest."""
    if annotations:
        return Ids(_annotated_images(paths, annotations), _annotated_categories(names, annotations))
    categories = COCO_CATEGORIES if len(names) == len(COCO_CATEGORIES) else range(1, len(names) + 1)
    image_names = stems(paths)
    endings = [re.search(r"(?:^|_)([0-9]{1,18})$", name) for name in image_names]
    numbers = [int(ending[1]) for ending in endings if ending]
    if len(set(numbers)) == len(paths):
        return Ids(numbers, categories)
    message = "Not every image's name ends in a number of its own, so the names serve as ids."
    notice(f"{message} --annotations gives others.", "names-as-ids")
    return Ids(image_names, categories)


def stems(paths: Sequence[str]) -> list[str]:
    """The images' names without folder and suffix, which is all that a result file has to tell them apart."""
    seen: dict[str, str] = {}
    for path in paths:
        stem = Path(path).stem
        if stem in seen:
            raise DarknetError(f"{path}: results name it {excerpt(stem)}, like {seen[stem]}. Rename or remove one.")
        seen[stem] = path
    return list(seen)


def _annotated_images(paths: Sequence[str], annotations: Coco) -> list[Id]:
    known = [(PureWindowsPath(image.file_name).name, id_) for id_, image in annotations.images.items()]
    ids = dict(known)
    counts = Counter(name for name, _ in known)
    names = [Path(path).name for path in paths]
    for name in names:
        if counts[name] != 1:
            raise DarknetError(
                f"{annotations.path}: it has {counts[name]} images named {excerpt(name)}, where it needs one. "
                "Give the annotations of the images that `valid` lists."
            )
    stems(paths)  # refuses an image that is listed twice
    return [ids[name] for name in names]


def _annotated_categories(names: Sequence[str], annotations: Coco) -> list[Id]:
    ids = {name: id_ for id_, name in annotations.categories.items()}
    unknown = [name for name in names if name not in ids]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if not unknown and not repeated:
        return [ids[name] for name in names]

    # Darknet's coco.names says "motorbike" and "sofa" where COCO says "motorcycle" and "couch".
    in_order = list(annotations.categories)
    known_names_agree = all(ids[name] == id_ for name, id_ in zip(names, in_order) if name in ids)
    if len(names) == len(in_order) and known_names_agree:
        message = "some class names differ from its categories, so they are paired in order."
        notice(message, "categories-in-order", Place(annotations.path))
        return in_order
    wrong = (unknown or repeated)[0]
    raise DarknetError(
        f"{annotations.path}: the class {excerpt(wrong)} has no category of its own. Use the names in this file."
    )
