"""Checked downloads into the cache, and Darknet's stock files, which are third-party and so not shipped."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import platformdirs

from darknet_py.errors import DarknetError, notice
from darknet_py.files import atomic, explained

PJREDDIE = "https://raw.githubusercontent.com/pjreddie/darknet/f6afaabcdf85f77e7aff2ec55c020c0e297c77f9/"
ALEXEYAB = "https://raw.githubusercontent.com/AlexeyAB/darknet/59596d7880f6504768df41d6daa586f5cb2b932f/"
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

    `DARKNET_PY_MIRROR`, if set, is the only address tried: a folder that holds files by the target's name.
    """
    import pooch  # slow to import, and seldom needed

    mirror = os.environ.get("DARKNET_PY_MIRROR")
    failures = []
    for url in [f"{mirror.rstrip('/')}/{target.name}"] if mirror else urls:
        notice(f"Downloading {url}")
        try:
            with atomic(target) as draft, explained(url, "fetch it"):  # the errors of requests are OSErrors
                pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=30)(url, str(draft), None)
                _verify(url, draft, checksum, check)
            return target
        except DarknetError as error:
            failures.append(f"  {error}")
    raise DarknetError(
        "\n".join([f"Could not download {target.name}:", *failures, f"Fetch it and save it as {target}."])
    )


def _verify(url: str, path: Path, checksum: str | None, check: Callable[[Path], None] | None) -> None:
    import pooch

    with path.open("rb") as file:
        if file.read(256).lstrip().startswith(b"<"):
            raise DarknetError(f"{url}: this is a web page.")
    if check:
        check(path)
    if checksum:
        algorithm, _, expected = checksum.partition(":")
        if not (found := pooch.file_hash(str(path), algorithm)).startswith(tuple(expected.split("|"))):
            raise DarknetError(f"{url}: its {algorithm} is {found}, not {expected}.")


def stock_file(name: str) -> Path:
    """One of `STOCK_FILES`, downloaded on first use. Folders are kept, so that a cfg finds the files that it names."""
    repository, checksum = STOCK_FILES[name]
    target = cache_folder() / "stock" / name
    return target if target.exists() else download(target, [repository + name], f"sha256:{checksum}")
