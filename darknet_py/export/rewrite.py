"""Rewrites of a traced graph that change how it is stored, never what a layer computes."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WEIGHTED = {"Conv", "Gemm", "MatMul"}
# These follow a weighted operator into float16. Decoding starts with none of them, and so stays in float32.
ON_ALL_INPUTS = {"Add", "Mul", "Concat", "Clip"}
ON_FIRST_INPUT = {"LeakyRelu", "Relu", "Sigmoid", "Softplus", "Mish", "Tanh", "MaxPool", "Resize", "Slice"}


def tidy(model: onnx.ModelProto) -> None:
    """Store each weight in the type that it is converted to, and drop what no output needs."""
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "Cast" and node.input[0] in weights:
            dtype = helper.tensor_dtype_to_np_dtype(helper.get_node_attr_value(node, "to"))
            array = numpy_helper.to_array(weights[node.input[0]]).astype(dtype)
            graph.initializer.append(numpy_helper.from_array(array, node.output[0]))
            weights[node.output[0]] = graph.initializer[-1]
        else:
            nodes.append(node)
    set_nodes(graph, nodes)


def to_float16(model: onnx.ModelProto) -> None:
    """Run the layers of a graph in float16. Its inputs, its decoding and its outputs stay in float32."""
    nodes = []
    halves: dict[str, str] = {}  # for each float32 tensor that has a float16 twin, the twin's name
    computed_in_half: set[str] = set()

    def half(name: str) -> str:
        if name and name not in halves:  # an optional input that is left out has no name
            halves[name] = f"{name}.half"
            nodes.append(helper.make_node("Cast", [name], [halves[name]], to=TensorProto.FLOAT16))
        return halves.get(name, name)

    for node in model.graph.node:
        count = 1 if node.op_type in ON_FIRST_INPUT else len(node.input)
        can_follow = node.op_type in ON_FIRST_INPUT | ON_ALL_INPUTS
        follows = can_follow and not computed_in_half.isdisjoint(node.input[:count])
        if node.op_type not in WEIGHTED and not follows:
            nodes.append(node)
            continue
        node.input[:count] = [half(name) for name in node.input[:count]]
        name = node.output[0]
        halves[name] = f"{name}.half"
        node.output[0] = halves[name]
        computed_in_half.add(name)
        nodes.append(node)
        nodes.append(helper.make_node("Cast", [halves[name]], [name], to=TensorProto.FLOAT))  # dropped if unused
    set_nodes(model.graph, nodes)
    with np.errstate(over="ignore"):  # the check finds what overflows
        tidy(model)


def set_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    """Replace a graph's nodes by those of `nodes` that lead to an output, and drop the weights that none reads."""
    needed = {output.name for output in graph.output}
    kept = []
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
    """Return a node's inputs, and those that the body of a loop takes from around it."""
    names = list(node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            names += _reads(inner)
    return names
