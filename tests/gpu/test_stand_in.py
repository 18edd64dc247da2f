"""The stand-in catches planted mistakes."""

import pytest
import torch

from support.stand_in import pretend


def captured(work):
    x = torch.ones(3, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        work(x)


def write_twice():
    indices = torch.zeros(2, device="cuda").long()
    torch.zeros(2, device="cuda").index_put_((indices,), torch.arange(2.0, device="cuda"))


def reduce_longs():
    x = torch.zeros(2, device="mps").long()
    x.scatter_reduce(0, x, x, "amax")


MISTAKES = {
    "mixed devices": ("cuda", lambda: torch.ones(2, device="cuda") + torch.ones(2)),
    "numpy": ("cuda", lambda: (torch.ones(2).to("cuda") * 2).numpy()),
    "item in a capture": ("cuda", lambda: captured(lambda x: x.sum().item())),
    "mask in a capture": ("cuda", lambda: captured(lambda x: x[x > 0])),
    "list in a capture": ("cuda", lambda: captured(lambda x: x[[0, 1]])),
    "copy in a capture": ("cuda", lambda: captured(lambda x: x * torch.tensor([1.0, 2, 3], device=x.device))),
    "repeated indices": ("cuda", write_twice),
    "queued copy": ("mps", lambda: torch.ones(2).to("mps", non_blocking=True)),
    "int64 scatter_reduce": ("mps", reduce_longs),
    "channels-last batch norm": (
        "mps",
        lambda: torch.nn.functional.batch_norm(
            torch.ones(2, 3, 4, 4, device="mps").contiguous(memory_format=torch.channels_last),
            None,
            None,
            training=True,
        ),
    ),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_it_notices(name):
    kind, mistake = MISTAKES[name]
    with pretend(kind), pytest.raises(AssertionError):
        mistake()
