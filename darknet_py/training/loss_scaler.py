"""Dynamic loss scaling for float16 (Micikevicius et al., 2018, "Mixed Precision Training")."""

from collections.abc import Sequence

import torch
from torch import Tensor

from darknet_py._utils.torch_internals import foreach_mul_

# Darknet sums its loss over every cell. With fresh heads gradients reach several hundred, and float16 ends at 65,504.
FIRST_SCALE = 2.0**6
LEAST_SCALE = 2.0**-6
MOST_SCALE = 2.0**20
GROWTH_INTERVAL = 500  # iterations without an overflow, after which the scale doubles


class LossScaler:
    """Multiplies the loss, so that small gradients survive float16, by a scale that halves when they overflow.

    Unlike `torch.amp.GradScaler`, it tells an overflow from a run that diverges. Its state stays on the device, so the
    host never waits for it. The delta rules in `layers.deltas` divide the scale out before they apply.
    """

    def __init__(self, device: torch.device) -> None:
        self.scale = torch.full((), FIRST_SCALE, device=device)
        self.good_steps = torch.zeros((), device=device)

    def unscale_(self, gradients: Sequence[Tensor]) -> None:
        """Divide gradients by the scale. It is a power of two, so nothing is rounded."""
        foreach_mul_(gradients, self.scale.reciprocal())

    def update(self, forward_finite: Tensor, gradients_finite: Tensor) -> Tensor:
        """Adjust the scale after an iteration.

        Args:
            forward_finite: A boolean scalar. If it is false, the scale cannot be to blame.
            gradients_finite: A boolean scalar.

        Returns:
            A boolean scalar: whether the gradients overflowed and a lower scale may cure that.
        """
        overflowed = forward_finite & ~gradients_finite & (self.scale > LEAST_SCALE)
        good_steps = torch.where(forward_finite & gradients_finite, self.good_steps + 1, 0)
        grows = good_steps >= GROWTH_INTERVAL
        scale = torch.where(overflowed, self.scale / 2, self.scale)
        scale = torch.where(grows, scale * 2, scale)
        self.scale.copy_(scale.clamp(max=MOST_SCALE))
        self.good_steps.copy_(torch.where(grows, 0, good_steps))
        return overflowed

    def state_dict(self) -> dict[str, Tensor]:
        """Return the live tensors that a resumed run needs, by their names in the state file."""
        return {"loss_scaler.scale": self.scale, "loss_scaler.good_steps": self.good_steps}
