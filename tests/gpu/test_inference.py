"""Detection, classification and scoring on a GPU, against the CPU."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from darknet_py import Classifier, Detector
from darknet_py._utils.selection import has_fast_bfloat16
from darknet_py.datasets.shapes import NAMES
from darknet_py.evaluation import evaluate
from support import recordings
from support.helpers import model_files
from support.parity import assert_same_detections, recorded
from support.toys import shapes_folder, toy_data

SHAPES = "cfg/shapes.cfg", Path(__file__).parents[1] / "stored/shapes.weights", NAMES
ON_CPU = {"device": "cpu", "engine": "torch"}


def photos():
    return sorted((shapes_folder() / "train").glob("*.jpg"))


def assert_alike(found, expected):
    assert len(expected) and found.class_id.tolist() == expected.class_id.tolist()
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.2)
    np.testing.assert_allclose(found.confidence, expected.confidence, atol=2e-3)


def by_place(found):
    """Sure detections have nearly equal scores, so rounding may change their order."""
    return found[np.argsort(found.xyxy[:, 0])]


@pytest.mark.parametrize("fit", ["stretch", "letterbox"])
def test_detection(gpu, notices, fit):
    expected = list(Detector(*SHAPES, fit=fit, **ON_CPU).stream(photos()))
    detector = Detector(*SHAPES, fit=fit)
    assert detector.engine.device.type == gpu.device.type
    found = list(detector.stream(photos()))
    for ours, theirs in zip([*found, detector(photos()[0])], [*expected, expected[0]], strict=True):
        assert_alike(by_place(ours), by_place(theirs))
    assert not len(detector(photos()[0], thresh=1))
    assert not len(detector(np.zeros((1, 8, 3), np.uint8)[::-1], thresh=1))
    assert "CUDA graph" not in notices()
    if gpu.stand_in and gpu.device.type == "cuda":
        assert gpu.stand_in.replays and len(gpu.stand_in.pools) > 1 and len(set(gpu.stand_in.pools)) == 1
        assert gpu.stand_in.pools[0]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_scoring(gpu, precision):
    if precision == "bf16" and not (gpu.stand_in or has_fast_bfloat16(gpu.device)):
        pytest.skip("this GPU has no bfloat16")
    expected = evaluate(Detector(*SHAPES, **ON_CPU), toy_data()).map
    assert expected > 0.9
    assert evaluate(Detector(*SHAPES, precision=precision), toy_data()).map == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("name", ["yolov1", "yolov3", "yolo9000", "classifier", "classifier-tree"])
def test_each_kind_of_head(gpu, notices, name):
    files = recordings.LOCAL / f"steps/{name}.cfg", recordings.LOCAL / f"steps/{name}.end.weights"
    kind = Classifier if "classifier" in name else Detector
    options = {"top": 3} if kind is Classifier else {"thresh": 0.01, "nms": 0}
    expected = kind(*files, **ON_CPU)(photos()[0], **options)
    found = kind(*files)(photos()[0], **options)
    assert len(expected)
    np.testing.assert_allclose(found.confidence, expected.confidence, atol=2e-3)
    assert "CUDA graph" not in notices()


def test_one_engine_takes_images_of_several_sizes(gpu):
    ours = Detector(*SHAPES).engine
    reference = Detector(*SHAPES, **ON_CPU).engine
    for height, width in [(128, 128), (64, 96), (128, 128)]:
        images = np.random.default_rng(0).uniform(0, 255, (1, height, width, 3)).astype(np.float32)
        np.testing.assert_allclose(ours(images)[1], reference(images)[1], atol=2e-3)


def test_a_detector_can_be_pickled(gpu):
    detector = Detector(*SHAPES)
    expected = detector(photos()[0])
    assert_alike(pickle.loads(pickle.dumps(detector))(photos()[0]), expected)


@pytest.mark.skipif(not recordings.SHARED.is_dir(), reason="needs the real models in ../shared")
@pytest.mark.parametrize("name", ["yolov4-tiny.stretch", "yolo-fastest-coco.stretch", "yolo-lite-bn-voc.letterbox"])
def test_real_models_give_their_recorded_detections(gpu, shared, name):
    model, fit = name.split(".")
    expected = recorded(shared, name)
    results = Detector(*model_files(shared, model), fit=fit).stream([shared / image for image in expected], 0.25)
    for found, rows in zip(results, expected.values(), strict=True):
        assert_same_detections(found.class_id, found.confidence, found.xyxy, rows)
