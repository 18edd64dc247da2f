"""A network as an ONNX graph."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from darknet_py.export.exporter import export

__all__ = ["export"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that a cached engine can take `runtimes` without importing torch.
    if name != "export":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from darknet_py.export.exporter import export

    return export
