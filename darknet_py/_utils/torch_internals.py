"""Every use of torch's private interface, so that a new release of torch can break this one file at most."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode


def foreach_copy_(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copy each source into its target, with few kernel launches."""
    if targets:
        torch._foreach_copy_(list(targets), list(sources))


def foreach_lerp_(tensors: Sequence[Tensor], ends: Sequence[Tensor], weight: float) -> None:
    """Move each tensor by the share `weight` of the way to its end."""
    if tensors:
        torch._foreach_lerp_(list(tensors), list(ends), weight)


def foreach_mul_(tensors: Sequence[Tensor], factor: Tensor) -> None:
    """Multiply each tensor by a scalar that stays on the device."""
    if tensors:
        torch._foreach_mul_(list(tensors), factor)


def foreach_norm(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Return the Euclidean norm of each tensor."""
    return list(torch._foreach_norm(list(tensors))) if tensors else []


def step_unless(optimiser: torch.optim.Optimizer, skip: Tensor) -> None:
    """Step a fused optimiser, unless the boolean scalar `skip` is true. Only on MPS does the host wait to read it."""
    if skip.is_mps:  # whose fused kernels cannot skip by themselves
        if not skip:
            optimiser.step()
        return
    # These two attributes are how `GradScaler` talks to a fused optimiser.
    optimiser.found_inf = skip.float()  # type: ignore[attr-defined]
    optimiser.grad_scale = None  # type: ignore[attr-defined]
    optimiser.step()


def stop_allocating_to(pool: tuple[int, int]) -> None:
    """End the current CUDA device's allocation to a graph's memory pool. Raises if it has ended already."""
    names = vars(torch._C)
    end = names.get("_cuda_endAllocateToPool") or names["_cuda_endAllocateCurrentStreamToPool"]  # as in torch 2.7
    end(torch.cuda.current_device(), pool)


def has_hooks(module: nn.Module) -> bool:
    """Whether calling the module runs any forward or backward hook, its own or a global one."""
    everywhere = torch.nn.modules.module
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or everywhere._global_forward_hooks
        or everywhere._global_forward_pre_hooks
        or everywhere._global_backward_hooks
        or everywhere._global_backward_pre_hooks
    )


def batch_norm_parameter_gradients(
    gradient: Tensor, x: Tensor, scale: Tensor, mean: Tensor, variance: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    """Return the gradients of batch norm's scale and shift for given statistics, in one pass over `x`."""
    _, scale_gradient, shift_gradient = torch.ops.aten.native_batch_norm_backward(
        gradient, x, scale, mean, variance, None, None, False, eps, [False, True, True]
    )
    return scale_gradient, shift_gradient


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
    if operator is torch.ops.aten.im2col.default:  # [local] needs it, and OpenVINO 2026.0 cannot convert it
        from torch._decomp import decomposition_table

        return decomposition_table[operator](*args, **kwargs)
    composite = torch.DispatchKey.CompositeImplicitAutograd
    if not torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), composite):
        return NotImplemented
    return operator._op_dk(composite, *args, **kwargs)  # `operator.decompose` would turn a resize into gathers
