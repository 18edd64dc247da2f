"""No iteration makes the host wait for the device.

The meta device stands in for a GPU. Its tensors have no values, so any attempt to read one fails.
"""

from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from darknet_py import Network
from darknet_py.training import trainer
from darknet_py.training.data.loader import MiniBatch
from darknet_py.training.distributed import World
from support.toys import CLASSIFIER, REGION, YOLO, conv, toy_cfg

YOLOV1 = f"{conv(4)} [connected] output=56 activation=linear [detection] classes=4 coords=4 side=2 num=2 rescore=1"


class Crossings(TorchDispatchMode):
    """Lists the operations that mix host and device tensors, and so would block."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs)
        places = {leaf.is_meta for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, torch.Tensor)}
        if len(places) > 1 and not kwargs.get("non_blocking"):
            self.found.append(operation)
        return result


def test_the_stand_in_notices_a_blocking_copy():
    with Crossings() as crossings:
        torch.ones(1).to("meta")
    assert crossings.found


@pytest.mark.parametrize("layers", [REGION, YOLO, YOLOV1, CLASSIFIER], ids=["region", "yolo", "detection", "softmax"])
def test_an_iteration_never_waits(monkeypatch, layers):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # neither of these has a meta kernel
    monkeypatch.setattr(torch.optim.SGD, "step", lambda _: None)
    monkeypatch.setattr(trainer, "PendingResult", lambda iteration, rate, totals, figures: totals)  # the one late read
    network = Network.from_cfg(toy_cfg(layers, "clip=1 ema_alpha=.9 max_batches=2"))
    truths = torch.tensor([[0, 1, 0.5, 0.5, 0.2, 0.3], [1, 2, 0.2, 0.7, 0.1, 0.1]])
    batch = MiniBatch(torch.zeros(2, 32, 32, 3, dtype=torch.uint8), truths, jitters=torch.ones(2, 3))
    student = trainer.Trainer(network, World(torch.device("meta")))
    with Crossings() as crossings:
        assert student.step([batch, batch]).is_meta
    assert not crossings.found
