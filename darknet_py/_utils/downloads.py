"""Checked downloads into the cache, and Darknet's stock files, which are third-party and so not shipped."""

import hashlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import platformdirs

from darknet_py._utils import limits
from darknet_py._utils.files import atomic, read_bytes
from darknet_py.errors import DarknetError
from darknet_py.notices import log

PJREDDIE = "https://raw.githubusercontent.com/pjreddie/darknet/f6afaabcdf85f77e7aff2ec55c020c0e297c77f9/"
ALEXEYAB = "https://raw.githubusercontent.com/AlexeyAB/darknet/59596d7880f6504768df41d6daa586f5cb2b932f/"
LOCAL = Path("weights")  # searched before the cache
STOCK_FILES = {
    "data/9k.labels": (PJREDDIE, "2bd6c1881c7f14b1a01b091584fa66c982f0f72e574ce861ccef5a9402219fac"),
    "data/9k.names": (PJREDDIE, "ec9d79f248c0faff73e84b1980eb0b0ef56ad46005ba0b61bf8ab1d7f844f038"),
    "data/9k.tree": (PJREDDIE, "124b05033e928707069995e1b61823c80f10fc14d82f84c9cd5575443b61be54"),
    "data/coco9k.map": (PJREDDIE, "c0c1dad8d73734d881d21ec3237788b5f1033ec690f42839a3587752f9b637bb"),
    "data/inet9k.map": (PJREDDIE, "065b8f891b22cc2f4530abc47da3f01c775338a92c361400f7a2668d0a7ecce9"),
    "data/imagenet.labels.list": (PJREDDIE, "862f0b616543c2467bf66c967c173ef748c4d11244ee223ffd13e6591735ca0b"),
    "data/imagenet.shortnames.list": (PJREDDIE, "6ba751a14e6470ccaf740476ab79df657925d29d9f29311629eed20f7efb0ed5"),
    "cfg/yolov3.cfg": (PJREDDIE, "22489ea38575dfa36c67a90048e8759576416a79d32dc11e15d2217777b9a953"),
    "cfg/yolov3-tiny.cfg": (PJREDDIE, "84eb7a675ef87c906019ff5a6e0effe275d175adb75100dcb47f0727917dc2c7"),
    "cfg/yolov4.cfg": (ALEXEYAB, "a6d0f8e5c62cc8378384f75a8159b95fa2964d4162e33351b00ac82e0fc46a34"),
    "cfg/yolov4-tiny.cfg": (ALEXEYAB, "f858e3724962eedf3ac44e3b6cb3f0c3d9ed067c306bb831f539c578b924c90e"),
}


def cache_folder() -> Path:
    return Path(os.environ.get("DARKNET_PY_CACHE") or platformdirs.user_cache_dir("darknet-py", appauthor=False))


def download(
    target: Path, urls: Sequence[str], checksum: str | None = None, check: Callable[[Path], None] | None = None
) -> Path:
    """Fetch `target` from the first address whose file passes `checksum` ("sha256:…") and `check`.

    `DARKNET_PY_MIRROR`, if set, is the only address tried: that of a web folder that holds files by the target's name.
    """
    if not writable(target.parent):
        cached = cache_folder() in target.parents
        remedy = "Set DARKNET_PY_CACHE to" if cached else "Choose"
        raise DarknetError(f"{target.parent}: cannot save {target.name} there. {remedy} a folder that you can write.")
    mirror = os.environ.get("DARKNET_PY_MIRROR")
    failures = []
    with atomic(target) as draft:
        for url in [f"{mirror.rstrip('/')}/{target.name}"] if mirror else urls:
            log.info(f"Downloading {url}")
            try:
                _fetch(url, draft)
                _verify(draft, checksum, check)
                return target
            except DarknetError as error:
                failures.append(f"  {error}".replace(str(draft), url))
        source = f" from {urls[0]}" if mirror and urls else ""
        raise DarknetError(
            "\n".join([f"Could not download {target.name}:", *failures, f"Fetch it{source} and save it as {target}."])
        )


def writable(folder: Path) -> bool:
    """Whether files can be made in this folder, which need not exist yet."""
    folder = folder.absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _fetch(url: str, path: Path) -> None:
    import pooch  # slow to import, and seldom needed

    try:
        pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=1 << 16, timeout=30)(url, str(path), None)
    except (OSError, ValueError) as error:  # the errors of requests are these
        response = getattr(error, "response", None)
        if response is not None and response.status_code >= 400:
            raise DarknetError(f"{url}: the server answered {response.status_code} {response.reason}.") from None
        causes: list[BaseException] = [error]
        while cause := causes[-1].__cause__ or causes[-1].__context__:  # the innermost is the plainest
            causes.append(cause)
        raise DarknetError(f"{url}: cannot fetch it: {getattr(causes[-1], 'strerror', None) or causes[-1]}.") from None


def _verify(path: Path, checksum: str | None, check: Callable[[Path], None] | None) -> None:
    import pooch

    with path.open("rb") as file:
        if file.read(256).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            raise DarknetError(f"{path}: this is a web page.")
    if check:
        check(path)
    if checksum:
        algorithm, _, expected = checksum.partition(":")
        if not (found := pooch.file_hash(str(path), algorithm)).startswith(tuple(expected.split("|"))):
            raise DarknetError(f"{path}: its {algorithm} is {found}, not {expected}.")


def stock_file(name: str) -> Path:
    """One of `STOCK_FILES`: an unchanged copy in `weights/`, or the cache's, which is downloaded on first use."""
    repository, checksum = STOCK_FILES[name]
    local, target = LOCAL / Path(name).name, cache_folder() / "stock" / name
    if os.path.isfile(local) and hashlib.sha256(read_bytes(local, limits.LABEL_BYTES)).hexdigest() == checksum:  # noqa: PTH113
        return local
    return target if os.path.isfile(target) else download(target, [repository + name], f"sha256:{checksum}")  # noqa: PTH113
