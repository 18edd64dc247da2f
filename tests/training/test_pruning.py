"""`prune` from end to end. A network's time is scripted here, as its multiply-adds and a fixed part."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from darknet_py import DarknetError, Detector, Network, evaluate, prune
from darknet_py._utils.files import cache_folder
from darknet_py.datasets.shapes import NAMES, write_shapes
from darknet_py.training.pruning import job, timing
from support.helpers import run, write
from support.scenes import SHAPES
from support.toys import CLASSIFIER, POOL, REGION, conv, linear, toy_cfg, toy_class_data, toy_data, toy_start

OPENCV4 = Path(sys.prefix, "opencv4")
READER = """
import cv2, numpy as np
net = cv2.dnn.readNetFromDarknet("small/pruned.cfg", "small/pruned.weights")
net.setInput(np.load("input.npy"))
np.save("output.npy", np.concatenate(net.forward(net.getUnconnectedOutLayersNames())))
"""
BODY = f"{conv(32, 'stopbackward=1')} {POOL} {conv(64)} {POOL} {conv(64)}"
WIDE_REGION = f"{BODY} {REGION[REGION.index(linear(18)) :]}"
WIDE_YOLO = f"{BODY} {linear(18)} [yolo] classes=4 num=2 anchors=8,8,14,14"
JOINED = (
    f"{conv(32)} {POOL} {conv(64)} [route] layers=-1 groups=2 group_id=1 {conv(32)} {conv(32, 'groups=32')} "
    f"[shortcut] from=-2 activation=linear [route] layers=-1,2 {POOL} {conv(64)} [upsample] stride=2 {linear(18)} "
    "[yolo] classes=4 num=2 mask=0,1 anchors=8,8,14,14 thresh=0 nms_threshold=0"
).replace("pad=1", "pad=1 stride=1")


def flops_of(cfg):
    with Network.unfilled(cfg) as network:
        return sum(layer.flops for layer in network.layers)


@pytest.fixture
def scripted_time(monkeypatch):
    def seconds(original, rival, images):
        rival(images[0])
        model = rival if isinstance(rival, Detector) else rival.args[0]
        return [1e-4 + 1e-9 * flops_of(one.cfg) for one in (original, model)]

    monkeypatch.setattr(timing, "seconds_per_image", seconds)
    monkeypatch.setattr(job, "CALIBRATION_IMAGES", 8)
    monkeypatch.setattr("darknet_py._utils.drivers.has_openvino", lambda: False)  # its engines are slow to build


def inputs(layers=WIDE_REGION, net=""):
    cfg = toy_cfg(layers, net)
    return toy_data(), cfg, toy_start(cfg)


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_command_writes_a_plain_model_and_nothing_else(scripted_time):
    files = inputs()
    before = contents()
    done = run("prune", *files, "--speedup", 3, "--out", "small", "--iterations", 12, "--set", "net.hue=0.05")
    assert {path: data for path, data in contents().items() if path.parts[0] != "small"} == before
    assert "Fine-tuning will take about" in done.err
    assert "trial.cfg" not in done.err

    detector = Detector("small/pruned.cfg", "small/pruned.weights")
    assert detector.names == list(NAMES)
    speedup = (1e-4 + 1e-9 * flops_of(files[1])) / (1e-4 + 1e-9 * flops_of("small/pruned.cfg"))
    assert speedup >= 3
    assert f"is {speedup:.2f} times as fast" in done.out
    assert f"Pruned  {100 * evaluate(detector, files[0]).map:9.2f}" in done.out
    network = Network.from_cfg("small/pruned.cfg", "small/pruned.weights")
    start = Network.from_cfg("small/pruned.cfg", "small/backup/pruned_start.weights")
    assert network.options.hue == 0.05
    assert not torch.equal(network.layers[0].weight, start.layers[0].weight)  # it was frozen

    after = contents()
    assert "holds a pruned model already" in run("prune", *files, "--out", "small", status=1).err
    assert contents() == after


@pytest.mark.parametrize(
    ("layers", "dialect", "fit"),
    [
        (WIDE_REGION, "pjreddie", "letterbox"),
        (WIDE_REGION, "pjreddie", "stretch"),
        (WIDE_YOLO, "alexeyab", "letterbox"),
        (WIDE_YOLO, "alexeyab", "stretch"),
    ],
)
def test_the_files_record_the_fit_and_the_dialect(scripted_time, layers, dialect, fit):
    result = prune(*inputs(layers), iterations=1, dialect=dialect, fit=fit, verbose=False)
    detector = Detector(result.cfg, result.weights)
    assert (detector.info.dialect, detector.fit) == (dialect, fit)


def test_a_tree_is_found_from_the_new_folder(scripted_time):
    data, _, _ = inputs()
    write("model/four.tree", "a -1\nb -1\nc -1\nd -1\n")
    cfg = toy_cfg(f"{WIDE_REGION} tree=four.tree", path="model/tree.cfg")
    result = prune(data, cfg, toy_start(cfg), iterations=1, verbose=False)
    assert Detector(result.cfg, result.weights).info.tree


def test_opencv4_reads_the_result(scripted_time):
    if not OPENCV4.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the OpenCV 4 that `make test` installs")
    result = prune(*inputs(JOINED), speedup=4, out="small", iterations=2, verbose=False)
    images = torch.rand(1, 3, 32, 32)
    np.save("input.npy", images)
    subprocess.run([sys.executable, "-c", READER], env=os.environ | {"PYTHONPATH": str(OPENCV4)}, check=True)
    network = Network.from_cfg(result.cfg, result.weights).eval().requires_grad_(False)
    assert network.layers[5].options.groups < 32
    boxes, scores, objectness = (part[0] for part in network.decode(images))
    np.testing.assert_allclose(np.load("output.npy"), np.c_[boxes, objectness, scores], rtol=1e-3, atol=1e-5)


def test_ctrl_c_saves_and_the_same_call_resumes(scripted_time):
    files = inputs()
    options = {"iterations": 6, "seed": 1, "verbose": False}
    unbroken = prune(*files, out="unbroken", **options)

    def press_ctrl_c(step):
        if step.iteration == 2:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt, match="same arguments"):
        prune(*files, callback=press_ctrl_c, **options)
    with pytest.raises(DarknetError, match="callback stopped"):
        prune(*files, callback=lambda step: step.iteration == 3, **options)
    assert not Path("pruned/pruned.weights").exists()
    with pytest.raises(DarknetError, match=r"stopped job .* --iterations 6"):
        prune(*files, speedup=3, **options)
    steps = []
    resumed = prune(*files, callback=steps.append, **options)
    assert [step.iteration for step in steps] == [4, 5, 6]
    assert resumed.weights.read_bytes() == unbroken.weights.read_bytes()


def test_a_speedup_out_of_reach_is_refused_before_training(scripted_time):
    assert "a speed-up of 100 cannot be reached" in run("prune", *inputs(), "--speedup", 100, status=1).err
    assert not Path("pruned").exists()


def test_a_speedup_near_the_limit_gives_a_notice(scripted_time, monkeypatch, notices):
    files = inputs()
    prune(*files, out="mild", iterations=1, verbose=False)
    assert "near this network's limit" not in notices()
    monkeypatch.setattr(timing, "search", lambda costs, *_: (len(costs) - 1, 2.2))
    prune(*files, iterations=1, verbose=False)
    assert "near this network's limit" in notices()


def test_a_miss_at_the_end_fails_but_keeps_the_model(scripted_time, monkeypatch):
    def slow_down(step):
        monkeypatch.setattr(timing, "seconds_per_image", lambda *_: [1.9, 1])

    with pytest.raises(DarknetError, match=r"(?s)falls short of 2 times.*1\.90 times as fast"):
        prune(*inputs(), iterations=1, callback=slow_down, verbose=False)
    assert Path("pruned/pruned.weights").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--speedup", 1], "a number above 1"),
        (["--speedup", "nan"], "a number above 1"),
        (["--iterations", 0], "at least 1 iteration"),
        (["--out", "."], "holds other files"),
        (["--out", "toy.cfg"], "cannot use it as a folder"),
        (["--device", "abacus"], "abacus"),
        (["--target-device", "abacus"], "abacus"),
    ],
)
def test_bad_flags(scripted_time, flags, message):
    files = inputs()
    before = contents()
    assert message in run("prune", *files, *flags, status=1).err
    assert contents() == before


def test_networks_that_cannot_be_pruned(scripted_time):
    assert "none of its layers can lose channels" in run("prune", *inputs(REGION), status=1).err
    _, cfg, weights = inputs(CLASSIFIER)
    assert "Only detectors" in run("prune", toy_class_data(), cfg, weights, status=1).err


@pytest.mark.parametrize("speedup", [1.1, 2, 3, 5, 7])
@pytest.mark.parametrize("exponent", [0.6, 1, 1.5])
def test_the_search_takes_few_trials_and_prunes_little_more_than_it_must(speedup, exponent):
    costs = np.geomspace(0.99, 0.005, 300)
    speedups = 1 / (0.08 + 0.92 * costs**exponent)
    tried = []
    step, measured = timing.search(costs, lambda step: tried.append(step) or speedups[step], speedup)
    assert measured == speedups[step]
    assert speedup * timing.MARGIN <= measured < 1.2 * speedup
    assert len(tried) <= timing.MOST_TRIALS


def scripted_clock(monkeypatch, slowing):
    """Returns a maker of contenders, whose calls take `slowing(now)` times their own seconds."""
    clock = [0.0]
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock[-1]))
    return lambda seconds: lambda image: clock.append(clock[-1] + seconds * slowing(clock[-1]))


@pytest.mark.parametrize(
    "slowing", [lambda now: 1000 if 1 < now < 1.03 else 1, lambda now: 2 if now > 1.5 else 1], ids=["pause", "load"]
)
def test_other_programs_do_not_count_as_time(monkeypatch, notices, slowing):
    taking = scripted_clock(monkeypatch, slowing)
    assert timing.seconds_per_image(taking(0.03), taking(0.01), [None]) == pytest.approx((0.03, 0.01))
    assert not notices()


def test_unsteady_timings_give_a_notice(monkeypatch, notices):
    taking = scripted_clock(monkeypatch, lambda now: 2 + np.sin(7 * now))
    timing.seconds_per_image(taking(0.03), taking(0.01), [None])
    assert "busy machine" in notices()


@pytest.mark.slow
def test_a_trained_model_keeps_its_map(scripted_time):
    write_shapes("shapes", train=300, valid=100)
    result = prune("shapes/shapes.data", *SHAPES[:2], speedup=2, iterations=300, seed=0, verbose=False)
    assert result.after.flops < result.before.flops / 2
    assert result.after.map > result.before.map - 0.05


@pytest.mark.slow
def test_it_gets_faster_by_the_clock_and_caches_no_engine():
    engines = contents(cache_folder())
    result = prune(*inputs(net="width=192 height=192"), speedup=1.5, iterations=1, verbose=False)
    assert result.speedup >= 1.5
    assert contents(cache_folder()) == engines
