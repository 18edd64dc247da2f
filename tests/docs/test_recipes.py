"""The recipes for tiles and for counting run, and give what their pages say."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from docs.test_docs import follow

from darknet_py.boxes import to_centres
from darknet_py.formats.labels import format_labels
from darknet_py.formats.paths import find
from darknet_py.images.io import write_image
from support import scenes
from support.helpers import write


@pytest.fixture(autouse=True)
def model():
    cfg, weights, names = scenes.SHAPES
    shutil.copyfile(find(cfg), "model.cfg")
    shutil.copyfile(weights, "model.weights")
    write("model.names", "\n".join(names))


def test_counting():
    pytest.importorskip("trackers")
    scenes.video("belt.avi")
    write_image("belt.jpg", scenes.frame(0))
    space = follow("docs/counting.md")
    assert space["counts"] == {"circle": 1, "square": 1} and space["circles"].names == ["circle"]
    assert str(space["found"].crossings) == "in 1 (circle 1), out 1 (square 1)" and space["circles_in"] == 1
    assert Path("counted.mp4").exists() and "track_id" in Path("counted.csv").read_text()


def test_tiling():
    image, xyxy, classes = scenes.mosaic(4, 3)
    height, width = image.shape[:2]
    rows = np.column_stack([classes, to_centres(xyxy) / [width, height, width, height]])
    write_image("large.jpg", image)
    for number in range(3):
        write_image(f"photos/{number}.jpg", image + number)
        write(f"photos/{number}.txt", format_labels(rows))
    write("photos/classes.txt", Path("model.names").read_text())
    write("obj.data", "valid=photos\nnames=model.names")
    space = follow("docs/tiling.md")
    assert len(space["found"]) == pytest.approx(len(xyxy), rel=0.15) and space["score"].map > 0.9
    assert "tile=" in Path("tiled/obj.cfg").read_text().replace(" ", "")
