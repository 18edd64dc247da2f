"""The real models against the detections recorded from Darknet."""

import numpy as np
import pytest

from darknet_py import Classifier, Detector
from support.helpers import model_files
from support.parity import DETECTORS, assert_same_detections, recorded


@pytest.mark.parametrize("way", ["default", "torch", "as on a GPU"])
@pytest.mark.parametrize("name", DETECTORS)
def test_detector_gives_recorded_detections(shared, name, way):
    model, fit = name.split(".")
    detector = Detector(*model_files(shared, model), fit=fit, engine=None if way == "default" else "torch")
    if way == "as on a GPU":
        detector.engine.fused_postprocess, detector.engine.batch = True, 4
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
