"""The .weights format: a header, then float32 arrays with no names, shapes or checksum."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Header:
    version: Version = (0, 2, 0)
    seen: int = 0  # images

    @property
    def transposed(self) -> bool:
        """The oldest files store connected weights as [inputs, outputs]."""
        return max(self.version[:2]) > 1000

    @property
    def layout(self) -> struct.Struct:
        major, minor, _ = self.version
        return struct.Struct("<iiiQ" if 10 * major + minor >= 2 and major < 1000 and minor < 1000 else "<iiiI")

    def __bytes__(self) -> bytes:
        most = 2 ** (8 * (self.layout.size - 12)) - 1
        return self.layout.pack(*self.version, min(max(self.seen, 0), most))


@dataclass(frozen=True)
class WeightsFile:
    path: Path
    header: Header
    size: int  # bytes, header included

    def size_with(self, floats: int) -> int:
        """The size of a file with this header and that many numbers."""
        return self.header.layout.size + 4 * floats

    def read(self, start: int, count: int) -> np.ndarray:
        with explained(self.path, "read it"):
            return np.fromfile(self.path, "<f4", count, offset=self.size_with(start))


def open_weights(path: PathLike) -> WeightsFile:
    """Read the header, and refuse what is plainly another kind of file."""
    found = find(path)
    with explained(found, "read it"), found.open("rb") as file:
        start, size = file.read(256), found.stat().st_size
    if size < 16:
        raise DarknetError(f"{found}: {size} bytes are too few for a weights file. Download or copy it again.")
    version = struct.unpack_from("<iii", start)
    # The oldest files begin with a rate, a momentum and a decay: floats from 0 to 1.
    oldest = all(0 <= value <= 1 for value in struct.unpack_from("<fff", start)) and not start[:12].isascii()
    text = start.lstrip(b"\xef\xbb\xbf \t\r\n")
    if not (all(0 <= part < 1 << 16 for part in version) or oldest) or size < Header(version).layout.size:
        kind = next((kind for mark, kind in IMPOSTORS.items() if text.startswith(mark)), None)
        detail = f"It is {kind}" if kind else "Check the file and the order of arguments"
        raise DarknetError(f"{found}: this is not a weights file ({size:,} bytes). {detail}.")
    return WeightsFile(found, Header(version, Header(version).layout.unpack_from(start)[3]), size)


def write_weights(path: PathLike, header: Header, arrays: Iterable[np.ndarray]) -> None:
    with atomic(path) as draft, draft.open("wb") as file:
        file.write(bytes(header))
        for array in arrays:
            file.write(np.ascontiguousarray(array, "<f4").data)
