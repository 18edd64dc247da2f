"""Whether code is being recorded as a graph, in which case it must not branch on a tensor's values."""

import torch


def is_tracing() -> bool:
    return bool(torch.jit.is_tracing())
