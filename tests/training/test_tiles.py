"""Training on tiles: the windows, and the project that `new --tile` makes."""

import random

import cv2
import numpy as np
import pytest

from darknet_py import Detector, Network
from darknet_py.boxes import to_xyxy
from darknet_py.datasets import anchors
from darknet_py.datasets.check import check
from darknet_py.datasets.project import new_project
from darknet_py.formats.labels import format_labels
from darknet_py.images.io import write_image
from darknet_py.training.data.dataset import Dataset
from darknet_py.training.data.tiles import random_tile
from support.helpers import run, write

WIDTH, HEIGHT, SIDE = 1200, 800, 48


def photo(seed):
    """White squares on black, one to a column, and their labels."""
    image = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    rows = []
    for left, top in zip(range(20, WIDTH - SIDE, 200), np.random.default_rng(seed).integers(0, HEIGHT - SIDE, 6)):
        image[top : top + SIDE, left : left + SIDE] = 255
        rows.append([0, (left + SIDE / 2) / WIDTH, (top + SIDE / 2) / HEIGHT, SIDE / WIDTH, SIDE / HEIGHT])
    return image, np.array(rows, np.float32)


@pytest.fixture
def photos():
    for seed in range(10):
        image, rows = photo(seed)
        write_image(f"photos/{seed}.png", image)
        write(f"photos/{seed}.txt", format_labels(rows))
    write("photos/classes.txt", "square\n")
    return "photos"


def test_a_tile_has_the_labels_of_what_it_shows():
    rng = random.Random(0)
    tiles = [random_tile(rng, *photo(seed), (300, 200)) for seed in range(100)]
    assert {image.shape for image, _ in tiles} == {(200, 300, 3), (HEIGHT, WIDTH, 3)}
    assert 75 < sum(len(rows) > 0 for _, rows in tiles) < 100
    for image, rows in tiles:
        _, _, stats, _ = cv2.connectedComponentsWithStats(image[..., 0].copy())
        shown = sorted([x, y, x + w, y + h] for x, y, w, h, area in stats[1:].tolist() if area > SIDE**2 / 4)
        labelled = (to_xyxy(rows[:, 1:]) * np.tile(image.shape[1::-1], 2)).round().tolist()
        assert all(box in labelled for box in shown) and len(labelled) <= len(stats) - 1


def anchor_pixels(cfg):
    network = Network.from_cfg(cfg)
    return anchors.present_anchors(network) * anchors.input_size(network)


def test_a_project_for_tiles(photos):
    project = new_project(photos, "cfg/shapes.cfg", "out", scratch=True, tile=True)
    assert project.tile == 256  # which halves the squares, to 24 pixels
    assert project.commands["score"].endswith("--tile")
    np.testing.assert_allclose(anchor_pixels(project.cfg), 24, atol=0.1)

    network = Network.from_cfg(project.cfg)
    dataset = Dataset(project.data, network)
    heights = np.concatenate([dataset[index % len(dataset)][1][:, 4] for index in range(40)]) * 128
    assert np.percentile(heights, 80) > 16  # in whole images they are 8 pixels high
    assert Detector.from_network(network).info.tile == 256


def test_a_project_can_turn_to_tiles_and_then_stays_so(photos):
    cfg = new_project(photos, "cfg/shapes.cfg", "out", scratch=True).cfg
    width = Network.from_cfg(cfg).options.width
    np.testing.assert_allclose(anchor_pixels(cfg), SIDE * width / WIDTH, atol=0.1)
    assert new_project(photos, out="out", tile=384).tile == 384
    np.testing.assert_allclose(anchor_pixels(cfg), SIDE * width / 384, atol=0.1)
    text = cfg.read_text()
    assert new_project(photos, out="out").tile == new_project(photos, out="out", tile=True).tile == 384
    assert cfg.read_text() == text


def test_check_suggests_tiles_once_and_is_then_content(photos):
    project = new_project(photos, "cfg/shapes.cfg", "out", scratch=True, overrides={"net.width": 64, "net.height": 64})
    text = check(project.data, project.cfg).text(None)
    assert text.count("--tile") == 1 and "too small to learn" not in text
    new_project(photos, out="out", tile=True)
    assert "0 errors, 0 notices" in run("check", project.data, project.cfg, "--draw", "drawn", "--labels", "none").out
