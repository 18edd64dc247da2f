"""A network as ncnn's two files: a text with a line for each layer, and the weights in the same order."""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import permutations
from pathlib import Path

import numpy as np

from darknet_py.export.forms import Decoded
from darknet_py.export.lowering import Lowering, lower
from darknet_py.export.static_graph import Graph, Node, Unsupported
from darknet_py.export.writer import Shapes
from darknet_py.formats.exported import ExportedFile, Metadata, pack_ncnn

MAGIC = 7767517
FLOAT32_TAG = struct.pack("<I", 0)
FLOAT16_TAG = struct.pack("<I", 0x01306B47)
LARGEST = float(np.finfo(np.float32).max)
Params = dict[int, int | float | list[int] | list[float]]  # by ncnn's numbers for them

# ncnn's numbers for the operations of a layer type
BINARY = {"add": 0, "sub": 1, "mul": 2, "div": 3, "maximum": 4, "minimum": 5}
UNARY = {"abs": 0, "floor": 2, "sqrt": 5, "exp": 7, "log": 8}
REDUCTIONS = {"sum": 0, "mean": 3, "amax": 4}
POOLS = {"max_pool": 0, "avg_pool": 1}
FUSED = {"leaky": 2, "clamp": 3, "sigmoid": 4, "mish": 5}
FUSED_RELU = 1
PLAIN = {"sigmoid": "Sigmoid", "tanh": "TanH", "mish": "Mish", "silu": "Swish"}
PADDED_SIDES = [(7, 8), (0, 1), (2, 3)]  # for each axis, the numbers of the padding before and after


class NcnnWriter:
    """The `Writer` of ncnn, whose tensors have no batch."""

    def __init__(self, form: Decoded, path: Path) -> None:
        self.path = path
        self.half = False
        self.graph = lower(form, Lowering())
        self.graph.fuse_activations(lambda node: node.kind in FUSED)

    def to_float16(self) -> None:
        self.half = True

    def to_int8(self, images: Iterable[np.ndarray]) -> None:
        raise Unsupported("int8")

    def shapes(self, traced: Shapes) -> Shapes:
        return {name: list(node.shape) for name, node in self.graph.ends().items()}

    def file(self, shapes: Shapes, metadata: Metadata) -> ExportedFile:
        nodes = self.graph.nodes(_blob_inputs)
        weights = b"".join(array for node in nodes for array in _arrays(node, self.half))
        return pack_ncnn(self.path, _text(self.graph, nodes).encode(), weights, metadata)


def _text(graph: Graph, nodes: list[Node]) -> str:
    """The .param file. ncnn lets only one layer read a blob, so a Split makes a copy for each reader."""
    names = {node: name for name, node in graph.ends().items()}
    readers = Counter(graph.outputs.values())
    readers.update(source for node in nodes for source in _blob_inputs(node))
    unread: dict[Node, list[str]] = {}
    lines = []
    blobs = 0
    for number, node in enumerate(nodes):
        kind, params = _layer(node)
        layer = f"{node.kind}{number}"
        sources = [unread[source].pop() for source in _blob_inputs(node)]
        copies = [f"{layer}_{index}" for index in range(readers[node])] if readers[node] > 1 else []
        blob = names.get(node, layer)
        if copies and node in graph.outputs.values():  # the name goes to the copy that no layer takes
            blob, copies[0] = layer, blob
        lines.append(_line(kind, layer, sources, [blob], params))
        if copies:
            lines.append(_line("Split", f"split{number}", [blob], copies, {}))
        unread[node] = copies or [blob]
        blobs += 1 + len(copies)
    return "\n".join([str(MAGIC), f"{len(lines)} {blobs}", *lines, ""])


def _scalar(node: Node) -> float | None:
    """The second operand of arithmetic, if it is one fixed number."""
    if node.kind in BINARY and node.inputs[1].kind == "constant" and node.inputs[1].shape == (1, 1, 1):
        return node.inputs[1].options["value"].item()
    return None


def _blob_inputs(node: Node) -> list[Node]:
    return node.inputs if _scalar(node) is None else node.inputs[:1]


def _line(kind: str, name: str, inputs: list[str], outputs: list[str], params: Params) -> str:
    words = [f"{kind:<20} {name:<16} {len(inputs)} {len(outputs)}", *inputs, *outputs]
    for key, value in params.items():
        if isinstance(value, list):
            words.append(f"{-23300 - key}={','.join(map(_number, [len(value), *value]))}")
        else:
            words.append(f"{key}={_number(value)}")
    return " ".join(words)


