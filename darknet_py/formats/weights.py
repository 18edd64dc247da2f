"""The .weights format: a header, then float32 arrays with no names, shapes or checksum."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from darknet_py._utils.files import PathLike, atomic, explained
from darknet_py.dialect import Version
from darknet_py.errors import DarknetError
from darknet_py.formats.paths import find

IMPOSTORS = {
    b"<": "a web page, which a failed download leaves. Download it again",
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` to get the real file",
    b"PK\3\4": "a zip archive or a PyTorch checkpoint",
    b"[": "a cfg. Check the order of arguments",
    b"\xff\xd8\xff": "a photo. Check the order of arguments",
    b"\x89PNG": "a picture. Check the order of arguments",
}
NARROW = struct.Struct("<iiiI")  # major, minor, revision, and the images seen
WIDE = struct.Struct("<iiiQ")
MOST_SEEN = 1 << 48  # far more than any training, and far less than a count whose upper half is really a float


@dataclass(frozen=True)
class Header:
    """The start of a weights file."""

    version: Version = (0, 2, 0)
    seen: int = 0  # images

    @property
    def transposed(self) -> bool:
        """The oldest files store connected weights as [inputs, outputs]."""
        return max(self.version[:2]) > 1000

    @property
    def layout(self) -> struct.Struct:
        """From version 0.2 on, `seen` has eight bytes."""
        major, minor, _ = self.version
        is_wide = 10 * major + minor >= 2 and major < 1000 and minor < 1000
        return WIDE if is_wide else NARROW

    def __bytes__(self) -> bytes:
        most = 2 ** (8 * (self.layout.size - 12)) - 1
        return self.layout.pack(*self.version, min(max(self.seen, 0), most))


@dataclass(frozen=True)
class WeightsFile:
    """A weights file on disk, with its header read."""

    path: Path
    header: Header
    size: int  # bytes, header included
    header_size: int  # bytes

    @property
    def floats(self) -> float:
        """How many numbers follow the header. It has a fraction if the file ends inside one."""
        return (self.size - self.header_size) / 4

    def size_with(self, floats: int) -> int:
        """The size of a file with this header and that many numbers."""
        return self.header_size + 4 * floats

    def readings(self) -> list["WeightsFile"]:
        """The file as its version says and then, if its bytes suggest it, with a header of the other width.

        Some builds of Darknet and some converters write `seen` in the wrong width. The four bytes in question are
        either its upper half, which is 0 or nearly, or the first weight, which is not.
        """
        if self.header_size == WIDE.size:
            looks_wide = self.header.seen < MOST_SEEN
            return [self] if looks_wide else [self, self.with_other_header_size()]
        upper_half = self.read(0, 1).view("<u4")
        looks_wide = len(upper_half) == 1 and int(upper_half[0]) << 32 < MOST_SEEN
        return [self, self.with_other_header_size()] if looks_wide else [self]

    def with_other_header_size(self) -> "WeightsFile":
        """The file as it is if `seen` has four bytes in place of eight, or eight in place of four."""
        size = NARROW.size if self.header_size == WIDE.size else WIDE.size
        header = replace(self.header, seen=self.header.seen % 2**32)
        return replace(self, header=header, header_size=size)

    def read(self, start: int, count: int) -> np.ndarray:
        """Return `count` numbers, from number `start` on."""
        with explained(self.path, "read it"):
            return np.fromfile(self.path, "<f4", count, offset=self.size_with(start))


def open_weights(path: PathLike) -> WeightsFile:
    """Read the header, and refuse what is plainly another kind of file."""
    found = find(path)
    with explained(found, "read it"), found.open("rb") as file:
        start = file.read(256)
        size = found.stat().st_size
    if size < NARROW.size:
        raise DarknetError(f"{found}: {size} bytes are too few for a weights file. Download or copy it again.")
    version = struct.unpack_from("<iii", start)
    layout = Header(version).layout
    is_version = all(0 <= part < 1 << 16 for part in version)
    # The oldest files begin with a rate, a momentum and a decay: floats from 0 to 1.
    oldest = all(0 <= value <= 1 for value in struct.unpack_from("<fff", start)) and not start[:12].isascii()
    if not (is_version or oldest) or size < layout.size:
        text = start.lstrip(b"\xef\xbb\xbf \t\r\n")
        kind = next((kind for mark, kind in IMPOSTORS.items() if text.startswith(mark)), None)
        detail = f"It is {kind}" if kind else "Check the file and the order of arguments"
        raise DarknetError(f"{found}: this is not a weights file ({size:,} bytes). {detail}.")
    *_, seen = layout.unpack_from(start)
    return WeightsFile(found, Header(version, seen), size, layout.size)


def write_weights(path: PathLike, header: Header, arrays: Iterable[np.ndarray]) -> None:
    """Write a weights file. One that exists is replaced only when the new one is complete."""
    with atomic(path) as draft, draft.open("wb") as file:
        file.write(bytes(header))
        for array in arrays:
            file.write(np.ascontiguousarray(array, "<f4").data)
