"""The reference engine: PyTorch, on any device."""

import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from darknet_py._utils import devices
from darknet_py.dialect import Fit
from darknet_py.errors import DarknetError
from darknet_py.model_info import ModelInfo
from darknet_py.network import Network
from darknet_py.ops.nms import greedy_nms, select
from darknet_py.ops.resize import fit_images, unfit_boxes

GPU_PIXELS = 32 * 416 * 416  # in one batch


class TorchEngine:
    """Takes a network over, folds it and runs it channels-last. On CUDA each batch size becomes a CUDA graph."""

    name = "PyTorch"

    def __init__(self, network: Network, device: str | None, precision: str) -> None:
        if precision not in devices.DTYPES:
            raise DarknetError(f"PyTorch runs in {', '.join(devices.DTYPES)}. {precision} needs OpenVINO, on the CPU.")
        self.device, self.precision = devices.choose_device(device), precision
        self.network = network.fold().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for weight in (weight for layer in network.context.layers for weight in layer.decaying()):
            weight.data = weight.data.to(devices.DTYPES[precision])  # once, instead of by autocast in every call
        self.fused_postprocess = self.device.type == "cuda"
        self.batch = (
            max(GPU_PIXELS // (network.options.width * network.options.height), 1) if self.fused_postprocess else 1
        )
        self.concurrency = 1 if self.device.type == "mps" else 2  # MPS takes one thread at a time
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, tuple[Tensor, ...]]] = {}
        self._turn = threading.Lock()

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> list[np.ndarray]:
        outputs = self._predict(torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2) / 255)
        return [output.cpu().numpy() for output in outputs]

    def streaming(self) -> "TorchEngine":
        return self

    @torch.inference_mode()
    def detect(
        self, images: Sequence[np.ndarray], info: ModelInfo, fit: Fit, classes: int, thresh: float, nms: float
    ) -> list[list[np.ndarray]]:
        """From BGR bytes to each image's final xyxy, confidence and class, with every step on the device."""
        frame = (info.width, info.height)
        fitted = [
            fit_images(torch.tensor(image, device=self.device)[None], fit, frame, info.channels) for image in images
        ]
        centres, scores, _ = self._predict(torch.cat(fitted).contiguous(memory_format=torch.channels_last))
        pixels = [unfit_boxes(boxes, fit, (i.shape[1], i.shape[0]), frame) for boxes, i in zip(centres, images)]
        suppress = greedy_nms(nms, info.nms_beta) if nms else None
        owner, *found = (
            part.cpu().numpy() for part in select(torch.stack(pixels), scores[..., :classes], thresh, suppress)
        )
        return [[part[owner == index] for part in found] for index in range(len(images))]

    def _predict(self, x: Tensor) -> Sequence[Tensor]:
        with self._turn, devices.cuda_settings(self.device), devices.autocast(self.device, self.precision):
            if self.device.type != "cuda":
                return self.network.predict(x)
            size = min(1 << (len(x) - 1).bit_length(), max(self.batch, len(x)))  # so that few graphs are needed
            if size not in self._graphs:
                self._graphs[size] = self._capture(x.new_zeros(size, *x.shape[1:]))
            graph, inputs, outputs = self._graphs[size]
            inputs[: len(x)] = x
            graph.replay()
            return [output[: len(x)].clone() for output in outputs]

    def _capture(self, inputs: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor, tuple[Tensor, ...]]:
        inputs, graph, side = (
            inputs.contiguous(memory_format=torch.channels_last),
            torch.cuda.CUDAGraph(),
            torch.cuda.Stream(),
        )
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):  # cuDNN picks its algorithms, which it may not do while being recorded
            self.network.predict(inputs)
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            outputs = self.network.predict(inputs)
        return graph, inputs, outputs
