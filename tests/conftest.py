import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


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
