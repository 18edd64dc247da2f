"""What can be told about a machine's GPUs and libraries without importing torch, which takes a second or more."""

import ctypes
import platform
from importlib.util import find_spec
from pathlib import Path

from darknet_py.notices import notice

INSTALL_TORCH = "https://pytorch.org/get-started/locally/"
CPU_ONLY_TORCH = (
    "This machine has an NVIDIA driver, but its torch was built without CUDA. "
    f"To use the GPU, run `pip uninstall torch`, then install the CUDA build from {INSTALL_TORCH}"
)


def has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if platform.system() == "Windows" else "libcuda.so.1")
    except OSError:
        return False
    return True


def torch_has_gpu_kernels() -> bool:
    """Whether torch was built for CUDA or ROCm. Its version string does not say so on every system."""
    spec = find_spec("torch")
    assert spec and spec.origin
    package = Path(spec.origin).parent
    # Wheels keep the libraries in the package. Conda and Debian move them away, and then only torch can tell.
    names = [path.name for path in package.glob("lib/*torch_*")]
    has_cpu = any("torch_cpu" in name for name in names)
    has_gpu = any("torch_cuda" in name or "torch_hip" in name for name in names)
    return has_gpu or not has_cpu


def has_unused_nvidia_gpu() -> bool:
    """Whether there is an NVIDIA driver and a CPU-only torch, which is what pip gives on Windows."""
    return has_nvidia_driver() and not torch_has_gpu_kernels()


def tell_of_unused_gpu() -> None:
    if has_unused_nvidia_gpu():
        notice(CPU_ONLY_TORCH, "cpu-only-torch")


def may_have_gpu() -> bool:
    """False if torch is certain to find no GPU."""
    if platform.system() == "Darwin":
        return True
    has_amd_driver = Path("/dev/kfd").exists()
    return (has_nvidia_driver() or has_amd_driver) and torch_has_gpu_kernels()


def has_openvino() -> bool:
    """It has no wheels for some systems, where PyTorch runs everything."""
    return find_spec("openvino") is not None
