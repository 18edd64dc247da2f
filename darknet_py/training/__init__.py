"""Training detectors and classifiers: `train` does it all, and `Dataset` and `collate` feed a loop of your own."""

from darknet_py.training.data.dataset import Dataset, collate
from darknet_py.training.history import History, Step
from darknet_py.training.loop import Training, train
from darknet_py.training.pruning import Pruning, prune
from darknet_py.training.signals import Interrupted

__all__ = ["Dataset", "History", "Interrupted", "Pruning", "Step", "Training", "collate", "prune", "train"]
