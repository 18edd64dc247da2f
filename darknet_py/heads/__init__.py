"""The sections that end a network: they decode its output and say what it should learn."""

from darknet_py.heads.base import BoxHead, Head, Predictions
from darknet_py.heads.detection import Detection
from darknet_py.heads.gaussian import GaussianYolo
from darknet_py.heads.region import Region
from darknet_py.heads.softmax import Cost, Softmax
from darknet_py.heads.yolo import Yolo

__all__ = ["BoxHead", "Cost", "Detection", "GaussianYolo", "Head", "Predictions", "Region", "Softmax", "Yolo"]
