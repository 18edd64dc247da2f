"""The reference engine: PyTorch, on any device."""

import numpy as np
import torch

from darknet_py import devices
from darknet_py.errors import DarknetError
from darknet_py.network import Network


class TorchEngine:
    """Takes a network over, folds it and runs it channels-last."""

    name = "PyTorch"
    lanes = 1

    def __init__(self, network: Network, device: str | None, precision: str) -> None:
        if precision not in devices.DTYPES:
            raise DarknetError(f"PyTorch runs in {', '.join(devices.DTYPES)}. {precision} needs the CPU's own engine.")
        self.device, self.precision = devices.choose_device(device), precision
        self.network = network.fold().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.batch = 1 if self.device.type == "cpu" else 32

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> list[np.ndarray]:
        x = torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2) / 255
        with devices.cuda_settings(self.device), devices.autocast(self.device, self.precision):
            return [output.cpu().numpy() for output in self.network.predict(x)]
