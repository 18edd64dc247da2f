"""What a file must say about itself, so that its user needs neither the cfg nor the names."""

import json
from collections.abc import Sequence
from typing import Any

from darknet_py.export.forms import Decoded, Pipeline, Raw
from darknet_py.heads import BoxHead, Softmax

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
    "classfix",
)


def metadata(form: Decoded, names: Sequence[str], outputs: Sequence[str], precision: str) -> dict[str, str]:
    """Return the file's metadata. ONNX stores only text, so each value that is not a string is written as JSON."""
    info = form.info
    colours = "RGB" if info.channels == 3 else "grey"
    facts: dict[str, Any] = {
        "task": "detect" if info.detects else "classify",
        "form": form.name,
        "input": "BGR, 0 to 255" if isinstance(form, Pipeline) else f"{colours}, 0 to 1",
        "outputs": list(outputs),
        "names": list(names),
        "fit": info.fit,
        "fit_source": info.fit_source,
        "width": info.width,
        "height": info.height,
        "channels": info.channels,
        "dialect": info.dialect,
        "precision": precision,
    }
    if info.detects:
        facts["nms_beta"] = info.nms_beta
        facts["tile"] = info.tile
    if info.tree:
        facts["parents"] = info.tree.parents
        facts["nodes"] = info.tree.names
    if isinstance(form, Pipeline) and info.detects:
        facts |= {"thresh": form.thresh, "nms": form.nms}
    if isinstance(form, Raw):
        facts["heads"] = [_decoding(head) for head in form.network.box_heads]
    if isinstance(form, Raw) and not info.detects:
        facts["softmax"] = _softmax(form)
    return {key: fact if isinstance(fact, str) else json.dumps(fact, ensure_ascii=False) for key, fact in facts.items()}


def _decoding(head: BoxHead) -> dict[str, Any]:
    """Return what a program needs in order to decode this head's input by itself."""
    options = {key: value for key, value in vars(head.options).items() if key in DECODING_KEYS}
    return {"section": head.section.name} | options


def _softmax(form: Raw) -> dict[str, Any] | None:
    """Return how a classifier's logits become probabilities, or None if they are its result as they are."""
    last = form.network.output
    if not isinstance(last, Softmax):
        return None
    options = last.options
    return {
        "shape": last.shape,
        "groups": options.groups,
        "temperature": options.temperature,
        "spatial": options.spatial,
    }
