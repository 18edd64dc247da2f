"""A dataset's own lists of images, and the split that they state."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from darknet_py._utils import limits
from darknet_py._utils.files import explained, read_lines, read_text
from darknet_py.datasets.importing.pairing import ImageFinder, Wanted
from darknet_py.datasets.importing.source import IMAGE_SUFFIXES, LIST_SUFFIXES, Source, folded, suffix_of
from darknet_py.datasets.importing.words import SPLIT_WORDS, SPLITS, Split, names_a_split
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import parse


class ImageLists:
    """The lists are those of VOC's `ImageSets/Main`, or those that a .data file names, or any others that are there.

    They are read when they are first needed.
    """

    def __init__(self, source: Source, finder: ImageFinder) -> None:
        self.source = source
        self.finder = finder

    def images_of(self, path: Path) -> list[Path]:
        """The images of a list or a folder. Those that are missing get a remark."""
        if path.is_dir():
            return self.source.images_under(path)
        lines = [(place, line) for place, line in read_lines(path, limits.LIST_BYTES) if not line.startswith("#")]
        found = self.finder.find([Wanted(path, line, path.stem) for _, line in lines])
        for (place, _), images in zip(lines, found):
            if not images:
                self.source.remarks.add("listed images that are missing are left out", "missing-image", place)
        return [image for images in found for image in images[:2]]  # such as a photo and its mask, for a bare stem

    def stated_in_data_files(self, key: str) -> Iterator[Path]:
        """The files that the dataset's .data files name under a key."""
        for path, values in self._data_files.items():
            if key in values and (found := self.source.stated_path(values[key], path)):
                yield found

    @property
    def stated_class_count(self) -> int | None:
        """The `classes` of the dataset's .data files, if they agree."""
        counts = {values.get("classes", "") for values in self._data_files.values()}
        count = counts.pop() if len(counts) == 1 else ""
        return int(count) if count.isdecimal() else None

    @cached_property
    def _data_files(self) -> dict[Path, dict[str, str]]:
        found = {}
        for path in self.source.annotation_files(".data"):
            with suppress(DarknetError):  # other programs use this suffix too
                entries = parse(read_text(path, limits.CFG_BYTES), path).preamble.entries
                found[path] = {key: entry.value for key, entry in entries.items()}
        return found

    @cached_property
    def loose_texts(self) -> list[Path]:
        """The text files that are not named after an image."""
        if not self.source.is_folder:
            return []
        stems = {folded(image.stem) for image in self.source.images_under(self.source.image_root)}
        return [path for path in self.source.side_files(*LIST_SUFFIXES) if folded(path.stem) not in stems]

    @cached_property
    def image_sets(self) -> list[tuple[Path, Split]]:
        """VOC's lists. The others in that folder are for single classes."""
        paths = [path for path in self.loose_texts if path.parts[-3:-1] == ("ImageSets", "Main")]
        return [(path, SPLIT_WORDS[path.stem.lower()]) for path in paths if path.stem.lower() in SPLIT_WORDS]

    @cached_property
    def lists(self) -> list[tuple[Path, Split]]:
        """Each list and its split. An image that is in several takes the first."""
        stated = [(path, split) for split in SPLITS for path in self.stated_in_data_files(split)]
        states_a_split = len({path for path, _ in stated}) > 1
        if states_a_split:
            tests = [(path, split) for path, split in self._named_lists() if split == "test"]
            return stated + [pair for pair in tests if pair[0] not in dict(stated)]
        found = self.image_sets or self._named_lists()
        found = sorted(found, key=lambda pair: ("trainval" in pair[0].stem.lower(), SPLITS.index(pair[1])))
        return found or stated[:1]

    def _named_lists(self) -> list[tuple[Path, Split]]:
        paths = [path for path in self.loose_texts if "ImageSets" not in path.parts[:-2] and _is_list(path)]
        named = [(path, split) for path in paths if (split := names_a_split(path.stem))]
        if len(named) < 2 and len(paths) in (2, 3):
            named = self._as_train_and_valid(paths, dict(named)) or named
        for path in paths:
            if path not in dict(named):
                self.source.remarks.add(
                    "lists of images whose name tells no split are passed over", "unused-list", path
                )
        return named

    def _as_train_and_valid(self, paths: list[Path], named: dict[Path, Split]) -> list[tuple[Path, Split]]:
        """Two lists that share no image are a split, whatever they are called. Without a clue, the longer trains.

        A third may list the images of both.
        """
        images = {path: set(self.images_of(path)) for path in paths}
        whole = max(paths, key=lambda path: len(images[path]))
        if len(paths) == 3 and whole not in named and all(own <= images[whole] for own in images.values()):
            paths = [path for path in paths if path != whole]
        if len(paths) != 2 or images[paths[0]] & images[paths[1]]:
            return []
        rank = {"train": 2, None: 1, "valid": 0, "test": 0}
        valid, train = sorted(paths, key=lambda path: (rank[named.get(path)], len(images[path])))
        return [(train, "train"), (valid, "valid")]

    @cached_property
    def splits(self) -> dict[Path, Split]:
        """The split of each listed image."""
        found: dict[Path, Split] = {}
        for path, split in self.lists:
            for image in self.images_of(path):
                if found.setdefault(image, split) != split and "trainval" not in path.stem.lower():
                    self.source.remarks.add(
                        "images that are listed for two splits stay in the first", "in-two-splits", image
                    )
        return found


def _is_list(path: Path) -> bool:
    if path.stem.lower() in SPLIT_WORDS:
        return True
    with explained(path, "read it"), path.open("rb") as file:
        start = file.read(4096).replace(b"\0", b"").decode(errors="ignore")  # a suffix is ASCII, even in UTF-16
    first_line = start.strip().partition("\n")[0]
    return suffix_of(first_line.strip().strip('"')) in IMAGE_SUFFIXES
