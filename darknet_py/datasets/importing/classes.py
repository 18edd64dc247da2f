"""A project's classes. Once a class has a number it keeps it, since trained weights depend on that."""

from contextlib import suppress
from pathlib import Path

from darknet_py.datasets.importing.annotations import VOC_SPELLING, class_number
from darknet_py.datasets.importing.names_files import names_files
from darknet_py.datasets.importing.reading import Reading
from darknet_py.datasets.importing.source import Source
from darknet_py.errors import DarknetError, did_you_mean
from darknet_py.formats.coco import COCO_CATEGORIES

MOST_UNNAMED = 100_000


def numbers_of(classes: list[str]) -> dict[str, int]:
    """Each name's class. A name that is there twice has the first."""
    numbers: dict[str, int] = {}
    for number, name in enumerate(classes):
        numbers.setdefault(name, number)
    return numbers


def used_labels(reading: Reading) -> dict[str | int, Path]:
    """Each class that has a box, and a file that has one."""
    return {box.label: item.origin for item in reading.items.values() for box in item.boxes}


def own_classes(reading: Reading, source: Source) -> list[str]:
    """The classes that the dataset declares, or a names file that has all that occur, or else those that occur."""
    used = used_labels(reading)
    words = {label for label in used if isinstance(label, str)}
    if reading.classes:
        return [*reading.classes, *sorted(words - reading.classes.keys())]
    if words:
        with suppress(DarknetError):  # these boxes have names, so a names file can only give their order
            fitting = {tuple(names): path for path, names in names_files(source, set()).items() if words <= set(names)}
            if len(fitting) == 1:
                names, reading.classes_from = fitting.popitem()
                return [name for name in names if name not in ("__ignore__", "_background_")]
        return sorted(words)
    if not used:
        raise DarknetError(f"{source.path}: there are no boxes and no class names. Label some, or give --names.")
    highest = max(map(int, used))
    if highest >= MOST_UNNAMED:
        raise DarknetError(f"{used[highest]}: it has class {highest}, and no file names the classes. Correct it.")
    reading.remarks.add(
        "no file names the classes, so they are numbered; --names gives them names", "unnamed-classes", source.path
    )
    return [str(number) for number in range(highest + 1)]


def check_chosen(classes: list[str], reading: Reading) -> None:
    """Refuse names that the user gave, if they cannot be meant for this dataset."""
    if not classes or not all(classes):
        raise DarknetError("A class name is empty. Give one name for each class to keep.")
    used = used_labels(reading)
    numbers = numbers_of(classes)
    for label, origin in used.items():
        if isinstance(label, int) and label >= len(classes):
            raise DarknetError(
                f"{origin}: it has class {label}, but there are only {len(classes)} names. "
                "Correct the label, or give all names with --names."
            )
    unused = {name.casefold(): name for name in classes if name not in used and name not in reading.classes}
    for label, origin in used.items():
        if isinstance(label, str) and label not in numbers and label.casefold() in unused:
            given = unused[label.casefold()]
            raise DarknetError(f"{origin}: its class is {label!r}, but the names have {given!r}. Spell them alike.")
    if used and all(class_number(label, numbers) is None for label in used):
        label, origin = next(iter(used.items()))
        raise DarknetError(
            f"{origin}: no class, such as {label!r}, is among the names. --names picks classes by name; to rename "
            f"them, edit the project's obj.names.{did_you_mean(str(label), classes)}"
        )


def continued(known: list[str], current: list[str], reading: Reading) -> list[str]:
    """The project's classes, followed by those that are new in the dataset.

    Where boxes give classes by number, a name that has taken the place of another is that class, renamed.
    """
    classes = list(known)
    if reading.numbered:
        kept = set(known) & set(current)
        for number, (old, new) in enumerate(zip(known, current)):
            if reading.classes and old not in kept and new not in kept:
                classes[number] = new
        if not reading.classes:
            return classes + current[len(classes) :]
    numbers = numbers_of(classes)
    return classes + [name for name in current if class_number(name, numbers) is None]


def are_cocos(classes: list[str], reading: Reading) -> bool:
    """Whether these are COCO's 80 categories, in order."""
    ids = {VOC_SPELLING.get(name, name): id_ for name, id_ in reading.classes.items()}
    return [ids.get(VOC_SPELLING.get(name, name)) for name in classes] == COCO_CATEGORIES
