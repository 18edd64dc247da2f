"""Whole runs that must reach an accuracy."""

import re
from pathlib import Path

import pytest

from darknet_py import Detector
from darknet_py.datasets.shapes import write_shapes
from darknet_py.evaluation import evaluate
from darknet_py.training import train
from support.helpers import model_files, run, write
from support.toys import POOL, conv, toy_cfg

ROOT = Path(__file__).parents[2]
DARKNETS_BCCD_SCORES = [0.590, 0.694, 0.744, 0.615, 0.706, 0.754, 0.672, 0.648, 0.735]  # nine seeds: docs/speed.md


def test_quickstart_learns_the_shapes():
    short = ["--set", "net.max_batches=400", "--set", "net.steps=330,380"]
    out = run("quickstart", *short).out
    assert float(re.search(r"unseen images: ([\d.]+)%", out)[1]) > 80
    assert Path("quickstart/predictions.jpg").exists()
    assert re.search(r"(circle|square|triangle|star): \d+%", run(*out.split("darknet-py ")[-1].split()).out)


def test_quickstart_leaves_a_folder_of_other_files_alone():
    write("mine/shapes.data", "mine")
    assert "holds other files" in run("quickstart", "mine", status=1).err


@pytest.mark.slow
def test_yolov1_learns_the_shapes():
    body = f"{conv(16)} {POOL} {conv(32)} {POOL} {conv(32)} {POOL} {conv(32)} {POOL} {conv(32)}"
    head = "[detection] classes=4 coords=4 side=4 num=2 sqrt=1 rescore=1 jitter=.1 coord_scale=5 noobject_scale=.5"
    layers = f"{body} [local] filters=32 size=1 activation=leaky [connected] output=224 activation=linear {head}"
    net = (
        "width=64 height=64 batch=16 subdivisions=1 max_batches=2000 learning_rate=.01 burn_in=100 policy=poly power=1"
    )
    data = write_shapes("shapes", train=3000)
    weights = train(data, toy_cfg(layers, net), seed=0, verbose=False).weights
    assert evaluate(Detector("toy.cfg", weights), data).map > 0.6


@pytest.mark.slow
def test_joint_training_names_what_had_no_boxes():
    space = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/joint-training.md").read_text("utf-8"), re.S)[1], space)
    assert sum(space["named"]) > 0.6 * len(space["named"])  # a guess is right a third of the time


@pytest.fixture
def bccd(shared):
    root = shared / "data/bccd"
    for part in ("trainval", "test"):
        stems = (root / f"ImageSets/Main/{part}.txt").read_text().split()
        write(f"{part}.txt", "".join(f"{root}/JPEGImages/{stem}.jpg\n" for stem in stems))
    return write("bccd.data", f"train=trainval.txt\nvalid=test.txt\nnames={root}/bccd.names\n")


@pytest.mark.slow
def test_bccd_from_scratch(shared, bccd):
    cfg = shared / "reference/bccd/yolov2-bccd.cfg"
    scores = [
        evaluate(Detector(cfg, train(bccd, cfg, seed=seed, verbose=False).weights), bccd).map for seed in range(3)
    ]
    assert sum(scores) / 3 >= min(DARKNETS_BCCD_SCORES)


def test_the_yolo_mark_project_trains_as_it_was_saved(shared):
    project = shared / "data/yolo-mark"
    smaller = [f"--set=net.{key}" for key in ("max_batches=1", "batch=2", "subdivisions=1", "width=96", "height=96")]
    result = run(
        "detector", "train", project / "data/obj.data", project / "yolo-obj.cfg", *smaller, "--set=region.random=0"
    )
    assert "air7.jpg" in result.err and "left out" in result.err and Path("backup/yolo-obj_final.weights").exists()


def test_fine_tuned_weights_run(shared, bccd):
    cfg, weights = model_files(shared, "yolo-fastest-coco")
    run("partial", cfg, weights, "backbone.conv.109", 109)
    keys = {"net.batch": 2, "net.subdivisions": 1, "net.max_batches": 2, "yolo.random": 0}
    done = train(bccd, cfg, "backbone.conv.109", overrides=keys)
    assert done.network.seen == 4 and Detector(cfg, done.weights, engine="torch").dialect.name == "alexeyab"
