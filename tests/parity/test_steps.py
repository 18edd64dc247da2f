"""Six iterations of the real training step against Darknet's."""

import numpy as np
import pytest
import torch

from darknet_py import Network
from darknet_py.training.data.loader import MiniBatch
from darknet_py.training.distributed import World
from darknet_py.training.trainer import Trainer
from support import recordings


@pytest.mark.parametrize("device", ["cpu"] + ["cuda:0"] * torch.cuda.is_available())
@pytest.mark.parametrize("name", recordings.names("steps/*.npz"))
def test_training_reaches_darknets_weights(shared, name, device):
    folder = shared / "reference/steps"
    recording = np.load(folder / f"{name}.npz")
    network = Network.from_cfg(folder / f"{name}.cfg", folder / f"{name}.start.weights")
    learner = Trainer(network, World(torch.device(device)))
    everything = MiniBatch(
        torch.from_numpy(recording["images"]).permute(0, 2, 3, 1), torch.from_numpy(recording["truths"])
    )

    outcomes = [learner.step(list(batch.split(4))).wait() for batch in everything.split(8)]

    np.testing.assert_allclose([outcome.loss for outcome in outcomes], recording["loss"], rtol=1e-4)
    np.testing.assert_allclose([outcome.rate for outcome in outcomes], recording["rate"], rtol=1e-6)
    network.save_weights("end.weights")
    ours, theirs = (np.fromfile(path, np.uint8) for path in ("end.weights", folder / f"{name}.end.weights"))
    assert ours[:20].tolist() == theirs[:20].tolist()
    np.testing.assert_allclose(ours[20:].view("<f4"), theirs[20:].view("<f4"), rtol=0, atol=5e-4)
