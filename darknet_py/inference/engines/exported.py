"""The engine of a file that `export` wrote: its format's own runtime, on the CPU."""

import ctypes
import json
import os
import threading
import weakref
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from darknet_py import official
from darknet_py._utils.files import PathLike
from darknet_py.dialect import DIALECTS, DialectName, Fit
from darknet_py.errors import DarknetError
from darknet_py.export.runtime import Arrays, CannotRun, Session, open_session, runtime_for
from darknet_py.formats.cfg import Overrides
from darknet_py.formats.exported import ONNX, ExportedFile, paths_of, read_exported
from darknet_py.formats.trees import Tree
from darknet_py.model_info import ModelInfo, Names, reported_names

MOST_SIDE = 1 << 14
SIZE_KEYS = {"net.width": "width", "net.height": "height"}
DECODED = ("boxes", "scores", "objectness", "probabilities")


@dataclass(frozen=True)
class ExportedSpec:
    """An exported file's path, and the user's choices. The fields are `Model`'s arguments."""

    path: Path
    weights: PathLike | None = None
    names: Names = None
    device: str | None = None
    precision: str | None = None
    calibration: object = None
    engine: str | None = None
    fit: Fit | None = None
    dialect: DialectName | None = None
    overrides: Overrides = field(default_factory=dict)
    threads: int | None = None

    def load(self) -> tuple[ModelInfo, "ExportedEngine", list[str]]:
        """Return the model's description, its engine, and the names of the classes that are reported."""
        file = read_exported(self.path)
        try:
            info, own_names = _describe(file)
            self._check_choices(file)
            info = self._resized(info, file)
            engine = ExportedEngine(file, info, self.threads)
            outputs = engine.outputs(np.zeros((1, info.height, info.width, info.channels), np.float32))
            engine.predictions(outputs)
        except (LookupError, TypeError, ValueError) as error:
            raise DarknetError(
                f"{self.path}: its graph or metadata was changed ({error!r}). Export it again."
            ) from None
        info = replace(info, has_objectness="objectness" in outputs or "head0" in outputs)
        if self.names is None:
            return info.with_fit(self.fit), engine, own_names
        names = official.find_file(self.names) if isinstance(self.names, str | os.PathLike) else self.names
        return info.with_fit(self.fit), engine, reported_names(names, info, self.path)

    def _check_choices(self, file: ExportedFile) -> None:
        runtime = runtime_for(file.suffix)
        own_bin = [path.resolve() for path in paths_of(self.path)[1:]]  # ncnn's users name both of its files
        if self.weights is not None and Path(self.weights).resolve() not in own_bin:
            raise DarknetError(f"{self.path}: an exported file brings its own weights. Leave out {self.weights}.")
        if self.calibration is not None:
            raise DarknetError(f"{self.path}: int8 is calibrated by `export --images`. Leave out --calibration.")
        if self.device not in (None, "cpu"):
            raise DarknetError(
                f"{self.path}: {runtime} runs it on the CPU. For {self.device}, give the cfg and weights."
            )
        if self.engine not in (None, runtime.lower()):
            raise DarknetError(f"{self.path}: {runtime} runs it, not {self.engine}. Leave out --engine.")
        for key, asked in (("precision", self.precision), ("dialect", self.dialect)):
            if asked not in (None, file.metadata[key]):
                raise DarknetError(
                    f"{self.path}: its {key} is {file.metadata[key]}, not {asked}. "
                    f"Leave out --{key}, or export it again."
                )

    def _resized(self, info: ModelInfo, file: ExportedFile) -> ModelInfo:
        sides = {}
        for key, value in self.overrides.items():
            if key not in SIZE_KEYS:
                raise DarknetError(f"{self.path}: an exported file has no cfg, so {key} cannot be set. Export it so.")
            if not str(value).strip().isdecimal() or not 0 < int(str(value)) <= MOST_SIDE:
                raise DarknetError(f"{self.path}: {key} is a whole number from 1 to {MOST_SIDE:,}, not {value}.")
            sides[SIZE_KEYS[key]] = int(str(value))
        resized = replace(info, width=sides.get("width", info.width), height=sides.get("height", info.height))
        if resized != info and not _takes_any_size(file):
            raise DarknetError(
                f"{self.path}: it takes only {info.width}x{info.height}. "
                "Export it at the other size, or to .onnx with --dynamic."
            )
        return resized


def _takes_any_size(file: ExportedFile) -> bool:
    if file.suffix != ONNX:
        return False
    from darknet_py.export.onnx_parts import takes_any_size

    return takes_any_size(file)


