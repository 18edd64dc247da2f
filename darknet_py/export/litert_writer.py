"""A network as a LiteRT file."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from darknet_py.errors import DarknetError
from darknet_py.export.forms import Decoded, Raw
from darknet_py.export.integer import FLOAT, Ranges, to_int8
from darknet_py.export.layout import View
from darknet_py.export.litert_schema import can_fuse, serialise
from darknet_py.export.lowering import NHWC, Lowering, lower
from darknet_py.export.runtime import open_session
from darknet_py.export.static_graph import Node
from darknet_py.export.writer import Shapes
from darknet_py.formats.exported import ExportedFile, Metadata, pack_litert
from darknet_py.heads import Region
from darknet_py.heads.anchored import AnchoredHead
from darknet_py.inference.threads import thread_limit

SATURATED = 8  # the logit of 0.9997. No step is spent on values beyond it.
HEADROOM = 1.25  # for sizes that the calibration images lacked


class LiteRtWriter:
    """The `Writer` of LiteRT. The batch is 1, and images and feature maps are NHWC."""

    def __init__(self, form: Decoded, path: Path) -> None:
        self.form = form
        self.path = path
        self.half = False
        self.plan = FLOAT
        self.graph = lower(form, LiteRtLowering())
        self.graph.fuse_activations(can_fuse)

    def to_float16(self) -> None:
        self.half = True

    def to_int8(self, images: Iterable[np.ndarray]) -> None:
        def run(nodes: list[Node]) -> Iterator[list[np.ndarray]]:
            outputs = {str(number): node for number, node in enumerate(nodes) if node is not self.graph.input}
            model = serialise(replace(self.graph, outputs=outputs))
            session = open_session(ExportedFile(self.path, [model], {}), thread_limit(None))
            for image in images:
                x = image[None].transpose(0, 3, 1, 2) / 255
                results = session(x)
                tensors = (results.get(str(number), x) for number in range(len(nodes)))
                yield [tensor.transpose(0, 2, 3, 1) if tensor.ndim == 4 else tensor for tensor in tensors]

        try:
            self.plan = to_int8(self.graph, run, self._head_ranges, integer_outputs=isinstance(self.form, Raw))
        except OverflowError:
            cfg = self.form.network.config.path
            raise DarknetError(f"{cfg}: these weights overflow or give NaN. Take an earlier checkpoint.") from None

    def _head_ranges(self, convolution: Node, low: np.ndarray, high: np.ndarray) -> Ranges | None:
        """The values that matter in each channel that a head receives, given those that were seen."""
        height, width, channels = convolution.shape
        heads = (head for head in self.form.network.box_heads if head.shape == (channels, height, width))
        head = next(heads, None)
        if not isinstance(head, AnchoredHead):
            return None
        # Anchors are alike, and so are classes. One that the images lacked may still need the others' range.
        first_class = head.coordinates + 1
        reach = HEADROOM * np.maximum(high, -low).reshape(-1, head.entries).max(0)
        reach[first_class:] = reach[first_class:].max()
        has_class_sigmoids = not isinstance(head, Region) or head.independent_classes
        limited = slice(None) if has_class_sigmoids else slice(first_class)
        reach[limited] = reach[limited].clip(max=SATURATED)
        reach[head.coordinates] = SATURATED
        reach = np.tile(reach, len(head.mask))
        return -reach, reach

    def shapes(self, traced: Shapes) -> Shapes:
        return {name: [1, *node.shape] for name, node in self.graph.ends().items()}

    def file(self, shapes: Shapes, metadata: Metadata) -> ExportedFile:
        return pack_litert(self.path, serialise(self.graph, self.half, self.plan), metadata)


class LiteRtLowering(Lowering):
    """Feature maps are NHWC, and the activations that LiteRT lacks are made of those that it has."""

    maps = NHWC

    def unary(self, kind: str, x: View, **options: float) -> View:
        if kind == "silu":
            return self.binary("mul", x, self.unary("sigmoid", x))
        if kind == "mish":  # tanh(softplus(x)) is (1 - q) / (1 + q), for q = (1 - sigmoid(x))². Nothing overflows.
            rest = self.binary("sub", 1, self.unary("sigmoid", x))
            square = self.binary("mul", rest, rest)
            gate = self.binary("div", self.binary("sub", 1, square), self.binary("add", square, 1))
            return self.binary("mul", x, gate)
        return super().unary(kind, x, **options)
