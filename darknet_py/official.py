"""The official models by name: their files, where those are published, and how a download is checked.

This is the one module that downloads models and Darknet's stock files. `darknet_py.formats` only reads what is here.
"""

# os.path.isfile never raises, whatever the name or the folder's permissions.
# ruff: noqa: PTH113

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from darknet_py._utils import downloads
from darknet_py._utils.files import PathLike, cache_folder
from darknet_py.dialect import Fit
from darknet_py.errors import DarknetError, Place, did_you_mean
from darknet_py.formats import stock
from darknet_py.formats.cfg import Config, read_cfg
from darknet_py.formats.data import Data
from darknet_py.formats.exported import is_exported
from darknet_py.formats.paths import PACKAGED, find, locate, output_path, stock_name
from darknet_py.formats.weights import open_weights, write_weights
from darknet_py.notices import log, notice

# In an address, {} stands for the file's name.
PJREDDIE_URLS = ("https://data.pjreddie.com/files/{}", "https://pjreddie.com/media/files/{}")
ALEXEYAB_RELEASES = "https://github.com/AlexeyAB/darknet/releases/download/"
ARCHIVE_URL = "https://web.archive.org/web/20170124044651id_/http://pjreddie.com/media/files/{}"
HANK_AI_URL = "https://github.com/hank-ai/darknet/releases/download/v2.0/{}"
REPOSITORIES = {
    "pjreddie": "https://raw.githubusercontent.com/pjreddie/darknet/f6afaabcdf85f77e7aff2ec55c020c0e297c77f9/",
    "alexeyab": "https://raw.githubusercontent.com/AlexeyAB/darknet/59596d7880f6504768df41d6daa586f5cb2b932f/",
}
VOC = "cfg/voc.names"
COCO = "cfg/coco.names"
IMAGENET = "data/imagenet.shortnames.list"


@dataclass(frozen=True)
class Official:
    """One official model.

    Attributes:
        cfg: The stem of its cfg.
        names: Its names file. None for a backbone, which only training can use.
        fit: How its own Darknet's `detect` fits an image. None for all but detectors.
        addresses: Where its author published it.
        size: The file's bytes, where they are known.
        floats: Otherwise, how many numbers its cfg needs after the header, which may have either length.
        checksum: As `downloads.verify_checksum` takes it.
        layers: How many of the cfg's layers a backbone has.
        cut_from: The model whose first layers this backbone is. It then has no address of its own.
    """

    cfg: str
    names: str | None
    fit: Fit | None = None
    addresses: tuple[str, ...] = PJREDDIE_URLS
    size: int | None = None
    floats: int = 0
    checksum: str | None = None
    layers: int | None = None
    cut_from: str | None = None

    @property
    def kind(self) -> Literal["detector", "classifier", "backbone"]:
        if self.fit:
            return "detector"
        return "classifier" if self.names else "backbone"

    def urls(self, file: str) -> list[str]:
        """The addresses to try, in order. A third party's mirror is used only where a checksum vouches for it."""
        mirrors = [HANK_AI_URL] if self.checksum else []
        return [address.format(file) for address in (*self.addresses, *mirrors)]


