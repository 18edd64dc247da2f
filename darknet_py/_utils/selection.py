"""Choosing a device and a precision. Each must pass `probe.find_fault` first.

A default that fails gives way to the next best, with a notice. One that was asked for and fails is an error.
"""

import warnings

import torch

from darknet_py._utils import drivers
from darknet_py._utils.probe import find_fault
from darknet_py.errors import DarknetError
from darknet_py.notices import notice

CPU = torch.device("cpu")
DOCTOR = "`darknet-py doctor` names the remedy."


def listed_devices() -> list[torch.device]:
    """The devices that torch lists, best first. They need not work."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a driver that is too old, which the probe reports
        found = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        found.append(torch.device("mps"))
    return [*found, CPU]


def find_device(name: str | torch.device) -> torch.device:
    """The listed device of this name, not yet probed. A bare number stands for that CUDA device."""
    text = str(name)
    kind, _, index = (f"cuda:{text}" if text.isdecimal() else text).partition(":")
    if kind not in ("cpu", "cuda", "mps") or (index and not index.isdecimal()):
        raise DarknetError(f"The device is cpu, cuda, cuda:N or mps, not '{name}'.")
    alike = [CPU] if kind == "cpu" else [device for device in listed_devices() if device.type == kind]
    if int(index or 0) < len(alike):
        return alike[int(index or 0)]
    remedy = drivers.CPU_ONLY_TORCH if kind == "cuda" and drivers.has_unused_nvidia_gpu() else "Try --device cpu."
    raise DarknetError(f"There is no device '{name}': torch finds {len(alike)} of that kind. {remedy}")


def select_device(name: str | torch.device | None) -> torch.device:
    """The device that was asked for or, for None, the best one that works."""
    if name is not None:
        device = find_device(name)
        if fault := find_fault(device, "fp32"):
            raise DarknetError(f"{device} does not work: {fault}. Use --device cpu. {DOCTOR}")
        return device
    faults = {}
    for device in listed_devices():
        fault = find_fault(device, "fp32")
        if not fault:
            break
        faults[device] = fault
    if faults:
        failed, fault = next(iter(faults.items()))
        notice(f"Using {device}, since {failed} does not work: {fault}. {DOCTOR}", "device-failed")
    elif device == CPU:
        drivers.tell_of_unused_gpu()
    return device


def select_precision(device: torch.device, asked: str | None, training: bool = True) -> str:
    """The precision that was asked for or, for None, the fastest that works on a device that was selected.

    Inference needs only the forward pass to work.
    """
    if asked is not None:
        if fault := find_fault(device, asked, training):
            raise DarknetError(f"{device} cannot compute in {asked}: {fault}. Use --precision fp32.")
        return asked
    if not has_fast_bfloat16(device):
        return "fp32"
    if fault := find_fault(device, "bf16", training):
        notice(f"Using fp32, since bf16 does not work on {device}: {fault}.", "precision-failed")
        return "fp32"
    return "bf16"


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware claims to compute in bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type != "cpu" or not drivers.has_openvino():
        return False
    from darknet_py._utils.runtimes import core  # torch's own query is private, and differs between its releases

    return "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
