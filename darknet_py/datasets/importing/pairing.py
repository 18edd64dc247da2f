"""Which image an annotation means.

Annotations that share a folder, and name the same folder of images, are one group. A group's images are taken from
the first of these places that has any of them, so a deleted image is missed, and never replaced by a namesake:

1. The path as it is written.
2. The folder that mirrors the annotations', as `images/train` does `labels/train`.
3. As a last resort, a search. It takes no mask, no image that has an annotation, and no folder that contradicts the
   written one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from darknet_py.datasets.importing.source import (
    IMAGE_SUFFIXES,
    ImagesByStem,
    Source,
    by_stem,
    folded,
    joined,
    portable,
    suffix_of,
)
from darknet_py.datasets.importing.words import IMAGE_WORDS, LABEL_WORDS, MASKS, Topic, topic

MOST_NAMESAKES = 200  # that are weighed. More count as ambiguous, since weighing all would take quadratic time.
LABEL_STUDIO_FILES = "/data/local-files/?d="


class Wanted(NamedTuple):
    """An image as an annotation or a list names it."""

    origin: Path  # the file that names it
    written: str  # a name or a path, which may lack its suffix
    hint: str = ""  # a name that its folder may have
    sidecar: bool = False  # the origin describes only this image, and is usually named after it


class Group(NamedTuple):
    origin: Path  # any one of the group's files
    folder: PurePosixPath  # as written
    hint: str
    sidecar: bool
    names: dict[int, str]  # the file name of each wanted image, by its position among all


Matches = dict[int, list[Path]]


class ImageFinder:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._mirrors: dict[Topic, ImagesByStem] = {}
        self._by_clue: dict[str, ImagesByStem] = {}
        self._has_twins: dict[Path, bool] = {}

    def find(self, wanted: Sequence[Wanted], taken: set[Path] | None = None) -> list[list[Path]]:
        """For each, the images that it may mean: one if all is well, none if it is missing, several if it is unclear.

        Args:
            wanted: All the images that one format's annotations name.
            taken: Images that have an annotation already, which a search must leave alone.
        """
        groups = _groups(wanted)
        stated = [self._stated(group) for group in groups]
        found = {index: images for matches in stated for index, images in matches.items()}
        claimed = {image for images in found.values() for image in images} | (taken or set())
        for group, matches in zip(groups, stated):
            if 2 * len(matches) < len(group.names) and not (matches and (group.sidecar or group.folder.parts)):
                searched = self._searched(group, claimed) or self._outside(group)
                found.update((index, images) for index, images in searched.items() if index not in matches)
        return [found.get(index, []) for index in range(len(wanted))]

    def _stated(self, group: Group) -> Matches:
        # A file of the very name, wherever it may be, comes before one with another suffix, which may be its mask.
        for pool in self._places(group):
            if exact := self._match(group, pool, any_suffix=False):
                return self._match(group, pool, any_suffix=True) if group.sidecar else exact
        return next(filter(None, (self._match(group, pool, any_suffix=True) for pool in self._places(group))), {})

    def _places(self, group: Group) -> Iterator[ImagesByStem]:
        source = self.source
        bases = source.bases(group.origin) if group.folder.parts else [group.origin.parent]
        if source.images:
            bases.append(source.images)
        for base in bases:
            folder = joined(base, group.folder)
            if source.images and not folder.is_relative_to(source.images):
                continue
            if source.holds(folder) or ".." in group.folder.parts:
                yield source.images_in(folder)
        own = self._topic_of(group.origin.parent, source.root)
        written = topic(group.folder.parts)
        for mirrored in dict.fromkeys([own + topic([group.hint]) + written, own + written]):
            yield self._mirror(mirrored)

    def _outside(self, group: Group) -> Matches:
        """A path out of the dataset may lead to an older copy, so it counts only if this one lacks the images."""
        if not group.folder.parts or self.source.images:
            return {}
        folders = dict.fromkeys(joined(base, group.folder) for base in self.source.bases(group.origin))
        pools = (self.source.images_in(folder) for folder in folders if not self.source.holds(folder))
        return next(filter(None, (self._match(group, pool, any_suffix=False) for pool in pools)), {})

    def _searched(self, group: Group, claimed: set[Path]) -> Matches:
        written = set(topic(group.folder.parts))
        expected = written or set(self._topic_of(group.origin.parent, self.source.root))
        clues = expected | set(topic([group.hint]))
        # Where no annotation lies as usual, its own folder's name says nothing about the images'.
        anywhere = not written and not claimed

        def fits(image: Path) -> bool:
            actual = set(self._topics[image.parent])
            return image not in claimed and (anywhere or actual <= expected or expected <= actual)

        def likeness(image: Path) -> int:
            return len(clues.intersection(self._topics[image.parent]))

        for pool in self._search_pools(clues):
            found = {}
            exact = self._match(group, pool, any_suffix=False, narrow=False)
            loose = self._match(group, pool, any_suffix=True, narrow=False) if group.sidecar or not exact else exact
            for index, images in loose.items():
                if len(images) > MOST_NAMESAKES:
                    found[index] = [] if written or claimed else images
                elif fitting := list(filter(fits, images)):
                    best = max(map(likeness, fitting))
                    found[index] = _likeliest([image for image in fitting if likeness(image) == best])
            if found:
                return found
        return {}

    def _search_pools(self, clues: set[str]) -> Iterator[ImagesByStem]:
        """The images of the folders that share the rarest clue, and then all."""
        sharing = [clue for clue in sorted(clues) if clue in self._folders_with]
        if sharing:
            yield self._images_with(min(sharing, key=lambda clue: len(self._folders_with[clue])))
        yield self._everything

    def _match(self, group: Group, pool: ImagesByStem, any_suffix: bool, narrow: bool = True) -> Matches:
        found = {}
        for index, name in group.names.items():
            has_suffix = suffix_of(name) in IMAGE_SUFFIXES
            stem = name.rpartition(".")[0] if has_suffix else name
            namesakes = pool.get(folded(stem)) or pool.get(folded(unquote(stem)), [])  # Label Studio writes URLs
            if len(namesakes) > MOST_NAMESAKES:
                found[index] = namesakes
                continue
            namesakes = [image for image in namesakes if image.stem == stem] or namesakes
            if has_suffix:
                images = [image for image in namesakes if suffix_of(image.name) == suffix_of(name)]
                if not images and any_suffix:
                    images = list(filter(self._may_be_converted, namesakes))
            else:
                images = namesakes
            if images:
                found[index] = _likeliest(images) if narrow else images
        return found

    def _may_be_converted(self, image: Path) -> bool:
        """Whether a.png can stand for a.jpg. It cannot where other images have both, since one is then a mask."""
        folder = image.parent
        if folder not in self._has_twins:
            self._has_twins[folder] = any(len(images) > 1 for images in self.source.images_in(folder).values())
        return not self._has_twins[folder] and not MASKS.fullmatch(folder.name)

    def _mirror(self, wanted: Topic) -> ImagesByStem:
        if wanted not in self._mirrors:
            folders = self._folders_of.get(wanted, [])
            photos = [folder for folder in folders if folder.name.lower() not in LABEL_WORDS]
            self._mirrors[wanted] = self._pooled(photos or folders)
        return self._mirrors[wanted]

    def _images_with(self, clue: str) -> ImagesByStem:
        if clue not in self._by_clue:
            self._by_clue[clue] = self._pooled(self._folders_with[clue])
        return self._by_clue[clue]

    def _pooled(self, folders: list[Path]) -> ImagesByStem:
        pools = map(self.source.images_in, folders)
        return by_stem(image for pool in pools for images in pool.values() for image in images)

    @staticmethod
    def _topic_of(folder: Path, top: Path) -> Topic:
        return topic(folder.parts[len(top.parts) :]) if folder.is_relative_to(top) else ()

    @cached_property
    def _topics(self) -> dict[Path, Topic]:
        """Of each folder that has images."""
        top = self.source.image_root
        return {
            folder: self._topic_of(folder, top) for folder in self.source.walk(top) if self.source.images_in(folder)
        }

    @cached_property
    def _folders_of(self) -> dict[Topic, list[Path]]:
        found = defaultdict(list)
        for folder, own in self._topics.items():
            found[own].append(folder)
        return dict(found)

    @cached_property
    def _searchable(self) -> list[Path]:
        """The folders of images, but for those of masks. A name is not enough, since a class may be `with_mask`."""
        depth = len(self.source.image_root.parts)
        suspects = {folder for folder in self._topics if any(map(MASKS.fullmatch, folder.parts[depth:]))}
        suspects |= {folder for folder in self._topics if folder.name.lower() in LABEL_WORDS and folder.parts[depth:]}
        photos = self._pooled([folder for folder in self._topics if folder not in suspects])

        def holds_masks(folder: Path) -> bool:
            images = self.source.images_in(folder)
            all_png = all(image.suffix.lower() == ".png" for namesakes in images.values() for image in namesakes)
            return all_png or any(stem in photos for stem in images)

        return [folder for folder in self._topics if not (folder in suspects and holds_masks(folder))]

    @cached_property
    def _folders_with(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for folder in self._searchable:
            for part in set(self._topics[folder]):
                found[part].append(folder)
        return dict(found)

    @cached_property
    def _everything(self) -> ImagesByStem:
        return self._pooled(self._searchable)


def _groups(wanted: Sequence[Wanted]) -> list[Group]:
    groups: dict[tuple[Path, str, str], Group] = {}
    for index, (origin, written, hint, sidecar) in enumerate(wanted):
        path = written.strip().strip('"').replace("\\", "/")
        folder, slash, name = path.removeprefix(LABEL_STUDIO_FILES).rpartition("/")
        key = origin.parent if sidecar else origin, folder + slash, hint
        if key not in groups:
            groups[key] = Group(origin, portable(folder + slash), hint, sidecar, {})
        groups[key].names[index] = name
    return list(groups.values())


def _likeliest(images: list[Path]) -> list[Path]:
    """Of namesakes, those in a folder such as `images` or `JPEGImages`, if any are."""
    if len(images) == 1:
        return images
    return [image for image in images if image.parent.name.lower() in IMAGE_WORDS] or images
