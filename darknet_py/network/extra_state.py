"""What a network's `state_dict` holds besides its weights."""

from typing import NamedTuple

import torch
from torch import Tensor

from darknet_py.dialect import Fit, Version
from darknet_py.errors import DarknetError

# Saved state dicts hold positions in these two, so only ever add to their ends.
DIALECT_CODES = ("pjreddie", "alexeyab")
FIT_CODES: tuple[Fit | None, ...] = (None, "stretch", "letterbox", "crop", "square")


class ExtraState(NamedTuple):
    """It is saved as one tensor of a fixed shape, since much code takes every value of a state dict for a tensor."""

    version: Version
    seen: int
    dialect: str
    trained_fit: Fit | None
    official_fit: Fit | None
    weights_size: int

    def to_tensor(self) -> Tensor:
        """Return the fields as eight int64 numbers."""
        seen = min(self.seen, torch.iinfo(torch.int64).max)
        codes = [
            DIALECT_CODES.index(self.dialect),
            FIT_CODES.index(self.trained_fit),
            FIT_CODES.index(self.official_fit),
        ]
        return torch.tensor([*self.version, seen, *codes, self.weights_size], device="cpu")

    @classmethod
    def from_tensor(cls, tensor: Tensor) -> "ExtraState":
        """Read what `to_tensor` gave. Floats are taken too, as averaging several state dicts leaves them."""
        try:
            major, minor, revision, seen, dialect, trained_fit, official_fit, size = map(round, tensor.tolist())
            fits = FIT_CODES[trained_fit], FIT_CODES[official_fit]
            return cls((major, minor, revision), seen, DIALECT_CODES[dialect], *fits, size)
        except (ValueError, OverflowError, IndexError):
            raise DarknetError(
                "The state dict's _extra_state is damaged. Leave its type as it is, or delete that key to load the "
                "weights alone."
            ) from None
