"""Exported files, and where each format keeps what the file says about itself. This needs no torch and no runtime.

| Format | The metadata is |
|---|---|
| ONNX | the model's own |
| LiteRT | `metadata.json`, in a zip archive after the model, where LiteRT's tools keep a model's label files too |
| ncnn | a comment on the last line of the .param file, which ncnn never reaches |

The last two have a checksum as well, since their runtimes may crash on a damaged file.
"""

import io
import json
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from darknet_py._utils.files import PathLike, explained, read_bytes
from darknet_py.errors import DarknetError

ONNX = ".onnx"
LITERT = ".tflite"
NCNN = ".param"
FORMATS = {ONNX: "ONNX", LITERT: "LiteRT", NCNN: "ncnn"}
FILE_BYTES = 2 << 30  # where protobuf and FlatBuffers end
PRODUCER = "darknet-py"
ZIP_ENTRY = "metadata.json"
NCNN_COMMENT = f"# {PRODUCER} ".encode()
NCNN_WEIGHTS_END = b"\0\0" + PRODUCER.encode()  # tells our .bin from the many other kinds
Metadata = dict[str, str]


@dataclass(frozen=True)
class ExportedFile:
    """An exported model, in memory.

    Attributes:
        path: Where it is, or is to go.
        contents: Of each of `paths_of(path)`.
        metadata: What it says about itself.
    """

    path: Path
    contents: Sequence[bytes] = field(repr=False)
    metadata: Metadata = field(repr=False)

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()


def is_exported(path: PathLike) -> bool:
    """Whether a name is that of an exported file, and not of a cfg or an official model."""
    return Path(path).suffix.lower() in FORMATS


def paths_of(path: Path) -> list[Path]:
    """The files that make up a model."""
    return [path, path.with_suffix(".bin")] if path.suffix.lower() == NCNN else [path]


def is_our_ncnn_weights(path: Path) -> bool:
    with explained(path, "read it"), path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - len(NCNN_WEIGHTS_END), 0))
        return file.read() == NCNN_WEIGHTS_END


def pack_litert(path: Path, model: bytes, metadata: Metadata) -> ExportedFile:
    buffer = io.BytesIO(model)
    buffer.seek(0, os.SEEK_END)
    text = json.dumps(metadata | {"checksum": _checksum(model)})
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(ZIP_ENTRY), text)  # with no date, so that an export can be repeated
    return ExportedFile(path, [buffer.getvalue()], metadata)


def pack_ncnn(path: Path, layers: bytes, weights: bytes, metadata: Metadata) -> ExportedFile:
    weights += NCNN_WEIGHTS_END
    text = json.dumps(metadata | {"checksum": _checksum(*layers.split(), weights)})
    return ExportedFile(path, [layers + NCNN_COMMENT + text.encode() + b"\n", weights], metadata)


def read_exported(path: Path) -> ExportedFile:
    """Read a file that `export` wrote. Any other, and one that is damaged, is a `DarknetError`."""
    suffix = path.suffix.lower()
    if suffix == NCNN and not paths_of(path)[1].exists():
        raise DarknetError(f"{path}: its weights are missing. Put them beside it, as {paths_of(path)[1].name}.")
    contents = [read_bytes(each, FILE_BYTES) for each in paths_of(path)]
    unpack: Any = {ONNX: _unpack_onnx, LITERT: _unpack_litert, NCNN: _unpack_ncnn}[suffix]
    try:
        metadata, checksum = unpack(*contents)
        is_whole = metadata.pop("checksum", None) == checksum
    except Exception:  # each parser has several errors of its own, and all mean the same here
        raise DarknetError(
            f"{path}: this is not a whole {FORMATS[suffix]} file from `darknet-py export`, and only those say how to "
            "run them. Export it from its cfg and weights."
        ) from None
    if not is_whole:
        fault = (
            f"it or {paths_of(path)[1].name} is damaged, or they are not a pair" if suffix == NCNN else "it is damaged"
        )
        raise DarknetError(f"{path}: {fault}. Copy or export it again.")
    return ExportedFile(path, contents, metadata)


def _checksum(*parts: bytes | memoryview) -> str:
    hasher = xxhash.xxh3_64()
    for part in parts:
        hasher.update(part)
    return hasher.hexdigest()


def _unpack_onnx(content: bytes) -> tuple[Metadata, None]:
    import onnx

    metadata = {entry.key: entry.value for entry in onnx.load_from_string(content).metadata_props}
    if not {"form", "fit", "dialect"} <= metadata.keys():
        raise ValueError("another program's metadata")
    return metadata, None


def _unpack_litert(content: bytes) -> tuple[Metadata, str]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        metadata = json.loads(archive.read(ZIP_ENTRY))
        model_bytes = archive.getinfo(ZIP_ENTRY).header_offset
    if "checksum" not in metadata:
        raise ValueError("another program's metadata")
    return metadata, _checksum(memoryview(content)[:model_bytes])


def _unpack_ncnn(text: bytes, weights: bytes) -> tuple[Metadata, str]:
    layers, comment = text.split(NCNN_COMMENT, 1)
    return json.loads(comment), _checksum(*layers.split(), weights)  # word by word, since git may change line ends
