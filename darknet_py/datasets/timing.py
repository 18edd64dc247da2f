"""How long training takes on this machine, from a few iterations on made-up images."""

import statistics
import time

import torch

from darknet_py._utils import devices
from darknet_py._utils.allocator import keeping_freed_memory
from darknet_py._utils.selection import select_device, select_precision
from darknet_py.errors import DarknetError
from darknet_py.layers.batchnorm import Normalised
from darknet_py.network import Network

MEASURED_SECONDS = 0.5
MOST_IMAGES = 8  # in a measured pass
OVERHEAD = 1.15  # for loading images, saving, and scoring with -map


def seconds_per_iteration(network: Network) -> float:
    """Time an iteration on the device and in the precision that training would choose. The network is used up."""
    device = select_device(None)
    precision = select_precision(device, None)
    net = network.options
    cuda_devices = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(cuda_devices), devices.cuda_settings(device), keeping_freed_memory():
        _fill(network)
        devices.move_module(network, device)
        network.train()
        count = min(net.mini_batch, MOST_IMAGES)
        while count:
            try:
                per_image = _seconds_per_pass(network, device, precision, count) / count
                return OVERHEAD * per_image * net.images_per_iteration
            except RuntimeError as error:
                if not devices.ran_out_of_memory(error):
                    raise
            count //= 2  # as training itself would
    raise DarknetError(f"{network.config.path}: {device} has no memory to train on one image. Lower width and height.")


def _seconds_per_pass(network: Network, device: torch.device, precision: str, count: int) -> float:
    net = network.options
    optimiser = torch.optim.AdamW(network.parameters(), lr=0, fused=True)
    images = torch.rand(count, net.channels, net.height, net.width, device=device)
    images = images.contiguous(memory_format=devices.memory_format(device))
    truths = torch.tensor([[image, 0, 0.5, 0.5, 0.2, 0.2] for image in range(count)])

    def timed_pass() -> float:
        start = time.perf_counter()
        with devices.autocast(device, precision):
            loss = network.loss(images, truths)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        loss.item()  # waits for the device
        return time.perf_counter() - start

    timed_pass()  # the first one picks kernels and allocates
    seconds = [timed_pass()]
    while sum(seconds) < MEASURED_SECONDS:
        seconds.append(timed_pass())
    return statistics.median(seconds)


@torch.no_grad()
def _fill(network: Network) -> None:
    """Give it weights whose outputs stay finite. Frozen layers divide by their variances, which start at 0."""
    network.initialise()
    for layer in network.context.layers:
        if isinstance(layer, Normalised) and layer.scale is not None:
            layer.variance.fill_(1)
