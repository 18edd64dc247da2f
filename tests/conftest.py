import logging
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    help = "run tests/gpu on this alone, without OpenVINO or the COCO library"
    parser.addoption("--gpu", choices=["real", "T4", "H100", "MPS"], help=help)


def pytest_configure(config):
    if config.getoption("gpu"):
        sys.modules.update(openvino=None, faster_coco_eval=None, pycocotools=None)  # importing one now fails


@pytest.fixture(scope="session")
def shared():
    """The recordings, models and data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the recordings and models in ../shared")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test touches the user's cache, and a download that a test did not arrange goes nowhere."""
    os.environ["DARKNET_PY_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["DARKNET_PY_MIRROR"] = "unset://"


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path, monkeypatch):
    """Every test works in an empty folder of its own."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def notices(caplog):
    """Call it for the text of the notices so far."""
    caplog.set_level(logging.INFO, "darknet_py")
    return lambda: "\n".join(caplog.messages)
