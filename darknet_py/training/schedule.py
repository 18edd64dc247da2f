"""The learning rate and the input size, as pure functions of the iteration and the run's seed."""

import itertools
import math
import random
from collections.abc import Iterable

from darknet_py.datasets.input_sizes import CLASSIFIER_SIDES, PJREDDIE_SIDES, largest_factor, multi_scale, scaled_size
from darknet_py.formats.net import NetOptions
from darknet_py.images.io import Size
from darknet_py.network import Network

LARGEST_EXPONENT = 700  # math.exp overflows soon after it


def generator(seed: int, *purpose: object) -> random.Random:
    """Random numbers that depend on nothing but these arguments, so a resumed run draws what an unbroken one does."""
    return random.Random(repr((seed, *purpose)))


def random_scale(rng: random.Random, limit: float) -> float:
    """Draw a factor between 1 and `limit`, inverted half of the time."""
    scale = rng.uniform(1, limit)
    return scale if rng.random() < 0.5 else 1 / scale


def iterations(network: Network) -> Iterable[int]:
    """Return the iterations that are left. With max_batches=0, which a classifier may have, they never end."""
    first = network.context.iteration + 1
    last = network.options.max_batches
    return range(first, last + 1) if last else itertools.count(first)


def rate(net: NetOptions, iteration: int, seed: int = 0) -> float:
    """Return the learning rate of an update. The first is iteration 1."""
    full = net.learning_rate
    if iteration < net.burn_in:
        return full * (iteration / net.burn_in) ** net.power
    match net.policy:
        case "step":
            return full * net.scale ** (iteration // net.step)
        case "steps":
            return full * _scale_of_steps(net, iteration)
        case "exp":
            return full * net.gamma**iteration
        case "poly":
            return full * max(1 - iteration / net.max_batches, 0) ** net.power
        case "random":
            return full * generator(seed, "rate", iteration).random() ** net.power
        case "sigmoid":
            exponent = min(net.gamma * (iteration - net.step), LARGEST_EXPONENT)
            return full / (1 + math.exp(exponent))
        case "sgdr":
            return _cosine_with_restarts(net, iteration)
    return full


def _scale_of_steps(net: NetOptions, iteration: int) -> float:
    """As in Darknet, the first step still to come ends the search, even if the steps are out of order."""
    product = 1.0
    for step, scale in zip(net.steps, net.scales):
        if step > iteration:
            break
        product *= scale
    return product


def _cosine_with_restarts(net: NetOptions, iteration: int) -> float:
    """SGDR (Loshchilov and Hutter, 2017)."""
    cycle = net.sgdr_cycle or net.max_batches
    position = iteration
    while position > cycle:
        position -= cycle
        cycle *= net.sgdr_mult
    span = net.learning_rate - net.learning_rate_min
    return net.learning_rate_min + span * (1 + math.cos(math.pi * position / cycle)) / 2


def input_size(network: Network, iteration: int, seed: int) -> Size:
    """Return the width and height of an iteration's images. The first is iteration 1."""
    net = network.options
    if not multi_scale(network):
        return net.width, net.height
    period = 10 if network.box_heads else 40
    drawn_at = (iteration - 1) // period * period
    rng = generator(seed, "size", drawn_at)
    iterations_left = net.max_batches - drawn_at

    if not network.box_heads:
        side = rng.choice(CLASSIFIER_SIDES)
        return side, side
    if network.dialect.fixed_scales:
        side = PJREDDIE_SIDES[-1] if iterations_left < 200 else rng.choice(PJREDDIE_SIDES)
        return side, side
    largest = largest_factor(network)
    is_start_or_end = drawn_at == 0 or iterations_left < 100
    return scaled_size(network, largest if is_start_or_end else random_scale(rng, largest))
