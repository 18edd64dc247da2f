"""An image, and what PyTorch makes of it. A program must match that on this machine before it is trusted."""

from typing import NamedTuple

import numpy as np
import torch

from darknet_py.inference.engines.native.plan import IMAGE, Plan
from darknet_py.inference.engines.native.program import Program
from darknet_py.inference.engines.native.workspace import Photo
from darknet_py.network import Network

TOLERANCE = 1e-3  # of a map's largest value, or of a prediction; rounding stays a hundred times lower
STRAYS = 0.01  # the share of predictions that may be further off: a head magnifies an untrained network's rounding
LARGEST_SIDE = 10  # times the input's; a larger box only has to be huge in both


class Sample(NamedTuple):
    images: np.ndarray  # (1, H, W, C) floats, all whole numbers from 0 to 255
    maps: list[np.ndarray]  # (1, rows, columns, channels) each
    predictions: list[np.ndarray]  # as `Network.decode` gives them, if the program decodes

    @property
    def is_finite(self) -> bool:
        """Whether there is anything to match. Untrained weights can overflow."""
        return all(np.isfinite(output).all() for output in self.maps)

    def is_matched_by(self, program: Program) -> bool:
        is_colour = self.images.shape[3] == 3
        image = Photo(self.images[0, ..., ::-1].astype(np.uint8), "stretch") if is_colour else self.images
        with program.run(image) as found:
            for padded, expected in zip(found, self.maps):
                tolerance = TOLERANCE * np.abs(expected).max()
                if not np.allclose(padded[..., : expected.shape[3]], expected, rtol=0, atol=tolerance):
                    return False
            for ours, expected in zip(found[len(self.maps) :], self.predictions):
                clipped = ours.clip(max=LARGEST_SIDE), expected.clip(max=LARGEST_SIDE)
                is_close = np.isclose(*clipped, rtol=TOLERANCE, atol=TOLERANCE)
                if is_close.mean() < 1 - STRAYS:
                    return False
        return True


@torch.no_grad()
def sample_of(network: Network, plan: Plan) -> Sample:
    channels, height, width = network.context.image_shape
    images = np.random.default_rng(0).integers(0, 256, (1, height, width, channels), np.uint8).astype(np.float32)
    planes = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    outputs = {IMAGE: planes} | network.run(planes, set(plan.wanted) - {IMAGE})
    maps = [outputs[index].permute(0, 2, 3, 1).numpy() for index in plan.wanted]
    decoded = [head.decode(outputs[head.index - 1], (width, height)) for head in plan.heads]
    return Sample(images, maps, [torch.cat(parts, 1).numpy() for parts in zip(*decoded)])
