"""Record what a function does to real tensors, as a graph of ATen operators with fixed shapes.

`torch.export` and `make_fx` give the same kind of graph. But they import TorchDynamo and SymPy, which costs a first
detection a second or more and 110 MB, and neither is needed where no shape varies.
"""

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from darknet_py._utils.torch_internals import DispatchMode, decompose, with_defaults, writes_in_place

Function = Callable[..., Sequence[Tensor]]
READERS = (Tensor.tolist, Tensor.numpy, Tensor.__array__)  # these bypass the dispatcher


class Unrecordable(Exception):
    """No fixed graph does what the function does."""


class _WritesInPlace(Unrecordable):
    """The write may change other views of the same memory, which the graph would not show."""


@torch.inference_mode()  # in which composite operators, such as matmul, reach the recorder whole
def record(function: Function, examples: Sequence[Tensor], whole: Collection[Any] = ()) -> fx.GraphModule:
    """Run `function` on `examples`, and return the graph that repeats it for any inputs of those shapes.

    Operators that depend on neither the input nor a parameter, such as those that make a head's grid, are not
    recorded: their results become constants. The graph shares its parameters' memory. Composite operators are
    decomposed, except for those in `whole`, which get all of their arguments, defaults included.
    """
    try:
        return _Recorder(whole).run(function, examples)
    except _WritesInPlace:  # not the first choice, since it refuses a layer that has an autograd function of its own
        return _Recorder(whole).run(torch.func.functionalize(function), examples)


class _Recorder(DispatchMode):
    def __init__(self, whole: Collection[Any]) -> None:
        super().__init__()
        self.whole = whole
        self.graph = fx.Graph()
        self.constants: dict[str, Tensor] = {}
        self.nodes = WeakIdKeyDictionary()  # for each live tensor that the graph computes, its node

    def run(self, function: Function, examples: Sequence[Tensor]) -> fx.GraphModule:
        for number, example in enumerate(examples):
            self._bind(example, self.graph.placeholder(f"input{number}"))
        with _NoReading(self.nodes), self:
            outputs = function(*examples)
        self.graph.output(tuple(self._argument(output) for output in outputs))
        self.graph.eliminate_dead_code()  # OpenVINO would make outputs of it
        return fx.GraphModule(self.constants, self.graph)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in self.whole:
            with self:
                result = decompose(func, args, kwargs)
            if result is not NotImplemented:
                return result
        if writes_in_place(func):
            raise _WritesInPlace(f"{func} writes in place")
        result = func(*args, **kwargs)

        operands: list[Any] = []
        fx.node.map_aggregate((args, kwargs), operands.append)
        if not any(self._varies(operand) for operand in operands):
            return result
        if func in self.whole:
            args = with_defaults(func, args)
        args, kwargs = fx.node.map_aggregate((args, kwargs), self._argument)
        self._bind(result, self.graph.call_function(func, args, kwargs))
        return result

    def _varies(self, operand: Any) -> bool:
        return isinstance(operand, nn.Parameter) or (isinstance(operand, Tensor) and operand in self.nodes)

    def _argument(self, operand: Any) -> Any:
        """What stands for an operand in the graph."""
        if not isinstance(operand, Tensor):
            return operand
        if operand in self.nodes:
            return self.nodes[operand]
        name = f"constant{len(self.constants)}"
        self.constants[name] = operand
        return self.graph.get_attr(name)

    def _bind(self, result: Any, node: fx.Node) -> None:
        if isinstance(result, Tensor):
            self.nodes[result] = node
            node.meta["val"] = torch.empty(result.shape, dtype=result.dtype, device="meta")
        elif isinstance(result, tuple | list):
            for index, part in enumerate(result):
                self._bind(part, self.graph.call_function(operator.getitem, (node, index)))
        else:
            raise Unrecordable("a layer reads a tensor's values in Python")


class _NoReading(TorchFunctionMode):
    """Refuses to hand computed values to Python, where they would be frozen into the graph."""

    def __init__(self, computed: WeakIdKeyDictionary) -> None:
        super().__init__()
        self.computed = computed

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in READERS and args[0] in self.computed:
            raise Unrecordable("a layer reads a tensor's values in Python")
        return func(*args, **(kwargs or {}))
