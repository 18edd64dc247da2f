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
    """Keep the outputs that have a shape here, and state those shapes: tracing leaves most of them unknown."""
    outputs = [
        onnx.helper.make_tensor_value_info(output.name, output.type.tensor_type.elem_type, shapes[output.name])
        for output in model.graph.output
        if output.name in shapes
    ]
    del model.graph.output[:]
    model.graph.output.extend(outputs)
    model.producer_name, model.producer_version = "darknet-py", version("darknet-py")
    onnx.helper.set_model_props(model, facts)


def metadata(form: Decoded, names: Sequence[str], precision: str) -> dict[str, str]:
    """Words are as they are, and everything else is JSON."""
    info, whole = form.info, isinstance(form, Pipeline)
    facts: dict[str, Any] = {
        "task": "detect" if info.detects else "classify",
        "form": type(form).__name__.lower(),
        "input": "BGR, 0 to 255" if whole else f"{'RGB' if info.channels == 3 else 'grey'}, 0 to 1",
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
    return {"section": head.section.name} | {k: v for k, v in vars(head.options).items() if k in DECODING_KEYS}
