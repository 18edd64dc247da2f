"""The heads that a raw exported file leaves out, built again from its metadata."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor

from darknet_py.dialect import DIALECTS
from darknet_py.export.runtime import Arrays
from darknet_py.formats.cfg import parse
from darknet_py.formats.exported import ExportedFile
from darknet_py.heads.wordtree import WordTree
from darknet_py.inference.threads import fork_safe
from darknet_py.model_info import ModelInfo
from darknet_py.network.build import build


class Heads:
    """From what each head receives, by name, to the arrays of `Network.predict`."""

    def __init__(self, file: ExportedFile, info: ModelInfo, outputs: Arrays) -> None:
        """`outputs` are an example, of which only the shapes count."""
        self.info = info
        self.layers: list[Any] = []
        for number, keys in enumerate(json.loads(file.metadata["heads"])):
            section = keys.pop("section")
            if section == "detection":
                keys["coords"] = 4  # the only value that it takes, though not its default
            self.layers.append(_layer(file, section, keys, outputs[f"head{number}"].shape[1:]))
        # Files of version 0.1.1 do not say. Theirs is the usual one.
        softmax = json.loads(file.metadata.get("softmax", "{}"))
        if not info.detects and softmax is not None:
            channels = softmax.pop("shape", [outputs["logits"].size])[0]
            layer = _layer(file, "softmax", softmax, (channels, outputs["logits"].size // channels, 1))
            layer.tree = WordTree(info.tree) if info.tree else None
            self.layers.append(layer)

    @fork_safe
    @torch.inference_mode()
    def __call__(self, outputs: Arrays) -> list[np.ndarray]:
        if not self.info.detects:
            return [self._classify(torch.from_numpy(outputs["logits"])).numpy()]
        size = (self.info.width, self.info.height)
        parts = []
        for number, head in enumerate(self.layers):
            x = torch.from_numpy(outputs[f"head{number}"])
            parts.append(head.locate(x) if self.info.tree else head.decode(x, size))
        return [torch.cat(tensors, 1).numpy() for tensors in zip(*parts)]

    def _classify(self, logits: Tensor) -> Tensor:
        if not self.layers:
            return logits
        (softmax,) = self.layers
        probabilities = softmax.probabilities(logits.reshape(-1, *softmax.shape)).flatten(1)
        return softmax.tree.absolute(probabilities) if softmax.tree else probabilities


def _layer(file: ExportedFile, section: str, keys: dict[str, Any], shape: tuple[int, ...]) -> Any:
    """Build a section as the only layer of a network whose input has that (C, H, W) shape."""
    channels, height, width = shape
    lines = ["[net]", f"channels={channels}", f"height={height}", f"width={width}", f"[{section}]"]
    for key, value in keys.items():
        words = [str(int(each) if isinstance(each, bool) else each) for each in np.atleast_1d(value).tolist()]
        if words:
            lines.append(f"{key}={','.join(words)}")
    context = build(parse("\n".join(lines), file.path), DIALECTS[file.metadata["dialect"]])
    return context.layers[0].eval()
