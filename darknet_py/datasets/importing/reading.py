"""What a reader gives: each image's boxes, and whatever the dataset states about its classes and split."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from darknet_py.datasets.importing.annotations import Annotated, Box, placed
from darknet_py.datasets.importing.lists import ImageLists
from darknet_py.datasets.importing.pairing import ImageFinder, Wanted
from darknet_py.datasets.importing.source import IMAGE_SUFFIXES, Source, portable, suffix_of
from darknet_py.datasets.importing.words import Split, names_a_split
from darknet_py.errors import DarknetError
from darknet_py.images.io import undecodable_reason
from darknet_py.notices import Remarks


class Dataset(NamedTuple):
    """What every reader is given."""

    source: Source
    finder: ImageFinder
    lists: ImageLists
    names: Sequence[str] = ()  # those that the user gave, which settle a conflict between names files


class Description(NamedTuple):
    """One image's boxes in pixels, before the image has been found."""

    wanted: Wanted
    size: Sequence[object]  # the width and height that the annotation states
    boxes: list[Box]


@dataclass
class Reading:
    """A dataset as one format's files describe it.

    Errors are kept and not raised, since they matter only if this format is the one that is taken.
    """

    items: dict[Path, Annotated] = field(default_factory=dict)
    classes: dict[str, object] = field(default_factory=dict)  # the names that it declares, in order, with their ids
    classes_from: Path | None = None
    numbered: bool = False  # its boxes give classes by number, so a name can be changed in one place
    splits: dict[Path, Split] = field(default_factory=dict)  # of images, where the annotations state it
    splits_from: Path | None = None
    remarks: Remarks = field(default_factory=Remarks)
    errors: list[DarknetError] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # annotations whose image was not found

    @contextmanager
    def keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except DarknetError as error:
            self.errors.append(error)

    def declare(self, classes: dict[str, object], origin: Path) -> None:
        for name, id_ in classes.items():
            self.classes.setdefault(name, id_)
            self.classes_from = self.classes_from or origin

    def add_all(self, descriptions: Sequence[Description], finder: ImageFinder) -> list[Path | None]:
        """Find each description's image, and add its boxes. Returns the images."""
        wanted = [description.wanted for description in descriptions]
        # Renaming both files leaves the name inside a sidecar stale, so the sidecar's own name comes first.
        first_choices = [_named_after_origin(one) if one.sidecar else one for one in wanted]
        found = finder.find(first_choices)
        again = [index for index, one in enumerate(wanted) if not found[index] and one != first_choices[index]]
        taken = {image for images in found for image in images} if again else set()
        for index, images in zip(again, finder.find([wanted[index] for index in again], taken)):
            found[index] = [image for image in images if image not in taken]

        added: list[Path | None] = []
        for description, images in zip(descriptions, found):
            image = None
            with self.keeping_errors():
                image = self.only_image(description.wanted, images)
                if image:
                    in_pixels = Annotated(image, description.wanted.origin, description.boxes)
                    if item := placed(in_pixels, description.size, self.remarks):
                        self.add(item)
            added.append(image)
        return added

    def only_image(self, wanted: Wanted, images: list[Path]) -> Path | None:
        """The one image that was found, or None if it is missing."""
        if not images:
            self.missing.append(f"{wanted.origin} ({wanted.written})")
            self.remarks.add(
                "annotations with no image of their own are left out", "annotation-without-image", self.missing[-1]
            )
            return None
        if len(images) == 2:  # a photo may be kept beside its conversion
            images = [image for image in images if not undecodable_reason(image)] or images[:1]
        if len(images) > 1:
            raise DarknetError(
                f"{wanted.origin}: {wanted.written} could be {images[0]} or {images[1]}. "
                "Remove or rename one, or name the right folder with --images."
            )
        if reason := undecodable_reason(images[0]):
            raise DarknetError(f"{images[0]}: {wanted.origin} labels it, but {reason}.")
        return images[0]

    def add(self, item: Annotated) -> None:
        """Add an image whose boxes are relative. A second annotation of it must agree with the first."""
        first = self.items.setdefault(item.image, item)
        if first is item:
            return
        if set(first.boxes) != set(item.boxes):
            raise DarknetError(
                f"{item.origin}: it gives {item.image} other boxes than {first.origin} does. "
                "Remove one of the two, or name a single file or folder as the source."
            )
        if names_a_split(item.origin.stem) and not names_a_split(first.origin.stem):  # train.json beside all.json
            self.items[item.image] = item


def _named_after_origin(wanted: Wanted) -> Wanted:
    path = portable(wanted.written)
    own = wanted.origin.stem
    suffix = path.suffix if suffix_of(path.name) in IMAGE_SUFFIXES else ""
    if own in (path.stem, path.name):  # a.jpg.json too
        return wanted
    if suffix_of(own) in IMAGE_SUFFIXES:
        suffix = ""
    return wanted._replace(written=str(path.parent / f"{own}{suffix}"))
