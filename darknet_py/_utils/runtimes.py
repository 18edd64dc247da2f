"""OpenVINO, imported without its telemetry. Take it from here: `from darknet_py._utils.runtimes import core`."""

import os
import sys
from importlib import import_module
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

CONVERTER = "openvino.tools.ovc"
FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32"}  # left alone, OpenVINO computes in bfloat16 wherever it can


def _import_without_converter() -> Any:
    """The converter reports every import and takes most of the time. OpenVINO reads ONNX without it."""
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


openvino = _import_without_converter()

# One for the life of the process. Each core's CPU plugin swaps the signal stack, and puts the earlier one back when it
# goes, even if that has been freed: the next signal, such as Ctrl-C, is then a crash.
core = openvino.Core()
