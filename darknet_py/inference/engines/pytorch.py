"""The reference engine: PyTorch, on any device."""

import copy
import os
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from darknet_py._utils import devices
from darknet_py._utils.selection import select_device, select_precision
from darknet_py.dialect import Fit
from darknet_py.errors import DarknetError
from darknet_py.inference.engines.cuda_graphs import CudaGraphs
from darknet_py.model_info import ModelInfo
from darknet_py.network import Network
from darknet_py.notices import notice
from darknet_py.ops.nms import greedy_nms, select
from darknet_py.ops.resize import fit_images, unfit_boxes

GPU_PIXELS = 32 * 416 * 416  # in one batch
T = TypeVar("T")


class TorchEngine:
    """Takes a network over, folds it and runs it. On CUDA it uses graphs, and halves its batch if memory runs out."""

    name = "PyTorch"

    def __init__(self, network: Network, device: str | None, precision: str, threads: int | None = None) -> None:
        if precision not in devices.DTYPES:
            raise DarknetError(f"PyTorch runs in {', '.join(devices.DTYPES)}. {precision} needs OpenVINO, on the CPU.")
        self.device = select_device(device)
        self.precision = select_precision(self.device, precision, training=False)
        self.threads = threads
        self.network = network.fold()
        for layer in network.context.layers:
            for weight in layer.decaying():
                weight.data = weight.data.to(devices.DTYPES[precision])  # once, instead of by autocast in every call
        on_cuda = self.device.type == "cuda"
        self.fused_postprocess = on_cuda
        self.batch = max(GPU_PIXELS // (network.options.width * network.options.height), 1) if on_cuda else 1
        self.concurrency = 1 if self.device.type == "mps" else 2  # MPS takes one thread at a time
        self._start()

    def _start(self) -> None:
        """Make the parts that belong to one process."""
        with devices.exclusively(self.device):
            devices.move_module(self.network, self.device)
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._graphs = CudaGraphs(self.network.predict, self.precision) if self.device.type == "cuda" else None

    def _check_process(self) -> None:
        """In a forked child, replace the lock, which one of the parent's threads may have held."""
        if self._pid == os.getpid():
            return
        if self.device.type != "cpu":
            raise DarknetError(
                f"A forked process cannot use its parent's {self.device}. "
                'Start it with multiprocessing.get_context("spawn"), or load the model with device="cpu".'
            )
        self._lock = threading.Lock()
        self._pid = os.getpid()

    def __getstate__(self) -> dict[str, object]:
        network = self.network
        if self.device.type != "cpu":  # multiprocessing would share the GPU's memory, which MPS and Jetson cannot do
            with devices.exclusively(self.device):
                network = copy.deepcopy(network).cpu()
        return vars(self) | {"network": network, "_lock": None, "_graphs": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        select_device(self.device)  # this may be another machine
        self._start()

    def streaming(self) -> "TorchEngine":
        return self

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> list[np.ndarray]:
        def predict(rows: slice) -> list[np.ndarray]:
            x = torch.from_numpy(images[rows]).to(self.device).permute(0, 3, 1, 2) / 255
            return [output.cpu().numpy() for output in self.predict(x)]

        batches = self._in_batches(predict, len(images))
        return batches[0] if len(batches) == 1 else [np.concatenate(parts) for parts in zip(*batches)]

    @torch.inference_mode()
    def detect(
        self, images: Sequence[np.ndarray], info: ModelInfo, fit: Fit, classes: int, thresh: float, nms: float
    ) -> list[list[np.ndarray]]:
        """From BGR bytes to each image's final xyxy, confidence and class, with every step on the device."""
        frame = (info.width, info.height)
        suppress = greedy_nms(nms, info.nms_beta) if nms else None

        def detect(rows: slice) -> list[list[np.ndarray]]:
            batch = images[rows]
            uploaded = (self._upload(image) for image in batch)  # one at a time: photos are large
            fitted = torch.cat([fit_images(image[None], fit, frame, info.channels) for image in uploaded])
            centres, scores, _ = self.predict(fitted)
            sizes = [(image.shape[1], image.shape[0]) for image in batch]
            in_pixels = torch.stack([unfit_boxes(boxes, fit, size, frame) for boxes, size in zip(centres, sizes)])
            selected = select(in_pixels, scores[..., :classes], thresh, suppress)
            owner, *columns = (part.cpu().numpy() for part in selected)
            return [[column[owner == index] for column in columns] for index in range(len(batch))]

        return [found for batch in self._in_batches(detect, len(images)) for found in batch]

    def predict(self, x: Tensor) -> Sequence[Tensor]:
        """`Network.predict` of (N, C, H, W) floats from 0 to 1 that are on the device already."""
        net = self.network.options
        graphs = self._graphs if x.shape[2:] == (net.height, net.width) else None  # other sizes may be countless
        with (
            self._lock,
            devices.limited_threads(self.threads),
            devices.cuda_settings(self.device, tune=graphs is not None and graphs.enabled),
            devices.autocast(self.device, self.precision),
        ):
            x = x.contiguous(memory_format=devices.memory_format(self.device))
            return graphs(x, self.batch) if graphs else self.network.predict(x)

    def _upload(self, image: np.ndarray) -> Tensor:
        """Flat, since torch refuses the negative stride that a flipped image of one row still has."""
        return torch.tensor(image.ravel(), device=self.device).view(image.shape)

    def _in_batches(self, work: Callable[[slice], T], count: int) -> list[T]:
        """Apply `work` to consecutive batches of `count` images, in smaller ones for as long as memory runs out."""
        self._check_process()
        results = []
        start = 0
        while start < count:
            size = min(self.batch, count - start)
            can_shrink = self.batch > 1
            try:
                with devices.exclusively(self.device):
                    results.append(work(slice(start, start + size)))
            except RuntimeError as error:
                if not devices.ran_out_of_memory(error):
                    raise
            else:
                start += size
                continue
            # Out here the error has gone, and with it the tensors that its traceback held.
            if not can_shrink:
                raise DarknetError(
                    f"{self.device} ran out of memory with one image. "
                    "Close other programs that use it, or lower the network's width and height."
                )
            self._shrink(max(size // 2, 1))
        return results

    def _shrink(self, batch: int) -> None:
        with self._lock:
            if batch >= self.batch:  # another thread was first
                return
            self.batch = batch
            if self._graphs:
                self._graphs.clear()
        notice(f"{self.device} ran out of memory, so batches now hold {batch}.", "smaller-batch")
