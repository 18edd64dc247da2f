"""Darknet's stock files, which are third-party and so not shipped. `darknet_py.official` downloads them."""

import hashlib
import os
from pathlib import Path

from darknet_py._utils import limits
from darknet_py._utils.files import cache_folder, read_bytes
from darknet_py.dialect import DialectName

LOCAL_FOLDER = Path("weights")  # searched before the cache
# By the path in Darknet's repository: which fork has the file, and its SHA-256.
STOCK_FILES: dict[str, tuple[DialectName, str]] = {
    "data/9k.labels": ("pjreddie", "2bd6c1881c7f14b1a01b091584fa66c982f0f72e574ce861ccef5a9402219fac"),
    "data/9k.names": ("pjreddie", "ec9d79f248c0faff73e84b1980eb0b0ef56ad46005ba0b61bf8ab1d7f844f038"),
    "data/9k.tree": ("pjreddie", "124b05033e928707069995e1b61823c80f10fc14d82f84c9cd5575443b61be54"),
    "data/coco9k.map": ("pjreddie", "c0c1dad8d73734d881d21ec3237788b5f1033ec690f42839a3587752f9b637bb"),
    "data/inet9k.map": ("pjreddie", "065b8f891b22cc2f4530abc47da3f01c775338a92c361400f7a2668d0a7ecce9"),
    "data/imagenet.labels.list": ("pjreddie", "862f0b616543c2467bf66c967c173ef748c4d11244ee223ffd13e6591735ca0b"),
    "data/imagenet.shortnames.list": ("pjreddie", "6ba751a14e6470ccaf740476ab79df657925d29d9f29311629eed20f7efb0ed5"),
    "cfg/yolov3.cfg": ("pjreddie", "22489ea38575dfa36c67a90048e8759576416a79d32dc11e15d2217777b9a953"),
    "cfg/yolov3-tiny.cfg": ("pjreddie", "84eb7a675ef87c906019ff5a6e0effe275d175adb75100dcb47f0727917dc2c7"),
    "cfg/yolov3-spp.cfg": ("pjreddie", "7a4ec2d7427340fb12059f2b0ef76d6fcfcac132cc287cbbf0be5e3abaa856fd"),
    "cfg/darknet53.cfg": ("pjreddie", "06565ce38a061e1443ce942d286791e113fd3fefea58c57c1d5e5ebafdbd76d6"),
    "cfg/yolov4.cfg": ("alexeyab", "a6d0f8e5c62cc8378384f75a8159b95fa2964d4162e33351b00ac82e0fc46a34"),
    "cfg/yolov4-csp.cfg": ("alexeyab", "768acad80dee117ff72aa5c3912ee6641fc19ee86ffdb5c04bb5d7a64105996f"),
    "cfg/yolov7.cfg": ("alexeyab", "16e66fa7a47b371be3c1f6afb9a8a8bcdad6edf2443b036691868a25f56b0cb2"),
    "cfg/yolov7-tiny.cfg": ("alexeyab", "9fbd49151721a52d23112717c0d66552363c899befb8920a7c6857f4d9d8ba46"),
}


def cache_path(name: str) -> Path:
    """Where the download of one of `STOCK_FILES` is kept."""
    return cache_folder() / "stock" / name


def local_copy(name: str) -> Path | None:
    """This machine's copy of one of `STOCK_FILES`: an unchanged one in `weights/`, or else the cache's."""
    _, checksum = STOCK_FILES[name]
    local = LOCAL_FOLDER / Path(name).name
    if os.path.isfile(local):  # noqa: PTH113 - Path.is_file raises in a folder that cannot be read
        content = read_bytes(local, limits.LABEL_BYTES)
        if hashlib.sha256(content).hexdigest() == checksum:
            return local
    cached = cache_path(name)
    return cached if os.path.isfile(cached) else None  # noqa: PTH113
