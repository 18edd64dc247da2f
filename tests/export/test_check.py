"""The export's check tells an unstable network from a wrong graph."""

import pytest
import torch

from darknet_py import DarknetError, Network
from darknet_py.export import export, ncnn_writer
from support.layer_kinds import YOLO, conv, small


def unstable():
    """Each class's logit is what is left of two huge sums that cancel, so rounding decides every score."""
    cfg, weights = small(conv(32) + conv(16, "activation=linear") + YOLO)
    network = Network.from_cfg(cfg, weights)
    first, last = network.layers[:2]
    with torch.no_grad():
        for array in (first.weight, first.bias):
            array[16:] = array[:16] * 3
        classes = last.weight.view(2, 8, 32, 3, 3)[:, 5:]
        classes *= 1e7
        classes[:, :, 16:] = classes[:, :, :16] / -3
    network.save_weights(weights)
    return cfg, weights


@pytest.mark.parametrize("name", ["m.onnx", "m.tflite", "m.param"])
def test_an_unstable_network_is_written_with_a_notice(notices, name):
    assert export(*unstable(), name).differences["scores"] > 0.01
    assert "these weights are unstable" in notices()


def test_a_wrong_graph_of_an_unstable_network_is_still_refused(monkeypatch):
    monkeypatch.setitem(ncnn_writer.UNARY, "exp", ncnn_writer.UNARY["abs"])
    with pytest.raises(DarknetError, match=r"differs from the network in boxes, by up to [\d.]+, so nothing"):
        export(*unstable(), "m.param")


def test_boxes_count_only_within_the_image(notices):
    cfg, weights = small()
    network = Network.from_cfg(cfg, weights)
    network.layers[3].bias.data[2:4] = 25  # boxes of 1e10 images' widths, whose last bit is worth thousands
    network.save_weights(weights)
    assert export(cfg, weights, "m.tflite").differences["boxes"] < 1e-5
    assert "unstable" not in notices()
