"""The Colab notebook's cells run, with stand-ins for Colab and pip, and a run outlives its machine."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import onnx
import pytest
import torch

import darknet_py
from darknet_py import Network
from support.toys import YOLO, shapes_folder, toy_cfg

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Colab is Linux")
NOTEBOOK = json.loads((Path(__file__).parents[2] / "notebooks/train_in_colab.ipynb").read_text("utf-8"))
INSTALL, PROJECT, TRAIN, REPORT, EXPORT = (
    "".join(cell["source"]) for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"
)
ITERATIONS = 400
SAVES_ON_CTRL_C = """
import os, signal, time
signal.signal(signal.SIGINT, lambda *_: (open("saved", "w").close(), os._exit(130)))
print("begun", flush=True)
time.sleep(60)
"""


class Colab:
    """Machines that come and go, and the Drive that they share."""

    def __init__(self, monkeypatch):
        self.monkeypatch = monkeypatch
        self.root = Path.cwd()
        self.drive = self.root / "Google Drive"
        self.drive.mkdir()
        self.files = Mock()
        self.commands = []
        self.on_output = lambda: None
        self.popen = subprocess.Popen
        drive = SimpleNamespace(mount=self.mount, flush_and_unmount=lambda: None)
        monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace(drive=drive, files=self.files))
        monkeypatch.setitem(sys.modules, "IPython.display", Mock())
        monkeypatch.setenv("PYTHONPATH", str(Path(darknet_py.__file__).parents[1]), prepend=os.pathsep)
        self.new_machine()

    def new_machine(self):
        self.monkeypatch.chdir(self.root)
        shutil.rmtree("content", ignore_errors=True)
        Path("content").mkdir()
        self.monkeypatch.chdir("content")
        self.space = {"print": self.print}

    def mount(self, path):
        if not Path(path).exists():
            Path(path).mkdir()
            Path(path, "MyDrive").symlink_to(self.drive)

    def print(self, *texts, **options):
        print(*texts, **options)
        self.on_output()

    def start(self, command, **options):
        self.commands.append(command[2:])
        self.process = self.popen(["true"] if command[2] == "pip" else command, **options)
        return self.process

    def run(self, cell, **form):
        for name, value in form.items():
            cell, count = re.subn(rf"^{name} = .*?(?=  # @param)", f"{name} = {value!r}", cell, flags=re.M)
            assert count == 1
        with self.monkeypatch.context() as patch:
            patch.setattr(subprocess, "Popen", self.start)
            exec(cell, self.space)


@pytest.fixture
def colab(monkeypatch):
    return Colab(monkeypatch)


def test_from_a_zip_to_an_exported_detector_through_a_disconnect(colab):
    cfg = toy_cfg(YOLO, path=colab.drive / "toy.cfg")
    Network.from_cfg(cfg).save_weights(cfg.with_suffix(".weights"))
    dataset = Path(shutil.make_archive(colab.root / "shapes", "zip", shapes_folder())).read_bytes()
    colab.files.upload.side_effect = [{"darknet-py (1).zip": b"the package"}, {"shapes.zip": dataset}]
    flags = f"--set net.max_batches={ITERATIONS} --set net.batch=2 --set net.subdivisions=1"
    form = {"MODEL": "toy.cfg", "FLAGS": f"{flags} --set net.width=32 --set net.height=32"}
    results = colab.drive / "darknet-py/runs/my-detector"
    last = results / "backup/obj_last.weights"

    def iteration(weights):
        return Network.from_cfg(results / "obj.cfg", weights).seen // 2

    colab.run(INSTALL)
    assert Path(colab.commands[0][-1]).read_bytes() == b"the package"
    colab.run(PROJECT, **form)
    valid = Path("projects/my-detector/valid.txt").read_text()
    colab.on_output = lambda: last.exists() and colab.process.kill()
    with pytest.raises(RuntimeError, match="This step failed"):
        colab.run(TRAIN)
    saved = iteration(last)
    assert 0 < saved < ITERATIONS

    colab.on_output = lambda: None
    colab.new_machine()
    colab.run(INSTALL)
    with pytest.raises(RuntimeError, match="trained with another MINUTES"):
        colab.run(PROJECT, **form, MINUTES=5)
    colab.run(PROJECT, **form)
    assert Path("projects/my-detector/valid.txt").read_text() == valid
    for cell in (TRAIN, REPORT, EXPORT):
        colab.run(cell)

    assert iteration(results / "backup/obj_final.weights") == ITERATIONS
    assert not (results / "backup/earlier").exists()  # where a run that starts again puts the first one's files
    assert len((results / "backup/obj_log.csv").read_text().splitlines()) == 1 + ITERATIONS
    assert "triangle" in Path(colab.files.download.call_args.args[0]).read_text("utf-8")
    onnx.checker.check_model(results / "obj.onnx")
    colab.commands.clear()
    colab.run(TRAIN)
    assert not colab.commands


def test_flags_choose_the_weights_and_the_dialect(colab):
    Network.from_cfg(toy_cfg(YOLO, path=colab.drive / "toy.cfg")).save_weights(colab.drive / "toy.weights")
    shutil.make_archive(colab.drive / "shapes", "zip", shapes_folder())
    colab.run(INSTALL, SOURCE="darknet-py.zip")
    colab.run(PROJECT, DATASET="shapes.zip", MODEL="toy.cfg", FLAGS="--scratch --dialect alexeyab")
    run = colab.space["run"] = Mock()
    for cell in (TRAIN, REPORT, EXPORT):
        colab.run(cell)
    commands = [" ".join(map(str, call.args)) for call in run.call_args_list]
    assert "obj.cfg -clear" in commands[0]
    assert ["--dialect alexeyab" in command for command in commands] == [True] * 3


@pytest.mark.parametrize("source", ["https://git.example/darknet-py", " git+https://git.example/darknet-py"])
def test_a_git_url_needs_no_upload(colab, source):
    colab.run(INSTALL, SOURCE=source)
    assert colab.commands[0][-1] == "git+https://git.example/darknet-py" and not colab.files.upload.called


def test_the_stop_button_lets_a_step_save(colab):
    colab.run(INSTALL, SOURCE="darknet-py.zip")
    Path("slow.py").write_text(SAVES_ON_CTRL_C)
    colab.on_output = Mock(side_effect=[KeyboardInterrupt, *[None] * 100])
    with pytest.raises(KeyboardInterrupt):
        colab.run("run('slow')")
    assert Path("saved").exists()


@pytest.mark.parametrize(("capability", "is_fp16"), [((6, 0), False), ((7, 5), True), ((8, 9), False)])
def test_a_t4_trains_in_fp16(colab, monkeypatch, capability, is_fp16):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    colab.space.update(run=Mock(), BACKUP=Path("backup"), DATA="obj.data", CFG="obj.cfg", START=[], DIALECT=[])
    colab.run(TRAIN)
    assert ("fp16" in colab.space["run"].call_args.args) == is_fp16
