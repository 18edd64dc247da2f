"""The layers that OpenCV 4's importer made of a cfg's sections: their names, types and numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from darknet_py.formats.cfg import Section
from darknet_py.formats.options import read_options

# A section's first layer: the start of its name, and its type.
KINDS = {
    "convolutional": ("conv", "Convolution"),
    "connected": ("fullyConnected", "InnerProduct"),
    "maxpool": ("pool", "Pooling"),
    "avgpool": ("avgpool", "Pooling"),
    "softmax": ("softmax", "Softmax"),
    "dropout": ("identity", "Identity"),
    "cost": ("identity", "Identity"),
    "route": ("concat", "Concat"),
    "reorg": ("reorg", "Reorg"),
    "shortcut": ("shortcut", "Eltwise"),
    "scale_channels": ("scale_channels", "Scale"),
    "sam": ("sam", "Eltwise"),
    "upsample": ("upsample", "Resize"),
    "crop": ("crop", "Slice"),
    "region": ("permute", "Permute"),
    "yolo": ("permute", "Permute"),
}
ACTIVATIONS = {"leaky": "ReLU", "relu": "ReLU", "swish": "Swish", "mish": "Mish", "logistic": "Sigmoid", "tanh": "TanH"}
USE_DETECTOR = "Use darknet_py.Detector or Classifier, which run it."


class Thresholds(NamedTuple):
    """What OpenCV's Region layer does to class scores."""

    score: float  # those that are not above it become 0
    nms: float  # so do those of suppressed boxes. 0 is no NMS.


@dataclass(frozen=True)
class Layer:
    """Stands for a `cv2.dnn.Layer`.

    Attributes:
        name: Such as "conv_0" or "yolo_82".
        type: Such as "Convolution" or "Region".
        section: The number of the cfg's layer that it is part of.
    """

    name: str
    type: str
    section: int

    def outputNameToIndex(self, outputName: str) -> int:
        """-1, since no output has a name. Programs ask for "im_info" to recognise Faster R-CNN."""
        return -1


INPUT = Layer("_input", "", -1)


@dataclass(frozen=True)
class _Keys:
    """The keys that decide which layers a section becomes, with OpenCV's defaults."""

    activation: str = "linear"
    batch_normalize: bool = False
    layers: tuple[int, ...] = ()
    from_: tuple[int, ...] = ()
    groups: int = 1
    noadjust: bool = False


@dataclass(frozen=True)
class _HeadKeys:
    thresh: float | None = None
    nms_threshold: float = 0


def layers_of(sections: Sequence[Section]) -> list[Layer]:
    """OpenCV's layers for the sections after [net]. Each one's id is its index, so the input comes first."""
    layers = [INPUT]
    for index, section in enumerate(sections):
        layers += [Layer(name, kind, index) for name, kind in _parts(section, index)]
    return layers


def _parts(section: Section, index: int) -> list[tuple[str, str]]:
    """The name and type of each layer that one section becomes."""
    if section.name not in KINDS:
        raise section.error(f"OpenCV 4 did not read [{section.name}] either. {USE_DETECTOR}")
    if "tree" in section.entries:
        raise section.error(f"OpenCV 4 could not use a WordTree either. {USE_DETECTOR}", "tree")
    keys = read_options(_Keys, section)
    prefix, kind = KINDS[section.name]
    if section.name == "route" and len(keys.layers) == 1:
        prefix, kind = ("slice", "Slice") if keys.groups > 1 else ("identity", "Identity")

    parts = [(f"{prefix}_{index}", kind)]
    if keys.batch_normalize:
        parts.append((f"bn_{index}", "BatchNorm"))
    if section.name == "region":
        parts.append(("detection_out", "Region"))
    if section.name == "yolo":
        parts.append((f"yolo_{index}", "Region"))
    # OpenCV names these after it has counted the section, so their number is one higher.
    if section.name == "crop" and not keys.noadjust:
        parts.append((f"adjust_crop_{index + 1}", "Scale"))
    if keys.activation != "linear":
        parts.append((f"{keys.activation}_{index + 1}", ACTIVATIONS.get(keys.activation, keys.activation)))
    return parts


def unconnected(sections: Sequence[Section]) -> set[int]:
    """The numbers of the sections whose output no other one takes."""
    taken: set[int] = set()
    for index, section in enumerate(sections):
        keys = read_options(_Keys, section)
        sources = keys.layers if section.name == "route" else (-1, *keys.from_)
        taken.update(source + index if source < 0 else source for source in sources)
    return set(range(len(sections))) - taken


def head_thresholds(sections: Sequence[Section]) -> dict[int, Thresholds]:
    """Each detection head's thresholds, by its number. Darknet itself applies none of them."""
    thresholds = {}
    for index, section in enumerate(sections):
        if section.name not in ("region", "yolo"):
            continue
        keys = read_options(_HeadKeys, section)
        usual = Thresholds(0.001, 0.4) if section.name == "region" else Thresholds(0.2, keys.nms_threshold)
        thresholds[index] = usual if keys.thresh is None else usual._replace(score=keys.thresh)
    return thresholds
