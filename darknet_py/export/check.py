"""Compare an exported file, in its own runtime, with the PyTorch network.

What counts is what a user would see: scores, and the edges of boxes within the image. A float32 file that differs is
not always wrong. A network that is barely trained can turn the last bit of a sum into another box, so that no two
runtimes agree on it. To tell, the network is run again with a little noise in every layer.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from darknet_py.errors import DarknetError, Place
from darknet_py.export.forms import Decoded, Pipeline
from darknet_py.export.onnx_parts import with_outputs
from darknet_py.export.runtime import Arrays, CannotRun, open_session
from darknet_py.formats.exported import ONNX, ExportedFile
from darknet_py.images.io import Size
from darknet_py.images.resize import resize
from darknet_py.inference.threads import thread_limit
from darknet_py.network import Network
from darknet_py.notices import notice
from darknet_py.ops.nms import greedy_nms

# In float32
VALUE_TOLERANCE = 1e-3  # what any one value may be off by, as a share of itself plus its output's RMS
ABSOLUTE_TOLERANCE = 1e-5
NOISE = 3e-5  # of a channel's RMS: more than a runtime's rounding, and far less than a wrong operator's error
NOISY_RUNS = 4  # each with the noise and with its negative
NOISE_MARGIN = 2  # how many times further than the noise a value may move
VISIBLE = 0.005  # a difference in a score, or in an edge as a share of the input
BOXES_PER_STRAY = 1000  # among this many boxes, one overlap may round to the other side of the NMS threshold

# In fp16 and int8
MEAN_TOLERANCES = {"fp16": 0.05, "int8": 0.5}  # the mean error of the likely results, as a share of their mean
LIKELY = 0.25  # the score from which a result counts
FEWEST_LIKELY = 20  # so many of the best count anyway


class Trial(NamedTuple):
    """BGR images, the size that they are fitted to, and what the network makes of them."""

    images: Sequence[np.ndarray]
    size: Size
    expected: Arrays


@torch.no_grad()
def make_trials(form: Decoded, images: Sequence[np.ndarray]) -> list[Trial]:
    """Run the network on inputs that differ along every axis that may vary. Patterns stand in for missing images."""
    images = [*images, _pattern((403, 301)), _pattern((150, 611))][:2]
    if isinstance(form, Pipeline):
        batches = [(images[:1], form.frame), (images[1:], form.frame)]
    else:
        batches = [(images, form.frame), (images[:1], larger_size(form) if form.dynamic else form.frame)]
    trials = []
    for batch, size in batches:
        expected = {name: values.numpy() for name, values in form.expected(batch, size).items()}
        if any(np.isnan(values).any() for values in expected.values()):
            raise DarknetError(f"{form.network.config.path}: these weights give NaN. Take an earlier checkpoint.")
        trials.append(Trial(batch, size, expected))
    return trials


def _pattern(size: Size) -> np.ndarray:
    blotches = np.random.default_rng(size).integers(0, 256, (24, 24, 3), np.uint8)
    return np.ascontiguousarray(resize(blotches, size), np.uint8)


def larger_size(form: Decoded) -> Size:
    """Return a size that the network can take, whose sides are both longer than the cfg's, by different amounts."""
    width, height = form.frame
    refusals = []
    for step in (32, 64, 96, 128, 256, math.lcm(width, height)):
        size = (width + 2 * step, height + step)
        try:
            form.network.check_size(*size)
        except DarknetError as error:
            refusals.append(error)
        else:
            return size
    raise DarknetError(f"{refusals[0]} Export it without --dynamic.")


@torch.no_grad()
def check(file: ExportedFile, form: Decoded, trials: Sequence[Trial], precision: str) -> dict[str, float]:
    """Return the largest difference in each output. Raises a `DarknetError` if the precision cannot account for it."""
    cfg = form.network.config.path
    largest: dict[str, float] = {}
    is_unstable = False
    for trial, found in zip(trials, _run(file, form, trials)):
        faults = [f"the shape of {name}" for name, each in trial.expected.items() if found[name].shape != each.shape]
        if not faults and precision == "fp32":
            errors, faults, needed_noise = _compare_exactly(form, trial, found)
            is_unstable |= needed_noise
        elif not faults:
            errors, faults = _compare_roughly(form, trial, found, MEAN_TOLERANCES[precision])
        if isinstance(form, Pipeline) and form.info.detects and not _same_detections(form, trial.images[0], found):
            faults.append("detections")
        if faults:
            remedy = "This is a fault of ours: please report it." if precision == "fp32" else "Use --precision fp32."
            raise DarknetError(
                f"{cfg}: the {precision} graph differs from the network in {' and '.join(faults)}, "
                f"so nothing was written. {remedy}"
            )
        largest = {name: max(largest.get(name, 0), float(values.max(initial=0))) for name, values in errors.items()}

    if is_unstable and max(largest.values()) > VISIBLE:
        message = (
            "the graph is right, but these weights are unstable: rounding alone changes their results, so no two "
            "runtimes will agree. That is usual early in training. Export a later checkpoint."
        )
        notice(message, "unstable-network", Place(cfg))
    return {name: value for name, value in largest.items() if name != "objectness"}


def _run(file: ExportedFile, form: Decoded, trials: Sequence[Trial]) -> list[Arrays]:
    if file.suffix == ONNX:
        file = with_outputs(file, form.check_outputs)
    try:
        session = open_session(file, thread_limit(None))
        return [session(form.prepare(trial.images, trial.size)) for trial in trials]
    except CannotRun as error:
        runtime, message = error.args
        raise DarknetError(
            f"{form.network.config.path}: {runtime} cannot run the graph to check it, so nothing was written. "
            f"Please report this:\n{message}"
        ) from None


