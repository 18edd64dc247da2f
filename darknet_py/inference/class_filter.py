"""Which classes a user asks for."""

from collections.abc import Iterable, Sequence
from numbers import Integral

from darknet_py.errors import DarknetError, did_you_mean, excerpt
from darknet_py.formats.trees import Tree

Wanted = str | int | Iterable[str | int] | None
MOST_LISTED = 20  # names, in an error


def is_hidden(name: str) -> bool:
    """Whether a names file hides this class, in AlexeyAB's way."""
    return str(name).startswith("dont_show")


def class_ids(classes: str | int | Iterable[str | int], names: Sequence[str], tree: Tree | None = None) -> list[int]:
    """The numbers of the classes that are asked for.

    Args:
        classes: Names or numbers, or just one. Digits in a string are a number, unless a class has that name.
        names: The name of each class.
        tree: A WordTree. With it, a class stands for all those below it too.

    Returns:
        Indices into `names`, rising.
    """
    asked = [classes] if isinstance(classes, str) or not isinstance(classes, Iterable) else list(classes)
    if not asked:
        raise DarknetError("The list of classes is empty. Name at least one, or leave it out to get all.")
    chosen = {class_id for value in asked for class_id in _ids_of(value, names)}
    if tree:
        return [node for node in range(len(names)) if not chosen.isdisjoint(tree.path(node))]
    return sorted(chosen)


def _ids_of(value: object, names: Sequence[str]) -> list[int]:
    if isinstance(value, str):
        name = value.strip()
        named = [class_id for class_id, known in enumerate(names) if known == name]
        if named:
            return named
        if not name.isdecimal():
            listed = ", ".join(names[:MOST_LISTED]) + (" and more" if len(names) > MOST_LISTED else "")
            remedy = did_you_mean(name, names) or f" Its classes are {listed}."
            raise DarknetError(f"The model has no class {excerpt(name)}.{remedy}")
        value = int(name[:20])
    if isinstance(value, bool) or not isinstance(value, Integral) or not 0 <= int(value) < len(names):
        raise DarknetError(f"A class is a name or a number from 0 to {len(names) - 1}, not {value!r}.")
    return [int(value)]
