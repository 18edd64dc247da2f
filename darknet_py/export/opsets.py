"""An ONNX graph in another operator set than the one that torch writes.

ONNX's own converter goes up. Going down, it refuses `Split`, `Mish` and most of torch's reshapes, so that is done here.
"""

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from darknet_py.errors import DarknetError
from darknet_py.export.graph import OPSET, strip
from darknet_py.export.rewrite import set_nodes

OLDEST = 11  # in which Resize, Pad and Clip took their present form
OLDEST_INT8 = 13  # which brought a scale for each filter
# For each operator: the opset that made an input of an attribute, and that attribute.
BECAME_INPUTS = {
    "ReduceMax": (18, "axes"),
    "ReduceMean": (18, "axes"),
    "ReduceMin": (18, "axes"),
    "ReduceProd": (18, "axes"),
    "ReduceSum": (13, "axes"),
    "Split": (13, "split"),
    "Squeeze": (13, "axes"),
    "Unsqueeze": (13, "axes"),
}


def check_opset(opset: int | None, precision: str) -> None:
    """Raise a `DarknetError` unless this opset can be written."""
    oldest = OLDEST_INT8 if precision == "int8" else OLDEST
    newest = onnx.defs.onnx_opset_version()
    if opset is not None and opset not in range(oldest, newest + 1):
        raise DarknetError(f"For {precision}, the opset is a whole number from {oldest} to {newest}, not {opset!r}.")


def to_opset(model: onnx.ModelProto, opset: int | None) -> onnx.ModelProto:
    """Return a copy of a model, in that opset or else in its own."""
    opset = int(opset or OPSET)
    if opset > OPSET:
        converted = onnx.version_converter.convert_version(model, opset)
        strip(converted.graph)
    else:
        converted = onnx.ModelProto()
        converted.CopyFrom(model)
    if opset < OPSET:
        _downgrade(converted.graph, opset, {})
        del converted.opset_import[:]
        converted.opset_import.append(helper.make_opsetid("", opset))
        try:
            onnx.checker.check_model(converted)
            onnx.shape_inference.infer_shapes(converted, check_type=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise DarknetError(f"Opset {opset} cannot hold this graph: {reason}\nChoose a higher --opset.") from None
    converted.ir_version = helper.find_min_ir_version_for(converted.opset_import)  # for the runtimes of that age
    return converted


def _downgrade(graph: onnx.GraphProto, opset: int, outer: dict[str, TensorProto]) -> None:
    constants = outer | {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            constants[node.output[0]] = node.attribute[0].t
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _downgrade(attribute.g, opset, constants)
        for each in _replacements(node, opset):
            _respell(each, opset, constants)
            nodes.append(each)
    set_nodes(graph, nodes)


def _respell(node: NodeProto, opset: int, constants: dict[str, TensorProto]) -> None:
    """Write a node's arguments as that opset's operator takes them."""
    since, name = BECAME_INPUTS.get(node.op_type, (0, ""))
    if opset < since and len(node.input) > 1 and node.input[1] in constants:
        values = numpy_helper.to_array(constants[node.input.pop()])
        node.attribute.append(helper.make_attribute(name, values.ravel().tolist()))
    if onnx.defs.has(node.op_type, opset):  # torch gives the newer attributes only their harmless values
        known = onnx.defs.get_schema(node.op_type, opset).attributes
        for attribute in [each for each in node.attribute if each.name not in known]:
            node.attribute.remove(attribute)


def _replacements(node: NodeProto, opset: int) -> Iterator[NodeProto]:
    """Yield the node, or else the nodes that do its work in that opset."""
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    result = node.output[0]

    def step(kind: str, *inputs: str, name: str = "", **keys: Any) -> NodeProto:
        return helper.make_node(kind, inputs, [name or f"{result}.{kind}"], **keys)

    def constant(name: str, dtype: int, values: list[int]) -> NodeProto:
        return step("Constant", name=name, value=helper.make_tensor(name, dtype, [len(values)], values))

    if node.op_type == "Mish":
        yield step("Softplus", node.input[0])
        yield step("Tanh", f"{result}.Softplus")
        yield step("Mul", node.input[0], f"{result}.Tanh", name=result)
    elif node.op_type == "Shape" and attributes and opset < 15:
        yield step("Shape", node.input[0])
        yield constant(f"{result}.start", TensorProto.INT64, [attributes.get("start", 0)])
        yield constant(f"{result}.end", TensorProto.INT64, [attributes.get("end", 2**31)])
        yield step("Slice", f"{result}.Shape", f"{result}.start", f"{result}.end", name=result)
    elif node.op_type == "Softmax" and attributes.get("axis", -1) != -1 and opset < 13:  # it joined the later axes
        yield step("ReduceMax", node.input[0], axes=[attributes["axis"]])
        yield step("Sub", node.input[0], f"{result}.ReduceMax")
        yield step("Exp", f"{result}.Sub")
        yield step("ReduceSum", f"{result}.Exp", axes=[attributes["axis"]])
        yield step("Div", f"{result}.Exp", f"{result}.ReduceSum", name=result)
    elif node.op_type == "GreaterOrEqual" and opset < 12:
        yield step("Less", *node.input)
        yield step("Not", f"{result}.Less", name=result)
    elif node.op_type == "Resize" and opset < 13:  # which had no way to leave an input out
        yield constant(f"{result}.none", TensorProto.FLOAT, [])
        yield step("Resize", *(name or f"{result}.none" for name in node.input), name=result, **attributes)
    else:
        yield node
