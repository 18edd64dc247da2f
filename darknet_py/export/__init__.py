"""A network as an ONNX, LiteRT or ncnn file."""

from typing import TYPE_CHECKING

__all__ = ["export"]

if TYPE_CHECKING:
    from darknet_py.export.exporter import export
else:

    def __getattr__(name: str) -> object:
        """Import `export` on first use, so that the CPU's engine can take `quantise` without importing onnx."""
        if name != "export":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from darknet_py.export.exporter import export

        return export
