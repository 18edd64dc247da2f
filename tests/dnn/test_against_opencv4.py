"""One program sees the same under the real OpenCV 4 and on `darknet_py.dnn`."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from darknet_py import Network, dnn
from darknet_py.datasets.shapes import draw_shapes
from darknet_py.layers.batchnorm import EPSILON, Normalised
from support import opencv_program
from support.helpers import model_files, write_cfg

OPENCV4 = Path(sys.prefix, "opencv4")
OPENCV_EPSILON = 1e-6


def conv(filters, activation="leaky", keys="batch_normalize=1"):
    return f"[convolutional] filters={filters} size=3 stride=1 pad=1 activation={activation} {keys}"


POOL = "[maxpool] size=2 stride=2"
BODY = f"{conv(8)} {POOL} {conv(8, 'mish')} {POOL}"
ANCHORS = "classes=3 num=4 anchors=6,8,12,9,14,20,24,22"
LAST = conv(16, "linear", "")
TOYS = {
    "region": f"{BODY} {conv(8)} [route] layers=2 [reorg] stride=2 [route] layers=-1,-3 {LAST} "
    "[region] classes=3 num=2 anchors=2,3,4,3 softmax=1 thresh=.15",
    "yolo": f"{BODY} [route] layers=-1 groups=2 group_id=1 {conv(8, 'swish')} [shortcut] from=-3 activation=leaky "
    f"[dropout] {LAST} [yolo] {ANCHORS} mask=2,3 scale_x_y=1.1 [route] layers=-3 [upsample] stride=2 "
    f"{LAST} [yolo] {ANCHORS} mask=0,1 thresh=.1 nms_threshold=.3",
    "new_coords": f"{BODY} {conv(8, 'logistic')} [sam] from=-2 [avgpool] [scale_channels] from=-2 {conv(8, 'relu')} "
    f"{conv(16, 'logistic', '')} [yolo] {ANCHORS} mask=1,2 scale_x_y=2 new_coords=1",
    "classifier": f"{BODY} {conv(5, 'linear', '')} [avgpool] [softmax] [cost]",
    "connected": f"{BODY} [avgpool] [connected] output=6 activation=tanh "
    "[connected] output=5 activation=linear [softmax]",
}


def under_opencv4(*arguments):
    if not OPENCV4.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the OpenCV 4 that `make test` installs")
    exchange = Path("exchange.pickle")
    exchange.write_bytes(pickle.dumps(arguments))
    environment = os.environ | {"PYTHONPATH": str(OPENCV4)}
    subprocess.run([sys.executable, opencv_program.__file__, exchange], env=environment, check=True)
    return pickle.loads(exchange.read_bytes())


def save_for_opencv(network, path):
    """OpenCV's batch norm adds less to the variance than Darknet's. These weights make up for it."""
    for layer in network.layers:
        if isinstance(layer, Normalised) and layer.scale is not None:
            layer.variance += EPSILON - OPENCV_EPSILON
    network.save_weights(path)
    return path


def assert_same(ours, theirs, where):
    assert type(ours) is type(theirs), where
    if isinstance(theirs, tuple | list):
        assert len(ours) == len(theirs), where
        for our_part, their_part in zip(ours, theirs):
            assert_same(our_part, their_part, where)
    elif isinstance(theirs, np.ndarray | float):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4, err_msg=where, strict=True)
    else:
        assert ours == theirs, where


def compare(cfg, weights, *arguments):
    adjusted = save_for_opencv(Network.from_cfg(cfg, weights), "opencv.weights")
    theirs = under_opencv4(str(cfg), adjusted, *arguments)
    ours = opencv_program.record(dnn, str(cfg), str(weights), *arguments)
    assert ours.keys() == theirs.keys()
    for name in theirs:
        assert_same(ours[name], theirs[name], name)
    return theirs


@pytest.mark.parametrize("kind", TOYS)
def test_small_networks(kind, monkeypatch):
    monkeypatch.setattr("darknet_py.dnn.runner.COMPILED_SIZES", 1)  # so that both engines are compared
    cfg = write_cfg(TOYS[kind])
    torch.manual_seed(0)
    network = Network.from_cfg(cfg)
    for layer in network.layers:
        if isinstance(layer, Normalised) and layer.scale is not None:
            layer.variance.uniform_(0.2, 0.5)
    for head in network.box_heads:
        network.layers[head.index - 1].bias.data[4::8] = 2  # objectness
    network.save_weights("net.weights")
    cv2.imwrite("photo.png", draw_shapes(np.random.default_rng(0))[0])

    seen = compare(cfg, "net.weights", "photo.png", [(48, 40), (32, 32), (24, 64)], "mish_3")
    if "detect" in seen:
        assert len(seen["detect"][0]) > len(seen["detect nms"][0]) > 0


@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-lite-bn-voc", "tiny-darknet"])
def test_real_networks(shared, name):
    compare(*model_files(shared, name), str(shared / "data/photos/dog.jpg"), [(288, 224)])
