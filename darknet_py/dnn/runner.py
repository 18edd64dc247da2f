"""Running a network on blobs of any size, with an engine for each."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from darknet_py.dnn.files import ModelFiles
from darknet_py.images.io import Size
from darknet_py.inference.engines.base import Engine, EngineName, EngineSpec, Precision
from darknet_py.inference.engines.choice import choose_engine, load_engine
from darknet_py.inference.threads import thread_limit
from darknet_py.model_info import output_shapes
from darknet_py.notices import Notice, redirect_notices, send

if TYPE_CHECKING:
    from darknet_py.network import Network

COMPILED_SIZES = 4  # compiling takes seconds, so PyTorch runs any further size


class Prediction(NamedTuple):
    arrays: list[np.ndarray]  # as `Network.predict` gives them
    shapes: Sequence[Sequence[int]]  # (channels, height, width) of each head, or of a classifier's output


class Runner:
    """Loads engines as they are needed.

    Args:
        files: The model.
        target: One of OpenCV's `DNN_TARGET_` numbers, or None for the best device there is.
    """

    def __init__(self, files: ModelFiles, target: int | None = None) -> None:
        self._files = files
        self._target = target
        self._engines: dict[Size, tuple[Engine, Sequence[Sequence[int]]]] = {}
        self._told: set[Notice] = set()

    def predict(self, images: np.ndarray) -> Prediction:
        """Run (N, H, W, C) floats from 0 to 255."""
        size = (images.shape[2], images.shape[1])
        if size not in self._engines:
            self._engines[size] = self._load(size)
        engine, shapes = self._engines[size]
        step = engine.batch
        batches = [engine(images[start : start + step]) for start in range(0, len(images), step)]
        arrays = batches[0] if len(batches) == 1 else [np.concatenate(parts) for parts in zip(*batches)]
        return Prediction(arrays, shapes)

    def inner_outputs(self, images: np.ndarray, sections: Collection[int]) -> dict[int, np.ndarray]:
        """The (N, C, H, W) outputs of layers that an engine does not keep, from PyTorch on the CPU."""
        import torch

        with torch.inference_mode():
            outputs = self._network.run(torch.from_numpy(images).permute(0, 3, 1, 2) / 255, sections)
        return {index: outputs[index].contiguous().numpy() for index in sections}

    def _load(self, size: Size) -> tuple[Engine, Sequence[Sequence[int]]]:
        overrides = {"net.width": size[0], "net.height": size[1]}
        if len(self._engines) < COMPILED_SIZES:
            return self._load_engine(overrides)
        from darknet_py.network import Network

        return self._any_size_engine, output_shapes(Network(self._files.config(overrides)))

    def _load_engine(
        self, overrides: dict[str, int], engine: EngineName | None = None
    ) -> tuple[Engine, Sequence[Sequence[int]]]:
        _, device = choose_engine("cpu" if self._target == cv2.dnn.DNN_TARGET_CPU else None, engine, "fp32")
        wants_half = self._target == cv2.dnn.DNN_TARGET_CUDA_FP16
        precision: Precision = "fp16" if wants_half and device.startswith("cuda") else "fp32"
        with self._files.spec(overrides) as model, self._telling_once():
            info, loaded = load_engine(EngineSpec(model, precision, threads=_threads()), device, engine)
        return loaded, info.output_shapes

    @cached_property
    def _any_size_engine(self) -> Engine:
        engine, _ = self._load_engine({}, "torch")
        return engine

    @cached_property
    def _network(self) -> "Network":
        with self._files.spec() as model, self._telling_once():
            network, _ = model.load()
        return network

    @contextmanager
    def _telling_once(self) -> Iterator[None]:
        """Drop repeated notices, and those that call a key ignored, since OpenCV has keys of its own."""
        notices: list[Notice] = []
        with redirect_notices(notices.append):
            yield
        for notice in notices:
            if notice.kind != "unknown-key" and notice not in self._told:
                self._told.add(notice)
                send(notice)


def _threads() -> int | None:
    """The limit that the program set with `cv2.setNumThreads`, or else the environment's."""
    allowed = max(cv2.getNumThreads(), 1)
    return thread_limit(allowed if allowed < cv2.getNumberOfCPUs() else None)
