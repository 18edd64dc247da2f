"""Rewrites of a traced graph that change how it is stored, never what a layer computes."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WEIGHTED = {"Conv", "Gemm", "MatMul"}
# These follow a weighted operator into float16. Decoding starts with none of them, and so stays in float32.
ON_ALL_INPUTS = {"Add", "Mul", "Concat", "Clip"}
ON_FIRST_INPUT = {"LeakyRelu", "Relu", "Sigmoid", "Softplus", "Tanh", "MaxPool", "Resize", "Slice"}


def tidy(model: onnx.ModelProto) -> None:
    """Make every constant an initializer, store quantised weights as bytes, and drop what no output needs."""
    graph = model.graph
    outputs = {output.name for output in graph.output}
    aliases: dict[str, str] = {}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        node.input[:] = [aliases.get(name, name) for name in node.input]
        name = node.output[0]
        if name in outputs:
            nodes.append(node)
        elif node.op_type == "Identity" and node.input[0] in constants:
            aliases[name] = node.input[0]
        elif (value := _constant(node, constants)) is not None:
            graph.initializer.append(numpy_helper.from_array(value, name))
            constants[name] = graph.initializer[-1]
        else:
            nodes.append(node)
    _keep(graph, nodes)


def _constant(node: onnx.NodeProto, constants: dict[str, TensorProto]) -> np.ndarray | None:
    if node.op_type == "Constant":
        return numpy_helper.to_array(node.attribute[0].t)
    if node.op_type not in ("Cast", "QuantizeLinear") or not all(name in constants for name in node.input):
        return None
    value, *others = (numpy_helper.to_array(constants[name]) for name in node.input)
    if node.op_type == "Cast":
        return value.astype(helper.tensor_dtype_to_np_dtype(helper.get_node_attr_value(node, "to")))
    return np.rint(value * (1 / others[0])[:, None, None, None]).astype(np.int8)  # only weights are constant


def to_float16(model: onnx.ModelProto) -> None:
    """Run the layers of a tidy graph in float16. Its inputs, its decoding and its outputs stay in float32."""
    graph, nodes = model.graph, []
    halves: dict[str, str] = {}
    computed: set[str] = set()

    def half(name: str) -> str:
        if name and name not in halves:
            halves[name] = f"{name}.half"
            nodes.append(helper.make_node("Cast", [name], [halves[name]], to=TensorProto.FLOAT16))
        return halves.get(name, name)

    for node in graph.node:
        count = 1 if node.op_type in ON_FIRST_INPUT else len(node.input)
        follows = node.op_type in ON_FIRST_INPUT | ON_ALL_INPUTS and computed.intersection(node.input[:count])
        if node.op_type not in WEIGHTED and not follows:
            nodes.append(node)
            continue
        node.input[:count] = [half(name) for name in node.input[:count]]
        name = node.output[0]
        node.output[0] = halves[name] = f"{name}.half"
        computed.add(name)
        nodes += [node, helper.make_node("Cast", [halves[name]], [name], to=TensorProto.FLOAT)]
    _keep(graph, nodes)
    with np.errstate(over="ignore"):  # the check finds what overflows
        tidy(model)


def _keep(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    """Make the graph of those of these nodes that lead to an output."""
    needed, kept = {output.name for output in graph.output}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(_reads(node))
            kept.append(node)
    del graph.node[:]
    graph.node.extend(reversed(kept))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]


def _reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and those that the body of a loop takes from around it."""
    return [
        *node.input,
        *(name for attribute in node.attribute for inner in attribute.g.node for name in _reads(inner)),
    ]
