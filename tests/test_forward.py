"""Every recorded network, layer by layer, and every cfg that users wrote."""

import datetime
import json

import numpy as np
import pytest
import recordings
import torch

from darknet_py import DarknetError, Network
from darknet_py.formats.cfg import read_cfg
from darknet_py.layers.pooling import MaxPool
from darknet_py.storage import count_floats


def with_avx_fault(layer, inputs, output):
    """What AlexeyAB's AVX build, which made the recordings, computes for a wide max pool of stride 1.

    It pools eight columns at once and skips an offset for all eight when the first lies outside the map, so they
    never look left. Its GPU and plain CPU builds, pjreddie's Darknet and OpenCV pool the whole window, as we do.
    """
    (x,), (before, _) = inputs, layer.margins
    if layer.options.stride != 1 or not before or x.shape[3] - 8 - (layer.size - 1) <= 0:
        return output
    rightward = torch.nn.functional.max_pool2d(x, (layer.size, before + 1), 1, (before, 0))
    return torch.cat([rightward[..., :8], output[..., 8:]], 3)


def assert_matches_recording(name, cfg, tmp_path):
    recording, weights = recordings.forward(name), recordings.write_seeded_weights(name, tmp_path / "seeded.weights")
    dialect = "alexeyab" if name.startswith("alexeyab") else None
    network = Network.from_cfg(cfg, weights, dialect, whole=True).eval()
    weights.unlink()
    for layer in network.layers:
        if dialect and isinstance(layer, MaxPool):
            layer.register_forward_hook(with_avx_fault)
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


@pytest.mark.parametrize("name", recordings.forward_networks(every=7, turn=datetime.date.today().toordinal()))
def test_original_cfg_matches_darknet(shared, tmp_path, name):
    assert_matches_recording(name, recordings.cfg_of(name), tmp_path)


def test_wild_cfgs_build_or_are_refused_with_the_cause(shared):
    causes = {
        "12": ["groups=512", "768"],
        "32": ["filters=125", "classes=1", "need 30"],
        "62": ["layer 86", "different sizes"],
    }
    for name, expected in json.loads((shared / "wild/expected.json").read_text()).items():
        if "refuse" in expected:
            with pytest.raises(DarknetError, match=rf"{name}:\d+: ") as error:
                Network(read_cfg(shared / "wild" / name))
            sections = expected["refuse"].removeprefix("unsupported section ").split(", ")
            for cause in causes.get(name[:2]) or [f"[{section}]" for section in sections]:
                assert cause in str(error.value)
        else:
            layers = list(Network(read_cfg(shared / "wild" / name)).layers)
            assert [layer.shape.size for layer in layers] == expected["outputs"], name
            assert count_floats(layers) == expected["floats"], name


def test_opencv_reorg_vector(shared):
    folder = shared / "reference/opencv"
    (output,) = Network.from_cfg(folder / "reorg.cfg")(torch.from_numpy(np.load(folder / "reorg.input.npy")))
    np.testing.assert_array_equal(output.flatten(), np.load(folder / "reorg.npy").flatten())


def test_opencv_region_vector(shared):
    from darknet_py.boxes import nms, to_xyxy

    folder = shared / "reference/opencv"
    network = Network.from_cfg(folder / "region.cfg")
    boxes, scores, objectness = (
        part[0].numpy() for part in network.decode(torch.from_numpy(np.load(folder / "region.input.npy")))
    )
    rows, classes = np.unravel_index(np.argsort(-scores, axis=None)[: (scores > 0.001).sum()], scores.shape)
    keep = nms(to_xyxy(boxes)[rows], classes, 0.4)
    kept = np.zeros_like(scores)
    kept[rows[keep], classes[keep]] = scores[rows[keep], classes[keep]]
    expected = np.load(folder / "region.npy").reshape(len(boxes), -1)
    np.testing.assert_allclose(np.c_[boxes, objectness, kept], expected, rtol=1e-4, atol=1e-5)
