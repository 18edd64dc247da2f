"""Reach the tensors inside an ONNX file of ours: those that it does not declare, and a pipeline's network."""

from collections.abc import Sequence
from dataclasses import replace

import onnx
from onnx import TensorProto, helper, numpy_helper

from darknet_py.export.rewrite import set_nodes
from darknet_py.formats.exported import ExportedFile


def with_outputs(file: ExportedFile, names: Sequence[str]) -> ExportedFile:
    """Return a file that gives these float tensors too."""
    more = onnx.ModelProto()
    more.graph.output.extend(_declared(name) for name in names)
    (content,) = file.contents
    return replace(file, contents=[content + more.SerializeToString()])  # protobuf merges messages that are joined


def network_of(file: ExportedFile, shape: Sequence[int], outputs: Sequence[str]) -> ExportedFile:
    """Return the part of a file from fitted images of that shape to those of `outputs` that it has."""
    model = onnx.load_from_string(file.contents[0])
    graph = model.graph
    nodes = list(graph.node)
    name = graph.input[0].name
    if file.metadata["form"] == "pipeline":
        fit = _last_step_of_fit(graph)
        name = fit.output[0]
        nodes.remove(fit)
    computed = {output for node in nodes for output in node.output}
    del graph.input[:]
    del graph.output[:]
    graph.input.append(_declared(name, shape))
    graph.output.extend(_declared(output) for output in outputs if output in computed)
    set_nodes(graph, nodes)
    return replace(file, contents=[model.SerializeToString()])


def takes_any_size(file: ExportedFile) -> bool:
    """Whether it was exported with `dynamic`."""
    sides = onnx.load_from_string(file.contents[0]).graph.input[0].type.tensor_type.shape.dim[2:]
    return any(side.dim_param for side in sides)


def _declared(name: str, shape: Sequence[int] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def _last_step_of_fit(graph: onnx.GraphProto) -> onnx.NodeProto:
    """The node that divides the resized image by 255."""
    scalars = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer if not tensor.dims}
    return next(node for node in graph.node if node.op_type == "Div" and scalars.get(node.input[1]) == 255)
