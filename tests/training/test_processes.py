"""Training in real processes: signals, kills and a full disk."""

import os
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from darknet_py import Network
from darknet_py.formats.weights import open_weights
from darknet_py.training import train
from darknet_py.training.state import read_state
from support.processes import finish, started, wait_for_an_iteration
from support.toys import toy_cfg, toy_data


@pytest.mark.parametrize(
    "number, flags",
    [(signal.SIGINT, ["--workers=1"]), (signal.SIGTERM, ["--device=cpu,cpu"]), (signal.SIGHUP, ["--workers=1"])],
)
def test_a_signal_saves_and_exits(number, flags):
    with started(toy_data("savelast=99999"), toy_cfg(net="max_batches=99999"), *flags) as process:
        wait_for_an_iteration(process)
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, number)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number and "Traceback" not in errors and "pass backup/toy.backup" in errors
    last = read_state(Path("backup/toy.backup")).history[-1]
    assert open_weights("backup/toy.backup").header.seen == 4 * last.iteration
    assert children and not psutil.wait_procs(children, 5)[1]


@pytest.mark.parametrize("kills", [3, pytest.param(24, marks=pytest.mark.slow)])
def test_a_run_that_is_killed_again_and_again_ends_with_the_same_bytes(kills):
    cfg, rng = toy_cfg(net=f"max_batches={20 * kills} batch=2 subdivisions=1"), random.Random(0)
    finish(toy_data(backup="whole", path="whole.data"), cfg, "--seed=1")

    def arguments():
        resume = ["backup/toy.backup"] * Path("backup/toy.backup").exists()
        return [toy_data("savelast=1"), cfg, *resume, "--seed=1", "--workers=1"]

    for _ in range(kills):
        with started(*arguments()) as process:
            wait_for_an_iteration(process)
            time.sleep(rng.uniform(0, 0.06))  # about half of which goes to saving
            process.kill()
            assert process.wait() == -signal.SIGKILL
        if Path("backup/toy.backup").exists():
            Network.from_cfg(cfg, "backup/toy.backup", whole=True)
            assert read_state(Path("backup/toy.backup"))
    finish(*arguments())
    assert Path("backup/toy_final.weights").read_bytes() == Path("whole/toy_final.weights").read_bytes()
    assert not list(Path("backup").glob(".*.part*"))


def test_a_full_disk_leaves_the_last_checkpoint_whole():
    checkpoint = train(toy_data("savelast=1"), toy_cfg(net="max_batches=99999"), callback=lambda step: True).weights
    with started("toy.data", "toy.cfg", checkpoint) as process:
        wait_for_an_iteration(process)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (3000, 3000))  # writes now fail as on a full disk
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and "cannot write it" in errors and "Traceback" not in errors
    assert 4 * read_state(checkpoint).history[-1].iteration == Network.from_cfg("toy.cfg", checkpoint, whole=True).seen


def test_a_closed_pipe_saves_and_exits():
    with started(toy_data("savelast=99999"), toy_cfg(net="max_batches=99999")) as process:
        wait_for_an_iteration(process)
        process.stdout.close()
        assert process.wait(60) == 141 and "Error" not in process.stderr.read()
    assert read_state(Path("backup/toy.backup"))


def test_a_pipe_that_took_the_notices_too_gives_the_same_status():
    with started(toy_data(), toy_cfg(net="max_batches=99999"), stderr=subprocess.STDOUT) as process:
        wait_for_an_iteration(process)
        process.stdout.close()
        assert process.wait(60) == 141


def test_a_loader_worker_that_is_killed_saves_the_run():
    with started(toy_data("savelast=99999"), toy_cfg(net="max_batches=99999"), "--workers=2") as process:
        wait_for_an_iteration(process)
        psutil.Process(process.pid).children()[0].kill()
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and "A loader worker failed" in errors and "Traceback" not in errors
    assert "Training was saved" in errors and read_state(Path("backup/toy.backup"))
