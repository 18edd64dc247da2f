"""Training on several devices, as two real processes over gloo."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from darknet_py import DarknetError, Network
from darknet_py.datasets.samples import box_samples
from darknet_py.formats.data import read_data
from darknet_py.training import train
from darknet_py.training.data.augment import augmenter_for
from darknet_py.training.data.dataset import SampleSource
from darknet_py.training.data.image_cache import ImageFiles
from darknet_py.training.data.loader import READ_AHEAD, BatchRequest, MiniBatches
from darknet_py.training.state import read_state
from support.helpers import write
from support.processes import ENVIRONMENT, TRAIN, finish, started, wait_for_an_iteration
from support.toys import REGION, cut_copy, linear, toy_cfg, toy_class_data, toy_data

FLAGS = ["--seed", "3", "--precision", "fp32"]
FINAL = Path("backup/toy_final.weights")

# The command, on processes whose memory lasts for a number of pixels in a pass: one limit for each rank.
HUNGRY = """
import os, runpy, sys, torch
from darknet_py import Network

real, when, limits = Network.loss, sys.argv.pop(1), sys.argv.pop(1).split(",")

def allocate(*_):
    torch.empty(1 << 60, dtype=torch.uint8)

def hungry(network, images, truths):
    if images[:, 0].numel() <= int(limits[int(os.environ.get("RANK", 0))]):
        return real(network, images, truths)
    if when == "forward":
        real(network, images, truths), allocate()
    images.requires_grad_().register_hook(allocate)
    return real(network, images, truths)

Network.loss = hungry
runpy.run_module("darknet_py", run_name="__main__")
"""


def floats(path):
    return np.fromfile(path, "<f4", offset=20)


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | ENVIRONMENT, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stderr


def torchrun(*arguments):
    return python(
        "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", *arguments
    )


@pytest.mark.parametrize("launcher, net", [("ours", "batch=6 subdivisions=3"), ("torchrun", "batch=8 subdivisions=4")])
def test_two_processes_end_at_the_weights_of_one(launcher, net, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(write("é x/file", "").parent.resolve()))  # where they meet
    one = train(toy_data(backup="one"), toy_cfg(net=net), seed=3, precision="fp32", device="cpu")
    if launcher == "ours":
        errors = finish(toy_data(), "toy.cfg", "--device", "cpu,cpu", *FLAGS)
    else:
        errors = torchrun(*TRAIN, toy_data(), "toy.cfg", "--device", "cpu", *FLAGS)
    assert errors.count("Training toy") == 1
    np.testing.assert_allclose(floats(FINAL), floats(one.weights), atol=1e-5)
    losses = [step.loss for step in read_state(FINAL).history]
    np.testing.assert_allclose(losses, [step.loss for step in one.history], rtol=1e-4)


def test_a_team_that_runs_out_of_memory_ends_at_the_weights_of_one_process_that_does():
    command = [write("hungry.py", HUNGRY), "backward", "2048,2048", *TRAIN[2:]]
    cfg = toy_cfg(REGION, "batch=8 subdivisions=2")
    python(*command, toy_data(backup="one"), cfg, "--device=cpu", *FLAGS)
    assert torchrun(*command, toy_data(), cfg, "--device=cpu", *FLAGS).count("going on with subdivisions=4") == 1
    np.testing.assert_allclose(floats(FINAL), floats("one/toy_final.weights"), atol=1e-5)


@pytest.mark.parametrize("when", ["forward", "backward"])
def test_one_follower_can_run_out_of_memory_as_images_grow(when):
    """Without batch norm or dropout, the size of a pass does not change the result."""
    # Seed 1 draws 160 pixels, and 224 from iteration 41.
    cfg = toy_cfg(f"[maxpool] size=8 stride=8 {linear(4)} [avgpool] [softmax]", "random=1 max_batches=43")
    one = train(toy_class_data(backup="one"), cfg, seed=1, precision="fp32", device="cpu")
    command = [write("hungry.py", HUNGRY), when, f"999999,{2 * 160**2}", "classifier", "train", toy_class_data(), cfg]
    assert "going on with subdivisions=4" in torchrun(*command, "--device=cpu", "--seed=1", "--precision=fp32")
    np.testing.assert_allclose(floats("backup/toy.weights"), floats(one.weights), atol=1e-5)


def test_an_image_that_a_follower_cannot_read_saves_the_run():
    data, cfg = cut_copy("train"), toy_cfg(net="max_batches=40 batch=2")
    samples = box_samples(read_data(data), "train", 4)
    source = SampleSource(samples, augmenter_for(Network.from_cfg(cfg)), ImageFiles(samples.paths))

    def first_failure(seed):
        orders = (BatchRequest(iteration, part, 1, (32, 32)) for iteration in range(1, 41) for part in range(2))
        return next(order for order in orders if isinstance(MiniBatches(source, seed)[order], DarknetError))

    seed = next(seed for seed in range(99) if first_failure(seed).part == 1 and first_failure(seed).iteration > 5)
    with started(data, cfg, "--device=cpu,cpu", f"--seed={seed}") as process:
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and errors.count("0001.jpg") == 1 and "pass backup/toy.backup" in errors
    assert len(read_state(Path("backup/toy.backup")).history) == first_failure(seed).iteration - READ_AHEAD


def test_a_follower_that_dies_ends_the_run_with_a_message():
    with started(toy_data(), toy_cfg(net="max_batches=99999"), "--device=cpu,cpu") as process:
        wait_for_an_iteration(process)
        psutil.Process(process.pid).children()[0].kill()
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and "Another device's process failed" in errors and "Traceback" not in errors


def test_a_leader_that_waits_for_a_dead_follower_ends():
    script = """if True:
        import subprocess, sys, time
        from darknet_py.training.launch import exiting_after_failure
        with exiting_after_failure([subprocess.Popen([sys.executable, "-c", "raise SystemExit(3)"])], 0.1):
            time.sleep(99)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "Another device's process failed" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads thread names from /proc")
def test_no_thread_of_the_team_outlives_an_interrupted_run():
    """One that did could abort the process as it exits."""
    script = """if True:
        import pathlib, signal
        from darknet_py.training import Interrupted
        from darknet_py.training import train
        try:
            train("toy.data", "toy.cfg", device="cpu,cpu", callback=lambda step: signal.raise_signal(signal.SIGTERM))
        except Interrupted:
            names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
            raise SystemExit("gloo" in str(names))
        raise SystemExit("not interrupted")"""
    toy_data(), toy_cfg()
    python("-c", script)
