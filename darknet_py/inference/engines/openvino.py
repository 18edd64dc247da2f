"""The CPU's engine: a network converted once and cached, then run by OpenVINO with no need of torch.

OpenVINO is imported only when an engine is loaded, so this module can be imported where it is not installed.
"""

import gc
import os
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from darknet_py._utils.allocator import return_freed_memory
from darknet_py._utils.hashing import digest
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.paths import find
from darknet_py.formats.trees import Tree
from darknet_py.inference.engines import cache
from darknet_py.inference.engines.base import EngineSpec
from darknet_py.inference.engines.calibration import Calibration, calibration_images
from darknet_py.model_info import ModelInfo
from darknet_py.notices import Notice, notice, redirect_notices, send

if TYPE_CHECKING:
    from darknet_py.network import Network

MODEL = "model.xml"
ARITHMETIC = {"fp32": "f32", "bf16": "bf16", "fp16": "f16", "int8": "f32"}  # int8 lies in the graph itself
MOST_WORKERS = 16


@dataclass
class _Compiled:
    """A compiled model, which is good only in the process that compiled it."""

    model: Any
    process: int = field(default_factory=os.getpid)
    idle_requests: list[Any] = field(default_factory=list)


class OpenVinoEngine:
    """Runs an `openvino.Model` on the CPU, one image to a call.

    Args:
        model: It takes (1, H, W, C) floats from 0 to 255.
        precision: One of `ARITHMETIC`. The processor must have it.
        threads: The most threads to compute on. None is one for each core.
        hint: "LATENCY" shares each image among the cores. "THROUGHPUT" gives each core an image of its own.
    """

    name = "OpenVINO"
    batch = 1
    fused_postprocess = False

    def __init__(self, model: Any, precision: str, threads: int | None = None, hint: str = "LATENCY") -> None:
        self.concurrency = min(cv2.getNumberOfCPUs(), threads or MOST_WORKERS, MOST_WORKERS)
        self._model = model
        self._precision = precision
        self._threads = threads
        self._hint = hint
        self._compiled = self._compile()
        self._streaming: OpenVinoEngine | None = None

    def _compile(self) -> _Compiled:
        from darknet_py._utils import runtimes

        arithmetic = ARITHMETIC[self._precision]
        settings = {"INFERENCE_PRECISION_HINT": arithmetic, "PERFORMANCE_HINT": self._hint, "ENABLE_CPU_PINNING": False}
        if self._threads:
            settings["INFERENCE_NUM_THREADS"] = self._threads
        if runtimes.is_inherited():
            settings["NUM_STREAMS"] = 0  # compute on the calling thread alone
        compiled = runtimes.core.compile_model(self._model, "CPU", settings)
        # It is only a hint: OpenVINO takes another type, without a word, where the processor lacks that one.
        if compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name() != arithmetic:
            raise DarknetError(f"This processor cannot compute in {self._precision}. Use --precision fp32 or int8.")
        return _Compiled(compiled)

    def __call__(self, images: np.ndarray) -> list[np.ndarray]:
        if self._compiled.process != os.getpid():  # forked
            self._compiled = self._compile()
        compiled = self._compiled
        try:
            request = compiled.idle_requests.pop()
        except IndexError:
            request = compiled.model.create_infer_request()
        outputs = list(request.infer([images], share_inputs=True).to_tuple())
        compiled.idle_requests.append(request)
        return outputs

    def streaming(self) -> "OpenVinoEngine":
        """With an image to each core, no core waits for another at each layer, or while that one reads a file."""
        from darknet_py._utils import runtimes

        if self.concurrency == 1 or runtimes.is_inherited():
            return self
        if not self._streaming:
            self._streaming = OpenVinoEngine(self._model, self._precision, self._threads, "THROUGHPUT")
        return self._streaming

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the graph and its weights themselves, since the files that they came from may change or go."""
        from darknet_py._utils.runtimes import openvino

        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.xml")
            openvino.save_model(self._model, path, compress_to_fp16=False)
            graph = path.read_bytes()
            weights = path.with_suffix(".bin").read_bytes()
        return _unpickle, (graph, weights, self._precision, self._threads, self._hint)


def _unpickle(graph: bytes, weights: bytes, precision: str, threads: int | None, hint: str) -> OpenVinoEngine:
    from darknet_py._utils.runtimes import core

    return OpenVinoEngine(core.read_model(graph, weights), precision, threads, hint)


def load(spec: EngineSpec) -> tuple[ModelInfo, OpenVinoEngine] | None:
    """Take an engine from the cache, or else build it. None if it cannot be built, and so PyTorch must run it."""
    calibration = calibration_images(spec)
    with ThreadPoolExecutor(1) as pool:  # hashing and importing take about as long, and only one holds the GIL
        lookup = pool.submit(_look_up, spec, calibration)
        from darknet_py._utils.runtimes import core

        key, metadata = lookup.result()

    if metadata:
        with suppress(RuntimeError):  # another process has just evicted it
            engine = OpenVinoEngine(core.read_model(cache.folder() / key / MODEL), spec.precision, spec.threads)
            for message, kind, place in metadata["notices"]:
                notice(message, kind, Place(Path(place[0]), place[1]) if place else None)
            return _info_from_json(metadata["info"]), engine
    return _build(spec, calibration, key)


def _build(spec: EngineSpec, calibration: Calibration, key: str | None) -> tuple[ModelInfo, OpenVinoEngine] | None:
    """Convert the network, and keep the result in the cache under `key`, if there is one."""
    from darknet_py._utils.runtimes import core
    from darknet_py.inference.engines.compile import Unbuildable, build

    notices: list[Notice] = []
    try:
        with redirect_notices(notices.append):
            network, info = spec.load()
    finally:
        for value in notices:
            send(value)
    metadata = {
        "info": asdict(info),
        "notices": [(value.message, value.kind, value.place) for value in notices],
        "files": list(_named_files(network)),
        "sections": _sections_of(network),
    }
    # No hash can cover all that a user's own code depends on, so what it builds is never kept.
    cacheable = not _user_sections().intersection(metadata["sections"])

    with cache.draft() as draft:
        try:
            build(network, info, spec, calibration, draft / MODEL)
        except Unbuildable as error:
            message = f"PyTorch runs it, more slowly, since no faster engine could be built: {error}"
            notice(message, "slow-engine", Place(spec.model.cfg))
            return None
        del network
        gc.collect()  # layers and their context refer to each other, and the engine is about to map as much again
        return_freed_memory()

        files_unchanged = _key(spec, calibration) == key
        entry = cache.publish(draft, key, metadata) if key and cacheable and files_unchanged else None
        try:
            # A draft is about to be deleted, which Windows refuses while a file of it is mapped.
            model = core.read_model((entry or draft) / MODEL, config={"ENABLE_MMAP": entry is not None})
        except RuntimeError:
            if not entry:
                raise
            return _build(spec, calibration, key=None)  # another process has evicted it already
    return info, OpenVinoEngine(model, spec.precision, spec.threads)


def _key(spec: EngineSpec, calibration: Calibration) -> str:
    model = spec.model
    options = model.dialect, list(model.overrides.items()), model.official_fit, spec.precision
    calibrated_on = (calibration.digests, spec.fit) if calibration.digests else None
    return cache.key_of(model.cfg, digest(model.cfg), digest(model.weights), options, calibrated_on)


def _look_up(spec: EngineSpec, calibration: Calibration) -> tuple[str, dict[str, Any] | None]:
    """The cache's key, and the metadata of its entry if there is one that still holds."""
    key = _key(spec, calibration)
    metadata = cache.read(key)
    if not metadata or _user_sections().intersection(metadata["sections"]):
        return key, None
    with suppress(DarknetError):  # a file has gone, which building will report
        if all(digest(find(name, Place(cfg, line))) == expected for name, cfg, line, expected in metadata["files"]):
            return key, metadata
    cache.discard(key)
    return key, None


def _named_files(network: "Network") -> Iterator[tuple[str, Path | str, int | None, str]]:
    """Each tree or map that the cfg names: its name as written, the cfg and line, and a digest of its contents."""
    for layer in network.context.layers:
        for key, entry in layer.section.entries.items():
            if isinstance(getattr(layer.options, key, None), Path):
                yield entry.value, entry.place.file, entry.place.line, digest(find(entry.value, entry.place))


def _sections_of(network: "Network") -> list[str]:
    """The names under which the network's layer classes are registered."""
    from darknet_py.layers import KINDS

    used = {type(layer) for layer in network.context.layers}
    return [section for section, kind in KINDS.items() if kind in used]


def _user_sections() -> set[str]:
    """The sections whose registered class is not this package's."""
    layers = sys.modules.get("darknet_py.layers")  # it imports torch, and nobody can register a class without it
    registry = dict(getattr(layers, "KINDS", {}))
    return {section for section, kind in registry.items() if not kind.__module__.startswith("darknet_py.")}


def _info_from_json(values: dict[str, Any]) -> ModelInfo:
    info = ModelInfo(**values)
    if not values["tree"]:
        return info
    return replace(info, tree=Tree(tuple(values["tree"]["names"]), tuple(values["tree"]["parents"])))
