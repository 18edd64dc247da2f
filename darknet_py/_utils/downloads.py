"""Downloads that are checked before they are saved."""

import importlib.metadata
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from darknet_py._utils.files import atomic, cache_folder
from darknet_py.errors import DarknetError
from darknet_py.notices import log

Check = Callable[[Path], None]  # raises a DarknetError if the file is wrong


def download(target: Path, urls: Sequence[str], checksum: str | None = None, check: Check | None = None) -> Path:
    """Save as `target` the file at the first address that passes `checksum` (see `verify_checksum`) and `check`.

    `DARKNET_PY_MIRROR`, if set, is the only address tried: that of a web folder that holds files by the target's name.
    """
    if not writable(target.parent):
        in_cache = cache_folder() in target.parents
        remedy = "Set DARKNET_PY_CACHE to" if in_cache else "Choose"
        raise DarknetError(f"{target.parent}: cannot save {target.name} there. {remedy} a folder that you can write.")
    mirror = os.environ.get("DARKNET_PY_MIRROR")
    addresses = [f"{mirror.rstrip('/')}/{target.name}"] if mirror else urls
    lines = [f"Could not download {target.name}:"]
    with atomic(target) as draft:
        for url in addresses:
            log.info(f"Downloading {url}")
            try:
                _fetch(url, draft)
                _refuse_web_page(draft)
                if check:
                    check(draft)
                if checksum:
                    verify_checksum(draft, checksum)
                return target
            except DarknetError as error:
                lines.append(f"  {error}".replace(str(draft), url))
        source = f" from {urls[0]}" if mirror and urls else ""
        lines.append(f"Fetch it{source} and save it as {target}.")
        raise DarknetError("\n".join(lines))


def writable(folder: Path) -> bool:
    """Whether files can be made in this folder, which need not exist yet."""
    folder = folder.absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def verify_checksum(path: Path, checksum: str) -> None:
    """Refuse a file that does not match `checksum`: an algorithm and a digest, as in "sha256:cf9f…".

    Several digests have "|" between them, and each may be given by its first digits alone.
    """
    import pooch  # slow to import, and seldom needed

    algorithm, _, expected = checksum.partition(":")
    found = pooch.file_hash(str(path), algorithm)
    if not found.startswith(tuple(expected.split("|"))):
        raise DarknetError(f"{path}: its {algorithm} is {found}, not {expected}.")


def _user_agent() -> str:
    """Our own name, since some hosts refuse the default one of Python's HTTP libraries."""
    try:
        return f"darknet-py/{importlib.metadata.version('darknet-py')}"
    except importlib.metadata.PackageNotFoundError:  # run from a checkout that is not installed
        return "darknet-py"


def _fetch(url: str, path: Path) -> None:
    import pooch

    downloader = pooch.HTTPDownloader(
        progressbar=sys.stderr.isatty(), chunk_size=1 << 16, timeout=30, headers={"User-Agent": _user_agent()}
    )
    try:
        downloader(url, str(path), None)
    except (OSError, ValueError) as error:  # the errors of requests are these
        response = getattr(error, "response", None)
        if response is not None and response.status_code >= 400:
            raise DarknetError(f"{url}: the server answered {response.status_code} {response.reason}.") from None
        cause = _root_cause(error)
        raise DarknetError(f"{url}: cannot fetch it: {getattr(cause, 'strerror', None) or cause}.") from None


def _root_cause(error: BaseException) -> BaseException:
    """The innermost of a chain of exceptions, whose message is the plainest."""
    cause = error.__cause__ or error.__context__
    return _root_cause(cause) if cause else error


def _refuse_web_page(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(256)
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise DarknetError(f"{path}: this is a web page.")
