"""Class filters, tiles and tracks on a GPU, against the CPU."""

import numpy as np
import pytest

from darknet_py import Detector
from support.scenes import FRAMES, LINE, SHAPES, frame, mosaic


@pytest.mark.parametrize(
    "options", [{"tile": True}, {"classes": ["star", 0]}, {"agnostic": True, "classes": [0, 1, 2], "tile": 250}]
)
def test_options_give_the_same_boxes(gpu, options):
    image, _, _ = mosaic(2, 2)
    expected = Detector(*SHAPES, device="cpu", engine="torch")(image, 0.05, **options)
    found = Detector(*SHAPES)(image, 0.05, **options)
    found, expected = (each[np.lexsort([each.xyxy[:, 0], each.class_id])] for each in (found, expected))
    assert len(expected) and found.names == expected.names
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.2)


def test_crossings(gpu):
    pytest.importorskip("trackers")
    *_, last = Detector(*SHAPES).stream(map(frame, range(0, FRAMES, 2)), line=LINE)
    assert str(last.crossings) == "in 1 (circle 1), out 1 (square 1)"
