"""Whether code is being traced for export."""

import torch


def is_tracing() -> bool:
    """Whether `torch.export` is running this code. Tensors then have no values, and their sizes may be symbols."""
    return torch.compiler.is_exporting()
