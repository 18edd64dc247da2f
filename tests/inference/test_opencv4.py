"""Under OpenCV 4: our own numbers stay the same, and its Darknet reader takes weights that were trained here."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from darknet_py.training import train
from support.toys import POOL, conv, linear, toy_cfg, toy_data

OPENCV4 = Path(sys.prefix, "opencv4")
READER = """
import cv2, numpy as np
net = cv2.dnn.readNetFromDarknet("toy.cfg", "backup/toy_final.weights")
net.setInput(np.load("input.npy"))
np.save("output.npy", np.concatenate(net.forward(net.getUnconnectedOutLayersNames())))
"""


@pytest.fixture
def python4():
    if not OPENCV4.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the OpenCV 4 that `make test` installs")
    return lambda *words: subprocess.run(
        [sys.executable, *words], env=os.environ | {"PYTHONPATH": str(OPENCV4)}, check=True
    )


def test_opencv4_reads_trained_weights(python4):
    head = f"{linear(9)} [yolo] classes=4 num=2 anchors=6,6,12,12 iou_loss=ciou scale_x_y=1.1 thresh=0 nms_threshold=0"
    spp = "[maxpool] size=5 stride=1 [route] layers=-1,-2"
    layers = f"{conv(4)} {POOL} {conv(8)} {spp} {POOL} {conv(8)} {head} mask=1"
    layers += f" [route] layers=-3 [upsample] stride=2 {head} mask=0"
    network = train(toy_data(), toy_cfg(layers.replace("pad=1", "pad=1 stride=1"), "max_batches=150"), seed=0).network
    images = torch.rand(1, 3, 32, 32)
    np.save("input.npy", images)
    python4("-c", READER)
    with torch.no_grad():
        boxes, scores, objectness = (part[0] for part in network.decode(images))
    np.testing.assert_allclose(np.load("output.npy"), np.c_[boxes, objectness, scores], rtol=1e-3, atol=1e-5)


def test_detections_and_augmentation_are_the_same(shared, python4):
    tests = [
        str(Path(__file__).parents[1] / name) for name in ("parity/test_detections.py", "training/test_augmentation.py")
    ]
    python4("-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "not torch and not GPU", *tests)
