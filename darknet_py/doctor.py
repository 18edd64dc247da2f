"""What this machine would run with, and what is wrong with it.

Heavy libraries are imported inside the checks, so that one that is broken is reported like any other problem.
"""

import platform
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module, metadata
from pathlib import Path

from darknet_py._utils import downloads, drivers
from darknet_py.notices import redirect_notices

PACKAGES = ("darknet-py", "torch", "numpy", "openvino", "llvmlite", "onnx", "onnxscript")
OPENCV_PACKAGES = ("opencv-python", "opencv-python-headless", "opencv-contrib-python", "opencv-contrib-python-headless")
# What an error says, and what to do about it.
REMEDIES = {
    "driver.*(too old|insufficient)": (
        f"Update the NVIDIA driver, or install a torch built for an older CUDA from {drivers.INSTALL_TORCH}"
    ),
    "no kernel image|invalid device function": (
        f"This torch has no kernels for the card. Take a build for another CUDA from {drivers.INSTALL_TORCH}"
    ),
    "out of memory|busy or unavailable": "Close the other programs that use it.",
    "libGL|libglib|libgthread|libxcb": "Run `apt-get install libgl1 libglib2.0-0`.",
    "DLL load failed|WinError 126": "Install Microsoft's Visual C++ Redistributable.",
}
TINY_CFG = """[net]
width=32
height=32
channels=3
[convolutional]
filters=32
size=3
pad=1
activation=leaky
[convolutional]
filters=32
size=3
pad=1
activation=leaky
[convolutional]
filters=6
size=3
stride=8
activation=linear
[region]
classes=1
anchors=1,1
softmax=1
"""


@dataclass
class Diagnosis:
    """What `diagnose` found. Printing it gives the command's report.

    Attributes:
        facts: Versions, devices and defaults, by name.
        problems: Each with its remedy. Empty if all is well.
    """

    facts: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        width = max(map(len, self.facts), default=0)
        facts = [f"{name:{width}}  {value}" for name, value in self.facts.items()]
        problems = [f"Problem: {problem}" for problem in self.problems]
        return "\n".join([*facts, "", *(problems or ["No problems found."])])


def diagnose() -> Diagnosis:
    """Check the installed packages and every device, as `darknet-py doctor` does. It downloads nothing.

    Returns:
        The facts, and the problems with their remedies.
    """
    diagnosis = Diagnosis()
    _check_packages(diagnosis)
    _check_cache(diagnosis)
    has_opencv = _attempt("OpenCV", _check_opencv, diagnosis, "Run `pip install --force-reinstall opencv-python`.")
    has_torch = _attempt("torch", _check_devices, diagnosis, f"Install it again from {drivers.INSTALL_TORCH}")
    if has_opencv and has_torch:
        _attempt("Detection", _check_detection, diagnosis, "Use --engine torch, or install the packages again.")
    return diagnosis


def _attempt(name: str, check: Callable[[Diagnosis], None], diagnosis: Diagnosis, remedy: str) -> bool:
    """Run a check, and return whether it ran to its end."""
    try:
        with redirect_notices(lambda _: None):  # the checks report those causes themselves
            check(diagnosis)
    except Exception as error:  # a broken installation can raise anything
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        diagnosis.problems.append(f"{name} does not work: {cause}. {_remedy(cause, remedy)}")
        return False
    return True


def _remedy(cause: str, otherwise: str) -> str:
    return next((remedy for pattern, remedy in REMEDIES.items() if re.search(pattern, cause)), otherwise)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _check_packages(diagnosis: Diagnosis) -> None:
    diagnosis.facts["System"] = f"{platform.system()} {platform.release()} on {platform.machine()}"
    diagnosis.facts["Python"] = platform.python_version()
    for package in PACKAGES:
        diagnosis.facts[package] = _version(package) or "not installed"
    opencvs = {package: version for package in OPENCV_PACKAGES if (version := _version(package))}
    diagnosis.facts.update(opencvs)
    if len(opencvs) > 1:
        diagnosis.problems.append(
            f"{' and '.join(opencvs)} are installed together, and overwrite each other's files. "
            f"Run `pip uninstall {' '.join(opencvs)}`, then install one of them."
        )


def _check_cache(diagnosis: Diagnosis) -> None:
    folder = downloads.cache_folder()
    diagnosis.facts["Cache"] = str(folder)
    if not downloads.writable(folder):
        diagnosis.problems.append(
            f"{folder} cannot be written, so nothing new is cached. Set DARKNET_PY_CACHE to another folder."
        )


def _check_opencv(diagnosis: Diagnosis) -> None:
    cv2 = import_module("cv2")
    registry = cv2.videoio_registry
    backends = [registry.getBackendName(api) for api in registry.getStreamBackends() if registry.hasBackend(api)]
    diagnosis.facts["Video"] = ", ".join(backends)
    if not {"FFMPEG", "GSTREAMER", "MSMF", "AVFOUNDATION"} & set(backends):
        diagnosis.problems.append("This OpenCV can read almost no video. Run `pip install opencv-python`.")


def _check_devices(diagnosis: Diagnosis) -> None:
    import torch

    from darknet_py._utils import devices, selection
    from darknet_py._utils.probe import find_fault

    if drivers.has_unused_nvidia_gpu():
        diagnosis.problems.append(drivers.CPU_ONLY_TORCH)
    for device in selection.listed_devices():
        if fault := find_fault(device, "fp32"):
            diagnosis.facts[str(device)] = "does not work"
            remedy = _remedy(fault, "Update torch and the system's drivers, or use --device cpu.")
            diagnosis.problems.append(f"{device} does not work: {fault}. {remedy}")
            continue
        faults = {precision: find_fault(device, precision) for precision in devices.DTYPES}
        verdicts = [f"{name} fails ({fault})" if fault else f"{name} works" for name, fault in faults.items()]
        if device.type == "cuda":
            verdicts.insert(0, torch.cuda.get_device_name(device))
        elif device.type == "cpu":
            verdicts.insert(0, f"threads {torch.get_num_threads()}")
        diagnosis.facts[str(device)] = ", ".join(verdicts)
    device = selection.select_device(None)
    diagnosis.facts["Training"] = f"PyTorch on {device}, in {selection.select_precision(device, None)}"


def _check_detection(diagnosis: Diagnosis) -> None:
    """Run a tiny detector as `detect` would, and hold it against PyTorch on the CPU."""
    import numpy as np
    import torch

    from darknet_py.inference.detector import Detector
    from darknet_py.inference.engines.choice import choose_engine
    from darknet_py.network import Network

    image = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    _, device = choose_engine(None, None, "fp32")
    with tempfile.TemporaryDirectory() as folder, torch.random.fork_rng([]):
        cfg = Path(folder, "doctor.cfg")
        weights = cfg.with_suffix(".weights")
        cfg.write_text(TINY_CFG)
        torch.default_generator.manual_seed(0)
        Network.from_cfg(cfg).save_weights(weights)
        reference = Detector(cfg, weights, device="cpu", engine="torch")
        with redirect_notices(diagnosis.problems.append):  # such as that no engine or CUDA graph could be built
            detector = Detector(cfg, weights, device=device)
            found = detector(image, thresh=0, nms=0)
    diagnosis.facts["Detection"] = f"{detector.engine.name} on {device}, in fp32"
    expected = reference(image, thresh=0, nms=0)
    if len(found) != len(expected) or not np.allclose(found.confidence, expected.confidence, atol=1e-3):
        diagnosis.problems.append(
            f"{detector.engine.name} on {device} gives other scores than PyTorch on the CPU. "
            "Use --engine torch --device cpu."
        )
