"""Greedy NMS as an ONNX `Loop`.

ONNX's own `NonMaxSuppression` knows no DIoU, and torch cannot export a loop over tensors whose length depends on the
data. So one round of `ops.nms` is exported by itself and becomes the loop's body, and the traced pipeline holds a
placeholder operator where the loop belongs.
"""

from collections.abc import Sequence
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper
from onnxscript import ir
from onnxscript import opset18 as op
from torch import Tensor

from darknet_py.export import operators
from darknet_py.export.graph import to_onnx, trace
from darknet_py.ops.nms import nms_round

# A loop's state has a row for each box, and these columns. Groups are class numbers, which floats hold exactly.
XYXY = slice(0, 4)
GROUP = 4
KEPT = 5
UNDECIDED = 6
COLUMNS = 7


def traceable_nms(xyxy: Tensor, groups: Tensor) -> Tensor:
    """Stand in for `greedy_nms` in a function that is traced. `to_onnx_with_nms` translates it."""
    # One more box, in a group of its own: after a loop of no rounds, OpenVINO 2026.0 gives the last image's result.
    state = torch.cat([xyxy, groups[:, None].float()], 1)
    state = torch.cat([state, torch.full((1, KEPT), -1.0)])
    undecided = torch.ones_like(state[:, :1])
    state = torch.cat([state, torch.zeros_like(undecided), undecided], 1)
    kept = operators.nms_loop(state, undecided.sum() > 0)[:, KEPT]
    return kept[torch.arange(xyxy.shape[0])] > 0


def to_onnx_with_nms(
    program: torch.export.ExportedProgram,
    input_name: str,
    output_names: Sequence[str],
    thresh: float,
    beta: float | None,
) -> onnx.ModelProto:
    """Call `to_onnx`, and put `greedy_nms(thresh, beta)` where the program has `traceable_nms`."""
    body = ir.serde.deserialize_graph(_body(thresh, beta))

    def translate(state: Any, unfinished: Any) -> Any:
        return op.Loop(None, unfinished, state, body=body)  # type: ignore[arg-type]

    model = to_onnx(program, input_name, output_names, {torch.ops.darknet_py.nms_loop.default: translate})
    (loop,) = (node for node in model.graph.node if node.op_type == "Loop")
    del loop.input[2:-1]  # torch repeats an operator's first inputs among its variadic ones
    return model


def _body(thresh: float, beta: float | None) -> onnx.GraphProto:
    def one_round(state: Tensor) -> tuple[Tensor, Tensor]:
        survivors, undecided = nms_round(state[:, XYXY], state[:, GROUP], state[:, UNDECIDED], thresh, beta)
        kept = state[:, KEPT] + survivors
        return undecided.sum() > 0, torch.cat([state[:, :KEPT], kept[:, None], undecided[:, None]], 1)

    program = trace(one_round, torch.ones(100, COLUMNS), varying=[0])
    graph = to_onnx(program, "state", ["unfinished", "next_state"]).graph
    # ONNX hands each body two more inputs first, which this one has no use for.
    graph.input.insert(0, helper.make_tensor_value_info("round", TensorProto.INT64, []))
    graph.input.insert(1, helper.make_tensor_value_info("was_unfinished", TensorProto.BOOL, []))
    return onnx.compose.add_prefix_graph(graph, "nms.")  # names must differ from those around the loop
