"""Training puts back whatever it changes in the process that calls it."""

import contextlib
import ctypes
import functools
import io
import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from darknet_py._utils import devices
from darknet_py.training import Interrupted, train
from support.toys import toy_cfg, toy_data


class MallocInfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_int * 10)]


def maps_a_huge_block():
    """Whether glibc takes a huge block straight from the kernel, as it does unless it is told to keep memory."""
    libc = ctypes.CDLL(None)
    libc.mallinfo.restype = MallocInfo
    mapped_blocks = 3
    before = libc.mallinfo().counts[mapped_blocks]
    block = torch.empty(1 << 30, dtype=torch.uint8)  # never touched, so it takes no memory
    after = libc.mallinfo().counts[mapped_blocks]
    del block
    return after > before


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_the_allocator_keeps_memory_only_during_a_run():
    script = """if True:
        from darknet_py.training import train
        from training.test_host import maps_a_huge_block as maps
        seen = [maps()]
        train("toy.data", "toy.cfg", verbose=False, callback=lambda step: seen.append(maps()) or True)
        print(*seen, maps())"""
    toy_data()
    toy_cfg()
    tests = Path(__file__).parents[1]
    paths = os.pathsep.join([str(tests), *sys.path])
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True
    )
    assert done.stdout.split() == ["True", "False", "True"], done.stderr


def test_generators_threads_and_signal_handlers_are_put_back():
    def host():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return torch.get_rng_state().tolist(), torch.get_num_threads(), handlers

    data, cfg = toy_data(), toy_cfg()
    before = host()
    train(data, cfg)
    assert host() == before


def test_the_environment_threads_and_start_method_are_as_before():
    script = """if True:
        import multiprocessing, os, threading
        from darknet_py import check, train
        os.environ.pop("TORCHINDUCTOR_CACHE_DIR", None)
        before = dict(os.environ)
        check("toy.data", "toy.cfg")
        train("toy.data", "toy.cfg", score=True, workers=0, verbose=False)
        print(os.environ == before, threading.active_count(), multiprocessing.get_start_method(allow_none=True))"""
    toy_data()
    toy_cfg()
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["True", "1", "None"], done.stderr


def test_a_closed_pipe_stops_the_run_and_is_not_redirected(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with io.TextIOWrapper(io.FileIO(writer, "w"), write_through=True) as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        with pytest.raises(Interrupted):
            train(toy_data(), toy_cfg())
        with pytest.raises(OSError):
            os.write(writer, b"still the pipe")


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="the flags have these names from torch 2.9")
def test_tf32_is_off_only_within_our_calls(monkeypatch, request):
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(functools.partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    gpu = torch.device("cuda")
    with devices.cuda_settings(gpu):
        with devices.cuda_settings(gpu):
            pass
        assert matmul.fp32_precision == torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert matmul.fp32_precision == "tf32"
