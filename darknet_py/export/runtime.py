"""Run an ONNX model in float32: in OpenVINO, or in ONNX Runtime on the systems that have no OpenVINO."""

from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np
import onnx

from darknet_py._utils.environment import without_telemetry
from darknet_py.errors import DarknetError


class CannotRun(Exception):
    """A runtime refused the model. The arguments are the runtime's name and its message."""


def run_onnx(model: onnx.ModelProto, inputs: Sequence[np.ndarray]) -> list[Sequence[np.ndarray]]:
    """Return the model's outputs, in its order, for each value of its one input."""
    if find_spec("openvino"):
        name = "OpenVINO"
        run = _in_openvino
    elif find_spec("onnxruntime"):
        name = "ONNX Runtime"
        run = _in_onnxruntime
    else:
        raise DarknetError("An export is checked in OpenVINO or ONNX Runtime. Run: pip install onnxruntime")
    try:
        return run(model, inputs)
    except Exception as error:  # ONNX Runtime's errors have no other base class
        raise CannotRun(name, str(error)) from error


def _in_openvino(model: onnx.ModelProto, inputs: Sequence[np.ndarray]) -> list[Sequence[np.ndarray]]:
    from darknet_py._utils.runtimes import FLOAT32, core

    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", FLOAT32)
    return [compiled(x).to_tuple() for x in inputs]


def _in_onnxruntime(model: onnx.ModelProto, inputs: Sequence[np.ndarray]) -> list[Sequence[np.ndarray]]:
    with without_telemetry():
        import onnxruntime

        session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        return [session.run(None, {model.graph.input[0].name: x}) for x in inputs]
