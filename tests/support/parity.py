"""Comparisons with the outputs recorded from Darknet."""

import json

import numpy as np
import pytest
import torch

from darknet_py import Network
from darknet_py.boxes import to_centres
from support import recordings


def assert_matches_recording(name, cfg, tmp_path):
    recording, weights = recordings.forward(name), recordings.write_seeded_weights(name, tmp_path / "seeded.weights")
    dialect = "alexeyab" if name.startswith("alexeyab") else None
    network = Network.from_cfg(cfg, weights, dialect, whole=True).eval()
    weights.unlink()
    with torch.no_grad():
        outputs = network.layer_outputs(torch.from_numpy(recordings.seeded("network_input")(*recording["input"])))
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
