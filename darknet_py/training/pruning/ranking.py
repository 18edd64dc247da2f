"""The order in which channels go: first those that cost the least loss for the time that they save.

A channel matters as far as the others that a convolution reads cannot predict it, and as far as the loss depends on
it. This is Optimal Brain Surgeon (Hassibi and Stork, 1992) for whole channels, with the curvature taken from the
covariances of each convolution's inputs and of their gradients.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from darknet_py.layers.convolutional import Convolutional
from darknet_py.layers.joins import Route
from darknet_py.network import Network
from darknet_py.training.data.loader import MiniBatch
from darknet_py.training.pruning.channels import IMAGE, VECTOR, ChannelMap, Family, is_depthwise

DAMPING = 0.002  # the share of a channel's variance that counts as beyond prediction
WINOGRAD_SHARE = 1 / 3  # of its multiply-adds, which is about what a 3x3 layer of stride 1 takes
VALUE_COST = 24  # multiply-adds that take as long as activating, storing and loading one value


class Cut(NamedTuple):
    """One step on the way from the whole network to the smallest."""

    units: list[int]  # which go in this step
    cost: float  # the expected time of what is left, as a share of the whole network's


def rank(network: Network, channels: ChannelMap, batches: Sequence[MiniBatch]) -> list[Cut]:
    """Return every step by which a network in eval mode can shrink, in order. `batches` are of training images."""
    readers = _observe(network, channels, batches)
    costs = _CostModel(network)
    candidates = [_Candidate(family, channels, readers) for family in channels.families]
    widths = np.array([len(units) for units in channels.units.values()], float)
    whole = costs(widths)

    cuts = []
    while candidates:
        savings = costs(widths) - costs(widths - np.stack([candidate.lost_widths for candidate in candidates]))
        losses = np.array([candidate.loss for candidate in candidates])
        chosen = candidates[int(np.argmin(losses / savings))]
        widths -= chosen.lost_widths
        cuts.append(Cut(chosen.shrink(), float(costs(widths) / whole)))
        candidates = [candidate for candidate in candidates if candidate.can_shrink]
        for candidate in candidates:
            if candidate is chosen or candidate.readers & chosen.readers:
                candidate.estimate()
    return cuts


class _CostModel:
    """A network's time, in multiply-adds, from the channel counts of the image and of each layer.

    It only weighs one layer against another. How far to prune is measured.
    """

    def __init__(self, network: Network) -> None:
        layers = network.context.layers
        self.sources = [layer.sources[0] - IMAGE for layer in layers]
        self.per_pair = np.zeros(len(layers))  # of an input and an output channel
        self.per_output = np.zeros(len(layers))
        for layer in layers:
            pixels = layer.shape.height * layer.shape.width
            if not isinstance(layer, Route):
                self.per_output[layer.index] = VALUE_COST * pixels
            if not isinstance(layer, Convolutional):
                continue
            options = layer.options
            per_kernel = pixels * options.size**2
            if is_depthwise(layer):
                self.per_output[layer.index] += per_kernel
            elif options.size == 3 and options.strides == (1, 1) and options.groups == 1:
                self.per_pair[layer.index] = WINOGRAD_SHARE * per_kernel
            else:
                self.per_pair[layer.index] = per_kernel / options.groups

    def __call__(self, widths: np.ndarray) -> np.ndarray:
        """Return the (...) costs of (..., 1 + layers) channel counts."""
        inputs = widths[..., self.sources]
        outputs = widths[..., 1:]
        return (inputs * outputs.clip(min=VECTOR)) @ self.per_pair + outputs @ self.per_output


class _Reader:
    """What one convolution reads: the statistics of its input channels, and of the loss's gradients for them."""

    def __init__(self, units: list[int]) -> None:
        self.channels_of = defaultdict(list)  # by unit
        for channel, unit in enumerate(units):
            self.channels_of[unit].append(channel)
        self.pixels = 0
        self.sums = torch.zeros(len(units), dtype=torch.float64)
        self.products = torch.zeros(len(units), len(units), dtype=torch.float64)
        self.curvature = torch.zeros_like(self.products)

    def observe(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        """A forward pre-hook. It hands on an alias, whose gradient is that through this layer alone."""
        alias = inputs[0].view_as(inputs[0])
        rows = _rows(alias.detach())
        self.pixels += len(rows)
        self.sums += rows.sum(0)
        self.products += rows.T @ rows
        if alias.requires_grad:
            alias.register_hook(self._observe_gradient)
        return alias

    def _observe_gradient(self, gradient: Tensor) -> None:
        rows = _rows(gradient).nan_to_num(0, 0, 0)
        self.curvature += rows.T @ rows

    def finish(self) -> None:
        mean = self.sums / max(self.pixels, 1)
        covariance = self.products / max(self.pixels, 1) - mean.outer(mean)
        rounding = 1e-4 * mean.square() + 1e-12  # of the float32 products, which could make a variance negative
        self.precision = (covariance + torch.diag(DAMPING * covariance.diagonal() + rounding)).inverse()

    def losses(self, units: list[int]) -> Tensor:
        """Return what the loss would gain without each of these units of one bundle."""
        channels = torch.from_numpy(np.array([self.channels_of[unit] for unit in units]))
        blocks = channels[:, :, None], channels[:, None, :]
        unpredictable = self.precision[blocks].inverse()
        return (unpredictable * self.curvature[blocks]).sum((1, 2))

    def remove(self, unit: int) -> None:
        """Let the other channels stand in for this unit."""
        gone = self.channels_of[unit]
        shares = self.precision[:, gone] @ self.precision[gone][:, gone].inverse()
        self.precision.addmm_(shares, self.precision[gone], alpha=-1)
        self.curvature.addmm_(shares, self.curvature[gone], alpha=-1)
        self.curvature.addmm_(self.curvature[:, gone], shares.T, alpha=-1)


def _rows(x: Tensor) -> Tensor:
    """(N, C, H, W) as a row for each pixel."""
    return x.permute(0, 2, 3, 1).flatten(0, 2)


def _observe(network: Network, channels: ChannelMap, batches: Sequence[MiniBatch]) -> list[_Reader]:
    readers = []
    with ExitStack() as hooks, torch.enable_grad():
        for layer in network.context.layers:
            if isinstance(layer, Convolutional) and not is_depthwise(layer):
                readers.append(_Reader(channels.units[layer.sources[0]]))
                hooks.enter_context(layer.register_forward_pre_hook(readers[-1].observe))
        for batch in batches:
            images = batch.images(torch.device("cpu")).requires_grad_()
            torch.autograd.grad(network.loss(images, batch.truths), images, allow_unused=True)
    for reader in readers:
        reader.finish()
    return readers


class _Candidate:
    """What is left of a family, and its next step.

    Attributes:
        loss: What that step is expected to add to the loss.
        lost_widths: How many channels it takes from the image, which are none, and from each layer.
    """

    def __init__(self, family: Family, channels: ChannelMap, readers: list[_Reader]) -> None:
        self.levels = list(family.levels)
        self.bundles = [list(bundle) for bundle in family.bundles]
        self.bundle_readers = [[one for one in readers if bundle[0] in one.channels_of] for bundle in self.bundles]
        self.readers = {reader for some in self.bundle_readers for reader in some}
        members = {unit for bundle in self.bundles for unit in bundle}
        widths = [sum(map(members.__contains__, units)) for units in channels.units.values()]
        self.widths_per_part = np.array(widths) // family.parts
        self.estimate()

    @property
    def can_shrink(self) -> bool:
        return len(self.levels) > 1

    def estimate(self) -> None:
        self.lost_widths = self.widths_per_part * (self.levels[0] - self.levels[1])
        self.loss = 0.0
        for bundle, readers in zip(self.bundles, self.bundle_readers):
            self.loss += float(_losses(bundle, readers).topk(self._surplus(bundle), largest=False).values.sum())

    def shrink(self) -> list[int]:
        """Take the next step, and return the units that it removes."""
        removed = []
        for bundle, readers in zip(self.bundles, self.bundle_readers):
            for _ in range(self._surplus(bundle)):  # one at a time, since of two twins only the first is redundant
                unit = bundle.pop(int(_losses(bundle, readers).argmin()))
                for reader in readers:
                    reader.remove(unit)
                removed.append(unit)
        del self.levels[0]
        return removed

    def _surplus(self, bundle: list[int]) -> int:
        return len(bundle) - len(bundle) * self.levels[1] // self.levels[0]


def _losses(units: list[int], readers: list[_Reader]) -> Tensor:
    return sum((reader.losses(units) for reader in readers), torch.zeros(len(units), dtype=torch.float64))
