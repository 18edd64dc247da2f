import shlex
from pathlib import Path

import pytest

from darknet_py import Network
from darknet_py._utils.shell import command_line
from darknet_py.datasets.anchor_report import calc_anchors
from darknet_py.datasets.check import check
from darknet_py.datasets.project import new_project
from darknet_py.datasets.samples import box_samples
from darknet_py.formats.cfg import read_cfg
from darknet_py.formats.data import read_data
from darknet_py.formats.paths import PACKAGED
from support.helpers import model_files, run, write


def test_bccd_becomes_a_yolov2_tiny_project_with_no_download(shared):
    out = run("new", shared / "data/bccd", "--from", "tiny-yolo", "--recipe", "darknet", "--out", "p").out
    assert "darknet-py detector train p/obj.data p/obj.cfg yolov2-tiny -map\n" in out
    network = Network(read_cfg("p/obj.cfg"))
    net = network.options
    assert (network.classes, network.layers[14].options.filters) == (3, 40)
    assert (net.batch, net.max_batches, net.burn_in, net.steps) == (16, 1900, 190, (1520, 1710))
    assert calc_anchors("p/obj.data", "p/obj.cfg").present_iou > 0.8
    comments = {line for line in (PACKAGED / "yolov2-tiny.cfg").read_text().splitlines() if line.startswith("#")}
    assert comments < set(Path("p/obj.cfg").read_text().splitlines())
    assert check("p/obj.data", "p/obj.cfg").errors == []


def test_the_printed_commands_train_score_and_export(shared):
    cfg, _ = model_files(shared, "yolo-lite-bn-voc")
    small = [f"--set=net.{key}" for key in ("max_batches=2", "batch=2", "width=64", "height=64")]
    out = run("new", shared / "data/yolo-mark", "--from", cfg, "--out", "it's mine", *small).out
    train, score, export = (shlex.split(line)[1:] for line in out.splitlines() if line.startswith("  darknet-py"))
    network = Network(read_cfg(train[3]))
    assert (network.options.burn_in, network.box_heads[0].options.random) == (0, 0)
    assert "was trained for classes=20" in run(*train).err
    assert "mean average precision" in run(*score).out
    run(*export)
    assert Path("it's mine/obj.onnx").stat().st_size > 100_000


def test_weights_that_fit_whole_start_the_schedule_again(shared):
    project = new_project(shared / "data/coco-80", model_files(shared, "yolo-fastest-coco")[0], recipe="darknet")
    assert (project.cfg, project.classes) == (Path("coco-80-yolo-fastest-coco/obj.cfg"), 80)
    assert Network(read_cfg(project.cfg)).options.learning_rate == 0.00025
    assert project.commands["train"].endswith("yolo-fastest-coco.weights -map -clear")


def test_every_anchor_gets_a_head(shared):
    cfg = shared / "originals/alexeyab/cfg/yolov4-tiny.cfg"  # whose masks leave anchor 0 out
    counted = write("my.cfg", read_cfg(cfg).edited({"yolo.counters_per_class": [1] * 80}))
    project = new_project(shared / "data/yolo-mark", counted, recipe="darknet")
    coarse, fine = Network(read_cfg(project.cfg)).box_heads
    assert (project.weights, coarse.mask, fine.mask) == (None, (3, 4, 5), (0, 1, 2))
    assert coarse.anchors.prod(1).diff().min() >= 0
    assert sum(fine.options.counters_per_class) == len(box_samples(read_data(project.data), "train", 2).rows)


def test_yolov1_gets_its_outputs(shared):
    project = new_project(shared / "data/yolo-mark", "yolov1-tiny", scratch=True)
    assert Network(read_cfg(project.cfg)).output.shape.size == 7 * 7 * (2 + 2 * 5)
    assert project.commands["train"].endswith("obj.cfg -map")


def test_the_split_follows_the_seed(shared):
    def valid(out, seed):
        new_project(shared / "data/coco-80", out=out, seed=seed)
        return [Path(line).name for line in Path(out, "valid.txt").read_text().splitlines()]

    assert valid("a", 1) == valid("b", 1) != valid("c", 2)


def test_a_strangers_cfg_is_never_overwritten(shared):
    write("p/obj.cfg", "mine")
    assert "but is no project" in run("new", shared / "data/yolo-mark", "--out", "p", status=1).err
    assert [path.read_text() for path in Path("p").iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--from darknet19", "not a detector"),
        ("--from yolov2-tinny", "Did you mean 'yolov2-tiny'?"),
        ("--weights odd", "but this file has 120"),
        ("--weights odd --scratch", "not both"),
    ],
)
def test_a_wrong_start_is_refused_before_anything_is_written(shared, flags, message):
    write("odd", bytes([0, 0, 0, 0, 2]).ljust(120, b"\0"))
    assert message in run("new", shared / "data/yolo-mark", "--out", "p", *flags.split(), status=1).err
    assert not Path("p").exists()


@pytest.mark.parametrize(("system", "line"), [("linux", r"'a\b' 'c d'"), ("win32", r'a\b "c d"')])
def test_printed_commands_are_quoted_for_the_systems_shell(monkeypatch, system, line):
    monkeypatch.setattr("sys.platform", system)
    assert command_line([r"a\b", "c d"]) == line
