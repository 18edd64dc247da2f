"""What Darknet's Python wrappers take from its C library. Scripts reach it through `darknet_py.darknet`.

Images are real ctypes structures, since scripts build their own around NumPy's memory. Everything else is plain
Python that answers to the same attributes and indices.
"""

import os
from collections.abc import Sequence
from ctypes import POINTER, Array, Structure, c_float, c_int, cast
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

import numpy as np

from darknet_py import boxes, official
from darknet_py.dialect import Fit
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import read_cfg
from darknet_py.formats.data import read_data, read_names
from darknet_py.images.io import as_image, read_image
from darknet_py.images.resize import fit_image, resize
from darknet_py.inference.classifier import Classifier
from darknet_py.inference.detector import Detector
from darknet_py.inference.model import RawOutput
from darknet_py.inference.postprocess import Selection, postprocess
from darknet_py.inference.proposals import proposals

if TYPE_CHECKING:
    from ctypes import _CArgObject, _Pointer, _SimpleCData

C = TypeVar("C", bound="_SimpleCData")
Floats: TypeAlias = "_Pointer[c_float] | Array[c_float] | np.ndarray"
IntPointer: TypeAlias = "_Pointer[c_int] | _CArgObject"  # from pointer() or byref()
Name = str | bytes | os.PathLike
BOX_HEADS = {"detection", "region", "yolo", "gaussian_yolo"}
_device: str | None = None


class IMAGE(Structure):
    """Planes of red, green and blue, as floats from 0 to 1."""

    _fields_ = (("w", c_int), ("h", c_int), ("c", c_int), ("data", POINTER(c_float)))


class METADATA(NamedTuple):
    classes: int
    names: list[bytes]


class BOX(NamedTuple):
    x: float  # of the centre
    y: float
    w: float
    h: float


@dataclass
class DETECTION:
    bbox: BOX
    classes: int
    prob: list[float]
    objectness: float
    best_class_idx: int  # −1 if no class passes the threshold


class DETNUMPAIR(NamedTuple):
    num: int
    dets: list[DETECTION]


@dataclass
class Net:
    """A network's handle. Like Darknet's, it remembers its last prediction."""

    model: Detector | Classifier
    output: RawOutput | None = None

    @property
    def detector(self) -> Detector:
        if not isinstance(self.model, Detector):
            raise DarknetError(f"{self.model.cfg}: this network is a classifier. Use classify or predict_image.")
        return self.model


def set_gpu(index: int) -> None:
    """Choose the device of networks that are loaded later: 0 is the best there is, and −1 the CPU."""
    global _device
    if index < 0:
        _device = "cpu"
    elif index == 0:
        _device = None
    else:
        _device = f"cuda:{index}"


def load_net(cfg: Name, weights: Name | None = None, clear: int = 0, batch: int = 1) -> Net:
    """`clear` and `batch` change nothing here."""
    cfg = os.fsdecode(cfg)
    weights = os.fsdecode(weights) if weights else None
    sections = read_cfg(official.cfg_file(cfg)).sections
    detects = any(section.name.lower() in BOX_HEADS for section in sections)
    kind = Detector if detects else Classifier
    return Net(kind(cfg, weights, device=_device))


def load_meta(path: Name, classes: int | None = None) -> METADATA:
    """The class names of a .data file. `classes` is the network's number of them, by default the file's."""
    data = read_data(os.fsdecode(path))
    key = "labels" if data.labels and not data.names else "names"
    names = read_names(official.data_file(data, key), classes or data.classes)[: data.classes]
    return METADATA(len(names), [name.encode() for name in names])


def network_width(net: Net) -> int:
    return net.model.info.width


def network_height(net: Net) -> int:
    return net.model.info.height


def free(*things: object) -> None:
    """Stands for each of the `free_` functions, since Python frees memory by itself."""


def c_array(ctype: type[C], values: Sequence[float] | np.ndarray) -> Array[C]:
    """Copy the values into a ctypes array of that type."""
    return (ctype * len(values)).from_buffer_copy(np.ascontiguousarray(values, ctype).data)


def make_image(w: int, h: int, c: int) -> IMAGE:
    if min(w, h) < 1 or c not in (1, 3):
        raise DarknetError(f"An image has a positive size and 1 or 3 channels, not {w}x{h}x{c}.")
    return IMAGE(w, h, c, (c_float * (w * h * c))())


def _planes(image: IMAGE) -> np.ndarray:
    """A (c, h, w) view of the image's memory."""
    if not isinstance(image, IMAGE) or not image.data:
        raise DarknetError("An IMAGE belongs here. Get one from load_image, or make_image and copy_image_from_bytes.")
    return np.ctypeslib.as_array(image.data, (image.c, image.h, image.w))


def _image_of(pixels: np.ndarray) -> IMAGE:
    """From (h, w, c) values of 0 to 255."""
    image = make_image(pixels.shape[1], pixels.shape[0], pixels.shape[2])
    _planes(image)[:] = pixels.transpose(2, 0, 1) / np.float32(255)
    return image


def array_to_image(array: np.ndarray) -> tuple[IMAGE, np.ndarray]:
    """An IMAGE of (h, w, c) RGB values from 0 to 255, and a flat view of its memory."""
    image = _image_of(np.atleast_3d(array))
    return image, _planes(image).reshape(-1)


def bgr(image: IMAGE) -> np.ndarray:
    """An IMAGE as the 8-bit array that a model takes."""
    return _bgr(_planes(image))


def _bgr(planes: np.ndarray) -> np.ndarray:
    levels = (planes[::-1] * 255).round().clip(0, 255)
    return as_image(levels.astype(np.uint8).transpose(1, 2, 0))


