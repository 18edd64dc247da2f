"""From a traced function to a static graph, for the formats of phones."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx

from darknet_py.export.forms import Decoded
from darknet_py.export.graph import to_core_aten, trace
from darknet_py.export.layout import Operand, Order, View, as_node, permuted, pick, reshaped, three_axes
from darknet_py.export.static_graph import Graph, Node, Shape, Unsupported

aten = torch.ops.aten
Ints = Sequence[int]
NCHW = (0, 1, 2, 3)
NHWC = (0, 2, 3, 1)
# These have operators of their own, or a better way through ours than torch's decomposition.
KEPT_WHOLE = (
    aten.elu.default,
    aten.im2col.default,
    aten.linear.default,
    aten.matmul.default,
    aten.max_pool2d.default,
    aten.mish.default,
    aten.replication_pad2d.default,
    aten.silu.default,
    aten.upsample_nearest2d.vec,
)
UNARY = ("abs", "exp", "floor", "log", "mish", "sigmoid", "silu", "sqrt", "tanh")
BINARY = ("div", "maximum", "minimum", "mul")
UNCHANGED = ("alias", "clone", "detach")
RESHAPES = ("squeeze", "unsqueeze", "view")


def lower(form: Decoded, lowering: "Lowering") -> Graph:
    """Trace a form for one image, and lower it. What does not depend on the image is computed on the way."""
    example = torch.zeros(1, form.info.channels, form.info.height, form.info.width)
    program = to_core_aten(trace(form.forward, example, (), form.network), KEPT_WHOLE)
    tensors = program.state_dict | program.constants
    targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    values: dict[fx.Node, Any] = {}
    for node in program.graph.nodes:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        if node.op == "output":
            results = args[0]
        elif node.op == "placeholder" and targets[node.name]:
            values[node] = tensors[targets[node.name]].detach()
        elif node.op == "placeholder":
            image = values[node] = lowering.input(_shape_of(node))
        elif node.target is operator.getitem or not any(_varies(values[source]) for source in node.all_input_nodes):
            values[node] = node.target(*args, **kwargs)
        else:
            values[node] = _lower_call(lowering, node, args, kwargs)
    outputs = dict(zip(form.outputs + form.check_outputs, map(lowering.output, results)))
    return Graph(form.input_name, image.node, outputs)


def _shape_of(node: fx.Node) -> Shape:
    return tuple(node.meta["val"].shape)


def _varies(value: object) -> bool:
    return isinstance(value, View) or (isinstance(value, list) and any(map(_varies, value)))


def _lower_call(lowering: "Lowering", node: fx.Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    target: Any = node.target
    name = target.__name__.partition(".")[0]
    if name == "_assert_tensor_metadata":
        return None
    if name == "full_like":  # which needs no values, so a head's grid becomes a constant
        return torch.full(_shape_of(node), args[1], dtype=node.meta["val"].dtype)
    if name in UNCHANGED or (name == "_to_copy" and node.meta["val"].is_floating_point()):
        return args[0]
    if name in RESHAPES:
        return reshaped(args[0], _shape_of(node))
    if name in UNARY:
        method = partial(lowering.unary, name)
    elif name in BINARY and not kwargs:
        method = partial(lowering.binary, name)
    elif target.namespace == "aten" and hasattr(lowering, f"aten_{name}"):
        method = getattr(lowering, f"aten_{name}")
    else:
        raise Unsupported(f"torch's {name}")
    arrays = [_without_tensors(argument) for argument in args]
    return method(*arrays, **kwargs)


def _without_tensors(argument: Any) -> Any:
    if isinstance(argument, list):
        return [_without_tensors(part) for part in argument]
    return argument.float().numpy() if isinstance(argument, Tensor) else argument


def _pair(values: Sequence[int]) -> tuple[int, int]:
    return values[0], values[-1]


class Lowering:
    """Builds the nodes for ATen's operators. A method `aten_NAME` takes that operator's arguments, with their names.

    Truth values are floats, 0 or 1.
    """

    maps: Order = NCHW  # how the format lays out a feature map

    def input(self, shape: Shape) -> View:
        return View(Node("input", [], pick(shape, self.maps)[1:]), shape, self.maps)

    def output(self, view: View) -> Node:
        order = self.maps if len(view.shape) == 4 else tuple(range(len(view.shape)))
        return as_node(view, order, pick(view.shape, order)[1:])

    # The four ways in which a node takes its inputs

    def unary(self, kind: str, x: View, **options: float) -> View:
        (shape,), _ = three_axes([pick(x.shape, x.order)])
        if len(x.node.shape) == len(shape):
            shape = x.node.shape  # any will do
        return View(Node(kind, [as_node(x, x.order, shape)], shape, options), x.shape, x.order)

    def binary(self, kind: str, first: Operand | float, second: Operand | float) -> View:
        operands = [x if isinstance(x, View) else np.asarray(x, np.float32) for x in (first, second)]
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        operands = [_with_rank(x, len(shape)) for x in operands]
        order = self._order_of(operands)
        (result, *shapes), _ = three_axes([pick(each, order) for each in (shape, *(x.shape for x in operands))])
        inputs = [as_node(x, order, each) for x, each in zip(operands, shapes)]
        return View(Node(kind, inputs, result), shape, order)

    def along(self, kind: str, operands: Sequence[Operand], axis: int, length: int, **options: int) -> View:
        """An operator that works along one axis, which has that `length` afterwards."""
        shape = list(operands[0].shape)
        axis %= len(shape)
        shape[axis] = length
        order = self._order_of(operands)
        stored = [pick(each, order) for each in (shape, *(x.shape for x in operands))]
        (result, *shapes), position = three_axes(stored, order.index(axis))
        inputs = [as_node(x, order, each) for x, each in zip(operands, shapes)]
        return View(Node(kind, inputs, result, {"axis": position, **options}), tuple(shape), order)

    def on_map(self, kind: str, x: View, channels: int, sides: Sequence[int], **options: Any) -> View:
        """An operator on a feature map, whose result has these channels, and this height and width."""
        if len(x.shape) != 4 or x.shape[0] != 1:
            raise Unsupported(f"a {kind} of anything but one feature map")
        shape = (1, channels, *sides)
        source = as_node(x, self.maps, pick(x.shape, self.maps)[1:])
        return View(Node(kind, [source], pick(shape, self.maps)[1:], options), shape, self.maps)

    def _order_of(self, operands: Sequence[Operand]) -> Order:
        """The order in which to combine operands: the one that convolutions take, or else that of the largest."""
        views = [x for x in operands if isinstance(x, View)]
        if any(view.order == self.maps for view in views):
            return self.maps
        return max(views, key=lambda view: math.prod(view.shape)).order

    # Layers with weights. All become convolutions, which runtimes have in every precision.

    def conv(
        self,
        x: View,
        weight: np.ndarray,
        bias: np.ndarray | None = None,
        strides: Sequence[int] = (1,),
        padding: Sequence[int] = (0,),
        dilation: Sequence[int] = (1,),
        groups: int = 1,
    ) -> View:
        if not isinstance(x, View) or isinstance(weight, View) or isinstance(bias, View):
            raise Unsupported("weights that depend on the image")
        strides, padding, dilation = _pair(strides), _pair(padding), _pair(dilation)
        reaches = [(size - 1) * spacing + 1 for size, spacing in zip(weight.shape[2:], dilation)]
        margins = (padding[0], padding[0], padding[1], padding[1])
        return self.on_map(
            "conv",
            x,
            len(weight),
            _sides(x, reaches, strides, margins),
            weight=weight,
            bias=np.zeros(len(weight), np.float32) if bias is None else bias,
            groups=groups,
            strides=strides,
            dilation=dilation,
            margins=margins,
            activation=None,
        )

    def aten_convolution(
        self,
        x: View,
        weight: Any,
        bias: Any,
        stride: Ints,
        padding: Ints,
        dilation: Ints,
        transposed: bool,
        output_padding: Ints,
        groups: int,
    ) -> View:
        if transposed:
            raise Unsupported("a transposed convolution")
        return self.conv(x, weight, bias, stride, padding, dilation, groups)

    def aten_linear(self, x: View, weight: Any, bias: Any = None) -> View:
        rows = permuted(reshaped(x, (1, 1, math.prod(x.shape[:-1]), x.shape[-1])), (0, 3, 1, 2))
        y = self.conv(rows, weight[:, :, None, None], bias)
        return reshaped(permuted(y, NHWC), (*x.shape[:-1], len(weight)))

    def aten_im2col(self, x: View, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> View:
        """A depthwise convolution, each of whose filters picks one pixel of the window."""
        channels = x.shape[1]
        picks = np.eye(math.prod(kernel_size), dtype=np.float32).reshape(-1, 1, *kernel_size)
        y = self.conv(x, np.tile(picks, (channels, 1, 1, 1)), None, stride, padding, dilation, channels)
        return reshaped(y, (1, y.shape[1], y.shape[2] * y.shape[3]))

    def aten_matmul(self, weight: Any, x: View) -> View:
        """[local]'s product is a convolution of one pixel, with a group for each location."""
        if isinstance(weight, View) or weight.ndim != 3 or x.shape != (len(weight), weight.shape[2], 1):
            raise Unsupported("this kind of matrix product")
        locations, filters, patch = weight.shape
        pixel = reshaped(x, (1, locations * patch, 1, 1))
        y = self.conv(pixel, weight.reshape(-1, patch, 1, 1), groups=locations)
        return reshaped(y, (locations, filters, 1))

    def aten__native_batch_norm_legit_no_training(
        self, x: View, weight: Any, bias: Any, mean: np.ndarray, variance: np.ndarray, momentum: float, eps: float
    ) -> list[View | None]:
        factor = (1 if weight is None else weight) / np.sqrt(variance + eps)
        shift = (0 if bias is None else bias) - mean * factor
        scaled = self.binary("mul", x, factor[:, None, None])
        return [self.binary("add", scaled, shift[:, None, None]), None, None]

    # Pools

    def aten_replication_pad2d(self, x: View, padding: Ints) -> View:
        """No format takes this node. It stands only until a max pool makes margins of it."""
        left, right, top, bottom = padding
        margins = (top, bottom, left, right)
        return self.on_map("repeat_edges", x, x.shape[1], _sides(x, (1, 1), (1, 1), margins), margins=margins, of=x)

    def aten_max_pool2d(
        self,
        x: View,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = (0,),
        dilation: Ints = (1,),
        ceil_mode: bool = False,
    ) -> View:
        if max(dilation) > 1:
            raise Unsupported("a max pool with a dilation")
        size, strides, (down, across) = _pair(kernel_size), _pair(stride or kernel_size), _pair(padding)
        margins = np.array([down, down, across, across])
        if ceil_mode:
            sides = torch.max_pool2d(torch.empty(x.shape, device="meta"), size, strides, (down, across), 1, True).shape[
                2:
            ]
            covered = (np.array(sides) - 1) * strides + size
            margins[1::2] = np.maximum(covered - x.shape[2:] - margins[::2], 0)
        if x.node.kind == "repeat_edges" and x.order == self.maps:  # which changes no maximum
            margins += x.node.options["margins"]
            x = x.node.options["of"]
        return self._pool("max_pool", x, size, strides, tuple(margins.tolist()))

    def aten_avg_pool2d(
        self, x: View, kernel_size: Ints, stride: Ints = (), padding: Ints = (0,), ceil_mode: bool = False, *_: object
    ) -> View:
        if max(padding) or ceil_mode:
            raise Unsupported("an average pool with padding")
        return self._pool("avg_pool", x, _pair(kernel_size), _pair(stride or kernel_size), (0, 0, 0, 0))

    def _pool(self, kind: str, x: View, size: Shape, strides: Shape, margins: Shape) -> View:
        sides = _sides(x, size, strides, margins)
        return self.on_map(kind, x, x.shape[1], sides, size=size, strides=strides, margins=margins)

    def aten_upsample_nearest2d(self, x: View, output_size: Ints | None, scale_factors: Sequence[float]) -> View:
        if output_size or len(set(scale_factors)) > 1 or scale_factors[0] % 1:
            raise Unsupported("upsampling by anything but one whole factor")
        scale = int(scale_factors[0])
        return self.on_map("upsample", x, x.shape[1], [side * scale for side in x.shape[2:]], scale=scale)

    # Moving values

    def aten_permute(self, x: View, dims: Ints) -> View:
        return permuted(x, dims)

    def aten_expand(self, x: View, size: Ints, implicit: bool = False) -> View:
        shape = tuple(1 if length < 0 else length for length in size)
        if np.broadcast_shapes(x.shape, shape) == x.shape:
            return x
        return self.binary("mul", x, np.ones(shape, np.float32))

    def aten_cat(self, tensors: Sequence[Any], dim: int = 0) -> View:
        if len(tensors) == 1:
            return tensors[0]
        return self.along("concat", tensors, dim, sum(x.shape[dim] for x in tensors))

    def aten_slice(
        self, x: View, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
    ) -> View:
        dim %= len(x.shape)
        taken = range(x.shape[dim])[start:end:step]
        if len(taken) == x.shape[dim]:
            return x
        if step == 1 or len(taken) == 1:
            return self.along("slice", [x], dim, len(taken), start=taken.start)
        # ncnn has no step. So cut the axis into pieces of that length, and take the first value of each.
        whole_pieces = self._padded(x, dim, -taken.start, taken.start + len(taken) * step - x.shape[dim])
        pieces = reshaped(whole_pieces, (*x.shape[:dim], len(taken), step, *x.shape[dim + 1 :]))
        return self.aten_select(pieces, dim + 1, 0)

    def aten_select(self, x: View, dim: int, index: int) -> View:
        dim %= len(x.shape)
        index %= x.shape[dim]
        return reshaped(self.aten_slice(x, dim, index, index + 1), x.shape[:dim] + x.shape[dim + 1 :])

    def aten_split_with_sizes(self, x: View, split_sizes: Ints, dim: int = 0) -> list[View]:
        ends = np.cumsum(split_sizes).tolist()
        return [self.aten_slice(x, dim, end - size, end) for size, end in zip(split_sizes, ends)]

    def aten_constant_pad_nd(self, x: View, pad: Ints, value: float = 0) -> View:
        if value:
            raise Unsupported("padding with anything but zeros")
        for number, (before, after) in enumerate(zip(pad[::2], pad[1::2])):
            x = self._padded(x, -1 - number, before, after)
        return x

    def _padded(self, x: View, axis: int, before: int, after: int) -> View:
        """Add zeros along an axis. A negative number cuts values off."""
        x = self.aten_slice(x, axis, max(-before, 0), x.shape[axis] + min(after, 0))
        before, after = max(before, 0), max(after, 0)
        return self.along("pad", [x], axis, before + x.shape[axis] + after, start=before) if before or after else x

    # Reductions

    def _reduced(self, kind: str, x: View, dim: Sequence[int] | None, keepdim: bool = False) -> View:
        axes = [axis % len(x.shape) for axis in dim or range(len(x.shape))]
        for axis in axes:
            if x.shape[axis] > 1:
                x = self.along(kind, [x], axis, 1)
        return x if keepdim else reshaped(x, tuple(n for axis, n in enumerate(x.shape) if axis not in axes))

    def aten_sum(self, x: View, dim: Ints | None = None, keepdim: bool = False, dtype: object = None) -> View:
        return self._reduced("sum", x, dim, keepdim)

    def aten_mean(self, x: View, dim: Ints | None = None, keepdim: bool = False, dtype: object = None) -> View:
        return self._reduced("mean", x, dim, keepdim)

    def aten_amax(self, x: View, dim: Ints | None = (), keepdim: bool = False) -> View:
        return self._reduced("amax", x, dim, keepdim)

    def aten__softmax(self, x: View, dim: int, half_to_float: bool) -> View:
        # LiteRT's works along the innermost axis.
        dim %= len(x.shape)
        order = (*(axis for axis in x.order if axis != dim), dim)
        (shape,), _ = three_axes([pick(x.shape, order)], len(order) - 1)
        return View(Node("softmax", [as_node(x, order, shape)], shape, {"axis": 2}), x.shape, order)

    # Arithmetic

    def aten_add(self, x: Any, other: Any, alpha: float = 1) -> View:
        return self.binary("add", x, self._scaled(other, alpha))

    def aten_sub(self, x: Any, other: Any, alpha: float = 1) -> View:
        return self.binary("sub", x, self._scaled(other, alpha))

    def _scaled(self, x: Any, factor: float) -> Any:
        if factor == 1:
            return x
        return self.binary("mul", x, factor) if isinstance(x, View) else x * factor

    def aten_neg(self, x: View) -> View:
        return self._scaled(x, -1)

    def aten_pow(self, x: View, exponent: float) -> View:
        if exponent != 2:
            raise Unsupported("any power but the square")
        return self.binary("mul", x, x)

    def aten_clamp(self, x: View, min: float | None = None, max: float | None = None) -> View:
        return self.unary("clamp", x, low=-math.inf if min is None else min, high=math.inf if max is None else max)

    def aten_hardtanh(self, x: View, min_val: float = -1, max_val: float = 1) -> View:
        return self.aten_clamp(x, min_val, max_val)

    def aten_relu(self, x: View) -> View:
        return self.aten_clamp(x, 0)

    def aten_leaky_relu(self, x: View, negative_slope: float = 0.01) -> View:
        return self.unary("leaky", x, slope=negative_slope)

    def aten_elu(self, x: View, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> View:
        if (alpha, scale, input_scale) == (1, 1, 1):
            return self.unary("elu", x)
        below = self.unary("elu", self._scaled(self.aten_clamp(x, max=0), input_scale))  # LiteRT's has no alpha
        return self._scaled(self.aten_add(self.aten_relu(x), below, alpha), scale)

    def aten_gelu(self, x: View, approximate: str = "none") -> View:
        if approximate != "tanh":
            raise Unsupported("the exact GELU")
        return self.unary("gelu", x)

    def aten_ge(self, x: Any, other: Any) -> View:
        """ncnn cannot compare. But a difference from −1 to 0 has a floor of 0 only if it is 0."""
        difference = self.aten_clamp(self.aten_sub(x, other), -1, 0)
        return self.aten_add(self.unary("floor", difference), 1)

    def aten_eq(self, x: Any, other: Any) -> View:
        return self.binary("mul", self.aten_ge(x, other), self.aten_ge(other, x))

    def aten_where(self, condition: Operand, x: Any, other: Any) -> View:
        if not isinstance(condition, View):
            raise Unsupported("a choice by a fixed mask")
        chosen = self.binary("mul", condition, x)
        return self.aten_add(chosen, self.binary("mul", self.aten_sub(1, condition), other))


def _with_rank(x: Operand, rank: int) -> Operand:
    shape = (1,) * (rank - len(x.shape)) + x.shape
    if shape == x.shape:
        return x
    return reshaped(x, shape) if isinstance(x, View) else x.reshape(shape)


def _sides(x: View, size: Sequence[int], strides: Sequence[int], margins: Sequence[int]) -> list[int]:
    """The height and width that a sliding window gives."""
    padded = (x.shape[2] + margins[0] + margins[1], x.shape[3] + margins[2] + margins[3])
    return [(side - reach) // stride + 1 for side, reach, stride in zip(padded, size, strides)]
