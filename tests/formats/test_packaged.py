"""The files in cfg/ against their namesakes in Darknet, and against the official weights' sizes."""

import re
import shutil
from dataclasses import replace

import pytest

from darknet_py import Network
from darknet_py.formats.cfg import read_cfg
from darknet_py.formats.data import read_data, read_names
from darknet_py.formats.paths import PACKAGED
from darknet_py.network.weights_io import count_floats
from darknet_py.official import MODELS
from support import recordings
from support.helpers import serving, write
from support.parity import assert_matches_recording

# With the batch and subdivisions that Darknet's files give for training, mostly in comments.
NAMESAKES = {
    "yolov1": (64, 8),
    "yolov1-tiny": (64, 8),
    "yolov2": (64, 8),
    "yolov2-voc": (64, 8),
    "yolov2-tiny": (64, 2),
    "yolov2-tiny-voc": (64, 2),
    "yolo9000": (64, 8),
    "darknet19": (128, 2),
    "darknet19_448": (128, 4),
    "extraction": (128, 4),
}
MARKS = {parameter.values[0]: parameter.marks for parameter in recordings.forward_networks(every=10**9, turn=-1)}


@pytest.fixture
def tree_files(shared):
    for name in ("9k.tree", "coco9k.map"):
        write(f"data/{name}", (shared / "originals/pjreddie/data" / name).read_bytes())


def packaged(name):
    return Network(read_cfg(f"cfg/{name}.cfg"))


def layer_options(network):
    return [(type(layer), layer.options) for layer in network.layers]


@pytest.mark.parametrize("name", [pytest.param(name, marks=MARKS.get(f"pjreddie/{name}", ())) for name in NAMESAKES])
def test_matches_darknets_recording(tree_files, tmp_path, name):
    assert_matches_recording(f"pjreddie/{name}", f"cfg/{name}.cfg", tmp_path)


@pytest.mark.parametrize("name", NAMESAKES)
def test_has_the_options_of_its_namesake(tree_files, name):
    batch, subdivisions = NAMESAKES[name]
    original = recordings.cfg_of(f"pjreddie/{name}")
    ours, theirs = packaged(name), Network(read_cfg(original, {"net.batch": batch, "net.subdivisions": subdivisions}))
    assert ours.options == theirs.options
    assert layer_options(ours) == layer_options(theirs)
    assert ours.dialect.name == "pjreddie"


def test_yolov4_tiny_has_the_options_of_alexeyabs():
    ours = packaged("yolov4-tiny")
    theirs = Network(read_cfg(recordings.cfg_of("alexeyab/yolov4-tiny")))
    assert ours.options == theirs.options
    assert layer_options(ours) == layer_options(theirs)
    assert ours.dialect.name == "alexeyab"


def test_the_papers_yolov1_differs_only_in_its_head():
    paper, later = packaged("yolov1-paper"), packaged("yolov1")
    *body, (connected, connected_options), (head, head_options) = layer_options(later)
    assert paper.options == later.options
    assert layer_options(paper) == [
        *body,
        (connected, replace(connected_options, output=7 * 7 * 30)),
        (head, replace(head_options, num=2)),
    ]


@pytest.mark.parametrize("name", [*NAMESAKES, "yolov1-paper", "yolov4-tiny"])
def test_reads_without_a_remark_and_its_comments_are_true(request, name):
    if name == "yolo9000":
        request.getfixturevalue("tree_files")
    network = packaged(name)
    assert not [remark for section in network.config.sections for remark in section.remarks]
    comments = re.findall(r"^# (\d+): (\d+)x(\d+)x(\d+)$", network.config.text, re.MULTILINE)
    assert [tuple(map(int, comment)) for comment in comments] == [
        (layer.index, *reversed(layer.shape)) for layer in network.layers
    ]


@pytest.mark.parametrize(
    ("model", "header"), [("yolov1", 16), ("yolov2", 16), ("yolov2-tiny", 20), ("yolov2-tiny-voc", 16)]
)
def test_fits_the_official_file(model, header):
    assert header + 4 * count_floats(packaged(MODELS[model].cfg).layers) == MODELS[model].size


@pytest.mark.parametrize(
    ("backbone", "detector"),
    [("darknet19_448.conv.23", "yolov2"), ("darknet19_448.conv.23", "yolov2-voc"), ("extraction.conv", "yolov1")],
)
def test_a_backbone_is_all_that_its_classifier_and_detector_share(backbone, detector):
    pairs = zip(layer_options(packaged(MODELS[backbone].cfg)), layer_options(packaged(detector)))
    assert [ours == theirs for ours, theirs in pairs].index(False) == MODELS[backbone].layers


@pytest.mark.parametrize(("dataset", "classes"), [("voc", 20), ("coco", 80)])
def test_data_files_name_darknets_classes(shared, dataset, classes):
    data = read_data(f"cfg/{dataset}.data")
    assert data.file("names") == PACKAGED / f"{dataset}.names"
    assert read_names(data.file("names")) == read_names(shared / f"originals/pjreddie/data/{dataset}.names")
    assert data.classes == classes


def test_yolo9000_downloads_its_tree_once(shared, monkeypatch, tmp_path):
    monkeypatch.setenv("DARKNET_PY_CACHE", str(tmp_path / "cache"))
    shutil.copytree(shared / "originals/pjreddie/data", "mirror")
    with serving("mirror") as address:
        monkeypatch.setenv("DARKNET_PY_MIRROR", address)
        packaged("yolo9000")
    monkeypatch.setenv("DARKNET_PY_MIRROR", "unset://")
    (head,) = packaged("yolo9000").heads
    assert head.options.tree == tmp_path / "cache/stock/data/9k.tree"
    assert (head.classes, head.box_classes) == (9418, 80)
