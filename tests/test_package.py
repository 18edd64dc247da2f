"""The package's public face, and what a wheel holds."""

import configparser
import subprocess
import sys
from pathlib import Path
from typing import get_args

import darknet_py
from darknet_py.cli.root import root
from darknet_py.datasets.importing.readers import READERS, Format
from darknet_py.inference.engines.base import EngineName, Precision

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


def test_help_works_without_any_extra():
    code = (
        "import inspect, sys, darknet_py; sys.modules['starlette'] = None; print(len(inspect.getmembers(darknet_py)))"
    )
    assert in_new_process(code) == [str(len(dir(darknet_py)))]


def test_a_progress_bar_leaves_no_thread_and_no_start_method():
    code = """
import multiprocessing, threading
from darknet_py._utils.progress_bar import ProgressBar
list(ProgressBar(range(3)))
print(threading.active_count(), multiprocessing.get_start_method(allow_none=True))
"""
    assert in_new_process(code) == ["1", "None"]


def test_the_command_line_offers_the_choices_that_python_takes():
    def choices(command, name):
        option = next(option for option in root.get_command(None, command).params if option.name == name)
        return tuple(option.type.choices)

    assert choices("detect", "engine") == get_args(EngineName)
    assert choices("detect", "precision") == get_args(Precision)
    assert choices("new", "format") == get_args(Format) == tuple(READERS)


def test_the_wheel_has_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "darknet_py").rglob("__init__.py")}
    assert set(setup["options"]["packages"].split()) == found | {"darknet_py.cfg"}
