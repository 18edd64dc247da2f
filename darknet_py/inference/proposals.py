"""A detector's boxes without their classes, scored by objectness alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from darknet_py.dialect import Fit
from darknet_py.errors import DarknetError
from darknet_py.images.io import Size
from darknet_py.inference.detector import Detector
from darknet_py.inference.model import RawOutput
from darknet_py.inference.postprocess import Boxes, Selection, postprocess
from darknet_py.inference.results import Detections
from darknet_py.inference.sources import Source
from darknet_py.model_info import ModelInfo


def proposals(
    predictions: Sequence[np.ndarray], info: ModelInfo, fit: Fit, size: Size, thresh: float, nms: float = 0
) -> Boxes:
    """Like `postprocess`, but with one class, whose score is the objectness, and with plain NMS."""
    if not info.has_objectness:
        raise DarknetError("This exported file gives no objectness. Export it again, with this version of darknet-py.")
    centres, _, objectness = predictions
    one_class = centres, objectness[:, None], objectness
    return postprocess(
        one_class, replace(info, tree=None, tree_is_walked=False, nms_beta=None), fit, size, Selection(thresh, nms)
    )


def stream_proposals(detector: Detector, source: Source, thresh: float, nms: float) -> Iterator[Detections]:
    """The `proposals` of each image of a source, as detections of the one class "object"."""

    def finish(output: RawOutput) -> Detections:
        found = proposals(output.arrays, detector.info, output.fit, output.size, thresh, nms)
        return Detections(**found._asdict(), class_names=["object"], image=output.image, source=output.item.source)

    return detector.stream_raw(source, finish)