def _seen(form: Decoded, results: Arrays) -> Arrays:
    """The results as a user sees them. An edge far outside the image is as good as one on its border."""
    seen = {name: values.astype(float) for name, values in results.items()}
    if "boxes" in seen:
        centres, sizes = np.split(seen["boxes"], 2, -1)
        with np.errstate(invalid="ignore"):
            seen["boxes"] = np.concatenate([centres - sizes / 2, centres + sizes / 2], -1).clip(0, 1)
    if form.info.tree and "scores" in seen:
        # A tree gives each predictor one score. Rounding can move it to a sibling, so only its size counts.
        seen["scores"] = seen["scores"].max(-1, keepdims=True)
    return seen


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The absolute difference. It is 0 between equal infinities, and infinite from NaN."""
    with np.errstate(invalid="ignore"):
        distance = np.where(first == second, 0, np.abs(first - second))
    return np.where(np.isnan(distance), np.inf, distance)


def _compare_exactly(form: Decoded, trial: Trial, results: Arrays) -> tuple[Arrays, list[str], bool]:
    """Return each value's error, the faults, and whether only the network's instability accounts for an error."""
    found = _seen(form, results)
    errors = {}
    excess = {}
    for name, expected in _seen(form, trial.expected).items():
        sizes = np.abs(np.nan_to_num(expected, posinf=0, neginf=0))
        rms = np.sqrt(np.mean(sizes**2))
        errors[name] = _distance(found[name], expected)
        excess[name] = errors[name] - VALUE_TOLERANCE * (sizes + rms) - ABSOLUTE_TOLERANCE
    if all(values.max() <= 0 for values in excess.values()):
        return errors, [], False

    sway = _sway(form, trial)
    wrong = {name: errors[name][values > NOISE_MARGIN * sway[name]] for name, values in excess.items()}
    return errors, [f"{name}, by up to {values.max():.2g}" for name, values in wrong.items() if values.size], True


def _sway(form: Decoded, trial: Trial) -> Arrays:
    """How far each of the network's own results moves when its layers round differently."""

    def run() -> Arrays:
        return _seen(form, {name: values.numpy() for name, values in form.expected(trial.images, trial.size).items()})

    steady = run()
    sway = {name: np.zeros_like(values) for name, values in steady.items()}
    for seed in range(NOISY_RUNS):
        for noise in (NOISE, -NOISE):
            with _noisy(form.network, noise, seed):
                sway = {name: np.maximum(sway[name], _distance(values, steady[name])) for name, values in run().items()}
    return sway


@contextmanager
def _noisy(network: Network, noise: float, seed: int) -> Iterator[None]:
    generator = torch.Generator().manual_seed(seed)

    def disturb(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        rms = output.double().square().mean((2, 3), keepdim=True).sqrt().float()
        return output + noise * rms * torch.randn(output.shape, generator=generator)

    with ExitStack() as hooks:
        for layer in network.context.layers:
            if layer.decaying():
                hooks.enter_context(layer.register_forward_hook(disturb))
        yield


def _compare_roughly(form: Decoded, trial: Trial, results: Arrays, tolerance: float) -> tuple[Arrays, list[str]]:
    """Return the errors of the results that either side finds likely, and the faults."""
    expected = _seen(form, form.decoded(trial.expected, trial.size))
    found = _seen(form, form.decoded(results, trial.size))
    scores_name = "scores" if form.info.detects else next(iter(expected))
    scores = np.maximum(expected[scores_name], found[scores_name])
    best = np.sort(scores, axis=None)[-FEWEST_LIKELY:]
    likely = ~(scores < min(best[0], LIKELY))  # NaN too

    errors = {scores_name: _distance(found[scores_name], expected[scores_name])[likely]}
    limits = {scores_name: tolerance * max(np.abs(expected[scores_name][likely]).mean(), LIKELY)}
    if form.info.detects:
        rows = likely.any(-1)
        edges = expected["boxes"][rows]
        errors = {"boxes": _distance(found["boxes"][rows], edges)} | errors
        limits["boxes"] = tolerance * np.abs(edges[:, 2:] - edges[:, :2]).mean() + VISIBLE
    faults = [name for name, values in errors.items() if values.mean() > limits[name]]
    return errors, [f"{name}, by up to {errors[name].max():.2g}" for name in faults]


def _same_detections(form: Pipeline, image: np.ndarray, found: Arrays) -> bool:
    """Repeat threshold and NMS from the graph's own predictions, so that rounding cannot tip a box over either."""
    predictions = [torch.from_numpy(found[name]) for name in form.check_outputs]
    detections = form.postprocess(torch.from_numpy(image), predictions, greedy_nms(form.nms, form.info.nms_beta))
    xyxy, confidence, class_id = (values.numpy() for values in detections)
    if np.array_equal(found["confidence"], confidence):
        return np.array_equal(found["class_id"], class_id) and np.allclose(found["xyxy"], xyxy, 1e-5, 0.01)
    strays = len(np.setxor1d(found["confidence"], confidence))
    if not strays:  # they may tie with other boxes
        strays = abs(len(found["confidence"]) - len(confidence))
    return 0 < strays <= len(confidence) // BOXES_PER_STRAY
