"""Where the files that users name really are."""

import os
from collections.abc import Iterator
from pathlib import Path

import darknet_py.cfg as packaged
from darknet_py.downloads import STOCK_FILES, stock_file
from darknet_py.errors import DarknetError, Place, did_you_mean
from darknet_py.files import PathLike

PACKAGED = Path(packaged.__file__).parent


def candidates(name: PathLike, named_in: Place | None = None) -> Iterator[Path]:
    """From the working directory, as Darknet looks, then from the naming file's folder and each of its parents."""
    text = os.fspath(name)
    for spelling in dict.fromkeys([text, text.strip("\"'").replace("\\", "/")]):
        path = Path(os.path.expanduser(spelling))  # noqa: PTH111 - Path.expanduser raises for an unknown user
        yield path
        if named_in and named_in.line and not path.is_absolute():
            yield from (folder / path for folder in Path(os.path.abspath(named_in.file)).parents)  # noqa: PTH100


def locate(name: PathLike, named_in: Place | None = None) -> Path | None:
    """The first candidate that exists."""
    return next((path for path in candidates(name, named_in) if os.path.exists(path)), None)  # noqa: PTH110


def find(name: PathLike, named_in: Place | None = None) -> Path:
    """Like `locate`, but `cfg/` falls back on the packaged files, and Darknet's stock data files on a download."""
    if found := locate(name, named_in):
        return found
    path = Path(os.fspath(name).replace("\\", "/"))
    if path.parent == Path("cfg") and (found := locate(PACKAGED / path.name)):
        return found
    if path.as_posix() in STOCK_FILES:
        return stock_file(path.as_posix())
    folder = PACKAGED if path.parent == Path("cfg") else path.parent
    hint = (
        did_you_mean(path.name, os.listdir(folder)) if os.access(folder, os.R_OK | os.X_OK) and folder.is_dir() else ""
    )
    if named_in:
        raise DarknetError(f"{named_in}: there is no file {name}, from the working directory or near this file.{hint}")
    raise DarknetError(f"{name}: there is no such file.{hint}")


def base_name(path: PathLike) -> str:
    """What Darknet names a cfg's checkpoints after: the file name up to its first dot."""
    return Path(path).name.lstrip(".").partition(".")[0]
