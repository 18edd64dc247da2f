"""What can be told about a machine's GPUs and libraries without importing torch, which takes a second or more."""

import ctypes
import os
import platform
import runpy
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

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


def torch_build() -> Literal["cuda", "rocm", "cpu"]:
    """What torch was built for. Its version string does not say so on every system, but its `version` module does."""
    spec = find_spec("torch")
    assert spec and spec.origin
    version = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    if version["hip"]:
        return "rocm"
    return "cuda" if version["cuda"] else "cpu"


def may_have_nvidia_gpu() -> bool:
    """Whether there is an NVIDIA driver, and the user has not hidden all its cards."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and has_nvidia_driver()


def has_unused_nvidia_gpu() -> bool:
    """Whether there is an NVIDIA driver and a CPU-only torch, which is what pip gives on Windows."""
    return may_have_nvidia_gpu() and torch_build() == "cpu"


def tell_of_unused_gpu() -> None:
    if has_unused_nvidia_gpu():
        notice(CPU_ONLY_TORCH, "cpu-only-torch")


def may_have_gpu() -> bool:
    """False if torch is certain to find no GPU."""
    if platform.system() == "Darwin":
        return True
    build = torch_build()
    if build == "rocm":  # nobody gets that build by default, and its driver differs on Linux, WSL and Windows
        return True
    return build == "cuda" and may_have_nvidia_gpu()


def has_openvino() -> bool:
    """It has no wheels for some systems, where PyTorch runs everything."""
    return find_spec("openvino") is not None
