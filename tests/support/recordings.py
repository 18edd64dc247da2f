"""The outputs recorded from the original programs. The small ones are in tests/recordings, and all in ../shared."""

import json
import runpy
from pathlib import Path

import pytest

LOCAL = Path(__file__).resolve().parents[1] / "recordings"
SHARED = Path(__file__).resolve().parents[3] / "shared"
LARGE = 30_000_000  # floats; `make test` runs only every few of the networks above it


def names(pattern, folder=SHARED / "reference"):
    """Test parameters for the recordings that match. If there are none there is one, so that the test can skip."""
    kind = folder / pattern.split("/")[0]
    found = sorted(path.relative_to(kind).with_suffix("").as_posix() for path in folder.glob(pattern))
    return found or ["absent"]


HEADS = names("heads/*.npz", LOCAL)
STEPS = names("steps/*.npz", LOCAL)
LOCAL_NETWORKS = names("forward/*/*.json", LOCAL)


def forward_networks(every=1, turn=0):
    """All recorded networks. Large ones are marked slow, but for every `every`-th, counted from `turn`."""
    parameters = []
    for index, name in enumerate(names("forward/*/*.json")):
        large = name != "absent" and sum(block[0] for block in forward(name)["blocks"]) > LARGE
        slow = large and (index - turn) % every != 0
        parameters.append(pytest.param(name, marks=[pytest.mark.slow] if slow else []))
    return parameters


def forward_path(name):
    folder = LOCAL if name in LOCAL_NETWORKS else SHARED / "reference"
    return folder / "forward" / f"{name}.json"


def forward(name):
    return json.loads(forward_path(name).read_text())


def cfg_of(name):
    """The original cfg of a recorded network."""
    origin, stem = name.split("/")
    folder = LOCAL / "forward/rare" if origin == "rare" else SHARED / "originals" / origin / "cfg"
    return folder / f"{stem}.cfg"


def local_cfg_of(name):
    """A cfg in the checkout that builds the same network."""
    origin, stem = name.split("/")
    return cfg_of(name) if origin == "rare" else f"cfg/{stem}.cfg"


def seeded(function):
    return runpy.run_path(str(LOCAL / "seeded.py"))[function]


def write_seeded_weights(name, target):
    seeded("write_weights")(forward_path(name), target)
    return target