def copy_image_from_bytes(image: IMAGE, data: bytes) -> None:
    """Fill an image from interleaved 8-bit RGB."""
    planes = _planes(image)
    pixels = np.frombuffer(data, np.uint8)
    if pixels.size != planes.size:
        raise DarknetError(
            f"An image of {image.w}x{image.h}x{image.c} takes {planes.size:,} bytes, not {pixels.size:,}. "
            "Resize the frame to the size that make_image was given."
        )
    planes[:] = pixels.reshape(image.h, image.w, image.c).transpose(2, 0, 1) / np.float32(255)


def load_image(path: Name, w: int = 0, h: int = 0) -> IMAGE:
    pixels = read_image(os.fsdecode(path))
    return _image_of(resize(pixels, (w, h)) if w > 0 and h > 0 else pixels[..., ::-1])


def letterbox_image(image: IMAGE, w: int, h: int) -> IMAGE:
    return _image_of(fit_image(bgr(image), "letterbox", (w, h), image.c))


def rgbgr_image(image: IMAGE) -> None:
    planes = _planes(image)
    planes[:] = planes[::-1].copy()


def _predict(net: Net, pixels: np.ndarray, fit: Fit) -> Array[c_float] | None:
    net.output = net.model.raw(pixels, fit=fit)
    if isinstance(net.model, Detector):
        return None
    return c_array(c_float, net.output.arrays[0])  # not a pointer, which a script could read past the end of


def predict_image(net: Net, image: IMAGE) -> Array[c_float] | None:
    """A classifier's probabilities. A detector gives None, and its boxes through `get_network_boxes`."""
    return _predict(net, bgr(image), net.model.fit)


def predict_image_letterbox(net: Net, image: IMAGE) -> Array[c_float] | None:
    return _predict(net, bgr(image), "letterbox")


def _inputs(net: Net, data: Floats, count: int) -> np.ndarray:
    shape = (count, net.model.info.channels, network_height(net), network_width(net))
    return np.ctypeslib.as_array(data, shape).reshape(shape)


def predict(net: Net, data: Floats) -> Array[c_float] | None:
    """Like `predict_image`, from a pointer to planes of the network's own size."""
    return _predict(net, _bgr(_inputs(net, data, 1)[0]), "stretch")


def get_network_boxes(
    net: Net,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    map: None,
    relative: int,
    num: "IntPointer | None" = None,
    letter: int = 1,
) -> list[DETECTION]:
    """The last prediction's boxes before NMS, for an image of `w` by `h`. Their number also goes into `num`.

    `letter` says how the script fitted the image, if it did so itself.
    """
    if net.output is None or map:
        raise DarknetError("Call predict_image before get_network_boxes, and give None as the map.")
    info = net.detector.info
    fit = net.output.fit
    if net.output.size == (info.width, info.height):  # the script fitted it
        fit = "letterbox" if letter else "stretch"
    objects = proposals(net.output.arrays, info, fit, (w, h), thresh)
    scored = postprocess(net.output.arrays, info, fit, (w, h), Selection(thresh, nms=0, hier=hier))
    unit = np.array((w, h, w, h) if relative else 1, np.float32)

    found: dict[BOX, DETECTION] = {}
    for result in (objects, scored):
        centres = boxes.to_centres(result.xyxy) / unit
        for centre, class_id, score in zip(centres.tolist(), result.class_id.tolist(), result.confidence.tolist()):
            box = BOX(*centre)
            if box not in found:
                found[box] = DETECTION(box, info.classes, [0.0] * info.classes, score, -1)
            if result is scored:
                found[box].prob[class_id] = score
                if found[box].best_class_idx < 0:  # the best comes first
                    found[box].best_class_idx = class_id
    if num:
        cast(num, POINTER(c_int))[0] = len(found)
    return list(found.values())


def network_predict_batch(
    net: Net,
    image: IMAGE,
    batch: int,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    map: None,
    relative: int,
    letter: int,
) -> list[DETNUMPAIR]:
    """The boxes of `batch` images of the network's own size, whose planes lie end to end in `image.data`."""
    images = [_bgr(planes) for planes in _inputs(net, image.data, batch)]

    def finish(output: RawOutput) -> DETNUMPAIR:
        dets = get_network_boxes(Net(net.model, output), w, h, thresh, hier, map, relative, None, letter)
        return DETNUMPAIR(len(dets), dets)

    return list(net.detector.stream_raw(images, finish))


def _suppressed(dets: Sequence[DETECTION], groups: Sequence[int], thresh: float) -> np.ndarray:
    """The indices that NMS removes from detections that are sorted best first."""
    xyxy = boxes.to_xyxy(np.array([det.bbox for det in dets]).reshape(-1, 4))
    return np.flatnonzero(~boxes.nms(xyxy, np.array(groups), thresh))


def do_nms_obj(dets: list[DETECTION], num: int, classes: int, thresh: float) -> None:
    """Zero every score of the boxes that overlap one of higher objectness."""
    ranked = sorted((det for det in dets[:num] if det.objectness), key=lambda det: -det.objectness)
    for index in _suppressed(ranked, [0] * len(ranked), thresh):
        det = ranked[index]
        det.objectness = 0.0
        det.prob = [0.0] * det.classes


def do_nms_sort(dets: list[DETECTION], num: int, classes: int, thresh: float) -> None:
    """Zero a class's score in the boxes that overlap a better one of that class."""
    ranked = [(det, class_id) for det in dets[:num] for class_id, score in enumerate(det.prob[:classes]) if score]
    ranked.sort(key=lambda pair: -pair[0].prob[pair[1]])
    for index in _suppressed([det for det, _ in ranked], [class_id for _, class_id in ranked], thresh):
        det, class_id = ranked[index]
        det.prob[class_id] = 0.0