MODELS = {
    "yolov1": Official(
        "yolov1-paper",
        VOC,
        "stretch",
        addresses=(ARCHIVE_URL,),  # the author's site now has another network under this name
        size=777_018_888,
        checksum="sha256:624895936c71a41b967fd851a8fbc0fd5c88bcb9f8346b9834ad2cf605826319",
    ),
    "yolov1-tiny": Official("yolov1-tiny", VOC, "stretch", floats=27_099_950),
    "yolov2": Official(
        "yolov2",
        COCO,
        "letterbox",
        size=203_934_260,
        checksum="sha256:d9945162ed6f54ce1a901e3ec537bdba4d572ecae7873087bd730e5a7942df3f",
    ),
    "yolov2-tiny": Official(
        "yolov2-tiny",
        COCO,
        "letterbox",
        size=44_948_600,
        checksum="sha256:16f4e870f1aed83f0089cb69bfda6b53cb7b2a4a01721be56eaf5c899dfac45f",
    ),
    "yolov2-voc": Official(
        "yolov2-voc",
        VOC,
        "letterbox",
        addresses=(*PJREDDIE_URLS, *(url.format("yolo-voc.weights") for url in PJREDDIE_URLS)),
        floats=50_676_061,
        checksum="sha1:1cc1a7f8ad12d563d85b76e9de025dc28ac397bb",  # published for the old name
    ),
    "yolov2-tiny-voc": Official(
        "yolov2-tiny-voc", VOC, "letterbox", size=63_471_556, checksum="sha1:24b4bd049fc4fa5f5e95f684a8967e65c625dff9"
    ),
    "yolo9000": Official(
        "yolo9000", "data/9k.names", "letterbox", floats=48_807_501, checksum="md5:d74ee8d5909f3b7446e9b350b4dd0f44"
    ),
    "yolov3": Official(
        "yolov3",
        COCO,
        "letterbox",
        size=248_007_048,
        checksum="sha256:523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297",
    ),
    "yolov3-tiny": Official(
        "yolov3-tiny",
        COCO,
        "letterbox",
        size=35_434_956,
        checksum="sha256:dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",
    ),
    "yolov3-spp": Official("yolov3-spp", COCO, "letterbox", floats=63_052_381),
    "yolov4": Official(
        "yolov4",
        COCO,
        "stretch",
        addresses=(ALEXEYAB_RELEASES + "darknet_yolo_v3_optimal/{}",),
        size=257_717_640,
        checksum="sha256:e8a4f6c62188738d86dc6898d82724ec0964d0eb9d2ae0f0a9d53d65d108d562",
    ),
    "yolov4-tiny": Official(
        "yolov4-tiny",
        COCO,
        "stretch",
        addresses=(ALEXEYAB_RELEASES + "darknet_yolo_v4_pre/{}",),
        size=24_251_276,
        checksum="sha256:cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87|037676f0",
    ),
    "yolov4-csp": Official(
        "yolov4-csp", COCO, "letterbox", addresses=(ALEXEYAB_RELEASES + "darknet_yolo_v4_pre/{}",), floats=52_986_205
    ),
    "yolov7": Official("yolov7", COCO, "stretch", addresses=(ALEXEYAB_RELEASES + "yolov4/{}",), floats=36_974_557),
    "yolov7-tiny": Official(
        "yolov7-tiny", COCO, "stretch", addresses=(ALEXEYAB_RELEASES + "yolov4/{}",), floats=6_241_885
    ),
    "darknet19": Official("darknet19", IMAGENET, floats=20_856_776),
    "darknet19_448": Official("darknet19_448", IMAGENET, floats=20_856_776),
    "extraction.conv": Official("extraction", None, layers=24, floats=22_430_400),
    "darknet19_448.conv.23": Official("darknet19_448", None, layers=23, floats=19_831_776),
    "darknet53.conv.74": Official("darknet53", None, layers=74, floats=40_620_640),
    "yolov3-tiny.conv.11": Official("yolov3-tiny", None, layers=11, floats=1_575_792, cut_from="yolov3-tiny"),
    "yolov3-tiny.conv.15": Official("yolov3-tiny", None, layers=15, floats=7_743_344, cut_from="yolov3-tiny"),
    "yolov4.conv.137": Official("yolov4", None, layers=137, floats=42_509_664, cut_from="yolov4"),
    "yolov4-tiny.conv.29": Official("yolov4-tiny", None, layers=29, floats=4_947_424, cut_from="yolov4-tiny"),
}
OLD_NAMES = {"tiny-yolo": "yolov2-tiny", "tiny-yolo-voc": "yolov2-tiny-voc", "yolo": "yolov2", "yolo-voc": "yolov2-voc"}


@dataclass(frozen=True)
class Files:
    """The files of a model and, if its weights are an official model's, which."""

    cfg: Path
    weights: Path
    official: Official | None = None

    @property
    def fit(self) -> Fit | None:
        return self.official.fit if self.official else None

    def names(self) -> Path | None:
        """The official model's names, or a .names file with the cfg's stem beside it."""
        if self.official and self.official.names:
            return stock_file(self.official.names)
        return locate(self.cfg.with_suffix(".names"))


