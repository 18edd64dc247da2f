"""Every recorded network, layer by layer, and every cfg that users wrote."""

import json

import numpy as np
import pytest
import torch

from darknet_py import DarknetError, Network
from darknet_py.formats.cfg import read_cfg
from darknet_py.network.weights_io import count_floats
from support import recordings
from support.parity import assert_matches_recording


@pytest.mark.parametrize("name", recordings.forward_networks(every=7))
def test_original_cfg_matches_darknet(shared, tmp_path, name):
    assert_matches_recording(name, recordings.cfg_of(name), tmp_path)


@pytest.mark.parametrize("name", recordings.LOCAL_NETWORKS)
def test_the_checkout_alone_matches_darknet(tmp_path, name):
    assert_matches_recording(name, recordings.local_cfg_of(name), tmp_path)


def test_the_checkouts_recordings_are_unchanged_copies(shared):
    copies = [path for path in recordings.LOCAL.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert len(copies) > 60
    for path in copies:
        assert path.read_bytes() == (shared / "reference" / path.relative_to(recordings.LOCAL)).read_bytes(), path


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
