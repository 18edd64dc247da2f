from dataclasses import replace

import numpy as np
import pytest

from darknet_py import DarknetError, Detector, Network
from darknet_py.inference.postprocess import Selection, postprocess
from darknet_py.model_info import describe
from support import scripted
from support.helpers import model_files, write_cfg

IMAGE = np.zeros((50, 100, 3), np.uint8)
CENTRES = np.array([(0.5, 0.5, 0.5, 0.25), (0.5, 0.5, 0.4, 0.25), (0.5, 0.5, np.inf, 0.1)], np.float32)
SCORES = np.array([(0.6, 0), (0.9, 0.7), (1, 1)], np.float32)
OBJECTNESS = np.array([0.95, 0.9, 1], np.float32)


@pytest.fixture
def info():
    network = Network.from_cfg(write_cfg("[convolutional] filters=7 size=1 [region] classes=2 num=1 softmax=1"))
    return replace(describe(network), width=32, height=32)


@pytest.mark.parametrize(
    "options, class_id, confidence",
    [
        ({}, [0, 1], [0.9, 0.7]),
        ({"nms": 0}, [0, 1, 0], [0.9, 0.7, 0.6]),
        ({"classes": 1}, [0], [0.9]),
        ({"class_map": [1]}, [0], [0.7]),
        ({"by_objectness": True}, [0], [0.6]),
        ({"thresh": 1}, [], []),
    ],
)
def test_what_is_selected(info, options, class_id, confidence):
    selection = Selection(**{"thresh": 0.5, "nms": 0.45} | options)
    found = postprocess((CENTRES, SCORES, OBJECTNESS), info, "stretch", (100, 50), selection)
    assert found.class_id.tolist() == class_id
    assert found.confidence == pytest.approx(confidence)
    assert found.xyxy.shape == (len(class_id), 4)


@pytest.mark.parametrize("fit, xyxy", [("stretch", [30, 18.75, 70, 31.25]), ("letterbox", [30, 12.5, 70, 37.5])])
def test_a_call_takes_a_fit_of_its_own(fit, xyxy):
    detector = scripted.detector([[(0, 0.9, *CENTRES[1])]])
    assert detector(IMAGE, fit=fit).xyxy[0] == pytest.approx(xyxy)
    assert next(detector.stream([IMAGE], fit=fit)).xyxy[0] == pytest.approx(xyxy)
    assert detector.fit == "stretch"


def test_a_call_takes_names_of_its_own():
    detector = scripted.detector([[(1, 0.9, *CENTRES[1])]], names=["cat"])
    assert detector(IMAGE).names == []
    assert detector(IMAGE, class_map=[1], names=["dog"]).names == ["dog"]
    with pytest.raises(DarknetError, match="named classes"):
        detector(IMAGE, class_map=[1])
    with pytest.raises(DarknetError, match="as many names"):
        detector(IMAGE, class_map=[0, 1], names=["dog"])


def test_an_untouched_network_keeps_the_fit_of_its_weights(shared):
    files = model_files(shared, "yolo-lite-voc")
    photo = shared / "data/photos/dog.jpg"
    detector = Detector.from_network(Network.from_cfg(*files))
    assert detector.fit == "stretch"
    np.testing.assert_allclose(detector(photo).xyxy, Detector(*files)(photo).xyxy, atol=0.1)
