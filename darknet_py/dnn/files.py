"""A cfg and weights as they were when a program read them."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import xxhash

from darknet_py import official
from darknet_py._utils import limits
from darknet_py._utils.files import PathLike, atomic, cache_folder, explained, read_bytes
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import Config, read_cfg
from darknet_py.model_info import ModelSpec

PathOrBuffer = PathLike | bytes | bytearray | memoryview | np.ndarray
WEIGHTS_BYTES = 4 * limits.PARAMETERS


class ModelFiles:
    """Keeps both files' bytes, since an engine is built later, when a program may have deleted or replaced them."""

    def __init__(self, cfg: PathOrBuffer, weights: PathOrBuffer) -> None:
        self._cfg_path = official.cfg_file(cfg).absolute() if isinstance(cfg, str | os.PathLike) else None
        self._cfg = _content(self._cfg_path or cfg, limits.CFG_BYTES)
        self._weights_path = (
            official.weights_file(weights).absolute() if isinstance(weights, str | os.PathLike) else None
        )
        self._weights = _content(self._weights_path or weights, WEIGHTS_BYTES)

    def config(self, overrides: dict[str, int] | None = None) -> Config:
        return read_cfg(self._cfg_file(), overrides)

    @contextmanager
    def spec(self, overrides: dict[str, int] | None = None) -> Iterator[ModelSpec]:
        """Yield the model as files, which last as long as the block."""
        cfg = self._cfg_file()
        if self._weights_path and _holds(self._weights_path, self._weights):
            yield ModelSpec(cfg, self._weights_path, overrides=overrides or {})
            return
        with tempfile.TemporaryDirectory() as folder:
            weights = Path(folder, "buffer.weights")
            with explained(weights, "write it"):
                weights.write_bytes(self._weights)
            yield ModelSpec(cfg, weights, overrides=overrides or {})

    def _cfg_file(self) -> Path:
        """A compiled engine is cached under its cfg's path, so a copy must have the same path in every run."""
        if self._cfg_path and _holds(self._cfg_path, self._cfg):
            return self._cfg_path
        copy = cache_folder() / "buffers" / f"{xxhash.xxh3_128_hexdigest(self._cfg)}.cfg"
        if not _holds(copy, self._cfg):
            with atomic(copy) as draft:
                draft.write_bytes(self._cfg)
        return copy


def _content(source: PathOrBuffer, limit: int) -> bytes:
    return read_bytes(source, limit) if isinstance(source, str | os.PathLike) else bytes(source)


def _holds(path: Path, content: bytes) -> bool:
    with suppress(DarknetError):
        return read_bytes(path, len(content)) == content
    return False
