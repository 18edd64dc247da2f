"""Opening a model: official names, and which rule decides the fit."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from darknet_py import Network, official
from darknet_py.formats.weights import Header
from darknet_py.model_info import describe, open_model
from support.helpers import model_files, write_cfg


@pytest.fixture
def toy(monkeypatch):
    """A cfg for the official name yolo9000, whose file has a header that would otherwise mean stretching."""
    cfg = write_cfg("[conv] filters=6 [region] classes=1")
    network = Network.from_cfg(cfg)
    network.header = Header((0, 1, 0))
    Path("weights").mkdir()
    network.save_weights("weights/yolo9000.weights")
    monkeypatch.setitem(official.MODELS, "yolo9000", replace(official.MODELS["yolo9000"], names="cfg/voc.names"))
    return cfg


def test_an_official_name_as_the_cfg_is_that_architecture_untrained():
    network = Network.from_cfg("yolov2-tiny")
    assert (network.classes, network.seen) == (80, 0)


@pytest.mark.parametrize(
    ("weights", "options", "fit", "source"),
    [
        ("weights/yolo9000.weights", {}, "stretch", "weights"),
        ("yolo9000", {}, "letterbox", "official"),
        ("yolo9000", {"overrides": {"net.letter_box": 1}}, "letterbox", "cfg"),
        ("yolo9000", {"fit": "stretch"}, "stretch", "asked"),
    ],
)
def test_the_first_rule_that_applies_decides_the_fit(toy, weights, options, fit, source):
    network, info, names = open_model(toy, weights, ["cell"], **options)
    assert (info.fit, info.fit_source, names) == (fit, source, ["cell"])
    assert not network.training


def test_a_network_remembers_that_its_weights_are_official(toy):
    fresh = Network.from_cfg(toy)
    fresh.load_state_dict(Network.from_cfg(toy, "yolo9000").state_dict())
    assert describe(fresh).fit_source == "official"
    fresh.load_weights("weights/yolo9000.weights")
    assert describe(fresh).fit == "stretch"


def test_only_training_changes_the_fit_of_a_real_model(shared):
    network = Network.from_cfg(*model_files(shared, "yolo-lite-voc"))
    batch = torch.zeros(1, 3, 64, 64), torch.zeros(0, 6)
    with torch.no_grad():
        network.loss(*batch)
    assert describe(network).fit == "stretch"
    network.loss(*batch)
    assert describe(network).fit == "letterbox"


def test_resolving_a_model_needs_no_torch(toy):
    code = (
        "import sys; from darknet_py.model_info import ModelSpec; "
        "ModelSpec.resolve('net.cfg', 'weights/yolo9000.weights'); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
