"""The engine that runs a network's body as a `Program`, and the rest, such as its heads, with OpenVINO."""

from functools import cached_property
from typing import Any

import numpy as np

from darknet_py.inference.engines.native.program import Program
from darknet_py.inference.engines.openvino import OpenVinoEngine, cores

WEIGHTED = {"Convolution", "GroupConvolution", "MatMul"}  # OpenVINO's operators that are worth several threads


class NativeEngine:
    """Runs one image to a call, in float32.

    Args:
        program: The body.
        rest: An `openvino.Model`, which takes the program's outputs.
        threads: The most threads to compute on. None is one for each core.
        alone: Give each core an image of its own, rather than share each image among them.
    """

    name = "native kernels and OpenVINO"
    batch = 1
    fused_postprocess = False

    def __init__(self, program: Program, rest: Any, threads: int | None = None, alone: bool = False) -> None:
        self.concurrency = cores(threads)
        self._program = program
        self._threads = threads
        self._alone = alone
        # OpenVINO's threads go on spinning after their work, just when the next image needs the cores.
        is_light = not any(operator.get_type_name() in WEIGHTED for operator in rest.get_ops())
        if alone:
            self._rest = OpenVinoEngine(rest, "fp32", threads, "THROUGHPUT")
        else:
            self._rest = OpenVinoEngine(rest, "fp32", 1 if is_light else threads)

    def __call__(self, images: np.ndarray) -> list[np.ndarray]:
        with self._program.run(images, self._alone) as outputs:
            return self._rest(*outputs)

    def streaming(self) -> "NativeEngine":
        return self if self._alone or self.concurrency == 1 else self._streaming

    @cached_property
    def _streaming(self) -> "NativeEngine":
        return NativeEngine(self._program, self._rest.model, self._threads, alone=True)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_streaming"}
