"""Convert a recorded function to OpenVINO's IR, with OpenVINO's own PyTorch front end."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from darknet_py._utils.runtimes import openvino
from darknet_py.inference.engines.recording import Function, record

aten = torch.ops.aten
ops = openvino.opset13


def _matmul(node: Any) -> Any:
    """Decomposed, a product would first copy its smaller operand to the shape of the larger."""
    return ops.matmul(node.get_input(0), node.get_input(1), False, False)


def _max_pool(node: Any) -> Any:
    """The front end's version also finds each maximum's index, which is slower and rules out int8."""
    size, strides, padding, dilation, ceil_mode = _constants(node)
    if np.any(np.not_equal(dilation, 1)):
        raise NotImplementedError("a max pool has a dilation")
    size, strides, padding = (np.broadcast_to(values, 2).tolist() for values in (size, strides or size, padding))
    rounding = "ceil" if ceil_mode else "floor"
    return openvino.opset1.max_pool(node.get_input(0), strides, padding, padding, size, rounding)


def _repeat_edges(node: Any) -> Any:
    ((left, right, top, bottom),) = _constants(node)
    return ops.pad(node.get_input(0), [0, 0, top, left], [0, 0, bottom, right], "edge")


def _fake_quantize(node: Any) -> Any:
    step, zero, lowest, highest = _constants(node)
    low = np.float32((lowest - zero) * step)
    high = np.float32((highest - zero) * step)
    return ops.fake_quantize(node.get_input(0), low, high, low, high, highest - lowest + 1)


def _constants(node: Any) -> list[Any]:
    """An operator's arguments after the first, which is its input."""
    return [node.get_values_from_const_input(index) for index in range(1, node.get_input_size())]


# Operators that some releases of the front end lack, or convert to something slow.
CONVERSIONS: dict[Any, Callable[[Any], Any]] = {
    aten.matmul.default: _matmul,
    aten.max_pool2d.default: _max_pool,
    aten.replication_pad2d.default: _repeat_edges,
    aten.fake_quantize_per_tensor_affine.default: _fake_quantize,
}


def save_ir(function: Function, examples: Sequence[Tensor], path: Path) -> None:
    """Write `function`, for inputs like `examples`, to `path` (.xml), with its weights beside it (.bin)."""
    # Not at the top: `runtimes` must be the first to import OpenVINO. And not `convert_model`, which sends telemetry.
    from openvino.frontend import ConversionExtension, FrontEndManager
    from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder

    front_end = FrontEndManager().load_by_framework("pytorch")
    for operator, convert in CONVERSIONS.items():
        front_end.add_extension(ConversionExtension(str(operator), lambda node, f=convert: f(node).outputs()))
    graph = record(function, examples, whole=CONVERSIONS)
    shapes = [example.shape for example in examples]
    decoder = TorchFXPythonDecoder(graph, input_shapes=shapes, input_types=[example.dtype for example in examples])
    model = front_end.convert(front_end.load(decoder))
    openvino.save_model(model, path, compress_to_fp16=False)
