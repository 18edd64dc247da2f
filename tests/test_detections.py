"""The real models against the detections recorded from Darknet."""

import json

import numpy as np
import pytest
import recordings
from helpers import model_files

from darknet_py import Classifier, Detector
from darknet_py.boxes import to_centres


def recorded(shared, name):
    return json.loads((shared / "reference/detections" / f"{name}.json").read_text())


def assert_same_detections(class_id, confidence, xyxy, rows):
    rows = np.array(rows).reshape(-1, 6)
    assert len(class_id) == len(rows)
    found = np.c_[class_id, confidence, to_centres(xyxy)]
    for row in rows:
        errors = np.abs(found - row) / [1e-9, 0.005, 0.5, 0.5, 0.5, 0.5]
        assert errors.max(1).min() <= 1, row


DETECTORS = [name for name in recordings.names("detections/*.json") if "darknet" not in name]


@pytest.mark.parametrize("way", ["default", "torch", "as on a GPU"])
@pytest.mark.parametrize("name", DETECTORS)
def test_detector_gives_recorded_detections(shared, name, way):
    model, fit = name.split(".")
    detector = Detector(*model_files(shared, model), fit=fit, engine=None if way == "default" else "torch")
    if way == "as on a GPU":
        detector.engine.keeps_images, detector.engine.batch = True, 4
    expected = recorded(shared, name)
    for found, rows in zip(
        detector.stream([shared / image for image in expected], 0.25, 0.45), expected.values(), strict=True
    ):
        assert_same_detections(found.class_id, found.confidence, found.xyxy, rows)


def test_tiny_darknet_gives_recorded_top_five(shared):
    classifier = Classifier(*model_files(shared, "tiny-darknet"))
    for image, rows in recorded(shared, "tiny-darknet.letterbox").items():
        best = classifier(shared / image)
        assert best.class_id.tolist() == [row[0] for row in rows]
        np.testing.assert_allclose(best.confidence, [row[1] for row in rows], atol=0.005)