def _describe(file: ExportedFile) -> tuple[ModelInfo, list[str]]:
    """Return what the file says, and its class names. Keys that may be missing came after version 0.1.1."""
    words = file.metadata

    def fact(key: str, default: Any = None) -> Any:
        return json.loads(words[key]) if key in words else default

    names = list(json.loads(words["names"]))
    detects = words["task"] == "detect"
    dialect = DIALECTS[words["dialect"]]
    fit: Any = words["fit"]
    if fit not in get_args(Fit):
        raise ValueError(f"the fit {fit}")
    was_asked = words["fit_source"] == "asked" if "fit_source" in words else fit != dialect.predict_fit
    heads = fact("heads")
    parents = fact("parents")
    tree = None
    if parents:
        numbers = map(str, range(len(names), len(parents)))
        tree = Tree(tuple(fact("nodes", [*names, *numbers])), tuple(parents))
    info = ModelInfo(
        width=int(words["width"]),
        height=int(words["height"]),
        channels=int(words["channels"]),
        classes=heads[-1]["classes"] if heads else len(names),
        dialect=dialect.name,
        detects=detects,
        yolov1=any(head["section"] == "detection" for head in heads or ()),
        fit=fit,
        fit_source="asked" if was_asked else "export",
        fit_reason="as exported",
        nms_beta=fact("nms_beta"),
        tree=tree,
        tile=fact("tile", 0),
        thresh=fact("thresh"),
        nms=fact("nms"),
        tree_is_walked=bool(tree) and detects and file.suffix == ONNX and not heads,
    )
    if tree and detects and not info.tree_is_walked:  # the logits of all nodes are there
        info = replace(info, classes=len(tree))
    return info, names


class ExportedEngine:
    """Runs an exported file, one call at a time on all of its threads.

    Of a pipeline it runs only the network, so that any fit, threshold or tiling applies as it does to any model.
    """

    batch = 1
    concurrency = 2  # one thread decodes an image while the other computes
    fused_postprocess = False

    def __init__(self, file: ExportedFile, info: ModelInfo, threads: int | None) -> None:
        if file.suffix == ONNX:
            from darknet_py.export.onnx_parts import network_of

            heads = [f"head{number}" for number in range(len(json.loads(file.metadata.get("heads", "[]"))))]
            wanted = (heads or ["logits"]) if file.metadata["form"] == "raw" else DECODED
            file = network_of(file, (1, info.channels, info.height, info.width), wanted)
        self.name = f"{runtime_for(file.suffix)} {file.metadata['precision']}"
        self._file = file
        self._info = info
        self._threads = threads
        self._heads: Any = None
        self._start()

    def _start(self) -> None:
        """Make the parts that belong to one process."""
        self._lock = threading.Lock()
        self._session: Session | None = None
        _engines.add(self)

    def _abandon_session(self) -> None:
        """In a forked child, where the runtime's threads are gone. Even destroying it would wait for them."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))
        self._start()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_lock": None, "_session": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._start()

    def streaming(self) -> "ExportedEngine":
        return self

    def __call__(self, images: np.ndarray) -> list[np.ndarray]:
        results = [self.predictions(self.outputs(image[None])) for image in images]
        return results[0] if len(results) == 1 else [np.concatenate(parts) for parts in zip(*results)]

    def outputs(self, image: np.ndarray) -> Arrays:
        """Return the file's own outputs for (1, H, W, C) floats from 0 to 255."""
        x = (image / np.float32(255)).transpose(0, 3, 1, 2)
        try:
            with self._lock:
                self._session = self._session or open_session(self._file, self._threads)
                return self._session(x)
        except CannotRun as error:
            runtime, message = error.args
            size = f"{self._info.width}x{self._info.height}"
            reason = message.strip().rpartition("\n")[2]
            raise DarknetError(
                f"{self._file.path}: {runtime} cannot run it at {size}: {reason}\n"
                "Use a size that the network can take, or export it again."
            ) from None

    def predictions(self, outputs: Arrays) -> list[np.ndarray]:
        """Return `Network.predict` from the file's own outputs."""
        if "probabilities" in outputs:
            return [outputs["probabilities"].reshape(1, -1)]
        if "boxes" not in outputs:
            from darknet_py.inference.engines.exported_heads import Heads  # imports torch

            self._heads = self._heads or Heads(self._file, self._info, outputs)
            return self._heads(outputs)
        scores = outputs["scores"] if "scores" in outputs else outputs["logits"]
        objectness = outputs["objectness"] if "objectness" in outputs else scores.max(-1)
        return [outputs["boxes"], scores, objectness]


_engines: "weakref.WeakSet[ExportedEngine]" = weakref.WeakSet()


def _after_fork() -> None:
    for engine in list(_engines):
        engine._abandon_session()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
