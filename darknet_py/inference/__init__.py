"""Running a trained model: from sources of images to results and output files."""

from darknet_py._utils.lazy import submodules

__getattr__ = submodules(__name__)
