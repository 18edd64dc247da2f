"""Ways to read a network, mistakes, and what passes through to OpenCV."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_py import DarknetError, Network, dnn
from darknet_py.dnn import runner
from darknet_py.export import export
from support.helpers import model_files, write, write_cfg
from support.toys import CLASSIFIER, YOLO

BLOB = np.random.default_rng(0).random((1, 3, 32, 32), np.float32)


@pytest.fixture(autouse=True)
def files():
    Network.from_cfg(write_cfg(YOLO)).save_weights("net.weights")


@pytest.fixture
def uncompiled(monkeypatch):
    monkeypatch.setattr(runner, "COMPILED_SIZES", 0)


def output_of(net):
    net.setInput(BLOB)
    return net.forward()


def test_every_way_to_read_gives_the_same(uncompiled):
    cfg = Path("net.cfg").read_bytes()
    weights = np.fromfile("net.weights", np.uint8)
    shutil.copy("net.weights", "net.backup")
    shutil.copy("net.cfg", "net.txt")
    expected = output_of(dnn.readNetFromDarknet("net.cfg", "net.weights"))
    for net in (
        dnn.readNet("net.cfg", "net.weights"),
        dnn.readNet(Path("net.weights"), Path("net.cfg")),
        dnn.readNet("net.backup", config="net.cfg"),
        dnn.readNet(model="net.backup", config="net.txt", framework="Darknet"),
        dnn.readNet("darknet", weights, cfg),
        dnn.readNet(framework="darknet", bufferModel=weights, bufferConfig=cfg),
        dnn.readNetFromDarknet(bytearray(cfg), weights),
        dnn.readNetFromDarknet(bufferCfg=cfg, bufferModel=weights.tobytes()),
        dnn.readNetFromDarknet(cfgFile="net.cfg", darknetModel="net.weights"),
    ):
        np.testing.assert_array_equal(output_of(net), expected)


def test_files_and_blob_may_change_once_they_are_read(uncompiled):
    expected = output_of(dnn.readNet("net.cfg", "net.weights"))
    net = dnn.readNet("net.cfg", "net.weights")
    Network.from_cfg("net.cfg").save_weights("net.weights")
    Path("net.cfg").unlink()
    blob = BLOB.copy()
    net.setInput(blob)
    blob[:] = 0
    np.testing.assert_array_equal(net.forward(), expected)


def test_buffers_are_compiled_once(monkeypatch):
    buffers = Path("net.cfg").read_bytes(), Path("net.weights").read_bytes()
    expected = output_of(dnn.readNetFromDarknet(*buffers))
    monkeypatch.delattr("darknet_py.inference.engines.compile.build")
    np.testing.assert_array_equal(output_of(dnn.readNetFromDarknet(*buffers)), expected)


def test_mistakes_are_both_kinds_of_error(uncompiled):
    net = dnn.readNet("net.cfg", "net.weights")
    write("cut.weights", Path("net.weights").read_bytes()[:500])
    write_cfg("[local] filters=2", "local.cfg")
    mistakes = {
        "no such file": lambda: dnn.readNet("net.cfg", "other.weights"),
        "both its cfg and its weights": lambda: dnn.readNet("net.cfg"),
        r"local.cfg:5: .*Detector": lambda: dnn.readNet("local.cfg", "net.weights"),
        "cut.weights": lambda: output_of(dnn.readNet("net.cfg", "cut.weights")),
        "setInput before": net.forward,
        "blobFromImage": lambda: net.setInput(np.zeros((32, 32, 3))),
        "Did you mean 'yolo_8'": lambda: (net.setInput(BLOB), net.forward(["yolo_82"])),
        "as leaky_1": lambda: net.forward("bn_0"),
        "Input size": lambda: dnn.DetectionModel(net).detect(np.zeros((9, 9, 3), np.uint8)),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(cv2.error, match=message) as caught:
            mistake()
        assert isinstance(caught.value, DarknetError)


def test_other_formats_and_names_are_opencvs():
    assert dnn.NMSBoxes is cv2.dnn.NMSBoxes and "blobFromImage" in dir(dnn)
    Network.from_cfg(write_cfg(CLASSIFIER)).save_weights("net.weights")
    export("net.cfg", "net.weights", "net.onnx")
    net = dnn.readNet("net.onnx")
    assert type(net) is cv2.dnn.Net
    np.testing.assert_allclose(output_of(net), output_of(dnn.readNet("net.cfg", "net.weights"))[..., 0, 0], atol=1e-5)
    assert (
        type(dnn.ClassificationModel(net)) is type(dnn.ClassificationModel("net.onnx")) is cv2.dnn.ClassificationModel
    )


def test_install_reaches_code_that_knows_only_cv2():
    script = """
import cv2, numpy, sys
opencvs = cv2.dnn.readNet
from darknet_py import dnn
assert cv2.dnn.readNet is opencvs
dnn.install()
dnn.install()
from cv2.dnn import readNetFromDarknet
model = cv2.dnn_DetectionModel(readNetFromDarknet("net.cfg", "net.weights"))
model.setPreferableBackend(cv2.dnn.DNN_BACKEND_HALIDE).setPreferableTarget(cv2.dnn.DNN_TARGET_CUDA_FP16)
model.setInputParams(1 / 255, (32, 32))
assert model.detect(numpy.zeros((9, 9, 3), numpy.uint8), 0)[2].shape == (32, 4)
assert type(cv2.dnn.DetectionModel("net.cfg", "net.weights")) is type(model)
try:
    cv2.dnn.readNet("none.onnx")
except cv2.error as error:
    assert not isinstance(error, dnn.Error)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_manuals_example(shared):
    for path in (*model_files(shared, "yolov4-tiny"), shared / "data/photos/dog.jpg"):
        shutil.copy(path, ".")
    page = (Path(__file__).parents[2] / "docs/opencv.md").read_text("utf-8")
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.S))
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert f"```text\n{done.stdout}```" in page
