"""Trace a function of tensors with `torch.export`, and translate the result to ONNX."""

import logging
import threading
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from darknet_py.export.translations import TRANSLATIONS, Translations

OPSET = 18  # the oldest that torch writes
IR_VERSION = 8  # the one that came with that opset, so that runtimes of its age accept the file
Function = Callable[[Tensor], Sequence[Tensor]]

_exporting = threading.Lock()  # torch's exporters keep their state in globals


class _Module(nn.Module):
    """A function as a module. The tensors of `owner`, which it uses, become the graph's named weights."""

    def __init__(self, function: Callable[..., Sequence[Tensor]], owner: nn.Module | None) -> None:
        super().__init__()
        self.function = function
        self.owner = owner

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(x))


def trace(
    function: Function, example: Tensor, varying: Collection[int], owner: nn.Module | None = None
) -> torch.export.ExportedProgram:
    """Trace a function of one tensor, for any format's writer.

    Args:
        function: What to trace.
        example: An input, of which only the shape and type count.
        varying: The axes whose length may differ from the example's. Torch takes a length of 1 as fixed, so along
            these axes neither the example nor anything computed from it may be that short.
        owner: The module whose weights the function uses. It is left in eval mode.
    """
    axes = dict.fromkeys(varying, torch.export.Dim.DYNAMIC)
    with _exporting, _without_torchs_own_remarks(), torch.no_grad():
        return torch.export.export(_Module(function, owner).eval(), (example,), dynamic_shapes=(axes,), strict=False)


def to_core_aten(program: torch.export.ExportedProgram, kept: Collection[Any]) -> torch.export.ExportedProgram:
    """Decompose a traced function into torch's small core of operators, and those in `kept`."""
    table = torch.export.default_decompositions()
    for operator in kept:
        table.pop(operator, None)
    with _exporting, _without_torchs_own_remarks():
        return program.run_decompositions(table)


def to_onnx(
    program: torch.export.ExportedProgram,
    input_name: str,
    output_names: Sequence[str],
    translations: Translations | None = None,
) -> onnx.ModelProto:
    """Translate a traced function to an ONNX model, which holds its weights."""
    with _exporting, _without_torchs_own_remarks():
        translated = torch.onnx.export(
            program,
            input_names=[input_name],
            output_names=list(output_names),
            opset_version=OPSET,
            custom_translation_table={**TRANSLATIONS, **(translations or {})},
            dynamo=True,
            verbose=False,
        )
    assert translated is not None
    model = translated.model_proto
    model.ir_version = IR_VERSION
    strip(model.graph)
    return model


def strip(graph: onnx.GraphProto) -> None:
    """Drop the exporter's notes: stack traces with this machine's paths, and types that a rewrite would outdate."""
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                strip(attribute.g)


@contextmanager
def _without_torchs_own_remarks() -> Iterator[None]:
    """Hide two messages that torch gives on every export, whatever is exported. All others are shown."""

    def is_relevant(record: logging.LogRecord) -> bool:
        return not record.getMessage().startswith("torchvision is not installed")

    registry_log = logging.getLogger("torch.onnx._internal.exporter._registration")
    registry_log.addFilter(is_relevant)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"`isinstance\(treespec, LeafSpec\)` is deprecated", FutureWarning)
            yield
    finally:
        registry_log.removeFilter(is_relevant)
