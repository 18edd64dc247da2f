"""The engine that runs a network as a `Program`, and whatever that leaves with OpenVINO."""

from functools import cached_property
from typing import Any

import numpy as np

from darknet_py.dialect import Fit
from darknet_py.inference.engines.native.program import Program
from darknet_py.inference.engines.native.workspace import Photo
from darknet_py.inference.engines.openvino import OpenVinoEngine, cores

WEIGHTED = {"Convolution", "GroupConvolution", "MatMul"}  # OpenVINO's operators that are worth several threads


class NativeEngine:
    """Runs one image to a call, in float32.

    Args:
        program: The body.
        rest: An `openvino.Model`, which takes the program's outputs. None if the program decodes them itself.
        threads: The most threads to compute on. None is one for each core.
        alone: Give each core an image of its own, rather than share each image among them.
    """

    batch = 1
    fused_postprocess = False

    def __init__(self, program: Program, rest: Any, threads: int | None = None, alone: bool = False) -> None:
        self.name = "native kernels and OpenVINO" if rest else "native kernels"
        self.concurrency = cores(threads)
        self._program = program
        self._threads = threads
        self._alone = alone
        self._rest = self._engine_for(rest) if rest else None

    def _engine_for(self, rest: Any) -> OpenVinoEngine:
        if self._alone:
            return OpenVinoEngine(rest, "fp32", self._threads, "THROUGHPUT")
        # OpenVINO's threads go on spinning after their work, just when the next image needs the cores.
        is_light = not any(operator.get_type_name() in WEIGHTED for operator in rest.get_ops())
        return OpenVinoEngine(rest, "fp32", 1 if is_light else self._threads)

    def can_fit(self, fit: Fit) -> bool:
        """Whether it takes a `Photo` with this fit, which is quicker than fitting the image beforehand."""
        _, shape = self._program.layout.image
        return fit in ("stretch", "letterbox") and shape[3] == 3

    def __call__(self, image: np.ndarray | Photo, /) -> list[np.ndarray]:
        with self._program.run(image, self._alone) as outputs:
            if self._rest:
                return self._rest(*outputs)
            *_, boxes, scores, objectness = outputs
            return [boxes.copy(), scores.copy(), objectness.copy()]

    def streaming(self) -> "NativeEngine":
        return self if self._alone or self.concurrency == 1 else self._streaming

    @cached_property
    def _streaming(self) -> "NativeEngine":
        return NativeEngine(self._program, self._rest and self._rest.model, self._threads, alone=True)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_streaming"}
