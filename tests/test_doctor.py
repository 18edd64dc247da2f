"""`darknet-py doctor`. tests/gpu has its reports of faulty devices."""

import subprocess
import sys
from importlib import metadata

import pytest

from darknet_py.doctor import diagnose
from support.helpers import run, write
from support.stand_in import STAND_INS, pretend


def test_a_sound_machine():
    report = run("doctor")
    assert metadata.version("torch") in report.out and "No problems found." in report.out and not report.err


@pytest.mark.parametrize(
    ("name", "training"), [("T4", "cuda:0, in fp32"), ("H100", "cuda:0, in bf16"), ("MPS", "mps, in fp32")]
)
def test_it_tells_what_would_be_used(name, training):
    with pretend(*STAND_INS[name]):
        diagnosis = diagnose()
    assert not diagnosis.problems
    assert diagnosis.facts["Training"] == f"PyTorch on {training}"
    assert diagnosis.facts["Detection"].startswith(f"PyTorch on {training[:3]}")


def test_two_opencv_packages(monkeypatch, tmp_path):
    for name in ("opencv_python", "opencv_contrib_python"):
        write(f"{name}-4.0.dist-info/METADATA", f"Name: {name}\nVersion: 4.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "pip uninstall opencv-python opencv-contrib-python" in run("doctor", status=1).out


def test_a_cache_that_cannot_be_written(monkeypatch):
    monkeypatch.setenv("DARKNET_PY_CACHE", str(write("file", "") / "cache"))
    assert "Set DARKNET_PY_CACHE" in run("doctor", status=1).out


@pytest.mark.parametrize(
    ("package", "error", "remedy"),
    [
        ("cv2", "libGL.so.1: cannot open shared object file", "apt-get install libgl1"),
        ("torch", "[WinError 126] The specified module could not be found", "Visual C++"),
    ],
)
def test_a_package_that_cannot_be_imported(package, error, remedy):
    write(f"{package}/__init__.py", f"raise ImportError({error!r})")
    done = subprocess.run([sys.executable, "-m", "darknet_py", "doctor"], capture_output=True, text=True)
    assert done.returncode == 1 and remedy in done.stdout and "Traceback" not in done.stderr
