"""A file that is of use while it is still being written, however the process ends."""

import io
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from darknet_py._utils.files import atomic, explained

SYNC_SECONDS = 2.0  # the most that a power cut takes while data keeps coming


class GrowingFile:
    """Keeps what is written in memory until `publish`, and from then on writes straight to `path`.

    So an earlier file stays until there is something to replace it with. A pipe or a device is written to at once.
    `write` and `seek` raise `OSError`, as any file's do.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._synced_at = time.monotonic()
        self._file: BinaryIO = io.BytesIO()
        self.is_regular = path.is_file() or not path.exists()
        if not self.is_regular:
            with explained(path, "write it"):
                self._file = path.open("wb", buffering=0)

    def publish(self) -> None:
        """Replace any earlier file by what has been written. Later calls make sure that it reaches the disk."""
        with explained(self.path, "write it"):
            if isinstance(self._file, io.BytesIO):
                with atomic(self.path, durable=False) as draft:
                    draft.write_bytes(self._file.getvalue())
                position = self._file.tell()
                self._file = self.path.open("r+b", buffering=0)
                self._file.seek(position)
            elif self.is_regular and time.monotonic() - self._synced_at > SYNC_SECONDS:
                os.fsync(self._file.fileno())
                self._synced_at = time.monotonic()

    def write(self, data: bytes) -> int:
        rest = memoryview(data)
        while rest:  # a disk that is filling up takes only a part
            rest = rest[self._file.write(rest) :]
        return len(data)

    def append(self, data: bytes, ending: bytes = b"") -> None:
        """Write and publish `data`, whole or not at all, with an `ending` that the next call writes over."""
        with explained(self.path, "write it"):
            if not self.is_regular:
                self.write(data)
                return
            start = self.tell()
            try:
                self.write(data + ending)
            except OSError:
                with suppress(OSError):
                    self._file.truncate(start)
                    self.seek(start)
                    self.write(ending)
                raise
            self.seek(start + len(data))
        self.publish()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def close(self) -> None:
        with explained(self.path, "write it"), self._file:
            if self.is_regular and not isinstance(self._file, io.BytesIO):
                os.fsync(self._file.fileno())
