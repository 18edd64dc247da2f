"""A quick digest of a file's contents, to tell files apart. It is no defence against forgery."""

import xxhash

from darknet_py._utils.files import PathLike, explained


def digest(path: PathLike) -> str:
    summary, buffer = xxhash.xxh3_128(), memoryview(bytearray(1 << 18))
    with explained(path, "read it"), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while count := file.readinto(buffer):
            summary.update(buffer[:count])
    return summary.hexdigest()
