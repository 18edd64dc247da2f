"""A detector's boxes without their classes, scored by objectness alone."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from darknet_py.inference.detector import Detector, Selection
from darknet_py.inference.model import Output
from darknet_py.inference.results import Detections


def proposals(detector: Detector, output: Output, thresh: float, nms: float = 0) -> Detections:
    """One image's boxes whose objectness is above `thresh`, all of one class."""
    centres, _, objectness = output.arrays
    blind = copy.copy(detector)
    blind.info, blind.names = replace(detector.info, tree=None, nms_beta=None), ["object"]
    return blind.select(output._replace(arrays=[centres, objectness[:, None], objectness]), Selection(thresh, nms))


def stream_proposals(detector: Detector, source: Any, thresh: float, nms: float) -> Iterator[Detections]:
    return detector._stream(source, lambda output: proposals(detector, output, thresh, nms), None)
