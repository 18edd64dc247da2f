"""A static graph as a .tflite file, of builtin operators only, through the schema that comes with LiteRT."""

import math
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from darknet_py.export.integer import FLOAT, SAME_GRID, Grid, Plan, round_filters
from darknet_py.export.static_graph import Graph, Node, Shape, Unsupported

SCHEMA_VERSION = 3
ALIGNMENT = 16  # of each buffer, in bytes
Steps = Sequence[float] | np.ndarray  # one for the tensor, one for each slice along an axis, or none for floats
Activation = schema.ActivationFunctionType
LOWEST = float(np.finfo(np.float32).min)
# Each is an operator, and an activation too.
CLAMPS: dict[tuple[float, float], str] = {(0, math.inf): "RELU", (0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1"}
PLAIN = {
    "abs": "ABS",
    "elu": "ELU",
    "exp": "EXP",
    "floor": "FLOOR",
    "log": "LOG",
    "maximum": "MAXIMUM",
    "minimum": "MINIMUM",
    "sigmoid": "LOGISTIC",
    "sqrt": "SQRT",
    "tanh": "TANH",
}
ARITHMETIC = ("add", "sub", "mul", "div")
REDUCTIONS = {"sum": "SUM", "mean": "MEAN", "amax": "REDUCE_MAX"}
POOLS = {"max_pool": "MAX_POOL_2D", "avg_pool": "AVERAGE_POOL_2D"}


def can_fuse(node: Node) -> bool:
    """Whether a convolution can apply this node as its activation."""
    return node.kind == "clamp" and _limits(node) in CLAMPS


def _limits(clamp: Node) -> tuple[float, float]:
    return clamp.options["low"], clamp.options["high"]


def serialise(graph: Graph, half: bool = False, plan: Plan = FLOAT) -> bytes:
    """Return the contents of the file.

    Args:
        graph: Its feature maps are NHWC.
        half: Store filters in float16.
        plan: What is computed in int8.
    """
    writer = _Writer(half, plan)
    for node in graph.nodes():
        if node.kind != "constant":
            writer.write(node)
    outputs = {name: writer.results[node] for name, node in graph.outputs.items()}
    return writer.finish({graph.input_name: writer.results[graph.input]}, outputs)


class _AlignedBuffer(schema.BufferT):
    data: Any

    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(ALIGNMENT, self.data.nbytes)
        return super().Pack(builder)


def _make(kind: Any, **fields: object) -> Any:
    """One of the schema's tables."""
    table = kind()
    vars(table).update(fields)
    return table


def _batched(shape: Shape) -> Shape:
    return shape if len(shape) == 4 else (1, *shape)


class _Writer:
    """Collects a model's tables. A tensor is known by its number."""

    def __init__(self, half: bool, plan: Plan) -> None:
        self.half = half
        self.plan = plan
        self.graph = _make(schema.SubGraphT, name="main", tensors=[], operators=[])
        self.buffers: list[Any] = [schema.BufferT()]  # the first is always empty
        self.codes: list[int] = []
        self.results: dict[Node, int] = {}  # as each node's operator gives them
        self.tensors: dict[tuple[Node, Grid | None], int] = {}  # the same, on each grid that was asked for

    def finish(self, inputs: dict[str, int], outputs: dict[str, int]) -> bytes:
        def named(tensors: dict[str, int]) -> list[Any]:
            for name, number in tensors.items():
                self.graph.tensors[number].name = name
            return [_make(schema.TensorMapT, name=name, tensorIndex=number) for name, number in tensors.items()]

        self.graph.inputs = list(inputs.values())
        self.graph.outputs = list(outputs.values())
        signature = _make(
            schema.SignatureDefT, signatureKey="serving_default", inputs=named(inputs), outputs=named(outputs)
        )
        codes = [  # older runtimes read the code from a single byte
            _make(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=min(code, 127)) for code in self.codes
        ]
        model = _make(
            schema.ModelT,
            version=SCHEMA_VERSION,
            description="darknet-py",
            operatorCodes=codes,
            subgraphs=[self.graph],
            buffers=self.buffers,
            signatureDefs=[signature],
        )
        builder = flatbuffers.Builder(sum(buffer.data.nbytes for buffer in self.buffers[1:]) + (1 << 20))
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(memoryview(builder.Bytes)[builder.Head() :])

    # Tensors

    def _tensor(self, shape: Sequence[int], dtype: str, steps: Steps = (), zero: int = 0, axis: int = 0) -> int:
        number = len(self.graph.tensors)
        tensor = _make(schema.TensorT, name=f"t{number}", shape=list(shape))
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if len(steps):
            tensor.quantization = _make(
                schema.QuantizationParametersT,
                scale=np.array(steps, np.float32),
                zeroPoint=[zero] * len(steps),
                quantizedDimension=axis,
            )
        self.graph.tensors.append(tensor)
        return number

    def _variable(self, shape: Sequence[int], grid: Grid | None) -> int:
        return self._tensor(shape, "int8", [grid.step], grid.zero) if grid else self._tensor(shape, "float32")

    def _stored(self, array: np.ndarray, steps: Steps = (), zero: int = 0, axis: int = 0) -> int:
        number = self._tensor(array.shape, array.dtype.name, steps, zero, axis)
        self.graph.tensors[number].buffer = len(self.buffers)
        self.buffers.append(_make(_AlignedBuffer, data=np.ascontiguousarray(array).reshape(-1).view(np.uint8)))
        return number

    def _integers(self, values: Any) -> int:
        return self._stored(np.array(values, np.int32))

    def _constant(self, value: Any, grid: Grid | None) -> int:
        value = np.asarray(value, np.float32)
        return self._stored(grid.round(value), [grid.step], grid.zero) if grid else self._stored(value)

    def _operand(self, node: Node, grid: Grid | None) -> int:
        """A node's values on that grid, or in float32."""
        if (node, grid) not in self.tensors:
            if node.kind == "constant":
                tensor = self._constant(node.options["value"][None], grid)
            else:
                tensor = self._variable(_batched(node.shape), grid)
                self._operator("QUANTIZE" if grid else "DEQUANTIZE", [self.results[node]], tensor)
            self.tensors[node, grid] = tensor
        return self.tensors[node, grid]

    def _input_grid(self, node: Node, source: Node) -> Grid | None:
        if node not in self.plan.integer:
            return None
        return self.plan.grids[node if node.kind in SAME_GRID else source]

    # Operators

    def _operator(self, name: str, inputs: list[int], output: int, table: str = "", **options: object) -> int:
        code = getattr(schema.BuiltinOperator, name)
        if code not in self.codes:
            self.codes.append(code)
        operator = _make(schema.OperatorT, opcodeIndex=self.codes.index(code), inputs=inputs, outputs=[output])
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = _make(getattr(schema, f"{table}OptionsT"), **options)
        self.graph.operators.append(operator)
        return output

    def write(self, node: Node) -> None:
        grid = self.plan.grids[node] if node in self.plan.integer else None
        inputs = [self._operand(source, self._input_grid(node, source)) for source in node.inputs]
        y = self._variable(_batched(node.shape), grid)
        self.results[node] = self.tensors[node, grid] = y
        options = node.options
        axis = options.get("axis", 0) + 1  # after the batch's
        start = np.eye(4, dtype=int)[axis] * options.get("start", 0)
        match node.kind:
            case "input":
                pass
            case "conv":
                self._convolution(node, inputs[0], y)
            case kind if kind in POOLS:
                height, width = options["size"]
                x, window = self._window(node, inputs[0], options["size"], LOWEST)
                self._operator(POOLS[kind], [x], y, "Pool2D", filterHeight=height, filterWidth=width, **window)
            case "upsample":
                sides = self._integers(node.shape[:2])
                self._operator("RESIZE_NEAREST_NEIGHBOR", [*inputs, sides], y, "ResizeNearestNeighbor")
            case kind if kind in ARITHMETIC:
                self._operator(kind.upper(), inputs, y, kind.title())
            case kind if kind in PLAIN:
                self._operator(PLAIN[kind], inputs, y)
            case "gelu":
                self._operator("GELU", inputs, y, "Gelu", approximate=True)
            case "leaky":
                self._operator("LEAKY_RELU", inputs, y, "LeakyRelu", alpha=options["slope"])
            case "clamp" if can_fuse(node):
                self._operator(CLAMPS[_limits(node)], inputs, y)
            case "clamp":
                low, high = (self._constant(np.clip([limit], LOWEST, -LOWEST), grid) for limit in _limits(node))
                raised = self._operator("MAXIMUM", [*inputs, low], self._variable(_batched(node.shape), grid))
                self._operator("MINIMUM", [raised, high], y)
            case "concat":
                self._operator("CONCATENATION", inputs, y, "Concatenation", axis=axis)
            case "softmax":
                self._operator("SOFTMAX", inputs, y, "Softmax", beta=1.0)
            case kind if kind in REDUCTIONS:
                self._operator(REDUCTIONS[kind], [*inputs, self._integers([axis])], y, "Reducer", keepDims=True)
            case "slice":
                self._operator("SLICE", [*inputs, self._integers(start), self._integers(_batched(node.shape))], y)
            case "pad":
                after = np.subtract(_batched(node.shape), _batched(node.inputs[0].shape)) - start
                self._operator("PAD", [*inputs, self._integers(np.stack([start, after], 1))], y)
            case "reshape":
                self._operator("RESHAPE", [*inputs, self._integers(_batched(node.shape))], y)
            case "transpose":
                order = options["order"] if len(node.shape) == 4 else [0, *np.add(options["order"], 1)]
                self._operator("TRANSPOSE", [*inputs, self._integers(order)], y)
            case kind:
                raise Unsupported(kind)

    def _window(self, node: Node, x: int, reach: Sequence[int], filler: float = 0) -> tuple[int, dict[str, Any]]:
        """Return the input and the options of a sliding window. Margins that LiteRT has no word for are padded."""
        source = node.inputs[0]
        top, bottom, left, right = node.options["margins"]
        strides = node.options["strides"]
        options = {"strideH": strides[0], "strideW": strides[1], "padding": schema.Padding.VALID}
        if not (top or bottom or left or right):
            return x, options

        sides = np.array(source.shape[:2])
        same_sides = -(-sides // strides)
        same_before = np.maximum((same_sides - 1) * strides + reach - sides, 0) // 2
        if (*same_sides, *same_before) == (*node.shape[:2], top, left):
            return x, options | {"padding": schema.Padding.SAME}

        grid = self._input_grid(node, source)
        padded = self._variable((1, sides[0] + top + bottom, sides[1] + left + right, source.shape[2]), grid)
        margins = self._integers([[0, 0], [top, bottom], [left, right], [0, 0]])
        if filler:
            return self._operator("PADV2", [x, margins, self._constant([filler], grid)], padded), options
        return self._operator("PAD", [x, margins], padded), options

    def _convolution(self, node: Node, x: int, y: int) -> None:
        weight = node.options["weight"]
        bias = node.options["bias"]
        groups = node.options["groups"]
        dilation = node.options["dilation"]
        activation = node.options["activation"]
        x, options = self._window(node, x, (np.array(weight.shape[2:]) - 1) * dilation + 1)
        options |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
        if activation:
            options["fusedActivationFunction"] = getattr(Activation, CLAMPS[_limits(activation)])

        is_depthwise = groups > 1 and weight.shape[1] == 1
        order = (1, 2, 3, 0) if is_depthwise else (0, 2, 3, 1)
        input_grid = self._input_grid(node, node.inputs[0])
        if input_grid:
            integers, steps = round_filters(weight, bias, input_grid)
            filters = self._stored(integers.transpose(order), steps, axis=order.index(0))
            bias_steps = steps * input_grid.step
            biases = self._stored(np.round(bias / bias_steps).astype(np.int32), bias_steps)
        else:
            filters = self._float_filters(weight.transpose(order))
            biases = self._stored(bias)

        if is_depthwise:
            options["depthMultiplier"] = len(weight) // groups
            self._operator("DEPTHWISE_CONV_2D", [x, filters, biases], y, "DepthwiseConv2D", **options)
        else:
            self._operator("CONV_2D", [x, filters, biases], y, "Conv2D", **options)

    def _float_filters(self, weight: np.ndarray) -> int:
        if not self.half:
            return self._stored(weight)
        with np.errstate(over="ignore"):  # the check finds what overflows
            halves = self._stored(weight.astype(np.float16))
        return self._operator("DEQUANTIZE", [halves], self._variable(weight.shape, None))
