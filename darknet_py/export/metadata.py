"""What a file must say about itself, so that its user needs neither the cfg nor the names."""

import json
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import onnx

from darknet_py.export.forms import Axis, Decoded, Pipeline, Raw
from darknet_py.heads import BoxHead

DECODING_KEYS = (
    "classes",
    "num",
    "anchors",
    "mask",
    "scale_x_y",
    "new_coords",
    "yolo_point",
    "softmax",
    "side",
    "sqrt",
)


def declare(model: onnx.ModelProto, shapes: dict[str, list[Axis]], facts: dict[str, str]) -> None:
    """Write the shapes and the facts into a model. Outputs that have no shape here are dropped."""
    for tensors in (model.graph.input, model.graph.output):
        declared = [
            onnx.helper.make_tensor_value_info(tensor.name, tensor.type.tensor_type.elem_type, shapes[tensor.name])
            for tensor in tensors
            if tensor.name in shapes
        ]
        del tensors[:]
        tensors.extend(declared)
    model.producer_name = "darknet-py"
    model.producer_version = version("darknet-py")
    onnx.helper.set_model_props(model, facts)


def metadata(form: Decoded, names: Sequence[str], precision: str) -> dict[str, str]:
    """Return the file's metadata. ONNX stores only text, so each value that is not a string is written as JSON."""
    info = form.info
    colours = "RGB" if info.channels == 3 else "grey"
    facts: dict[str, Any] = {
        "task": "detect" if info.detects else "classify",
        "form": type(form).__name__.lower(),
        "input": "BGR, 0 to 255" if isinstance(form, Pipeline) else f"{colours}, 0 to 1",
        "names": list(names),
        "fit": info.fit,
        "width": info.width,
        "height": info.height,
        "channels": info.channels,
        "dialect": info.dialect,
        "precision": precision,
    }
    if info.detects:
        facts["nms_beta"] = info.nms_beta
    if info.tree:
        facts["parents"] = info.tree.parents
    if isinstance(form, Pipeline) and info.detects:
        facts |= {"thresh": form.thresh, "nms": form.nms}
    if isinstance(form, Raw):
        facts["heads"] = [_decoding(head) for head in form.network.box_heads]
    return {key: fact if isinstance(fact, str) else json.dumps(fact, ensure_ascii=False) for key, fact in facts.items()}


def _decoding(head: BoxHead) -> dict[str, Any]:
    """Return what a program needs in order to decode this head's input by itself."""
    options = {key: value for key, value in vars(head.options).items() if key in DECODING_KEYS}
    return {"section": head.section.name} | options
