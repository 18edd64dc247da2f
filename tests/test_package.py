"""The package's public face, and what a wheel holds."""

import configparser
import subprocess
import sys
from pathlib import Path

import darknet_py

ROOT = Path(__file__).parents[1]


def in_new_process(code):
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()


def test_everything_that_dir_lists_is_there():
    assert {"Detector", "train", "evaluate", "new_project", "check", "official", "__version__"} < set(dir(darknet_py))
    for name in dir(darknet_py):
        assert getattr(darknet_py, name)
    assert not hasattr(darknet_py, "Detecter") and not hasattr(darknet_py.inference, "writer")


def test_importing_and_listing_load_nothing_heavy():
    code = "import sys, darknet_py; dir(darknet_py); print(*{'torch', 'cv2', 'numpy'} & set(sys.modules))"
    assert in_new_process(code) == []


def test_the_manuals_modules_are_attributes():
    names = "inference.writers.to_json datasets.importing.import_dataset evaluation.charts.save_charts"
    names += " formats.labels.format_labels official.download export.export"
    code = "import darknet_py\n" + "\n".join(f"print(callable(darknet_py.{name}))" for name in names.split())
    assert in_new_process(code) == ["True"] * 6


def test_the_wheel_has_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "darknet_py").rglob("__init__.py")}
    assert set(setup["options"]["packages"].split()) == found | {"darknet_py.cfg"}
