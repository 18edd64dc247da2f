"""Where the files that users name really are."""

# os.path is far quicker over a long list, and never raises for a name that cannot exist.
# ruff: noqa: PTH100, PTH110, PTH111, PTH112, PTH117, PTH118, PTH208

import os
from collections.abc import Sequence
from pathlib import Path

import darknet_py.cfg as packaged
from darknet_py._utils.downloads import STOCK_FILES, stock_file
from darknet_py._utils.files import PathLike
from darknet_py.errors import DarknetError, Place, did_you_mean

PACKAGED = Path(packaged.__file__).parent


def search_folders(named_in: Place | None) -> list[str]:
    """The working directory, where Darknet looks, then the naming file's folder and each of its parents."""
    near = Path(os.path.abspath(named_in.file)).parents if named_in and named_in.line else ()
    return ["", *map(str, near)]


def locate_in(folders: Sequence[str], name: str) -> Path | None:
    """The first folder's match for a name as it is written or, failing that, without quotes and backslashes."""
    for spelling in dict.fromkeys([name, plain(name)]):
        for folder in folders[:1] if os.path.isabs(spelling) else folders:
            if os.path.exists(path := os.path.join(folder, spelling)):
                return Path(path)
    return None


def plain(name: str) -> str:
    """A path without the habits of shells and of Windows."""
    return os.path.expanduser(name.strip("\"'").replace("\\", "/"))


def locate(name: PathLike, named_in: Place | None = None) -> Path | None:
    return locate_in(search_folders(named_in), os.fspath(name))


def find(name: PathLike, named_in: Place | None = None) -> Path:
    """Like `locate`, but `cfg/` falls back on the packaged files, and Darknet's stock data files on a download."""
    if found := locate(name, named_in):
        return found
    path = Path(plain(os.fspath(name)))
    if path.parent == Path("cfg") and (found := locate(PACKAGED / path.name)):
        return found
    if path.as_posix() in STOCK_FILES:
        return stock_file(path.as_posix())
    folder = PACKAGED if path.parent == Path("cfg") else path.parent
    readable = os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK)
    hint = did_you_mean(path.name, os.listdir(folder)[:1000]) if readable else ""
    hint = f" Write cfg/{path.name} for the packaged one." if locate(PACKAGED / path.name) and path.suffix else hint
    if named_in:
        raise DarknetError(f"{named_in}: there is no file {name}, from the working directory or near this file.{hint}")
    raise DarknetError(f"{name}: there is no such file.{hint}")


def base_name(path: PathLike) -> str:
    """What Darknet names a cfg's checkpoints after: the file name up to its first dot."""
    return Path(path).name.lstrip(".").partition(".")[0]
