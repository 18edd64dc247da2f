"""The data.yaml of YOLOv5, YOLOv8 and Roboflow."""

from collections.abc import Mapping

from darknet_py._utils import limits
from darknet_py._utils.files import PathLike, legible, read_text
from darknet_py.errors import DarknetError, Place


def read_yaml(path: PathLike) -> dict[str, object]:
    """The top-level keys of a yaml file, or none if it is not a map. Every scalar is text; an empty one is ""."""
    return parse_yaml(read_text(path, limits.LABEL_BYTES), path)


def parse_yaml(text: str, path: PathLike) -> dict[str, object]:
    """`read_yaml` for text that is already read from `path`."""
    import yaml

    text = text.replace("\xa0", " ")  # text from a web page has no-break spaces, which do not indent
    try:
        # This loader builds only text, lists and maps. So it is safe, and the classes `no` and `007` keep their names.
        document = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = Place(str(path), mark.line + 1 if mark else None)
        problem = getattr(error, "problem", "it cannot be parsed")
        raise DarknetError(f"{place}: this is not valid yaml: {problem}. Correct it.") from None
    return document if isinstance(document, dict) else {}


def yaml_names(document: Mapping[str, object], path: PathLike) -> list[str] | None:
    """The classes under `names`, which is a list or a map from class numbers. None if there is no such key."""
    names = document.get("names")
    if not names:
        return None
    if isinstance(names, dict):
        numbers = [str(number) for number in range(len(names))]
        if set(names) != set(numbers):
            raise DarknetError(f"{path}: the keys of names must be the numbers 0 to {len(names) - 1}. Correct them.")
        names = [names[number] for number in numbers]
    if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
        raise DarknetError(f"{path}: names must hold a name for each class, as in `names: [cat, dog]`.")

    count = document.get("nc")
    if isinstance(count, str) and count and count != str(len(names)):
        raise DarknetError(f"{path}: nc is {count[:20]}, but there are {len(names)} names. Make them agree.")
    return [legible(" ".join(name.split()), Place(str(path))) for name in names]
