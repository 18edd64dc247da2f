"""A tiny training pass that shows whether a device computes correctly in a precision.

What torch and the driver report is not enough: a card may be listed though the wheel has no kernels for it, and some
processors run bfloat16 forward but not backward.
"""

import warnings

import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py._utils import devices

# The error allowed, as a share of each result's norm. In 16 bits, rounding changes the winner of some pooling windows,
# and so moves gradients by a few percent. A faulty kernel is off by about 1.
TOLERANCES = {"fp32": 1e-3, "bf16": 0.15, "fp16": 0.1}

# Failures are not remembered, since one for lack of memory may pass.
passed: set[tuple[torch.device, str, bool]] = set()


def find_fault(device: torch.device, precision: str, backward: bool = True) -> str | None:
    """Return one line on why the device fails in this precision, or None if it agrees with the CPU's float32."""
    is_reference = device.type == "cpu" and precision == "fp32"
    if is_reference or (device, precision, backward) in passed:
        return None
    with warnings.catch_warnings():
        # Torch warns at length of the faults that it then raises, and of an old driver even in a pass on the CPU.
        warnings.simplefilter("ignore")
        try:
            expected = _tiny_pass(torch.device("cpu"), "fp32", backward)
            with devices.exclusively(device):
                found = _tiny_pass(device, precision, backward)
        except Exception as error:  # drivers and back ends raise many types
            return devices.first_line(error)
    errors = [(ours - reference).norm() / reference.norm() for ours, reference in zip(found, expected)]
    worst = float(torch.stack(errors).max())
    if not worst <= TOLERANCES[precision]:  # NaN fails too
        return f"its results differ from the CPU's by {worst:.1%}"
    passed.add((device, precision, backward))
    return None


def _tiny_pass(device: torch.device, precision: str, backward: bool) -> list[Tensor]:
    """The output of two convolutional layers and, with `backward`, their gradients: all in float32 on the CPU."""
    with torch.inference_mode(False), torch.enable_grad(), devices.cuda_settings(device, tune=False):
        generator = torch.Generator().manual_seed(0)  # the caller's random numbers stay as they are

        def random(*shape: int) -> Tensor:
            values = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
            if values.ndim == 4:
                values = values.contiguous(memory_format=devices.memory_format(device))
            return values.to(device)

        images = random(2, 3, 16, 16)
        parameters = [random(16, 3, 3, 3), random(16), random(16), random(8, 16, 1, 1)]
        filters, scale, shift, last = (parameter.requires_grad_(backward) for parameter in parameters)
        with devices.autocast(device, precision):
            x = F.conv2d(images, filters, padding=1)
            x = F.batch_norm(x, None, None, scale, shift, training=True)
            x = F.max_pool2d(F.leaky_relu(x, 0.1), 2)
            x = F.conv2d(x, last)
        if x.dtype != devices.DTYPES[precision]:  # autocast only warns, as of bf16 before macOS 14
            raise RuntimeError("torch does not offer it there")
        output = x.float()
        gradients = torch.autograd.grad(output, parameters, random(*output.shape)) if backward else ()
        return [result.detach().cpu() for result in (output, *gradients)]
