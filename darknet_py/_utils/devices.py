"""Choosing a torch device and a precision, and computing in it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from darknet_py.errors import DarknetError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str | torch.device | None) -> torch.device:
    """The device that was asked for, or else CUDA, MPS or the CPU: the first that is there."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    name = str(next(kind for kind, count in counts.items() if count) if name is None else name)
    kind, _, index = (f"cuda:{name}" if name.isdigit() else name).partition(":")
    if kind not in counts or (index and not index.isdigit()):
        raise DarknetError(f"The device is cpu, cuda, cuda:N or mps, not '{name}'.")
    if int(index or 0) >= counts[kind]:
        raise DarknetError(f"There is no device '{name}': torch finds {counts[kind]} of that kind. Try --device cpu.")
    return torch.device(kind, int(index or 0)) if kind == "cuda" else torch.device(kind)


def seed(device: torch.device, value: int) -> None:
    """Seed this device's generator, and no other. A CUDA device must be the current one."""
    {"cuda": torch.cuda, "mps": torch.mps}.get(device.type, torch.default_generator).manual_seed(value)


def ran_out_of_memory(error: RuntimeError) -> bool:
    """Only CUDA has a type for it."""
    return any(words in str(error) for words in ("out of memory", "allocate memory", "not enough memory"))


class _Switches:
    """Global settings that hold while any thread is inside, and are then put back."""

    def __init__(self) -> None:
        self.lock, self.inside = threading.Lock(), 0
        self.before: list[tuple[object, str, object]] = []

    def __enter__(self) -> None:
        cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
        wanted: list[tuple[object, str, object]] = [(cudnn, "benchmark", True)]
        if hasattr(cudnn, "conv"):  # from torch 2.9, where reading the older flags can raise
            wanted += [(cudnn.conv, "fp32_precision", "ieee"), (matmul, "fp32_precision", "ieee")]
        else:
            wanted += [(cudnn, "allow_tf32", False), (matmul, "allow_tf32", False)]
        with self.lock:
            if not self.inside:
                self.before = [(owner, name, getattr(owner, name)) for owner, name, _ in wanted]
            self.inside += 1
            for setting in wanted:
                setattr(*setting)

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.inside -= 1
            for setting in () if self.inside else self.before:
                setattr(*setting)


REAL_FLOAT32 = _Switches()


@contextmanager
def cuda_settings(device: torch.device) -> Iterator[None]:
    """Real float32 instead of TF32, and the fastest convolution for each shape, within our calls only."""
    if device.type != "cuda":
        yield
        return
    with REAL_FLOAT32, torch.cuda.device(device):
        yield


@contextmanager
def sharing_cores(processes: int) -> Iterator[None]:
    """Take only this process's share of the threads, unless `torchrun` or the user has set their number."""
    before = torch.get_num_threads()
    if processes > 1 and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(before // processes, 1))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def autocast(device: torch.device, precision: str) -> torch.autocast:
    return torch.autocast(
        device.type, DTYPES[precision] if precision != "fp32" else None, precision != "fp32", cache_enabled=False
    )
