"""Where the files that users name really are, however a shell or another system spells them."""

# os.path is far quicker over a long list, and never raises for a name that cannot exist.
# ruff: noqa: PTH100, PTH110, PTH111, PTH112, PTH117, PTH118, PTH208

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import darknet_py.cfg as packaged
from darknet_py._utils.files import PathLike
from darknet_py.errors import DarknetError, Place, did_you_mean
from darknet_py.formats import stock

PACKAGED = Path(packaged.__file__).parent
WINDOWS = os.name == "nt"

QUOTES = "\"'“”‘’"  # noqa: RUF001 - word processors and blogs curl them
QUOTED_PART = re.compile(rf"(?<![^/\\])[{QUOTES}](.*?)[{QUOTES}](?![^/\\])")  # whole parts only: not Bob's
SHELL_ESCAPE = re.compile(r"\\([ ()\[\]&'!,;])")
FILE_URL = re.compile(r"file:(?://(?:localhost)?)?(?:/(?=[a-z]:)|(?=/))", re.IGNORECASE)
VARIABLE = re.compile(r"\$\{(\w+)\}|\$(?:env:)?([A-Za-z_]\w*)|%([A-Za-z_]{2}\w*)%", re.ASCII)
# Where macOS, Colab, Kaggle, Cygwin, WSL and Git Bash keep their users' files.
FOREIGN_ROOT = re.compile(r"/(Users|Volumes|content(/g?drive)?|mydrive|kaggle|cygdrive|(mnt/)?[a-z])(?=/)")


def plain(name: str) -> str:
    """A path without the habits of shells and of other systems.

    Quotes, escapes and `file://` are removed, backslashes become slashes, and `~` and the environment variables that
    are set are expanded.
    """
    text = QUOTED_PART.sub(r"\1", name.strip())
    url = FILE_URL.match(text)
    if url:
        return unquote(text[url.end() :])
    if "/" in text or "\\ " in text:  # otherwise every backslash separates folders, as in runs\(old)
        text = SHELL_ESCAPE.sub(r"\1", text)
    text = text.replace("\\", "/")
    return os.path.expanduser(VARIABLE.sub(_value_of, text))


def _value_of(variable: re.Match[str]) -> str:
    """An environment variable's value, or its own text if it has none."""
    name = variable[1] or variable[2] or variable[3]
    return os.environ.get(name) or variable[0]


def output_path(name: PathLike, named_in: Place | None = None) -> Path:
    """The file or folder to write to, for a path as a user spelled it. Nothing is created.

    The part of the path that exists is kept as it is, and the rest is made `plain`.

    Args:
        name: The path, from the command line, a keyword or a file.
        named_in: The line that holds it, for errors.

    Raises:
        DarknetError: If the path means nothing on this machine, so that writing to it would make a stray folder.
    """
    written = os.fspath(name)
    if os.path.exists(written):
        return Path(written)
    existing = next((folder for folder in Path(written).parents if folder.name and os.path.isdir(folder)), None)
    if existing:
        rest = plain(f"./{Path(written).relative_to(existing)}")  # "./", since ~ and C: count only at the start
        path = existing / rest
        problem = _unexpanded(rest) or _foreign_root(path.as_posix())
    else:
        text = plain(written)
        path = Path(text)
        problem = _unexpanded(text) or _foreign_start(text) or _foreign_root(text)
    if problem and not os.path.exists(path):
        where = f"{named_in}: " if named_in else ""
        raise DarknetError(f"{where}cannot write to {written}: {problem}. Write a plain path on this machine.")
    return path


def _unexpanded(text: str) -> str:
    """What a `plain` path still holds of a shell's syntax, as the reason for an error. Empty if nothing."""
    variable = VARIABLE.search(text)
    if variable:
        return f"the variable {variable[0]} is not set"
    if "$(" in text or "`" in text:
        return "only a shell can run the command in it"
    if '"' in text or text.startswith(tuple(QUOTES)):
        return "a quote in it is not closed"
    return ""


def _foreign_start(text: str) -> str:
    """Why the start of a `plain` path means nothing here. Empty if it is fine."""
    if re.match(r"[A-Za-z][\w+]+://", text):
        return "it is an address, not a folder"
    if re.match(r"~[^/]*/|~$", text):
        return "there is no such home folder"
    if WINDOWS:
        top = re.match(r"/[^/]+(?=/)", text)
        return f"there is no folder {top[0]} on this drive" if top and not os.path.isdir(top[0]) else ""
    if re.match(r"[A-Za-z]:", text):
        return "only Windows has drive letters"
    share = re.match(r"//[^/]+", text)
    return "only Windows names a network share so" if share and not os.path.isdir(share[0]) else ""


def _foreign_root(text: str) -> str:
    """Why a path belongs to another machine, or to a drive that is not mounted. Empty if it is fine."""
    root = FOREIGN_ROOT.match(text)
    return f"there is no folder {root[0]} here" if root and not os.path.isdir(root[0]) else ""


def search_folders(named_in: Place | None) -> list[str]:
    """The working directory, where Darknet looks, then the naming file's folder and each of its parents."""
    if named_in is None or not named_in.line:
        return [""]
    return ["", *map(str, Path(os.path.abspath(named_in.file)).parents)]


def locate_in(folders: Sequence[str], name: str) -> Path | None:
    """The first folder's match for a name as it is written or, failing that, for its `plain` spelling."""
    found = _first_existing(folders, name)
    if found:
        return found
    respelled = plain(name)
    return _first_existing(folders, respelled) if respelled != name else None


def _first_existing(folders: Sequence[str], name: str) -> Path | None:
    if os.path.isabs(name):
        folders = folders[:1]
    for folder in folders:
        path = os.path.join(folder, name)
        if os.path.exists(path):
            return Path(path)
    return None


def locate(name: PathLike, named_in: Place | None = None) -> Path | None:
    """The file or folder that a name stands for in the `search_folders`, if there is one."""
    return locate_in(search_folders(named_in), os.fspath(name))


def stock_name(name: PathLike) -> str | None:
    """The key of `stock.STOCK_FILES` that a name spells, if any."""
    key = Path(plain(os.fspath(name))).as_posix()
    return key if key in stock.STOCK_FILES else None


def find(name: PathLike, named_in: Place | None = None) -> Path:
    """Like `locate`, but falls back on the packaged `cfg/` and on local copies of Darknet's stock files.

    It never downloads. `darknet_py.official.find_file` does.

    Raises:
        DarknetError: If there is no such file.
    """
    found = locate(name, named_in)
    path = Path(plain(os.fspath(name)))
    if not found and path.parent == Path("cfg"):
        found = locate(PACKAGED / path.name)
    key = stock_name(name)
    if not found and key:
        found = stock.local_copy(key)
    if found:
        return found
    hint = f" `darknet-py download {key}` fetches Darknet's own." if key else _hint(path)
    if named_in:
        raise DarknetError(f"{named_in}: there is no file {name}, from the working directory or near this file.{hint}")
    raise DarknetError(f"{name}: there is no such file.{hint}")


def _hint(missing: Path) -> str:
    """A sentence that offers the file that was probably meant, or nothing."""
    if missing.suffix and locate(PACKAGED / missing.name):
        return f" Write cfg/{missing.name} for the packaged one."
    folder = PACKAGED if missing.parent == Path("cfg") else missing.parent
    if os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK):
        return did_you_mean(missing.name, os.listdir(folder)[:1000])
    return ""


def base_name(path: PathLike) -> str:
    """What Darknet names a cfg's checkpoints after: the file name up to its first dot."""
    return Path(path).name.lstrip(".").partition(".")[0]
