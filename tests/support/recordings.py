"""Access to the outputs recorded from the original programs, in ../shared/reference."""

import json
import runpy
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
LARGE = 30_000_000  # floats; `make test-all` runs the networks above it, and CI a different few each day


def names(pattern):
    """Test parameters for the recordings that match. Without ../shared there is one, so that the test can skip."""
    folder = SHARED / "reference"
    found = sorted(path.relative_to(folder / pattern.split("/")[0]).as_posix() for path in folder.glob(pattern))
    return [name.rsplit(".", 1)[0] for name in found] or ["absent"]


def forward_networks(every=1, turn=0):
    """All recorded networks. Large ones are marked slow, but for every `every`-th, counted from `turn`."""
    parameters = []
    for index, name in enumerate(names("forward/*/*.json")):
        large = name != "absent" and sum(block[0] for block in forward(name)["blocks"]) > LARGE
        slow = large and (index - turn) % every != 0
        parameters.append(pytest.param(name, marks=[pytest.mark.slow] * slow))
    return parameters


def forward(name):
    return json.loads((SHARED / "reference/forward" / f"{name}.json").read_text())


def cfg_of(name):
    origin, stem = name.split("/")
    folder = SHARED / "reference/forward/rare" if origin == "rare" else SHARED / "originals" / origin / "cfg"
    return folder / f"{stem}.cfg"


def seeded(function):
    return runpy.run_path(str(SHARED / "reference/seeded.py"))[function]


def write_seeded_weights(name, target):
    seeded("write_weights")(SHARED / "reference/forward" / f"{name}.json", target)
    return target
