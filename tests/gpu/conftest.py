"""A test that takes `gpu` runs on each stand-in, and on a real GPU if there is one. `--gpu` picks one of those."""

from contextlib import contextmanager
from typing import NamedTuple

import pytest
import torch

from darknet_py._utils.selection import listed_devices, select_device
from support.stand_in import STAND_INS, pretend


class Gpu(NamedTuple):
    device: torch.device
    stand_in: object  # None for a real one

    @contextmanager
    def never_waiting(self):
        """Fail if the host waits for a CUDA device within the block."""
        if self.device.type != "cuda":
            yield
        elif self.stand_in:
            self.stand_in.waits.clear()
            yield
            assert not self.stand_in.waits
        else:
            torch.cuda.set_sync_debug_mode("error")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode("default")


def pytest_generate_tests(metafunc):
    if "gpu" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("gpu")
        real = ["real"] if len(listed_devices()) > 1 else []
        metafunc.parametrize("gpu", [chosen] if chosen else [*STAND_INS, *real], indirect=True)


@pytest.fixture
def gpu(request):
    if request.param == "real":
        best = listed_devices()[0]
        if best.type == "cpu":
            pytest.exit("torch finds no GPU: see `darknet-py doctor`. `make test-gpu GPU=H100` takes a stand-in.", 1)
        yield Gpu(select_device(best), None)
        return
    with pretend(*STAND_INS[request.param]) as stand_in:
        yield Gpu(stand_in.device, stand_in)
    assert not stand_in.faults  # even if the product caught the error
    assert stand_in.operations
