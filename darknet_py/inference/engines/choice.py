"""Which engine runs a network."""

from darknet_py._utils import drivers
from darknet_py.errors import DarknetError
from darknet_py.inference.engines.base import PRECISIONS, Engine, EngineName, EngineSpec
from darknet_py.model_info import ModelInfo


def choose_engine(device: str | None, engine: EngineName | None, precision: str) -> tuple[EngineName, str]:
    """Return the names of the engine and the device: OpenVINO on the CPU, and PyTorch on anything else.

    Args:
        device: The device that was asked for, or None for the best that works.
        engine: "openvino", "torch", or None.
        precision: One of `PRECISIONS`.
    """
    if precision not in PRECISIONS:
        raise DarknetError(f"The precision is one of {', '.join(PRECISIONS)}, not '{precision}'.")
    if engine not in (None, "openvino", "torch"):
        raise DarknetError(f"The engine is openvino or torch, not '{engine}'.")
    on_cpu = device is None or str(device) == "cpu"
    if engine == "openvino" or (engine is None and precision == "int8" and on_cpu):
        if not on_cpu:
            raise DarknetError(f"OpenVINO runs on the CPU here, not on {device}.")
        if not drivers.has_openvino():
            raise DarknetError(
                "int8 and --engine openvino need OpenVINO, which is not installed. "
                "Leave them out, or run `pip install openvino` if it supports this system."
            )
        return "openvino", "cpu"
    device = _default_device() if device is None else str(device)
    if engine is None and device == "cpu" and drivers.has_openvino():
        return "openvino", device
    return "torch", device


def _default_device() -> str:
    """Torch is asked only where it may find a GPU, since a cached model on a CPU has no other need of it."""
    if not drivers.may_have_gpu():
        drivers.tell_of_unused_gpu()
        return "cpu"
    from darknet_py._utils.selection import select_device

    return str(select_device(None))


def load_engine(spec: EngineSpec, device: str | None, engine: EngineName | None) -> tuple[ModelInfo, Engine]:
    """Load a network into the engine that `choose_engine` picks. PyTorch runs what OpenVINO cannot.

    Unless OpenVINO was asked for by name, the native kernels take over the layers at which they are faster.
    """
    chosen, device = choose_engine(device, engine, spec.precision)
    if chosen == "openvino":
        from darknet_py.inference.engines.loading import load

        if loaded := load(spec, native=engine is None):
            return loaded
    from darknet_py.inference.engines.pytorch import TorchEngine

    network, info = spec.load()
    return info, TorchEngine(network, device, spec.precision, spec.threads)
