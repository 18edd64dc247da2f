"""OpenVINO, imported without its telemetry. Take it from here: `from darknet_py._utils.runtimes import core`."""

import ctypes
import os
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py._utils.environment import without_telemetry

CONVERTER = "openvino.tools.ovc"
FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32"}  # left alone, OpenVINO computes in bfloat16 wherever it can
SETTLING_SECONDS = 1  # the longest that a fork waits, counted from the last call


def _import_without_converter() -> Any:
    """Only the converter sends telemetry, and it takes most of the import's time. OpenVINO reads ONNX without it."""
    if "openvino" in sys.modules:
        return import_module("openvino")
    sys.modules[CONVERTER] = None  # type: ignore[assignment]  # an ImportError, which OpenVINO allows for
    try:
        module: Any = import_module("openvino")
    finally:
        del sys.modules[CONVERTER]
    # The caller's own program may still want it.
    module.convert_model = lambda *args, **options: import_module(CONVERTER).convert_model(*args, **options)
    return module


with without_telemetry():
    openvino = _import_without_converter()

# One for the life of the process. Each core's CPU plugin swaps the signal stack, and puts the earlier one back when it
# goes, even if that has been freed: the next signal, such as Ctrl-C, is then a crash.
core = openvino.Core()
_importing_process = os.getpid()
_last_call = 0.0  # on the monotonic clock


def compile_model(model: Any, settings: dict[str, Any]) -> Any:
    """Compile an `openvino.Model` for the CPU, in this process or a forked child."""
    global _last_call
    settings = settings | {"ENABLE_CPU_PINNING": False}
    if is_inherited():
        settings["NUM_STREAMS"] = 0  # compute on the calling thread alone
    compiled = core.compile_model(model, "CPU", settings)
    _last_call = time.monotonic()
    return compiled


def infer(request: Any, *inputs: np.ndarray) -> list[np.ndarray]:
    """Run an `InferRequest`, and return copies of its outputs."""
    global _last_call
    outputs = list(request.infer(list(inputs), share_inputs=True).to_tuple())
    _last_call = time.monotonic()
    return outputs


def is_inherited() -> bool:
    """Whether this process was forked from the one that loaded OpenVINO.

    OpenVINO keeps its worker threads for the life of a process, and hands idle ones to each newly compiled model. A
    forked child has its records of them, but not the threads, so work that is given to them is never done.
    """
    return os.getpid() != _importing_process


def _never_destroy_core() -> None:
    """A forked child would otherwise crash as it exits, in stopping threads that it does not have."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(core))


def _let_workers_settle() -> None:
    """OpenVINO's threads take locks as they wind down after a call. A child forked just then would wait for ever."""
    deadline = _last_call + SETTLING_SECONDS
    while time.monotonic() < deadline and _another_thread_runs():
        time.sleep(0.001)


def _another_thread_runs() -> bool:
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # it has just ended
            state = (task / "stat").read_bytes().rpartition(b")")[2].split()[0]
            if state == b"R" and int(task.name) != threading.get_native_id():
                return True
    return False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_let_workers_settle, after_in_child=_never_destroy_core)
