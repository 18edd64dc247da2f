"""[Gaussian_yolo]: [yolo] with an uncertainty for each coordinate (Choi et al., 2019)."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from darknet_py.formats.options import Refused, TrainingOnly, Untrainable
from darknet_py.heads.base import Predictions, small_box_factor
from darknet_py.heads.iou_rules import iou_direction
from darknet_py.heads.yolo import Matches, State, Yolo

SIGMA = 0.3  # added to each predicted deviation where the density is normalised


class GaussianYolo(Yolo, section="Gaussian_yolo"):
    """Entries are x, y, w and h, each followed by its uncertainty, then objectness and classes."""

    @dataclass(frozen=True)
    class Options(Yolo.Options):
        uc_normalizer: TrainingOnly[float] = 1
        yolo_point: Literal["center", "left_top", "right_bottom"] = "center"
        new_coords: Refused[bool] = False
        focal_loss: Untrainable[bool] = False

    options: Options
    alexeyab_only = True
    coordinates = 8
    _averages_boxes = True
    _logs_iou = False

    @property
    def corner(self) -> float:
        """From the centre to the predicted point, in box sizes."""
        return {"center": 0, "left_top": -0.5, "right_bottom": 0.5}[self.options.yolo_point]

    def activated(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        squashed = rows.sigmoid()
        means = torch.cat([self.widened(squashed[..., 0:4:2]), rows[..., 4:8:2]], -1)
        deviations = squashed[..., 1:8:2]
        coordinates = torch.stack([means, deviations], -1).flatten(-2)
        return coordinates, squashed[..., 8:9], squashed[..., 9:]

    def boxes(self, coordinates: Tensor, x: Tensor, size: tuple[int, int]) -> Tensor:
        points, sizes = super().boxes(coordinates[..., ::2], x, size).split(2, -1)
        return torch.cat([points - self.corner * sizes, sizes], -1)

    def decode(self, x: Tensor, size: tuple[int, int]) -> Predictions:
        boxes, scores, objectness = super().decode(x, size)
        uncertainty = self.rows(x)[..., 1:8:2].sigmoid().mean(-1, keepdim=True)
        return Predictions(boxes, scores * (1 - uncertainty), objectness)

    def _anchor_point(self, box: Tensor) -> Tensor:
        return box[:, :2] + self.corner * box[:, 2:]

    def _smooth_ignored(self, state: State, best: Tensor, ignored: Matches) -> None:
        state.delta[:, 8] += self.options.obj_normalizer * best**2 * ignored.active
        self._class_deltas(state, ignored)

    def _sets_objectness(self, state: State, matches: Matches) -> Tensor:
        return matches.active

    def _box_delta_values(self, state: State, matches: Matches, scale: Tensor) -> Tensor:
        options = self.options
        means = state.output[matches.slot, 0:8:2]
        deviations = state.output[matches.slot, 1:8:2]
        z = (self._box_target(state, matches) - means) / deviations
        density = (-(z**2) / 2).exp() / (math.sqrt(2 * math.pi) * (deviations + SIGMA))
        weight = small_box_factor(matches.box) / 2 * density / (density + 1e-9)
        if options.iou_loss == "mse":
            mean_delta = weight * z / deviations
        else:
            centre, size = iou_direction(options.iou_loss, state.boxes[matches.slot], matches.box).split(2, 1)
            mean_delta = torch.cat([centre + self.corner * size, size * means[:, 2:].exp()], 1)
        deviation_delta = options.uc_normalizer * weight * (z**2 / deviations - 1 / (deviations + SIGMA))
        return self._limited(torch.stack([scale * mean_delta, deviation_delta], -1).flatten(1))
