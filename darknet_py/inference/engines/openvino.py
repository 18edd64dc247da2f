"""Running a graph with OpenVINO, which needs no torch.

OpenVINO is imported only when an engine is loaded, so this module can be imported where it is not installed.
"""

import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from darknet_py.errors import DarknetError

MODEL = "model.xml"
ARITHMETIC = {"fp32": "f32", "bf16": "bf16", "fp16": "f16", "int8": "f32"}  # int8 lies in the graph itself
MOST_WORKERS = 16


def cores(threads: int | None) -> int:
    """How many threads it pays to compute on, within a limit that the user may have set."""
    return min(cv2.getNumberOfCPUs(), threads or MOST_WORKERS, MOST_WORKERS)


@dataclass
class _Compiled:
    """A compiled model, which is good only in the process that compiled it."""

    model: Any
    process: int = field(default_factory=os.getpid)
    idle_requests: list[Any] = field(default_factory=list)


class OpenVinoEngine:
    """Runs an `openvino.Model` on the CPU, one image to a call.

    Args:
        model: As an `Engine`, it takes (1, H, W, C) floats from 0 to 255.
        precision: One of `ARITHMETIC`. The processor must have it.
        threads: The most threads to compute on. None is one for each core.
        hint: "LATENCY" shares each image among the cores. "THROUGHPUT" gives each core an image of its own.
    """

    name = "OpenVINO"
    batch = 1
    fused_postprocess = False

    def __init__(self, model: Any, precision: str, threads: int | None = None, hint: str = "LATENCY") -> None:
        self.concurrency = cores(threads)
        self.model = model
        self._precision = precision
        self._threads = threads
        self._hint = hint
        self._compiled = self._compile()
        self._streaming: OpenVinoEngine | None = None

    def _compile(self) -> _Compiled:
        from darknet_py._utils import runtimes

        arithmetic = ARITHMETIC[self._precision]
        settings: dict[str, Any] = {"INFERENCE_PRECISION_HINT": arithmetic, "PERFORMANCE_HINT": self._hint}
        if self._threads:
            settings["INFERENCE_NUM_THREADS"] = self._threads
        compiled = runtimes.compile_model(self.model, settings)
        # It is only a hint: OpenVINO takes another type, without a word, where the processor lacks that one.
        if compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name() != arithmetic:
            raise DarknetError(f"This processor cannot compute in {self._precision}. Use --precision fp32 or int8.")
        return _Compiled(compiled)

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        from darknet_py._utils import runtimes

        if self._compiled.process != os.getpid():  # forked
            self._compiled = self._compile()
        compiled = self._compiled
        try:
            request = compiled.idle_requests.pop()
        except IndexError:
            request = compiled.model.create_infer_request()
        outputs = runtimes.infer(request, *inputs)
        compiled.idle_requests.append(request)
        return outputs

    def streaming(self) -> "OpenVinoEngine":
        """With an image to each core, no core waits for another at each layer, or while that one reads a file."""
        from darknet_py._utils import runtimes

        if self.concurrency == 1 or runtimes.is_inherited():
            return self
        if not self._streaming:
            self._streaming = OpenVinoEngine(self.model, self._precision, self._threads, "THROUGHPUT")
        return self._streaming

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the graph and its weights themselves, since the files that they came from may change or go."""
        from darknet_py._utils.runtimes import openvino

        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.xml")
            openvino.save_model(self.model, path, compress_to_fp16=False)
            graph = path.read_bytes()
            weights = path.with_suffix(".bin").read_bytes()
        return _unpickle, (graph, weights, self._precision, self._threads, self._hint)


def _unpickle(graph: bytes, weights: bytes, precision: str, threads: int | None, hint: str) -> OpenVinoEngine:
    from darknet_py._utils.runtimes import core

    return OpenVinoEngine(core.read_model(graph, weights), precision, threads, hint)
