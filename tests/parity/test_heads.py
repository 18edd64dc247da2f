"""Each head's output, delta and cost against Darknet's."""

import numpy as np
import pytest
import torch

from darknet_py import Network
from support import recordings


def head_alone(shared, name):
    """The recording, and a network whose first layer passes the recorded input on untouched."""
    folder = shared / "reference/heads"
    recording = np.load(folder / f"{name}.npz")
    network = Network.from_cfg(folder / f"{name}.cfg", dialect="alexeyab" if "alexeyab" in name else "pjreddie")
    network.seen = recording["seen"]
    stride = network.layers[0].options.stride
    x = torch.from_numpy(recording["input"]).requires_grad_()
    return recording, network, x, x.repeat_interleave(stride, 2).repeat_interleave(stride, 3)


@pytest.mark.parametrize("name", recordings.names("heads/*.npz"))
def test_head_matches_darknet(shared, name):
    recording, network, x, images = head_alone(shared, name)
    loss = network.loss(images, torch.from_numpy(recording["truths"]))
    loss.backward()
    close = {"rtol": 1e-4, "atol": 1e-4}
    np.testing.assert_allclose(network.layer_outputs(images)[-1].detach(), recording["output"], **close)
    np.testing.assert_allclose(-4 * x.grad, recording["delta"], **close)
    if "alexeyab" not in name:
        np.testing.assert_allclose(4 * loss.item(), recording["cost"], **close)
    ((head, figures),) = network.stats
    assert "count: " in head.report({name: value.item() for name, value in figures.items()})


@pytest.mark.parametrize("name", recordings.names("heads/*.npz"))
def test_delta_rule_reads_nothing_back_from_the_device(shared, name):
    """Tensors on the meta device have no values, so any attempt to read one fails."""
    from darknet_py.heads.truths import split

    recording, network, x, images = head_alone(shared, name)
    head = network.heads[0].to("meta")
    targets = split(torch.from_numpy(recording["truths"]), images.to("meta"), head.classes, head.box_classes)
    assert head.lesson(x.detach().to("meta"), targets).delta.shape == x.shape


@pytest.mark.parametrize("name", recordings.names("heads/*.npz"))
def test_images_without_truths_are_background(shared, name):
    recording, network, x, images = head_alone(shared, name)
    network.loss(images, torch.zeros(0, 6)).backward()
    np.testing.assert_allclose(-4 * x.grad[1], recording["delta"][1], rtol=1e-4, atol=1e-4)  # image 1 has none
