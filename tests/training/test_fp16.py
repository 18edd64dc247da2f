"""Training in float16, with a loss scale that adapts."""

import math
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from darknet_py import DarknetError, Network
from darknet_py.training import loss_scaler, train
from darknet_py.training.loss_scaler import LossScaler
from darknet_py.training.state import read_state
from darknet_py.training.trainer import Trainer
from support import parity, recordings
from support.helpers import write
from support.processes import finish
from support.toys import CLASSIFIER, toy_cfg, toy_data

FP16 = {"precision": "fp16", "device": "cpu"}


def floats(path):
    return np.fromfile(path, "<f4", offset=20)


def saved_scale(weights):
    return read_state(Path(weights)).arrays["loss_scaler.scale"].item()


@pytest.mark.parametrize("scale", [1, 1024])
@pytest.mark.parametrize("path", sorted((recordings.LOCAL / "steps").glob("*.npz")), ids=lambda path: path.stem)
def test_it_follows_darknets_recorded_steps_at_any_scale(monkeypatch, path, scale):
    """Rules that are not linear, such as the clamp in [connected], must see the deltas without the scale."""
    monkeypatch.setattr(loss_scaler, "FIRST_SCALE", float(scale))
    recording, fp32, iterations = parity.recorded_training(path.stem)
    trainer = Trainer(fp32.network, fp32.world, "fp16")
    losses = [trainer.step(batches).wait().loss for batches in iterations]
    assert losses == pytest.approx(recording["loss"], rel=0.02)
    trainer.network.save_weights("end.weights")
    start = floats(path.with_suffix(".start.weights"))
    end = floats(path.with_suffix(".end.weights"))
    assert np.linalg.norm(floats("end.weights") - end) < 0.05 * np.linalg.norm(end - start)


def test_the_scale_halves_at_an_overflow_and_doubles_after_a_quiet_spell(monkeypatch):
    monkeypatch.setattr(loss_scaler, "GROWTH_INTERVAL", 2)
    scaler = LossScaler(torch.device("cpu"))
    good, overflow, bad_loss = (True, True), (True, False), (False, False)
    seen = []
    for finite in (good, overflow, good, good, good, bad_loss, good):
        overflowed = scaler.update(*map(torch.tensor, finite))
        seen.append((scaler.scale.item() / loss_scaler.FIRST_SCALE, overflowed.item()))
    assert seen == [(1, False), (0.5, True), (0.5, False), (1, False), (1, False), (1, False), (1, False)]


def test_overflows_while_the_scale_settles_are_no_trouble(monkeypatch, notices):
    monkeypatch.setattr(loss_scaler, "FIRST_SCALE", 2.0**30)
    monkeypatch.setattr(loss_scaler, "MOST_SCALE", 2.0**30)
    start = Network.from_cfg(toy_cfg(net="max_batches=30"))
    start.save_weights("start.weights")
    data = toy_data("savelast=1")

    stopped = train(data, "toy.cfg", "start.weights", seed=0, callback=lambda step: step.iteration == 12, **FP16)
    assert stopped.weights.name == "toy.backup" and saved_scale(stopped.weights) == 2**18
    assert np.array_equal(floats(stopped.weights), floats("start.weights"))

    done = train(data, "toy.cfg", stopped.weights, **FP16)
    assert not torch.equal(done.network.layers[0].weight, start.layers[0].weight)
    assert "skipped" not in notices() and not list(Path("backup").glob("*skipped*"))


@pytest.mark.parametrize("poisons", ["loss", "gradient"])
def test_divergence_is_still_told(monkeypatch, poisons):
    real = Network.loss

    def poisoned(network, images, truths):
        loss = real(network, images * math.nan if poisons == "loss" else images, truths)
        loss.register_hook(lambda gradient: gradient * math.nan)
        return loss

    monkeypatch.setattr(Network, "loss", poisoned)
    with pytest.raises(DarknetError, match=r"diverged.*--precision fp32"):
        train(toy_data(), toy_cfg(net="max_batches=40"), **FP16)


def test_a_resumed_run_ends_with_the_same_bytes(monkeypatch):
    monkeypatch.setattr(loss_scaler, "GROWTH_INTERVAL", 3)
    monkeypatch.setattr(loss_scaler, "FIRST_SCALE", 2.0**12)
    whole = train(toy_data(backup="whole"), toy_cfg(net="max_batches=16"), seed=5, **FP16)
    stopped = train(toy_data(), "toy.cfg", seed=5, callback=lambda step: step.iteration == 8, **FP16)
    assert saved_scale(stopped.weights) != 2**12
    resumed = train("toy.data", "toy.cfg", stopped.weights, **FP16)
    assert resumed.weights.read_bytes() == whole.weights.read_bytes()
    assert saved_scale(resumed.weights) == saved_scale(whole.weights)


def test_two_processes_lower_the_scale_together():
    """A run whose scale is far too high goes on in one process and in two."""
    cfg = toy_cfg(net="max_batches=12")
    checkpoint = train(toy_data(backup="start"), cfg, seed=0, callback=lambda step: True, **FP16).weights
    with np.load(f"{checkpoint}.state") as archive:
        entries = {**archive, "loss_scaler.scale": np.float32(2**18)}
    with Path(f"{checkpoint}.state").open("wb") as file:
        np.savez(file, **entries)

    one = train(toy_data(backup="one"), cfg, checkpoint, **FP16).weights
    assert "skipped" not in finish(toy_data(), cfg, checkpoint, "--device=cpu,cpu", "--precision=fp16")
    two = "backup/toy_final.weights"
    # Each process's loss is doubled, since DDP takes the mean, so it may need one more halving.
    assert saved_scale(one) / 2 <= saved_scale(two) <= saved_scale(one) < 2**18
    assert np.isfinite(floats(two)).all() and not np.array_equal(floats(two), floats(checkpoint))


def test_it_learns():
    for number in range(16):
        colour = (200, 30, 30) if number % 2 else (30, 30, 200)
        image = np.random.default_rng(number).normal(colour, 20, (40, 40, 3)).clip(0, 255).astype(np.uint8)
        write(f"colours/{'ab'[number % 2]}/{number}.png", cv2.imencode(".png", image)[1].tobytes())
    data = write("colours.data", "train=colours\nvalid=colours\ntop=1\n")
    cfg = toy_cfg(CLASSIFIER, "max_batches=250 learning_rate=.02 subdivisions=1 batch=8 width=16 height=16")
    history = train(data, cfg, seed=0, score=True, verbose=False, **FP16).history
    assert history[-1].score == 1 and history[-1].average < history[0].loss / 5
