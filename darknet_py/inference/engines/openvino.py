"""The CPU's engine: a network traced once and cached, then run by OpenVINO with no need of torch."""

import gc
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from darknet_py._utils.allocator import return_freed_memory
from darknet_py._utils.hashing import digest
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.paths import find
from darknet_py.formats.trees import Tree
from darknet_py.inference.engines import cache
from darknet_py.inference.engines.base import EngineSpec
from darknet_py.inference.engines.calibration import calibration_images
from darknet_py.model_info import ModelInfo
from darknet_py.notices import log, notice

MODEL = "model.onnx"


class OpenVinoEngine:
    name = "OpenVINO"
    batch = 1
    concurrency = min(cv2.getNumberOfCPUs(), 16)
    fused_postprocess = False

    def __init__(self, model: Any, precision: str, hint: str = "LATENCY") -> None:
        from darknet_py._utils.runtimes import core

        # Left alone, OpenVINO would compute in bfloat16 wherever it can.
        arithmetic = {"bf16": "bf16", "fp16": "f16"}.get(precision, "f32")
        settings = {"INFERENCE_PRECISION_HINT": arithmetic, "PERFORMANCE_HINT": hint, "ENABLE_CPU_PINNING": False}
        self._compiled = core.compile_model(model, "CPU", settings)
        self._model, self._precision = model, precision
        self._streaming: OpenVinoEngine | None = None
        self._idle: list[Any] = []

    def __call__(self, images: np.ndarray) -> list[np.ndarray]:
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._compiled.create_infer_request()
        outputs = list(request.infer([images], share_inputs=True).to_tuple())
        self._idle.append(request)
        return outputs

    def streaming(self) -> "OpenVinoEngine":
        """With an image to each core, no core waits for another at each layer, or while that one reads a file."""
        self._streaming = self._streaming or OpenVinoEngine(self._model, self._precision, "THROUGHPUT")
        return self._streaming


def load(request: EngineSpec) -> tuple[ModelInfo, OpenVinoEngine] | None:
    """From the cache if it is there. None if the network cannot be traced, and so is PyTorch's to run."""
    images = calibration_images(request)
    with ThreadPoolExecutor(1) as pool:  # hashing and importing take about as long, and only one holds the GIL
        looking = pool.submit(_look_up, request, images.digests)
        from darknet_py._utils.runtimes import core

        key, notes = looking.result()
    if notes:
        try:
            engine = OpenVinoEngine(core.read_model(cache.folder() / key / MODEL), request.precision)
        except RuntimeError:  # another process has just evicted it
            pass
        else:
            for message in notes["notices"]:
                notice(message)
            return _card(notes["info"]), engine

    from darknet_py.inference.engines.compile import Unbuildable, build

    with cache.draft() as draft:
        with _overheard() as notices:
            network, info = request.load()
        files = [
            [entry.value, *entry.place, digest(find(entry.value, entry.place))] for entry in _file_entries(network)
        ]
        try:
            build(network, info, request, images, draft / MODEL)
        except Unbuildable as error:
            notice(f"{request.cfg}: PyTorch runs it, more slowly, since no faster engine could be built: {error}")
            return None
        del network
        gc.collect()  # layers and their context refer to each other, and the engine is about to map as much again
        return_freed_memory()
        engine = OpenVinoEngine(core.read_model(draft / MODEL), request.precision)
        if _key(request, images.digests) == key:  # or a file changed while it was being read
            cache.publish(draft, key, {"info": asdict(info), "notices": notices, "files": files})
    return info, engine


def _key(request: EngineSpec, calibration: list[str]) -> str:
    contents = digest(request.cfg), digest(request.weights), calibration, request.fit if calibration else None
    return cache.key_of(request.cfg, request.dialect, list(request.overrides.items()), request.precision, contents)


def _look_up(request: EngineSpec, calibration: list[str]) -> tuple[str, dict[str, Any] | None]:
    """The key, and the entry's notes if the trees and maps that the cfg names are still the same too."""
    key = _key(request, calibration)
    notes = cache.read(key)
    try:
        if not notes or all(digest(find(name, Place(file, line))) == was for name, file, line, was in notes["files"]):
            return key, notes
    except DarknetError:
        pass  # building says so
    cache.discard(key)
    return key, None


def _file_entries(network: Any) -> Iterator[Any]:
    for layer in network.layers:
        yield from (
            entry for key, entry in layer.section.entries.items() if isinstance(getattr(layer.options, key, None), Path)
        )


def _card(values: dict[str, Any]) -> ModelInfo:
    tree = values["tree"] and Tree(tuple(values["tree"]["names"]), tuple(values["tree"]["parents"]))
    return replace(ModelInfo(**values), tree=tree)


@contextmanager
def _overheard() -> Iterator[list[str]]:
    """This thread's notices, so that a cached load can repeat them."""
    messages, thread = [], threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            messages.append(record.getMessage())
        return True

    log.addFilter(note)
    try:
        yield messages
    finally:
        log.removeFilter(note)
