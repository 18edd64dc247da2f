"""One reader for each format, and the choice among them.

A new format is a new module here, and a name in `Format`, in `READERS` and in the `FORMATS` of `cli/data.py`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from darknet_py.datasets.importing.annotations import VOC_SPELLING, Annotated, Box
from darknet_py.datasets.importing.readers import coco, cvat, darknet, data_yaml, labelme, voc
from darknet_py.datasets.importing.reading import Dataset, Reading
from darknet_py.errors import DarknetError

Format = Literal["yaml", "coco", "cvat", "voc", "labelme", "darknet"]
SAME_BOX = 0.02  # of the image's side: conversions round, and count pixels from 0 or from 1


class Reader(NamedTuple):
    title: str
    read: Callable[[Dataset], Reading]


# Of two that describe as many images, the first is taken: it states more, such as names and difficult objects.
READERS: dict[Format, Reader] = {
    "yaml": Reader("YOLO labels with a data.yaml", data_yaml.read),
    "coco": Reader("COCO json", coco.read),
    "cvat": Reader("CVAT XML", cvat.read),
    "voc": Reader("VOC XML", voc.read),
    "labelme": Reader("LabelMe json", labelme.read),
    "darknet": Reader("Darknet labels", darknet.read),
}


def read_dataset(dataset: Dataset, asked: Format | None, usual: Format | None = None) -> tuple[Format, Reading]:
    """Read the annotations in the format that was asked for, or else in the one that describes the most images.

    Args:
        dataset: What to read.
        asked: The format that the user named. No other is then looked at.
        usual: The format that the project has followed so far. It keeps to that one while the dataset has it.
    """
    if asked and asked not in READERS:
        raise DarknetError(f"The format is one of {', '.join(READERS)}, not '{asked}'.")
    readings: dict[Format, Reading] = {}
    for name in [asked] if asked else READERS:
        reads_same_files = name == "darknet" and "yaml" in readings and _leads_to_labels(readings["yaml"])
        if not reads_same_files:
            readings[name] = READERS[name].read(dataset)

    sizes = {name: _size(reading) for name, reading in readings.items()}
    keeps_format = usual is not None and sizes.get(usual, 0) > 0
    chosen = usual if usual and keeps_format else max(sizes, key=lambda name: sizes[name])
    reading = readings.pop(chosen)
    if reading.errors:
        raise reading.errors[0]
    if not sizes[chosen]:
        raise _nothing_found(dataset, [reading, *readings.values()], asked)
    for name, other in readings.items():
        is_rival = 2 * sizes[name] > sizes[chosen]
        _pass_over(name, other, chosen, reading, is_rival, keeps_format)
    return chosen, reading


def _leads_to_labels(yaml: Reading) -> bool:
    """Whether a data.yaml is this dataset's. If so, a mistake in it is no reason to read the labels without it."""
    return bool(yaml.items or (yaml.splits and yaml.errors))


def _size(reading: Reading) -> int:
    return len(_described(reading)) + len(reading.errors)


def _described(reading: Reading) -> dict[Path, Annotated]:
    """The items that have an annotation, and are not just images without a label file."""
    return {image: item for image, item in reading.items.items() if item.origin != image}


def _pass_over(name: Format, other: Reading, chosen: Format, reading: Reading, is_rival: bool, is_usual: bool) -> None:
    """Tell of a format that is not taken. A rival, which describes a like number of images, has to agree.

    Where the chosen format is the project's usual one, a rival's file may fall behind, but must not be the newer.
    """
    title = READERS[name].title
    if other.errors:
        problem = str(other.errors[0]).removesuffix(".")
        reading.remarks.add(
            f"files that may be {title}, but cannot be read, are passed over", "unreadable-format", problem
        )
    for image, item in _described(other).items():
        own = reading.items.get(image)
        if own and own.origin == image and item.boxes:  # it is no background after all
            del reading.items[image]
            own = None
        if own is None and not item.boxes:
            continue
        if own and _agree(own.boxes, item.boxes):
            reading.remarks.add(
                f"{title}: files that agree with the {READERS[chosen].title} are passed over",
                "other-format",
                item.origin,
            )
        elif not is_rival or (is_usual and not (own and _is_newer(item.origin, own.origin))):
            state = "differ from" if own else "are for other images than"
            remark = (
                f"{title}: files that {state} the {READERS[chosen].title} are passed over; --format {name} takes them"
            )
            reading.remarks.add(remark, "other-format-differs", item.origin)
        elif own:
            raise DarknetError(
                f"{own.origin} and {item.origin} give {image} different boxes. "
                f"Run `darknet-py new` with --format {chosen} or --format {name}."
            )
        else:
            example = next(iter(_described(reading).values())).origin
            raise DarknetError(
                f"{item.origin} is {title}, but other images have {READERS[chosen].title}, such as {example}. "
                f"Save them all in one format, or choose with --format {chosen} or --format {name}."
            )


def _is_newer(first: Path, second: Path) -> bool:
    return first.stat().st_mtime_ns > second.stat().st_mtime_ns


def _agree(first: list[Box], second: list[Box]) -> bool:
    """Whether each has the other's boxes. A conversion may have dropped the difficult ones."""

    def covers(boxes: list[Box], others: list[Box]) -> bool:
        in_order = len(boxes) == len(others) and all(map(_same, boxes, others))
        return in_order or all(box.difficult or any(_same(box, other) for other in others) for box in boxes)

    return covers(first, second) and covers(second, first)


def _same(first: Box, second: Box) -> bool:
    names = {VOC_SPELLING.get(box.label, box.label) for box in (first, second) if isinstance(box.label, str)}
    return len(names) < 2 and all(abs(a - b) <= SAME_BOX for a, b in zip(first.numbers, second.numbers))


def _nothing_found(dataset: Dataset, readings: list[Reading], asked: Format | None) -> DarknetError:
    source = dataset.source
    for reading in readings:
        if reading.missing:
            return DarknetError(
                f"{reading.missing[0]}: no annotated image is in {source.image_root}. Name their folder with --images."
            )
        reading.remarks.tell()
    titles = READERS[asked].title if asked else ", ".join(reader.title for reader in READERS.values())
    return DarknetError(f"{source.path}: there are no annotated images here. We looked for {titles}.")
