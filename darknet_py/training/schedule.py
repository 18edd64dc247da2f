"""The learning rate and the input size, as pure functions of the iteration and the run's seed."""

import math
import random
from itertools import takewhile

from darknet_py.errors import DarknetError
from darknet_py.formats.net import NetOptions
from darknet_py.images.io import Size
from darknet_py.network import Network


def generator(seed: int, *purpose: object) -> random.Random:
    """Random numbers that depend on nothing but these arguments, so a resumed run draws what an unbroken one does."""
    return random.Random(repr((seed, *purpose)))


def random_scale(rng: random.Random, limit: float) -> float:
    """Between 1 and `limit`, inverted half of the time."""
    scale = rng.uniform(1, limit)
    return scale if rng.random() < 0.5 else 1 / scale


def rate(net: NetOptions, iteration: int, seed: int = 0) -> float:
    """The rate of an update. The first is iteration 1."""
    i, full = iteration, net.learning_rate
    if i < net.burn_in:
        return full * (i / net.burn_in) ** net.power
    match net.policy:
        case "step":
            return full * net.scale ** (i // net.step)
        case "steps":
            passed = takewhile(lambda pair: pair[0] <= i, zip(net.steps, net.scales))
            return full * math.prod(scale for _, scale in passed)
        case "exp":
            return full * net.gamma**i
        case "poly":
            return full * max(1 - i / net.max_batches, 0) ** net.power
        case "random":
            return full * generator(seed, "rate", i).random() ** net.power
        case "sigmoid":
            return full / (1 + math.exp(min(net.gamma * (i - net.step), 700)))
        case "sgdr":
            cycle = net.sgdr_cycle or net.max_batches
            while i > cycle:
                i, cycle = i - cycle, cycle * net.sgdr_mult
            return net.learning_rate_min + (full - net.learning_rate_min) * (1 + math.cos(math.pi * i / cycle)) / 2
    return full


def check_schedule(network: Network) -> None:
    net, section = network.options, network.config.sections[0]
    if net.policy == "steps" and not 0 < len(net.steps) <= len(net.scales):
        raise section.error(
            "policy=steps needs steps, and a scale for each, as in steps=800,900 scales=.1,.1.", "policy"
        )
    if not net.max_batches and (network.box_heads or net.policy in ("poly", "sgdr")):
        raise section.error(
            "max_batches is 0, so there is nothing to train. Set it, as in max_batches=6000.", "max_batches"
        )


def multi_scale(network: Network) -> float:
    """The cfg's `random`, if it asks for changing sizes. In [detection] the key means something else."""
    if not network.box_heads:
        return float(network.options.random)
    return 0 if network.fit_rule.yolov1 else network.box_heads[-1].options.random


def input_size(network: Network, iteration: int, seed: int) -> Size:
    """The width and height of an iteration's images. The first is iteration 1."""
    net, spread = network.options, multi_scale(network)
    if not spread:
        return net.width, net.height
    period = 10 if network.box_heads else 40
    drawn_at = (iteration - 1) // period * period
    rng, left = generator(seed, "size", drawn_at), net.max_batches - drawn_at
    if not network.box_heads:
        size = (32 * rng.randint(4, 14),) * 2
    elif network.dialect.fixed_scales:
        size = (608 if left < 200 else 32 * rng.randint(10, 19),) * 2
    else:
        largest = 1.4 if spread == 1 else spread
        factor = largest if drawn_at == 0 or left < 100 else random_scale(rng, largest)
        width, height = (
            int(factor * side / net.resize_step + 1.5) * net.resize_step for side in (net.width, net.height)
        )
        size = (net.width, net.height) if factor < 1 and (width > net.width or height > net.height) else (width, height)
    try:
        network.check_size(*size)
    except DarknetError as error:
        raise DarknetError(f"{error}\nrandom asked for {size[0]} x {size[1]}. Set random=0 to keep one size.") from None
    return size
