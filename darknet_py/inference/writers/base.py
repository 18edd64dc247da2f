"""The types that the writers share."""

from collections.abc import Callable

import numpy as np

from darknet_py.inference.results import Detections

Feed = Callable[[Detections], object]
Draw = Callable[[Detections], np.ndarray]  # gives the (H, W, 3) BGR picture of a result
