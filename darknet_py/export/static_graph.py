"""A graph of fixed shapes for one image, in the few operators that LiteRT and ncnn both have.

Every tensor has three axes and no batch. A feature map is (H, W, C) for LiteRT, and (C, H, W) for ncnn. Only an output,
and a transpose with the reshape before it, may have another number of axes.

| Kind | Options |
|---|---|
| input | |
| constant | `value` |
| conv | `weight` (filters, channels / groups, H, W), `bias`, `groups`, `strides`, `dilation`, `margins`, `activation` |
| max_pool, avg_pool | `size`, `strides`, `margins` |
| upsample | `scale` |
| add, sub, mul, div, minimum, maximum | |
| sigmoid, tanh, exp, log, sqrt, abs, floor, elu, gelu, mish, silu | |
| leaky; clamp | `slope`; `low`, `high` |
| concat, softmax, sum, mean, amax | `axis` |
| slice, pad | `axis`, `start`. The node's shape gives the rest. |
| reshape; transpose | `order` |

Pairs are (down, across), and margins are (top, bottom, left, right).
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np

Shape = tuple[int, ...]


class Unsupported(Exception):
    """The format has no way to do something. The argument names it."""


@dataclass(eq=False, repr=False)
class Node:
    """An operator, and the one tensor that it gives."""

    kind: str
    inputs: list["Node"]
    shape: Shape
    options: dict[str, Any] = field(default_factory=dict)


def constant(value: np.ndarray) -> Node:
    return Node("constant", [], value.shape, {"value": np.ascontiguousarray(value, np.float32)})


@dataclass
class Graph:
    """The nodes that lead from an input to named outputs."""

    input_name: str
    input: Node
    outputs: dict[str, Node]

    def ends(self) -> dict[str, Node]:
        """Return the input and then the outputs, by name."""
        return {self.input_name: self.input} | self.outputs

    def nodes(self, inputs: Callable[[Node], list[Node]] = attrgetter("inputs")) -> list[Node]:
        """Return every node that an output needs, each after its inputs."""
        done = {self.input: None}  # an ordered set
        waiting = list(self.outputs.values())[::-1]
        while waiting:
            missing = [source for source in inputs(waiting[-1]) if source not in done]
            if missing:
                waiting.append(missing[0])
            else:
                done[waiting.pop()] = None
        return list(done)

    def readers(self) -> Counter[Node]:
        """Count how often each node is read. Being an output counts too."""
        counts = Counter(self.outputs.values())
        counts.update(source for node in self.nodes() for source in node.inputs)
        return counts

    def fuse_activations(self, can_fuse: Callable[[Node], bool]) -> None:
        """Make each activation that the format allows a part of the convolution before it."""
        readers = self.readers()
        for node in self.nodes():
            if not can_fuse(node):
                continue
            (source,) = node.inputs
            if source.kind == "conv" and readers[source] == 1 and not source.options["activation"]:
                activation = Node(node.kind, [], node.shape, node.options)
                node.kind = "conv"
                node.inputs = source.inputs
                node.options = source.options | {"activation": activation}
