"""An ONNX file in each of the three runtimes, as a function from its input to its outputs by name."""

import cv2
import onnx
import pytest
import torch

from darknet_py import Network
from darknet_py._utils.runtimes import FLOAT32, core

HAS_OPENCV_5 = int(cv2.__version__.split(".")[0]) >= 5


def in_onnxruntime(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda x: dict(zip(names, session.run(None, {session.get_inputs()[0].name: x})))


def in_openvino(path):
    model = core.compile_model(path, "CPU", FLOAT32)
    names = [output.name for output in onnx.load(path).graph.output]
    return lambda x: dict(zip(names, model(x).to_tuple(), strict=True))


def in_opencv(path):
    net = cv2.dnn.readNetFromONNX(str(path))
    names = net.getUnconnectedOutLayersNames()

    def run(x):
        net.setInput(x)
        return dict(zip(names, net.forward(names)))

    return run


RUNTIMES = [in_onnxruntime, in_openvino] + [in_opencv] * HAS_OPENCV_5
needs_opencv_5 = pytest.mark.skipif(not HAS_OPENCV_5, reason="the file is for OpenCV 5")


def metadata_of(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


def random_weights(cfg, path="net.weights"):
    """Weights for a small cfg, with biases and batch norm that matter."""
    torch.manual_seed(0)
    network = Network.from_cfg(cfg)
    with torch.no_grad():
        for layer in network.layers:
            for array in layer.statistics():
                array.uniform_(0.5, 1.5)
            if hasattr(layer, "bias"):
                layer.bias.uniform_(-0.5, 0.5)
    network.save_weights(path)
    return path
