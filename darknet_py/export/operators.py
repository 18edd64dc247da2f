"""Operators that stand in a traced function for what torch cannot trace, or not in every release that we support.

They have shapes but no values, so they are called only while tracing. Each format's writer translates them.
"""

import torch
from torch import Tensor


@torch.library.custom_op("darknet_py::round_to_bytes", mutates_args=())
def round_to_bytes(x: Tensor, step: float, zero: int) -> Tensor:
    """Round each value to the nearest `(byte - zero) * step`, for an unsigned byte."""
    raise NotImplementedError


@torch.library.custom_op("darknet_py::dequantise", mutates_args=())
def dequantise(integers: Tensor, steps: Tensor) -> Tensor:
    """Multiply (filters, C, H, W) signed bytes by (filters,) floats."""
    raise NotImplementedError


@torch.library.custom_op("darknet_py::nms_loop", mutates_args=())
def nms_loop(state: Tensor, unfinished: Tensor) -> Tensor:
    """Repeat a round of NMS on the state that `export.nms_loop` describes, until no box is undecided."""
    raise NotImplementedError


round_to_bytes.register_fake(lambda x, step, zero: torch.empty_like(x))
dequantise.register_fake(lambda integers, steps: torch.empty_like(integers, dtype=steps.dtype))
nms_loop.register_fake(lambda state, unfinished: torch.empty_like(state))