def stock_file(name: str) -> Path:
    """Our own copy of one of Darknet's files, packaged or downloaded: never one that the user has edited."""
    if name not in stock.STOCK_FILES:
        return PACKAGED / Path(name).name
    fork, checksum = stock.STOCK_FILES[name]
    url = REPOSITORIES[fork] + name
    return stock.local_copy(name) or downloads.download(stock.cache_path(name), [url], f"sha256:{checksum}")


def _fetch_if_stock(name: PathLike, named_in: Place | None) -> Path | None:
    """Our copy of the stock file that `name` stands for. None if it names another file, or the user has their own."""
    key = stock_name(name)
    return stock_file(key) if key and not locate(name, named_in) else None


def find_file(name: PathLike, named_in: Place | None = None) -> Path:
    """Like `formats.paths.find`, but a missing stock file, such as data/9k.names, is downloaded."""
    return _fetch_if_stock(name, named_in) or find(name, named_in)


def data_file(data: Data, key: str) -> Path:
    """Like `data.file(key)`, but a missing stock file, such as data/imagenet.shortnames.list, is downloaded."""
    return _fetch_if_stock(getattr(data, key), data.place(key)) or data.file(key)


def fetch_cfg_files(config: Config) -> list[Path]:
    """Download the stock trees and maps that a cfg names, so that its layers find them. Returns our copies."""
    entries = [section.entries.get(key) for section in config.sections for key in ("tree", "map")]
    copies = [_fetch_if_stock(entry.value, entry.place) for entry in entries if entry]
    return [path for path in copies if path]


def model_name(name: PathLike) -> str | None:
    """The official model that `name` stands for. None if there is none, or if a file has that name."""
    model = _current_name(os.fspath(name))
    return model if model in MODELS and not os.path.isfile(name) else None


def cfg_file(name: PathLike) -> Path:
    """A cfg by its path, or by an official model's name."""
    model = model_name(name)
    if model:
        return stock_file(f"cfg/{MODELS[model].cfg}.cfg")
    if is_exported(name):
        raise DarknetError(f"{name}: an exported file cannot be used here. Give the cfg that it was made from.")
    if not Path(name).suffix and not locate(name):
        raise DarknetError(f"{name}: there is no such cfg or official model.{_hint(name)}")
    return find_file(name)


def weights_file(name: PathLike) -> Path:
    """Weights by their path, or by an official model's name."""
    if model_name(name):
        return download(os.fspath(name))
    if is_exported(name):
        raise DarknetError(f"{name}: this is an exported file, not a weights file. To run it, give it without a cfg.")
    if not locate(name):
        stem = Path(name).name.removesuffix(".weights")
        if _current_name(stem) in MODELS:
            raise DarknetError(f"{name}: there is no such file. Write just {stem} for the official one.")
        hint = did_you_mean(os.fspath(name), MODELS)
        if hint:
            raise DarknetError(f"{name}: there is no such file or official model.{hint}")
    return find(name)


def resolve(cfg: PathLike, weights: PathLike | None) -> Files:
    """The files of `cfg` and `weights`. Each is a path or an official name, and a name needs no `weights`."""
    cfg_path = cfg_file(cfg)
    if weights is None:
        _require_whole_model(cfg)
        weights = cfg
    return Files(cfg_path, *identify(weights))


def identify(weights: PathLike) -> tuple[Path, Official | None]:
    """The file that a path or an official name stands for, and which official model it is, if any."""
    path = weights_file(weights)
    model = model_name(weights)
    if model:
        return path, MODELS[model]
    # A model trained on other classes can have an official file's size, so the name must agree too.
    namesake = MODELS.get(_current_name(path.stem))
    is_official = namesake is not None and namesake.size == path.stat().st_size
    return path, namesake if is_official else None


def _require_whole_model(name: PathLike) -> None:
    model = model_name(name)
    if not model:
        raise DarknetError(
            f"{name}: the model comes first. For a cfg, give its weights file too; or name one, such as yolov2-tiny."
        )
    if MODELS[model].kind == "backbone":
        raise DarknetError(f"{model} is a backbone: pass it to training as the weights to start from.")


