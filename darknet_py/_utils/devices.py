"""Computing on a torch device, with the care that each kind needs."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, nn

from darknet_py.errors import DarknetError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
OUT_OF_MEMORY_SIGNS = (
    "out of memory",
    "allocate memory",
    "not enough memory",
    "_ALLOC_FAILED",
    "_ALLOCATION_FAILED",  # cuDNN 9's word
    "unable to find an engine",  # torch's, when no convolution of cuDNN has room for its workspace
    "Invalid buffer size",  # MPS's, for one tensor that is too large
)

_mps_lock = threading.RLock()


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


def ran_out_of_memory(error: Exception) -> bool:
    """Whether an error means that memory ran out. Only CUDA's allocator has a type for that."""
    return any(sign in str(error) for sign in OUT_OF_MEMORY_SIGNS)


def first_line(error: BaseException) -> str:
    """The start of an error's message, to quote in a sentence. CUDA's go on with advice on debugging."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def exclusively(device: torch.device) -> AbstractContextManager[object]:
    """Keep our other threads off the device, if it is MPS. Two threads in its one command buffer abort the process."""
    return _mps_lock if device.type == "mps" else nullcontext()


class _CudaFlags:
    """Torch's global CUDA flags, set while any thread is inside, and put back when the last one leaves."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.before: list[tuple[object, str, object]] = []

    def enter(self, tune: bool) -> None:
        cudnn = torch.backends.cudnn
        matmul = torch.backends.cuda.matmul
        wanted: list[tuple[object, str, object]] = [(cudnn, "benchmark", tune)]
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

    def leave(self) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                for owner, name, value in self.before:
                    setattr(owner, name, value)


_cuda_flags = _CudaFlags()


@contextmanager
def cuda_settings(device: torch.device, tune: bool = True) -> Iterator[None]:
    """Real float32 instead of TF32, within our calls only.

    With `tune`, cuDNN times its convolutions and takes the fastest. That costs seconds for each new shape in each
    thread, so it suits only work that repeats.
    """
    if device.type != "cuda":
        yield
        return
    _cuda_flags.enter(tune)
    try:
        with torch.cuda.device(device):
            yield
    finally:
        _cuda_flags.leave()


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
