"""A torch module as an ONNX graph."""

import io
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from torch import Tensor, nn

OPSET = 17
Axes = Mapping[str, Mapping[int, str]]  # for each input or output, names for the axes whose length may vary

_exporting = threading.Lock()  # the exporter keeps its state in globals


class Traced(nn.Module):
    """A function as a module. The tensors of `owner`, which it uses, become the graph's named weights."""

    def __init__(self, function: Callable[..., Any], owner: nn.Module | None = None) -> None:
        super().__init__()
        self.function, self.owner = function, owner

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = self.function(*inputs)
        return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


@contextmanager
def silence() -> Iterator[None]:
    """TorchScript warns of its age and of every constant that it meets. Neither is the user's concern."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def to_onnx(
    module: Callable[..., Any],
    example_inputs: Sequence[Tensor],
    input_names: Sequence[str],
    output_names: Sequence[str],
    dynamic_axes: Axes | None = None,
    weights: bool = True,
) -> onnx.ModelProto:
    """Trace a module, or a method of one such as `network.predict`, silently. It is left in eval mode.

    Without `weights`, the graph takes them as further inputs, named as in the state dict of a `Traced`.
    """
    traced = module if isinstance(module, Traced) else Traced(module, getattr(module, "__self__", None))
    file = io.BytesIO()
    with _exporting, silence(), torch.no_grad():
        # The TorchScript exporter: the newer one takes many times longer, and needs another package.
        torch.onnx.export(
            traced.eval(),
            tuple(example_inputs),
            file,  # type: ignore[arg-type]
            input_names=list(input_names),
            output_names=list(output_names),
            dynamic_axes={name: dict(axes) for name, axes in (dynamic_axes or {}).items()},
            export_params=weights,
            do_constant_folding=weights,
            keep_initializers_as_inputs=not weights,  # or those with equal values would be merged
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())