def local_weights(name: str, folder: PathLike | None = None) -> Path | None:
    """An official model's weights, if they are in `folder` or, without one, in `weights/` or the cache."""
    for searched in _folders(folder):
        for spelling in (_current_name(name), name):
            path = searched / _file_name(spelling)
            if os.path.isfile(path):
                return path
    return None


def download(name: str, folder: PathLike | None = None) -> Path:
    """Fetch an official model's weights, unless they are on this machine already.

    Args:
        name: The model's name, such as "yolov4-tiny" or "yolov4.conv.137".
        folder: Where to look and to save. By default `weights/` if it exists, and then the cache.

    Returns:
        The path of the weights file.

    Raises:
        DarknetError: If there is no such model, or no address gave the right file.
    """
    entry = _entry(name)
    found = local_weights(name, folder)
    if found:
        size = open_weights(found).size
        if entry.size and size != entry.size:
            message = f"it has {size:,} bytes, and the official file {entry.size:,}. Remove it to download that."
            notice(message, "not-the-official-size", Place(found))
        return found
    *preferred, fallback = _folders(folder)
    destination = next((path for path in preferred if path.is_dir() and downloads.writable(path)), fallback)
    target = destination / _file_name(_current_name(name))
    if entry.cut_from:
        return _cut_backbone(entry.cut_from, entry.floats, target)
    return downloads.download(target, entry.urls(target.name), entry.checksum, partial(_check_size, entry))


def download_all(name: str, folder: PathLike | None = None) -> list[Path]:
    """Fetch all that running an official model offline takes.

    Args:
        name: The model's name. The path of one of Darknet's stock files, such as "data/9k.tree", fetches just that.
        folder: Where the weights go, as for `download`.

    Returns:
        The paths of the weights, then of the cfg, names, tree and map. A backbone has only weights.
    """
    if name in stock.STOCK_FILES:
        return [stock_file(name)]
    entry = _entry(name)
    if not entry.names:
        return [download(name, folder)]
    cfg = stock_file(f"cfg/{entry.cfg}.cfg")
    small_files = [cfg, stock_file(entry.names), *fetch_cfg_files(read_cfg(cfg))]
    return [download(name, folder), *small_files]


def _cut_backbone(model: str, floats: int, target: Path) -> Path:
    """Save what `partial` would: a model's first `floats` numbers, under its header with `seen` at 0."""
    source = open_weights(local_weights(model, target.parent) or download(model))
    checksum = MODELS[model].checksum
    assert checksum
    try:
        downloads.verify_checksum(source.path, checksum)  # one that was on disk may be the user's own
    except DarknetError as error:
        raise DarknetError(f"{error} Move it away, since {target.name} is cut from the official file.") from None
    log.info(f"Cutting {target.name} from {source.path}")
    write_weights(target, replace(source.header, seen=0), [source.read(0, floats)])
    return target


def _check_size(entry: Official, path: Path) -> None:
    file = open_weights(path)
    if entry.size:
        if file.size != entry.size:
            raise DarknetError(f"{path}: {entry.size:,} bytes were expected, but {file.size:,} came.")
    elif file.size != file.size_with(entry.floats):
        needed = file.size_with(entry.floats)
        raise DarknetError(f"{path}: {entry.cfg}.cfg needs {needed:,} bytes, but {file.size:,} came.")


def _current_name(name: str) -> str:
    return OLD_NAMES.get(name, name)


def _entry(name: str) -> Official:
    if _current_name(name) not in MODELS:
        raise DarknetError(f"There is no official model '{name}'.{_hint(name)}")
    return MODELS[_current_name(name)]


def _file_name(model: str) -> str:
    return model if ".conv." in model else f"{model}.weights"


def _folders(folder: PathLike | None) -> list[Path]:
    """The folders that may hold official weights, in the order in which they are searched."""
    return [output_path(folder)] if folder else [stock.LOCAL_FOLDER, cache_folder() / "weights"]


def _hint(name: PathLike) -> str:
    return did_you_mean(os.fspath(name), [*MODELS, *OLD_NAMES]) or f" The models are {', '.join(MODELS)}."
