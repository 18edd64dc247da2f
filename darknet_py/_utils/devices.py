"""Computing on a torch device, with the care that each kind needs."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, nn

from darknet_py.errors import DarknetError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor from the host. Only on CUDA does the host go on at once.

    MPS would read the source later, when it may have been freed (pytorch#189690).
    """
    return tensor.to(device, non_blocking=device.type == "cuda")


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last is faster, but batch norm's backward pass fails with it on MPS (pytorch#175189)."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def move_module(module: nn.Module, device: torch.device) -> None:
    """Move a module to a device, in that device's `memory_format`."""
    try:
        module.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]
    except RuntimeError as error:
        if not ran_out_of_memory(error):
            raise
        raise DarknetError(
            f"{device} has no memory for the network. Close other programs that use it, or use --device cpu."
        ) from None


def seed(device: torch.device, value: int) -> None:
    """Seed this device's generator, and no other. A CUDA device must be the current one."""
    generators = {"cuda": torch.cuda, "mps": torch.mps}
    generators.get(device.type, torch.default_generator).manual_seed(value)


def ran_out_of_memory(error: RuntimeError) -> bool:
    """Whether an error means that memory ran out. Only CUDA's allocator has a type for that."""
    signs = ("out of memory", "allocate memory", "not enough memory", "_ALLOC_FAILED")
    return any(sign in str(error) for sign in signs)


class _CudaFlags:
    """Torch's global CUDA flags, set while any thread is inside, and put back when the last one leaves."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.before: list[tuple[object, str, object]] = []

    def __enter__(self) -> None:
        cudnn = torch.backends.cudnn
        matmul = torch.backends.cuda.matmul
        wanted: list[tuple[object, str, object]] = [(cudnn, "benchmark", True)]
        if hasattr(cudnn, "conv"):  # from torch 2.9, where reading the older flags can raise
            wanted += [(cudnn.conv, "fp32_precision", "ieee"), (matmul, "fp32_precision", "ieee")]
        else:
            wanted += [(cudnn, "allow_tf32", False), (matmul, "allow_tf32", False)]
        with self.lock:
            if not self.users:
                self.before = [(owner, name, getattr(owner, name)) for owner, name, _ in wanted]
            self.users += 1
            for owner, name, value in wanted:
                setattr(owner, name, value)

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                for owner, name, value in self.before:
                    setattr(owner, name, value)


_cuda_flags = _CudaFlags()


@contextmanager
def cuda_settings(device: torch.device) -> Iterator[None]:
    """Real float32 instead of TF32, and the fastest convolution for each shape, within our calls only."""
    if device.type != "cuda":
        yield
        return
    with _cuda_flags, torch.cuda.device(device):
        yield


@contextmanager
def limited_threads(threads: int | None) -> Iterator[None]:
    """Let torch use this many threads within the block. None changes nothing."""
    if threads is None:
        yield
        return
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def sharing_cores(processes: int) -> AbstractContextManager[None]:
    """Take only this process's share of the threads, unless `torchrun` or the user has set their number."""
    if processes == 1 or "OMP_NUM_THREADS" in os.environ:
        return nullcontext()
    return limited_threads(max(torch.get_num_threads() // processes, 1))


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Compute in this precision. Casts are not cached, since a CUDA graph would keep stale ones."""
    enabled = precision != "fp32"
    return torch.autocast(device.type, DTYPES[precision] if enabled else None, enabled, cache_enabled=False)
