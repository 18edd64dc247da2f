"""Training detectors and classifiers. `train` is the way in."""

from darknet_py.training.history import Step
from darknet_py.training.loop import Training, train
from darknet_py.training.signals import Interrupted

__all__ = ["Interrupted", "Step", "Training", "train"]