def _number(value: int | float) -> str:
    """ncnn tells a float by its spelling, and reads 15 characters of it."""
    return f"{np.clip(value, -LARGEST, LARGEST):.7e}" if isinstance(value, float) else str(value)


def _arrays(node: Node, half: bool) -> Iterator[bytes]:
    if node.kind == "constant":
        yield node.options["value"].astype("<f4").tobytes()
    elif node.kind == "conv":
        with np.errstate(over="ignore"):  # the check finds what overflows
            filters = node.options["weight"].astype("<f2" if half else "<f4").tobytes()
        yield FLOAT16_TAG if half else FLOAT32_TAG
        yield filters
        yield bytes(-len(filters) % 4)
        yield node.options["bias"].astype("<f4").tobytes()


def _layer(node: Node) -> tuple[str, Params]:
    """The type and the parameters of a node's layer."""
    options = node.options
    match node.kind:
        case "input":
            return "Input", _shape(node)
        case "constant":
            return "MemoryData", _shape(node)
        case "conv":
            return _convolution(node)
        case kind if kind in POOLS:
            top, bottom, left, right = options["margins"]
            window = _both(1, options["size"]) | _both(2, options["strides"])
            return "Pooling", {0: POOLS[kind], **window, 3: left, 14: right, 13: top, 15: bottom, 5: 1}
        case "upsample":
            return "Interp", {0: 1, 1: float(options["scale"]), 2: float(options["scale"])}
        case kind if kind in BINARY:
            scalar = _scalar(node)
            return "BinaryOp", {0: BINARY[kind]} if scalar is None else {0: BINARY[kind], 1: 1, 2: scalar}
        case kind if kind in UNARY:
            return "UnaryOp", {0: UNARY[kind]}
        case kind if kind in PLAIN:
            return PLAIN[kind], {}
        case "elu":
            return "ELU", {0: 1.0}
        case "gelu":
            return "GELU", {0: 1}
        case "leaky":
            return "ReLU", {0: float(options["slope"])}
        case "clamp":
            return "Clip", {0: float(options["low"]), 1: float(options["high"])}
        case "concat":
            return "Concat", {0: options["axis"]}
        case "softmax":
            return "Softmax", {0: options["axis"], 1: 1}
        case kind if kind in REDUCTIONS:
            return "Reduction", {0: REDUCTIONS[kind], 1: 0, 3: [options["axis"]], 4: 1, 5: 1}
        case "slice":
            end = options["start"] + node.shape[options["axis"]]
            return "Crop", {9: [options["start"]], 10: [end], 11: [options["axis"]]}
        case "pad":
            axis = options["axis"]
            before, after = PADDED_SIDES[axis]
            added = node.shape[axis] - node.inputs[0].shape[axis]
            return "Padding", {before: options["start"], after: added - options["start"]}
        case "reshape":
            return "Reshape", _shape(node)
        case "transpose":
            return "Permute", {0: sorted(permutations(range(len(node.shape)))).index(options["order"])}
    raise Unsupported(node.kind)


def _shape(node: Node) -> Params:
    keys = {1: [0], 2: [1, 0], 3: [2, 1, 0], 4: [2, 11, 1, 0]}[len(node.shape)]  # c, d, h and w
    return dict(sorted(zip(keys, node.shape)))


def _both(key: int, pair: tuple[int, int]) -> Params:
    """A parameter for the width, and its twin for the height."""
    return {key: pair[1], key + 10: pair[0]}


def _convolution(node: Node) -> tuple[str, Params]:
    options = node.options
    weight = options["weight"]
    top, bottom, left, right = options["margins"]
    window = _both(1, weight.shape[2:]) | _both(2, options["dilation"]) | _both(3, options["strides"])
    params: Params = {0: len(weight), **window, 4: left, 15: right, 14: top, 16: bottom, 5: 1, 6: weight.size}
    activation = options["activation"]
    if activation and activation.options == {"low": 0, "high": np.inf}:
        params[9] = FUSED_RELU
    elif activation:
        params[9] = FUSED[activation.kind]
        if activation.options:
            params[10] = [float(value) for value in activation.options.values()]
    if options["groups"] == 1:
        return "Convolution", params
    return "ConvolutionDepthWise", params | {7: options["groups"]}
