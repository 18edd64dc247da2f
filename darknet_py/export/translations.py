"""How ONNX writes our own operators: those of `export.operators`, and the resampling of `ops.resize`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from onnxscript import ir
from onnxscript import opset18 as op

from darknet_py.export import operators  # noqa: F401 - importing registers them
from darknet_py.ops.resize import MARGIN

Translations = Mapping[Any, Callable[..., Any]]  # for torch operators, the onnxscript functions that write them
Value = Any  # a tensor in the graph


def _constant(values: Any, dtype: type) -> Value:
    return op.Constant(value=ir.tensor(np.asarray(values, dtype)))  # type: ignore[arg-type]


def _integers(*values: int) -> Value:
    return _constant(values, np.int64)


def _round_to_bytes(x: Value, step: float, zero: int) -> Value:
    grid = (_constant(step, np.float32), _constant(zero, np.uint8))
    return op.DequantizeLinear(op.QuantizeLinear(x, *grid), *grid)


def _dequantise(integers: Value, steps: Value) -> Value:
    return op.DequantizeLinear(integers, steps, _constant(np.zeros(steps.shape[0]), np.int8), axis=0)


def _resample(x: Value, window: Value, size: Value, margins: Value, corner: Value, frame: Sequence[int]) -> Value:
    """Our vectors give the horizontal first, and ONNX's the vertical, so `Gather` reorders them."""
    channels = x.shape[1]
    width, height = frame
    x = _crop(x, op.Gather(window, _integers(1, 0)), op.Gather(window, _integers(3, 2)))
    sizes = op.Concat(op.Shape(x, end=2), op.Gather(size, _integers(1, 0)), axis=0)
    x = op.Resize(x, None, None, sizes, mode="linear", coordinate_transformation_mode="align_corners")
    before = op.Gather(margins, _integers(2, 0))
    after = op.Gather(margins, _integers(3, 1))
    x = op.Pad(x, op.Concat(_integers(0, 0), before, _integers(0, 0), after, axis=0), _constant(MARGIN, np.float32))
    x = _crop(x, op.Gather(corner, _integers(1, 0)), _integers(height, width))
    # The reshape changes nothing, but tells a runtime that from here on the size is fixed.
    return op.Reshape(x, _integers(-1, channels, height, width))


def _crop(x: Value, start: Value, lengths: Value) -> Value:
    return op.Slice(x, start, op.Add(start, lengths), _integers(2, 3))


TRANSLATIONS: Translations = {
    torch.ops.darknet_py.round_to_bytes.default: _round_to_bytes,
    torch.ops.darknet_py.dequantise.default: _dequantise,
    torch.ops.darknet_py.resample.default: _resample,
}
