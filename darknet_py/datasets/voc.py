"""PASCAL VOC 2007 and 2012, from the published archives to the lists that cfg/voc.data names."""

import shutil
import tarfile
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from darknet_py._utils import limits
from darknet_py._utils.downloads import download
from darknet_py._utils.files import PathLike, atomic, explained, read_lines
from darknet_py._utils.progress_bar import ProgressBar
from darknet_py.datasets.importing.annotations import Annotated, label_texts, placed
from darknet_py.datasets.importing.readers.voc import read_voc
from darknet_py.datasets.importing.store import difficult_files
from darknet_py.datasets.writing import as_lines, holds, write_new
from darknet_py.errors import DarknetError, excerpt
from darknet_py.formats.data import read_names
from darknet_py.formats.paths import PACKAGED, output_path
from darknet_py.notices import Remarks, log
from darknet_py.official import PJREDDIE_URLS

OXFORD = "https://thor.robots.ox.ac.uk/pascal/VOC/voc{year}/{file}"


class Archive(NamedTuple):
    file: str
    md5: str
    year: str
    image_set: str


ARCHIVES = [
    Archive("VOCtrainval_06-Nov-2007.tar", "c52e279531787c972589f7e41ab4ae64", "2007", "trainval"),
    Archive("VOCtrainval_11-May-2012.tar", "6cd6e144f989b92b3379bac3b3de84fd", "2012", "trainval"),
    Archive("VOCtest_06-Nov-2007.tar", "b6e924de25625d8de591ea690078ad9f", "2007", "test"),
]


def prepare_voc(folder: PathLike = "data/voc") -> Path:
    """Download, check, unpack and convert whatever of PASCAL VOC a folder still lacks.

    Args:
        folder: Where the archives, the images and the lists go.

    Returns:
        The path of the voc.data that is written there.
    """
    folder = output_path(folder)
    root = folder.absolute()
    remarks = Remarks()
    names = read_names(PACKAGED / "voc.names")
    numbers = {name: number for number, name in enumerate(names)}
    files: dict[Path, str] = {}
    difficult: dict[Path, str] = {}
    listed: dict[str, list[Path]] = {"trainval": [], "test": []}
    for archive in ARCHIVES:
        year = root / "VOCdevkit" / f"VOC{archive.year}"
        for item in _annotated(archive, root, year, remarks):
            ordinary, hard = label_texts(item, numbers, remarks)
            label = year / "labels" / f"{item.image.stem}.txt"
            if label.exists() and not holds(label, ordinary):
                remarks.add("label files that exist are kept, though they differ from ours", "label-file-kept", label)
            else:
                files[label] = ordinary
            listed[archive.image_set].append(item.image)
            if archive.image_set == "test":
                difficult[year / "difficult" / item.image.name] = hard

    lists = {"train": root / "train.txt", "valid": root / "2007_test.txt", "difficult": root / "2007_difficult.txt"}
    files[lists["train"]] = as_lines(listed["trainval"])
    files[lists["valid"]] = as_lines(listed["test"])
    files |= difficult_files(lists["difficult"], difficult)
    options = [f"{key} = {path}" for key, path in lists.items() if path in files]
    files[root / "voc.data"] = as_lines(
        [f"classes = {len(names)}", "names = cfg/voc.names", *options, "backup = backup"]
    )
    write_new(files)
    remarks.tell()
    log.info(
        f"PASCAL VOC is ready: {len(listed['trainval']):,} images to train on, {len(listed['test']):,} to test on."
    )
    return folder / "voc.data"


def _annotated(archive: Archive, root: Path, year: Path, remarks: Remarks) -> list[Annotated]:
    image_set = year / "ImageSets/Main" / f"{archive.image_set}.txt"

    def pairs() -> list[tuple[Path, Path]]:
        stems = [Path(line).name for _, line in read_lines(image_set, limits.LIST_BYTES)]
        return [(year / f"JPEGImages/{stem}.jpg", year / f"Annotations/{stem}.xml") for stem in stems]

    if not (image_set.is_file() and all(path.is_file() for pair in pairs() for path in pair)):
        _unpack(_fetched(archive, root), root)
    items = []
    for image, xml in ProgressBar(pairs(), f"VOC {archive.year} {archive.image_set}", disable=None, leave=False):
        voc = read_voc(xml)
        if not voc:
            raise DarknetError(f"{xml}: this is not a VOC annotation. Remove it, and it will be unpacked again.")
        if item := placed(Annotated(image, xml, voc.boxes), voc.size, remarks):
            items.append(item)
    return items


def _fetched(archive: Archive, root: Path) -> Path:
    import pooch

    path = root / archive.file
    if not path.exists():
        addresses = [OXFORD.format(**archive._asdict()), *(address.format(archive.file) for address in PJREDDIE_URLS)]
        return download(path, addresses, f"md5:{archive.md5}")
    with explained(path, "read it"):
        if (found := pooch.file_hash(str(path), "md5")) != archive.md5:
            raise DarknetError(f"{path}: its md5 is {found}, not {archive.md5}. Remove it to download it again.")
    return path


def _unpack(path: Path, root: Path) -> None:
    """Only what detection needs, and never over a file that exists."""
    log.info(f"Unpacking {path}")
    try:
        with explained(path, "read it"), tarfile.open(path) as tar:
            members = [(member, PureWindowsPath(member.name)) for member in tar]  # which knows both slashes, and drives
            for member, name in members:
                if name.anchor or ".." in name.parts or ":" in member.name or not (member.isfile() or member.isdir()):
                    raise DarknetError(
                        f"{path}: its member {excerpt(member.name)} is a link or leaves the folder, so it is refused."
                    )
            for member, name in members:
                target = root.joinpath(*name.parts)
                wanted = name.parent.name in ("Annotations", "JPEGImages", "Main")
                if wanted and not target.exists() and (content := tar.extractfile(member)):
                    with atomic(target, durable=False) as draft, draft.open("wb") as file:
                        shutil.copyfileobj(content, file)
    except (tarfile.TarError, EOFError) as error:
        raise DarknetError(f"{path}: cannot unpack it ({error}). Remove it to download it again.") from None
