"""A quick digest of a file's contents, to tell files apart. It is no defence against forgery."""

import xxhash

from darknet_py._utils.files import PathLike, explained


def digest(path: PathLike) -> str:
    """The file's 128-bit XXH3 hash, in hexadecimal."""
    hasher = xxhash.xxh3_128()
    buffer = memoryview(bytearray(1 << 18))
    with explained(path, "read it"), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while count := file.readinto(buffer):
            hasher.update(buffer[:count])
    return hasher.hexdigest()
