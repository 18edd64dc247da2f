"""What code needs in order to be recorded as a graph, or to record one."""

from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode


def is_tracing() -> bool:
    """Whether `torch.export` is running this code. Tensors then have no values, and their sizes may be symbols."""
    return torch.compiler.is_exporting()


class DispatchMode(TorchDispatchMode):
    """A `TorchDispatchMode` whose first use does not import TorchDynamo."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def writes_in_place(operator: Any) -> bool:
    """Whether an ATen operator changes one of its arguments."""
    return bool(operator._schema.is_mutable)


def with_defaults(operator: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """All of an ATen operator's positional arguments. The dispatcher leaves out trailing ones that are defaults."""
    omitted = operator._schema.arguments[len(args) :]
    return (*args, *(argument.default_value for argument in omitted if not argument.kwarg_only))


def decompose(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Compute a composite ATen operator from simpler ones. Returns `NotImplemented` for any other operator."""
    if operator is torch.ops.aten.im2col.default:  # [local] needs it, and OpenVINO has it only from 2026.5
        return decomposition_table[operator](*args, **kwargs)
    composite = torch.DispatchKey.CompositeImplicitAutograd
    if not torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), composite):
        return NotImplemented
    return operator._op_dk(composite, *args, **kwargs)  # `operator.decompose` would turn a resize into gathers
