"""Run an exported file in its format's runtime, on the CPU. The check and `Detector` both do so through `open_session`.

This needs no torch, and each runtime is imported only for a file of its own.
"""

import json
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import cv2
import numpy as np

from darknet_py._utils.environment import without_telemetry
from darknet_py.errors import DarknetError
from darknet_py.formats.exported import FORMATS, LITERT, NCNN, ExportedFile

Arrays = dict[str, np.ndarray]
Run = Callable[[np.ndarray], Arrays]
PACKAGES = {LITERT: ("ai_edge_litert", "ai-edge-litert"), NCNN: ("ncnn", "ncnn")}  # to import, and to install
LITERT_GREETING = b"INFO: Created TensorFlow Lite XNNPACK delegate"

_first_litert_model = threading.Lock()  # taken once, and never released


class CannotRun(Exception):
    """A runtime refused the model. The arguments are the runtime's name and its message."""


class Session(NamedTuple):
    """A loaded model, for one thread at a time.

    Attributes:
        runtime: Its name, for people.
        run: From the input to the outputs by name. Whatever the format, arrays are floats and have a batch, and images
            and feature maps are (N, C, H, W).
    """

    runtime: str
    run: Run

    def __call__(self, x: np.ndarray) -> Arrays:
        with _blaming(self.runtime):
            return self.run(x)


@contextmanager
def _blaming(runtime: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no other base class
        raise CannotRun(runtime, str(error)) from error


def runtime_for(suffix: str) -> str:
    """Return the name of a format's runtime. Raises a `DarknetError` if none is installed."""
    if suffix in PACKAGES:
        module, package = PACKAGES[suffix]
        try:
            import_module(module)
        except ImportError as error:
            raise DarknetError(f"{suffix} files need {FORMATS[suffix]}. Run: pip install {package} ({error})") from None
        return FORMATS[suffix]
    if find_spec("openvino"):
        return "OpenVINO"
    if find_spec("onnxruntime"):
        return "ONNX Runtime"
    raise DarknetError("An ONNX file is run by OpenVINO or ONNX Runtime. Run: pip install onnxruntime")


def open_session(file: ExportedFile, threads: int | None = None) -> Session:
    """Load a file. Floats are computed in float32. `threads` is by default one for each core."""
    runtime = runtime_for(file.suffix)
    load = {"OpenVINO": _in_openvino, "ONNX Runtime": _in_onnxruntime, "LiteRT": _in_litert, "ncnn": _in_ncnn}[runtime]
    with _blaming(runtime):
        return Session(runtime, load(file, threads))


def _in_openvino(file: ExportedFile, threads: int | None) -> Run:
    from darknet_py._utils import runtimes

    settings = runtimes.FLOAT32 | {"INFERENCE_NUM_THREADS": threads or 0}
    compiled = runtimes.compile_model(runtimes.core.read_model(file.contents[0]), settings)
    request = compiled.create_infer_request()

    def run(x: np.ndarray) -> Arrays:
        results = runtimes.infer(request, np.ascontiguousarray(x))
        return {name: values for output, values in zip(compiled.outputs, results) for name in output.names}

    return run


def _in_onnxruntime(file: ExportedFile, threads: int | None) -> Run:
    with without_telemetry():
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        session = onnxruntime.InferenceSession(file.contents[0], options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda x: dict(zip(names, session.run(None, {session.get_inputs()[0].name: np.ascontiguousarray(x)})))


def _image_by_image(run_one: Run) -> Run:
    """A phone's graph takes one image."""

    def run(images: np.ndarray) -> Arrays:
        results: Sequence[Arrays] = [run_one(images[index : index + 1]) for index in range(len(images))]
        if len(results) == 1:
            return results[0]
        return {name: np.concatenate([each[name] for each in results]) for name in results[0]}

    return run


@contextmanager
def _without_litert_greeting() -> Iterator[None]:
    """Hold back the line that LiteRT prints for its first model, and has no setting for. All else is passed on."""
    if not _first_litert_model.acquire(blocking=False) or sys.__stderr__ is None:
        yield
        return
    with tempfile.TemporaryFile() as caught, os.fdopen(os.dup(2), "wb") as stderr:
        os.dup2(caught.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
            caught.seek(0)
            stderr.writelines(line for line in caught if not line.startswith(LITERT_GREETING))


def _in_litert(file: ExportedFile, threads: int | None) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=file.contents[0], num_threads=threads or cv2.getNumberOfCPUs())
    with _without_litert_greeting():
        interpreter.allocate_tensors()
    (image,) = interpreter.get_input_details()
    outputs = interpreter.get_output_details()

    def run(x: np.ndarray) -> Arrays:
        x = x.transpose(0, 2, 3, 1)
        step, zero = image["quantization"]
        if step:
            x = np.rint(x / step + zero).astype(np.int8)
        interpreter.set_tensor(image["index"], x)
        interpreter.invoke()
        return {output["name"]: read(output) for output in outputs}

    def read(output: dict[str, Any]) -> np.ndarray:
        values = interpreter.get_tensor(output["index"])
        step, zero = output["quantization"]
        if step:
            values = (values.astype(np.float32) - zero) * step
        return values.transpose(0, 3, 1, 2) if values.ndim == 4 else values

    return _image_by_image(run)


def _in_ncnn(file: ExportedFile, threads: int | None) -> Run:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = threads or cv2.getNumberOfCPUs()
    for shortcut in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage"):
        setattr(net.opt, f"use_{shortcut}", False)  # left alone, ncnn computes in 16 bits wherever it can
    layers, weights = file.contents
    if net.load_param_mem(layers.decode()):
        raise RuntimeError("it cannot read the layers")
    net.load_model_mem(weights)
    (input_name,) = net.input_names()
    names = json.loads(file.metadata["outputs"])

    def run(x: np.ndarray) -> Arrays:
        pixels = np.ascontiguousarray(x[0])  # named, since the Mat does not keep it alive
        results = {}
        with net.create_extractor() as extractor:
            extractor.input(input_name, ncnn.Mat(pixels).clone())
            for name in names:
                status, values = extractor.extract(name)
                if status:
                    raise RuntimeError(f"it cannot compute {name}")
                results[name] = np.array(values)[None]
        return results

    return _image_by_image(run)
