"""k-means under 1 − IoU, and `detector calc_anchors`."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from darknet_py import DarknetError, Network
from darknet_py.datasets.anchor_report import calc_anchors
from darknet_py.datasets.anchors import anchors_for, average_iou, cluster
from darknet_py.datasets.samples import box_samples
from darknet_py.formats.data import read_data
from support.helpers import run, write, write_cfg

CENTRES = np.array([[0.02, 0.03], [0.3, 0.1], [0.1, 0.4], [0.7, 0.8]])
BODY = "[maxpool] size=8 stride=8 [convolutional] filters=14 size=1 activation=linear"
REGION = f"{BODY} [region] classes=2 num=2 anchors=2,1,4,2"
YOLO = f"{BODY} [yolo] classes=2 num=2 mask=0,1 anchors=16,8,32,16"
NET = "width=64 height=64 channels=3"


@pytest.fixture
def samples():
    """Two sizes of box, on an image twice as wide as high, and an image with none."""
    for name, labels in {"a": "0 .5 .5 .25 .25\n0 .5 .5 .5 .5\n0 .3 .3 .5 .5", "b": ""}.items():
        write(f"set/{name}.txt", labels)
        Image.new("RGB", (200, 100)).save(f"set/{name}.png")
    return box_samples(read_data(write("obj.data", "classes=2\ntrain=set")), "train", 2)


@pytest.mark.parametrize("count", [400, 1_000_000])
def test_finds_planted_clusters_in_order_of_area(count):
    random = np.random.default_rng(1)
    sizes = CENTRES[random.integers(4, size=count)] * random.uniform(0.9, 1.1, (count, 2))
    np.testing.assert_allclose(cluster(sizes, 4), CENTRES, rtol=0.02)


def test_is_seeded():
    sizes = np.random.default_rng(0).uniform(0.01, 1, (500, 2))
    np.testing.assert_array_equal(cluster(sizes, 9, seed=3), cluster(sizes, 9, seed=3))
    assert not np.array_equal(cluster(sizes, 9, seed=3), cluster(sizes, 9, seed=4))


def test_average_iou_takes_each_box_to_its_best_anchor():
    assert average_iou([[1, 1], [2, 4], [4, 1]], [[1, 2], [2, 4]]) == pytest.approx((1 / 2 + 1 + 1 / 5) / 3)


def test_too_few_sizes_repeat():
    np.testing.assert_array_equal(np.unique(cluster([[1, 2], [3, 4], [1, 2]], 5), axis=0), [[1, 2], [3, 4]])


@pytest.mark.parametrize(("sizes", "k"), [([], 1), ([[0, 1]], 1), ([[np.nan, 1]], 1), ([[1, 1]], 0), ([[1, 1]], 10**9)])
def test_refuses_what_cannot_be_clustered(sizes, k):
    with pytest.raises(DarknetError):
        cluster(sizes, k)


@pytest.mark.parametrize(
    ("head", "dialect", "expected", "quality"),
    [
        (REGION, "pjreddie", [[2, 1], [4, 2]], 1),  # cells, letterboxed
        (REGION, "alexeyab", [[2, 2], [4, 4]], 0.5),  # cells, stretched
        (YOLO, "pjreddie", [[16, 8], [32, 16]], 1),
        (YOLO, "alexeyab", [[16, 16], [32, 32]], 0.5),
    ],
)
def test_anchors_have_the_heads_unit_and_the_training_fit(samples, head, dialect, expected, quality):
    network = Network.from_cfg(write_cfg(head, net=NET), dialect=dialect)
    np.testing.assert_allclose(anchors_for(network, samples), expected)
    report = calc_anchors("obj.data", "net.cfg", dialect=dialect)
    np.testing.assert_allclose(report.anchors, expected)
    assert report.present_iou == pytest.approx(quality)


def test_an_official_name_stands_for_the_cfg(samples):
    report = calc_anchors("obj.data", "yolov2-tiny")
    assert (report.unit, len(report.anchors), len(report.counts)) == ("cells", 5, 80)


def test_darknets_command_writes_darknets_files(samples):
    out = run("detector", "calc_anchors", "obj.data", "-num_of_clusters", 2, "-width", 416, "-height", 320, "-show").out
    assert Path("anchors.txt").read_text() == "104, 80, 208,160"
    assert Path("counters_per_class.txt").read_text() == "counters_per_class = 3, 0"
    assert " avg IoU = 100.00 % " in out
    assert "anchors = 104, 80, 208,160" in out
    with Image.open("anchors.png") as chart:
        assert chart.width > chart.height > 100


def test_a_small_size_means_cells(samples):
    report = calc_anchors("obj.data", size=(13, 13), k=2, fit="letterbox")
    assert report.anchors_text == "3.2500,1.6250, 6.5000,3.2500"
    # One anchor is the mean, 5/12 of the image, or a box itself if that does better.
    assert report.curve()[1] == pytest.approx((1 / 4 + 1 + 1) / 3)


def test_says_what_is_missing(samples):
    assert "-width and -height" in run("detector", "calc_anchors", "obj.data", status=1).err
    assert "no use for anchors" in run("detector", "calc_anchors", "obj.data", "cfg/yolov1-tiny.cfg", status=1).err
    write("set/a.txt", "1 0 0 0 0")
    assert "no boxes" in run("detector", "calc_anchors", "obj.data", "-width", 13, "-height", 13, status=1).err
