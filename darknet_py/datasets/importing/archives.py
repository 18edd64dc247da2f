"""A zipped dataset is unpacked into its project, and again when the zip changes."""

import os
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePath

import xxhash

from darknet_py._utils.files import explained, write_text
from darknet_py.datasets.importing.source import DATASET_SUFFIXES, SYSTEM_FOLDERS, folded, portable, suffix_of
from darknet_py.datasets.importing.store import text_of
from darknet_py.datasets.importing.words import NEUTRAL_WORDS, split_names
from darknet_py.errors import DarknetError, Place, excerpt
from darknet_py.notices import notice

UNPACKED = "dataset"
CHECKSUM = "dataset.checksum"  # of the zip that it came from
MOST_MEMBERS = 2_000_000
MOST_GROWTH = 100  # times the zip's size, once it is over FREE_BYTES unpacked. Photos hardly shrink at all.
FREE_BYTES = 1 << 30
UTF8_NAME = 0x800  # a member's flag


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and not path.is_dir()


def unpacked_root(project: Path) -> Path:
    """The folder that has the dataset, below any that the zip wraps it in."""
    folder = project / UNPACKED
    while True:
        with explained(folder, "read it"):
            inside = [path for path in folder.iterdir() if not path.name.startswith(".")]
        if len(inside) != 1 or not inside[0].is_dir():
            return folder
        name = inside[0].name
        if name.lower() in NEUTRAL_WORDS or split_names([name]):  # the dataset's own paths may start with these
            return folder
        folder = inside[0]


def unpack(archive: Path, project: Path) -> None:
    """Bring the project's unpacked copy into line with the zip. If that copy was edited, it is moved aside."""
    target = project / UNPACKED
    draft = project / f".{UNPACKED}.part"
    before = (text_of(project / CHECKSUM) or "").strip()
    if target.exists() and not before:
        raise DarknetError(f"{target}: the zip would be unpacked here. Choose another folder, or move this one away.")
    try:
        with explained(archive, "unpack it"), zipfile.ZipFile(archive) as file:
            members = _members(file, archive)
            checksum = _checksum((name, member.CRC) for name, member in members.items())
            if checksum == before and target.is_dir():
                return
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            _check_size(members.values(), archive, draft)
            for name, member in members.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                with file.open(member) as packed, (draft / name).open("xb") as plain:
                    shutil.copyfileobj(packed, plain)  # which stops at the size that the zip states
        with explained(target, "write it"):
            if target.exists():
                _make_room(target, before, archive)
            write_text(project / CHECKSUM, f"{checksum}\n")
            draft.rename(target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise DarknetError(f"{archive}: cannot unpack it ({error}). Get it again, or unpack it yourself.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _members(file: zipfile.ZipFile, archive: Path) -> dict[str, zipfile.ZipInfo]:
    """Those that a dataset can use, by their paths."""
    if len(file.infolist()) > MOST_MEMBERS:
        raise DarknetError(f"{archive}: it has over {MOST_MEMBERS:,} files, which is the limit. Unpack it yourself.")
    members = {}
    for member in file.infolist():
        name = member.filename
        if not member.flag_bits & UTF8_NAME:
            with suppress(UnicodeError):  # macOS writes UTF-8 without saying so
                name = name.encode("cp437").decode()
        path = portable(name)
        has_drive = os.name == "nt" and ":" in name
        if name != "/" and (path.is_absolute() or ".." in path.parts or has_drive):
            raise DarknetError(f"{archive}: its member {excerpt(name)} leaves the folder, so it is refused.")
        if stat.S_ISLNK(member.external_attr >> 16):
            raise DarknetError(f"{archive}: its member {excerpt(name)} is a link, so it is refused.")
        if not member.is_dir() and _is_wanted(path) and suffix_of(name) in DATASET_SUFFIXES:
            members[path.as_posix()] = member
    return members


def _is_wanted(path: PurePath) -> bool:
    return not any(part.startswith(".") or part in SYSTEM_FOLDERS for part in path.parts)


def _check_size(members: Iterable[zipfile.ZipInfo], archive: Path, folder: Path) -> None:
    size = sum(member.file_size for member in members)
    if size > max(MOST_GROWTH * archive.stat().st_size, FREE_BYTES):
        raise DarknetError(
            f"{archive}: it unpacks to {size >> 20:,} MiB, over the limit of {MOST_GROWTH} times its size. "
            "If you trust it, unpack it yourself."
        )
    if size > shutil.disk_usage(folder).free:
        raise DarknetError(f"{archive}: it unpacks to {size >> 20:,} MiB, and {folder.parent} has less room than that.")


def _checksum(files: Iterable[tuple[str, int]]) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(sorted((folded(name), crc) for name, crc in files)).encode())


def _make_room(target: Path, checksum: str, archive: Path) -> None:
    paths = [path.relative_to(target) for path in target.rglob("*") if path.is_file()]
    files = ((path.as_posix(), zlib.crc32((target / path).read_bytes())) for path in paths if _is_wanted(path))
    if _checksum(files) == checksum:
        shutil.rmtree(target)
        return
    aside = next(path for number in count(1) if not (path := target.with_name(f"{UNPACKED}.{number}")).exists())
    target.rename(aside)
    message = f"it has changed, and is unpacked again. The files that you edited in {target} are now in {aside}."
    notice(message, "edits-moved-aside", Place(archive))
