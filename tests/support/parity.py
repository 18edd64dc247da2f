"""Comparisons with the outputs recorded from Darknet."""

import json

import numpy as np
import pytest
import torch

from darknet_py import Network
from darknet_py._utils import devices
from darknet_py.boxes import to_centres
from darknet_py.training.data.loader import MiniBatch
from darknet_py.training.distributed import World
from darknet_py.training.trainer import Trainer
from support import recordings

CPU = torch.device("cpu")
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def assert_matches_recording(name, cfg, tmp_path, device=CPU):
    recording, weights = recordings.forward(name), recordings.write_seeded_weights(name, tmp_path / "seeded.weights")
    dialect = "alexeyab" if name.startswith("alexeyab") else None
    network = Network.from_cfg(cfg, weights, dialect, whole=True).eval().to(device)
    weights.unlink()
    images = torch.from_numpy(recordings.seeded("network_input")(*recording["input"]))
    with torch.no_grad(), devices.cuda_settings(device):
        outputs = [output.cpu() for output in network.layer_outputs(images.to(device))]
    assert len(outputs) == len(recording["layers"])
    positions = recordings.seeded("sample_positions")
    for index, (output, layer) in enumerate(zip(outputs, recording["layers"])):
        if layer["type"] == "cost":
            continue
        assert output.shape[1:] == network.layers[index].shape
        assert list(output.shape[1:]) == layer.get("shape", list(output.shape[1:])), index
        flat = output.flatten().double().numpy()
        assert len(flat) == layer["outputs"], index
        assert np.sqrt(np.mean(flat**2)) == pytest.approx(layer["rms"], rel=1e-3), index
        sampled = flat[positions(len(flat), len(layer["samples"]))]
        assert np.abs(sampled - layer["samples"]).max() <= 1e-3 * layer["rms"], index


def head_alone(name, device=CPU):
    """The recording, a network whose first layer passes the recorded input on untouched, that input, and images."""
    path = recordings.LOCAL / "heads" / f"{name}.npz"
    recording = np.load(path)
    network = Network.from_cfg(path.with_suffix(".cfg"), dialect="alexeyab" if "alexeyab" in name else "pjreddie")
    network.seen = recording["seen"]
    stride = network.layers[0].options.stride
    x = torch.from_numpy(recording["input"]).to(device).requires_grad_()
    return recording, network.to(device), x, x.repeat_interleave(stride, 2).repeat_interleave(stride, 3)


def assert_head_matches(name, device=CPU):
    recording, network, x, images = head_alone(name, device)
    loss = network.loss(images, torch.from_numpy(recording["truths"]))
    loss.backward()
    np.testing.assert_allclose(network.layer_outputs(images)[-1].detach().cpu(), recording["output"], **CLOSE)
    np.testing.assert_allclose(-4 * x.grad.cpu(), recording["delta"], **CLOSE)
    if "alexeyab" not in name:
        np.testing.assert_allclose(4 * loss.item(), recording["cost"], **CLOSE)
    ((head, stats),) = network.stats
    assert "count: " in head.report({name: value.item() for name, value in stats.items()})


def recorded_training(name, device=CPU):
    """The recording, a trainer at its starting weights, and the mini-batches of each iteration."""
    path = recordings.LOCAL / "steps" / f"{name}.npz"
    recording = np.load(path)
    network = Network.from_cfg(path.with_suffix(".cfg"), path.with_suffix(".start.weights"))
    pixels = torch.from_numpy(recording["images"]).permute(0, 2, 3, 1)
    everything = MiniBatch(pixels, torch.from_numpy(recording["truths"]))
    return recording, Trainer(network, World(device)), [list(batch.split(4)) for batch in everything.split(8)]


def assert_steps_match(name, device=CPU):
    recording, trainer, iterations = recorded_training(name, device)
    results = [trainer.step(batches).wait() for batches in iterations]
    np.testing.assert_allclose([result.loss for result in results], recording["loss"], rtol=1e-4)
    np.testing.assert_allclose([result.rate for result in results], recording["rate"], rtol=1e-6)
    trainer.network.save_weights("end.weights")
    ours = np.fromfile("end.weights", np.uint8)
    theirs = np.fromfile(recordings.LOCAL / "steps" / f"{name}.end.weights", np.uint8)
    assert ours[:20].tolist() == theirs[:20].tolist()
    np.testing.assert_allclose(ours[20:].view("<f4"), theirs[20:].view("<f4"), rtol=0, atol=5e-4)


def recorded(shared, name):
    return json.loads((shared / "reference/detections" / f"{name}.json").read_text())


def assert_same_detections(class_id, confidence, xyxy, rows):
    rows = np.array(rows).reshape(-1, 6)
    assert len(class_id) == len(rows)
    found = np.c_[class_id, confidence, to_centres(xyxy)]
    for row in rows:
        errors = np.abs(found - row) / [1e-9, 0.005, 0.5, 0.5, 0.5, 0.5]
        assert errors.max(1).min() <= 1, row


DETECTORS = [name for name in recordings.names("detections/*.json") if "darknet" not in name]
