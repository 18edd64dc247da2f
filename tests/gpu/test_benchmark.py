"""The GPU benchmark runs on each stand-in, so that `make test-gpu` cannot break unseen. It times nothing."""

import runpy
from pathlib import Path

import pytest

from darknet_py.training.data import loader
from support.stand_in import STAND_INS, pretend

TOOLS = Path(__file__).parents[2] / "tools"
TINY = "--cfg cfg/shapes.cfg --train-cfg cfg/shapes.cfg --batch 2 --seconds 0.001 --rounds 1"


@pytest.mark.parametrize("name", STAND_INS)
def test_it_prints_its_tables(monkeypatch, capsys, name):
    monkeypatch.syspath_prepend(TOOLS)
    monkeypatch.setattr("darknet_py.inference.engines.pytorch.GPU_PIXELS", 2 * 128 * 128)
    monkeypatch.setattr(loader, "default_workers", lambda *_: 0)
    main = runpy.run_path(str(TOOLS / "benchmark.py"))["main"]
    with pretend(*STAND_INS[name]) as gpu:
        main(["gpu", *TINY.split()], standalone_mode=False)
    printed = capsys.readouterr().out
    assert gpu.operations and not gpu.faults
    assert printed.count("**darknet-py**") == 4 and ("bf16" if name == "H100" else "fp16") in printed
