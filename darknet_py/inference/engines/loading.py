"""Loading a CPU's engine: a network is compiled once and cached, and then runs with no need of torch."""

import gc
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from darknet_py._utils.allocator import return_freed_memory
from darknet_py._utils.hashing import digest
from darknet_py.errors import DarknetError, Place
from darknet_py.formats.paths import find
from darknet_py.formats.trees import Tree
from darknet_py.inference.engines import cache
from darknet_py.inference.engines.base import Engine, EngineSpec
from darknet_py.inference.engines.calibration import Calibration, calibration_images
from darknet_py.inference.engines.native.engine import NativeEngine
from darknet_py.inference.engines.native.machine import Machine, usable_machines
from darknet_py.inference.engines.native.program import Program
from darknet_py.inference.engines.openvino import MODEL, OpenVinoEngine, cores
from darknet_py.model_info import ModelInfo
from darknet_py.notices import Notice, notice, redirect_notices, send

if TYPE_CHECKING:
    from darknet_py.network import Network

DISAGREEMENT = "OpenVINO runs it, more slowly, since the native kernels and PyTorch disagree on a test image."


def load(spec: EngineSpec, native: bool) -> tuple[ModelInfo, Engine] | None:
    """Take an engine from the cache, or else build it. None if it cannot be built, and so PyTorch must run it.

    Args:
        spec: What to load.
        native: Use the native kernels where they apply. Otherwise OpenVINO runs every layer.
    """
    calibration = calibration_images(spec)
    machine = next(iter(usable_machines()), None) if native and spec.precision == "fp32" else None
    with ThreadPoolExecutor(1) as pool:  # hashing and importing take about as long, and only one holds the GIL
        lookup = pool.submit(_look_up, spec, calibration, machine)
        import_module("darknet_py._utils.runtimes")
        key, metadata = lookup.result()

    if metadata:
        with suppress(RuntimeError, OSError):  # another process has just evicted it
            engine = _open(cache.folder() / key, metadata, spec)
            for message, kind, place in metadata["notices"]:
                notice(message, kind, Place(Path(place[0]), place[1]) if place else None)
            return _info_from_json(metadata["info"]), engine
    return _build(spec, calibration, machine, key)


def _open(folder: Path, metadata: dict[str, Any], spec: EngineSpec, mapped: bool = True) -> Engine:
    from darknet_py._utils.runtimes import core

    model = core.read_model(folder / MODEL, config={"ENABLE_MMAP": mapped}) if metadata["graph"] else None
    if metadata["native"]:
        return NativeEngine(Program.load(folder, cores(spec.threads), mapped), model, spec.threads)
    return OpenVinoEngine(model, spec.precision, spec.threads)


def _build(
    spec: EngineSpec, calibration: Calibration, machine: Machine | None, key: str | None
) -> tuple[ModelInfo, Engine] | None:
    """Compile the network, and keep the result in the cache under `key`, if there is one."""
    from darknet_py.inference.engines.compile import Unbuildable, build

    notices: list[Notice] = []
    try:
        with redirect_notices(notices.append):
            network, info = spec.load()
    finally:
        for value in notices:
            send(value)
    metadata: dict[str, Any] = {
        "info": asdict(info),
        "notices": [(value.message, value.kind, value.place) for value in notices],
        "files": list(_named_files(network)),
        "sections": _sections_of(network),
    }
    # No hash can cover all that a user's own code depends on, so what it builds is never kept.
    cacheable = not _user_sections().intersection(metadata["sections"])

    with cache.draft() as draft:
        try:
            sample = build(network, info, spec, calibration, machine, draft)
        except Unbuildable as error:
            message = f"PyTorch runs it, more slowly, since no faster engine could be built: {error}"
            notice(message, "slow-engine", Place(spec.model.cfg))
            return None
        del network
        gc.collect()  # layers and their context refer to each other, and the engine is about to map as much again
        return_freed_memory()
        if sample and not sample.is_matched_by(Program.load(draft, threads=1)):
            notice(DISAGREEMENT, "slow-engine", Place(spec.model.cfg))
            with redirect_notices(lambda _: None):  # those about the cfg have been given
                return load(spec, native=False)
        metadata["native"] = sample is not None
        metadata["graph"] = (draft / MODEL).exists()

        files_unchanged = _key(spec, calibration, machine) == key
        entry = cache.publish(draft, key, metadata) if key and cacheable and files_unchanged else None
        try:
            # A draft is about to be deleted, which Windows refuses while a file of it is mapped.
            return info, _open(entry or draft, metadata, spec, mapped=entry is not None)
        except (RuntimeError, OSError):
            if not entry:
                raise
    return _build(spec, calibration, machine, key=None)  # another process has evicted it already


def _key(spec: EngineSpec, calibration: Calibration, machine: Machine | None) -> str:
    model = spec.model
    options = model.dialect, list(model.overrides.items()), model.official_fit, spec.precision, machine, sys.platform
    calibrated_on = (calibration.digests, spec.fit) if calibration.digests else None
    return cache.key_of(model.cfg, digest(model.cfg), digest(model.weights), options, calibrated_on)


def _look_up(spec: EngineSpec, calibration: Calibration, machine: Machine | None) -> tuple[str, dict[str, Any] | None]:
    """The cache's key, and the metadata of its entry if there is one that still holds."""
    key = _key(spec, calibration, machine)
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
