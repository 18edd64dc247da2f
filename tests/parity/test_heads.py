"""Each head's output, delta and cost against Darknet's."""

import numpy as np
import pytest
import torch

from support import recordings
from support.parity import CLOSE, assert_head_matches, head_alone


@pytest.mark.parametrize("name", recordings.HEADS)
def test_head_matches_darknet(name):
    assert_head_matches(name)


@pytest.mark.parametrize("name", recordings.HEADS)
def test_images_without_truths_are_background(name):
    recording, network, x, images = head_alone(name)
    network.loss(images, torch.zeros(0, 6)).backward()
    np.testing.assert_allclose(-4 * x.grad[1], recording["delta"][1], **CLOSE)  # image 1 has none
