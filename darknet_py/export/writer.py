"""What a format's writer must offer."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from darknet_py.export.forms import Axis
from darknet_py.formats.exported import ExportedFile, Metadata

Shapes = dict[str, list[Axis]]  # of the input, and then of each output


class Writer(Protocol):
    """Holds a form of a folded network as a format's graph, at first in float32."""

    def to_float16(self) -> None:
        """Store the weights in float16."""

    def to_int8(self, images: Iterable[np.ndarray]) -> None:
        """Compute in 8 bits. `images` are as `fit_image` gives, and are read once."""

    def shapes(self, traced: Shapes) -> Shapes:
        """Return what the file takes and gives, from what the traced function does."""

    def file(self, shapes: Shapes, metadata: Metadata) -> ExportedFile:
        """Return the graph as it is now, ready to be checked and saved."""
