"""A network as an ONNX file."""

from collections.abc import Iterable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import torch

from darknet_py.export.check import larger_size
from darknet_py.export.forms import Decoded, Pipeline
from darknet_py.export.graph import to_onnx, trace
from darknet_py.export.nms_loop import to_onnx_with_nms, traceable_nms
from darknet_py.export.opsets import to_opset
from darknet_py.export.quantise import quantise
from darknet_py.export.rewrite import tidy, to_float16
from darknet_py.export.writer import Shapes
from darknet_py.formats.exported import PRODUCER, ExportedFile, Metadata

TRACED_BATCH = 3  # neither of the batches that are checked


class OnnxWriter:
    """The `Writer` of ONNX. The batch may vary, and so may the sides if the form says so."""

    def __init__(self, form: Decoded, path: Path, opset: int | None) -> None:
        self.form = form
        self.path = path
        self.opset = opset
        self.model = self._build()

    def _build(self) -> onnx.ModelProto:
        """Return the graph of the form's network as it is now, with the check outputs."""
        model = _translate(self.form, _trace(self.form))
        tidy(model)
        return model

    def to_float16(self) -> None:
        to_float16(self.model)

    def to_int8(self, images: Iterable[np.ndarray]) -> None:
        quantise(self.form.network, images)
        self.model = self._build()

    def shapes(self, traced: Shapes) -> Shapes:
        return {name: shape for name, shape in traced.items() if name not in self.form.check_outputs}

    def file(self, shapes: Shapes, metadata: Metadata) -> ExportedFile:
        model = to_opset(self.model, self.opset)
        for tensors in (model.graph.input, model.graph.output):
            declared = [
                onnx.helper.make_tensor_value_info(tensor.name, tensor.type.tensor_type.elem_type, shapes[tensor.name])
                for tensor in tensors
                if tensor.name in shapes
            ]
            del tensors[:]
            tensors.extend(declared)
        model.producer_name = PRODUCER
        model.producer_version = version(PRODUCER)
        onnx.helper.set_model_props(model, metadata)
        return ExportedFile(self.path, [model.SerializeToString()], metadata)


def _trace(form: Decoded) -> torch.export.ExportedProgram:
    varying = [index for index, axis in enumerate(form.input_shape) if isinstance(axis, str)]
    if isinstance(form, Pipeline):
        example = torch.zeros(480, 640, 3, dtype=torch.uint8)
        return trace(partial(form.end_to_end, nms=traceable_nms), example, varying, form.network)
    width, height = larger_size(form) if form.dynamic else form.frame  # so that no varying map is one pixel wide
    example = torch.zeros(TRACED_BATCH, form.info.channels, height, width)
    return trace(form.forward, example, varying, form.network)


def _translate(form: Decoded, program: torch.export.ExportedProgram) -> onnx.ModelProto:
    outputs = form.outputs + form.check_outputs
    if isinstance(form, Pipeline) and form.suppresses:
        return to_onnx_with_nms(program, form.input_name, outputs, form.nms, form.info.nms_beta)
    return to_onnx(program, form.input_name, outputs)
