"""Darknet's recorded networks, heads and training runs, on a GPU."""

import pytest
import torch

from support import parity, recordings


@pytest.mark.parametrize("name", recordings.LOCAL_NETWORKS)
def test_network(gpu, tmp_path, name):
    parity.assert_matches_recording(name, recordings.local_cfg_of(name), tmp_path, gpu.device)


@pytest.mark.parametrize("name", recordings.HEADS)
def test_head(gpu, name):
    parity.assert_head_matches(name, gpu.device)


@pytest.mark.parametrize("name", recordings.STEPS)
def test_steps(gpu, name):
    parity.assert_steps_match(name, gpu.device)


@pytest.mark.parametrize("name", recordings.HEADS)
def test_a_loss_never_waits(gpu, name):
    recording, network, _, images = parity.head_alone(name, gpu.device)
    with gpu.never_waiting():
        network.loss(images, torch.from_numpy(recording["truths"])).backward()
        network.loss(images.detach(), torch.zeros(0, 6))


@pytest.mark.parametrize("name", recordings.STEPS)
def test_an_iteration_never_waits(gpu, name):
    _, trainer, iterations = parity.recorded_training(name, gpu.device)
    trainer.step(iterations[0]).wait()  # cuDNN times its algorithms in the first
    with gpu.never_waiting():
        pending = trainer.step(iterations[1])
    assert not pending.wait().skipped
