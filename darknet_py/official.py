"""The official models by name: their files, where those are published, and how a download is checked."""

import os
from dataclasses import dataclass
from pathlib import Path

from darknet_py._utils import downloads
from darknet_py._utils.files import PathLike
from darknet_py.dialect import Fit
from darknet_py.errors import DarknetError, did_you_mean
from darknet_py.formats.cfg import read_cfg
from darknet_py.formats.paths import PACKAGED, find, locate
from darknet_py.formats.weights import open_weights
from darknet_py.notices import notice

PJREDDIE = ("https://pjreddie.com/media/files/{}", "https://data.pjreddie.com/files/{}")
HANK = ("https://github.com/hank-ai/darknet/releases/download/v2.0/{}",)
ALEXEYAB = "https://github.com/AlexeyAB/darknet/releases/download/"
ARCHIVE = ("https://web.archive.org/web/20170124044651id_/http://pjreddie.com/media/files/{}",)
VOC, COCO, IMAGENET = "cfg/voc.names", "cfg/coco.names", "data/imagenet.shortnames.list"


@dataclass(frozen=True)
class Official:
    cfg: str
    names: str | None  # None for a backbone, which only training can use
    fit: Fit | None = None  # a detector's, as its own Darknet's `detect` has it
    addresses: tuple[str, ...] = PJREDDIE
    size: int | None = None  # where it is unknown, a download must fit the cfg instead
    checksum: str | None = None  # "|" separates files that were published under one name
    layers: int | None = None  # a backbone's


MODELS = {
    "yolov1": Official(
        "yolov1-paper",
        VOC,
        "stretch",
        ARCHIVE,
        777_018_888,
        "sha256:624895936c71a41b967fd851a8fbc0fd5c88bcb9f8346b9834ad2cf605826319",
    ),
    "yolov1-tiny": Official("yolov1-tiny", VOC, "stretch"),
    "yolov2": Official(
        "yolov2",
        COCO,
        "letterbox",
        HANK + PJREDDIE,
        203_934_260,
        "sha256:d9945162ed6f54ce1a901e3ec537bdba4d572ecae7873087bd730e5a7942df3f",
    ),
    "yolov2-tiny": Official(
        "yolov2-tiny",
        COCO,
        "letterbox",
        PJREDDIE,
        44_948_600,
        "sha256:16f4e870f1aed83f0089cb69bfda6b53cb7b2a4a01721be56eaf5c899dfac45f",
    ),
    "yolov2-voc": Official(
        "yolov2-voc",
        VOC,
        "letterbox",
        (*PJREDDIE, *(address.format("yolo-voc.weights") for address in PJREDDIE)),  # the checksum is the old name's
        checksum="sha1:1cc1a7f8ad12d563d85b76e9de025dc28ac397bb",
    ),
    "yolov2-tiny-voc": Official(
        "yolov2-tiny-voc", VOC, "letterbox", PJREDDIE, 63_471_556, "sha1:24b4bd049fc4fa5f5e95f684a8967e65c625dff9"
    ),
    "yolo9000": Official("yolo9000", "data/9k.names", "letterbox", checksum="md5:d74ee8d5909f3b7446e9b350b4dd0f44"),
    "yolov3": Official(
        "yolov3",
        COCO,
        "letterbox",
        HANK + PJREDDIE,
        248_007_048,
        "sha256:523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297",
    ),
    "yolov3-tiny": Official(
        "yolov3-tiny",
        COCO,
        "letterbox",
        HANK + PJREDDIE,
        35_434_956,
        "sha256:dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",
    ),
    "yolov4": Official(
        "yolov4",
        COCO,
        "stretch",
        (ALEXEYAB + "darknet_yolo_v3_optimal/{}", *HANK),
        257_717_640,
        "sha256:e8a4f6c62188738d86dc6898d82724ec0964d0eb9d2ae0f0a9d53d65d108d562",
    ),
    "yolov4-tiny": Official(
        "yolov4-tiny",
        COCO,
        "stretch",
        (ALEXEYAB + "darknet_yolo_v4_pre/{}", *HANK),
        24_251_276,
        "sha256:cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87|037676f0",
    ),
    "darknet19": Official("darknet19", IMAGENET),
    "darknet19_448": Official("darknet19_448", IMAGENET),
    "darknet19_448.conv.23": Official("darknet19_448", None, layers=23),
    "extraction.conv": Official("extraction", None, layers=24),
}
OLD_NAMES = {"tiny-yolo": "yolov2-tiny", "tiny-yolo-voc": "yolov2-tiny-voc", "yolo": "yolov2", "yolo-voc": "yolov2-voc"}


@dataclass(frozen=True)
class Files:
    cfg: Path
    weights: Path
    official: Official | None = None

    @property
    def fit(self) -> Fit | None:
        return self.official.fit if self.official else None

    def names(self) -> Path | None:
        """The official model's names, or a .names file with the cfg's stem beside it."""
        if self.official and self.official.names:
            return _stock(self.official.names)
        return locate(self.cfg.with_suffix(".names"))


def model_name(name: PathLike) -> str | None:
    """The official model that this stands for, unless it is a file's name."""
    text = os.fspath(name)
    text = OLD_NAMES.get(text, text)
    return text if text in MODELS and not os.path.isfile(name) else None  # noqa: PTH113


def cfg_file(name: PathLike) -> Path:
    """A cfg by its path, or by an official model's name."""
    if model := model_name(name):
        return _stock(f"cfg/{MODELS[model].cfg}.cfg")
    if not Path(name).suffix and not locate(name):
        raise DarknetError(f"{name}: there is no such cfg or official model.{_hint(name)}")
    return find(name)


def weights_file(name: PathLike) -> Path:
    """Weights by their path, or by an official model's name."""
    if model_name(name):
        return download(os.fspath(name))
    if not locate(name):
        if (stem := Path(name).name.removesuffix(".weights")) in MODELS or stem in OLD_NAMES:
            raise DarknetError(f"{name}: there is no such file. Write just {stem} for the official one.")
        if hint := did_you_mean(os.fspath(name), MODELS):
            raise DarknetError(f"{name}: there is no such file or official model.{hint}")
    return find(name)


def resolve(cfg: PathLike, weights: PathLike | None) -> Files:
    """The files of `cfg, weights`, or of an official model's name."""
    model, cfg_path = model_name(cfg), cfg_file(cfg)
    if weights is None:
        if not model:
            raise DarknetError(
                f"{cfg}: the model comes first. For a cfg, give its weights file too; or name one, such as yolov2-tiny."
            )
        if not MODELS[model].names:
            raise DarknetError(f"{model} is a backbone: pass it to training as the weights to start from.")
        weights = cfg
    path = weights_file(weights)
    if model := model_name(weights):
        return Files(cfg_path, path, MODELS[model])
    # A model trained on other classes can have an official file's size, so the name must agree too.
    known = MODELS.get(OLD_NAMES.get(path.stem, path.stem))
    return Files(cfg_path, path, known if known and known.size == path.stat().st_size else None)


def local_weights(name: str, folder: PathLike | None = None) -> Path | None:
    """An official model's weights, if they are in `folder` or else in `weights/` or the cache."""
    files = dict.fromkeys([_file_name(OLD_NAMES.get(name, name)), _file_name(name)])
    return next((path for f in _folders(folder) for file in files if os.path.isfile(path := f / file)), None)  # noqa: PTH113


def download(name: str, folder: PathLike | None = None) -> Path:
    """An official model's weights, fetched unless they are in `folder`, or else `weights/` or the cache, already."""
    entry, file = _entry(name), _file_name(OLD_NAMES.get(name, name))
    if found := local_weights(name, folder):
        if (size := open_weights(found).size) != (entry.size or size):
            notice(f"{found} has {size:,} bytes, and the official file {entry.size:,}. Remove it to download that.")
        return found

    def check(path: Path) -> None:
        if entry.size is None:
            _check_against_cfg(entry, path)
        elif (size := open_weights(path).size) != entry.size:
            raise DarknetError(f"{path}: {entry.size:,} bytes were expected, but {size:,} came.")

    *local, last = _folders(folder)
    target = next((f for f in local if f.is_dir() and downloads.writable(f)), last) / file
    return downloads.download(target, [address.format(file) for address in entry.addresses], entry.checksum, check)


def download_all(name: str, folder: PathLike | None = None) -> list[Path]:
    """All that running an official model offline takes: its weights, then its cfg, names, tree and map."""
    entry = _entry(name)
    if not entry.names:
        return [download(name, folder)]
    cfg = _stock(f"cfg/{entry.cfg}.cfg")
    named = [e for section in read_cfg(cfg).sections for key, e in section.entries.items() if key in ("tree", "map")]
    others = [cfg, _stock(entry.names), *(find(e.value, e.place) for e in named)]
    return [download(name, folder), *others]


def _entry(name: str) -> Official:
    if (model := OLD_NAMES.get(name, name)) not in MODELS:
        raise DarknetError(f"There is no official model '{name}'.{_hint(name)}")
    return MODELS[model]


def _file_name(model: str) -> str:
    return model if ".conv." in model else f"{model}.weights"


def _folders(folder: PathLike | None) -> list[Path]:
    return [Path(folder)] if folder else [downloads.LOCAL, downloads.cache_folder() / "weights"]


def _check_against_cfg(entry: Official, path: Path) -> None:
    from darknet_py.network import Network
    from darknet_py.network.weights_io import count_floats

    file, network = open_weights(path), Network(read_cfg(_stock(f"cfg/{entry.cfg}.cfg")))
    if file.size != (expected := file.size_with(count_floats(network.context.layers[: entry.layers]))):
        raise DarknetError(f"{path}: {entry.cfg}.cfg needs {expected:,} bytes, but {file.size:,} came.")


def _stock(name: str) -> Path:
    """Our own copy, never a file of the same name that the user has edited."""
    return downloads.stock_file(name) if name in downloads.STOCK_FILES else PACKAGED / Path(name).name


def _hint(name: PathLike) -> str:
    return did_you_mean(os.fspath(name), [*MODELS, *OLD_NAMES]) or f" The models are {', '.join(MODELS)}."
