"""Compare an exported graph with the PyTorch network."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
import torch

from darknet_py.errors import DarknetError
from darknet_py.export.forms import Arrays, Decoded, Pipeline
from darknet_py.export.runtime import CannotRun, run_onnx
from darknet_py.images.io import Size
from darknet_py.images.resize import resize
from darknet_py.ops.nms import LARGEST_COORDINATE, greedy_nms

VALUE_TOLERANCE = 1e-3  # in float32: what any one value may be off by, as a share of itself plus its output's RMS
MEAN_TOLERANCES = {"fp16": 0.05, "int8": 0.5}  # otherwise: the mean error, as a share of the mean value
ABSOLUTE_TOLERANCE = 1e-5
BOXES_PER_STRAY = 1000  # among this many boxes, one overlap may round to the other side of the NMS threshold


class Trial(NamedTuple):
    """An input of the graph, and what the network makes of it."""

    input: np.ndarray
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
        trials.append(Trial(form.prepare(batch, size), expected))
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


def check(model: onnx.ModelProto, form: Decoded, trials: Sequence[Trial], precision: str) -> dict[str, float]:
    """Return the largest difference in each output. Raises a `DarknetError` if the precision cannot account for it."""
    largest = dict.fromkeys(trials[0].expected, 0.0)
    for trial, found in zip(trials, _run(model, form, trials)):
        faults = []
        if isinstance(form, Pipeline) and form.info.detects and not _same_detections(form, trial.input, found):
            faults.append("detections")
        for name, expected in trial.expected.items():
            values = found[name]
            if values.shape != expected.shape:
                faults.append(f"the shape of {name}")
                continue
            if form.info.tree and name == "scores":
                # A tree gives each predictor one score. Rounding can move it to a sibling, so only its size counts.
                values = values.max(-1)
                expected = expected.max(-1)
            in_range = np.abs(expected) < LARGEST_COORDINATE
            errors = np.abs(values[in_range] - expected[in_range])
            largest[name] = max(largest[name], float(errors.max(initial=0)))
            if in_range.any() and not _is_tolerable(errors, np.abs(expected[in_range]), precision):
                faults.append(f"{name}, by up to {errors.max():.2g}")
        if faults:
            remedy = "This is a fault of ours: please report it." if precision == "fp32" else "Use --precision fp32."
            raise DarknetError(
                f"{form.network.config.path}: the {precision} graph differs from the network in "
                f"{' and '.join(faults)}, so nothing was written. {remedy}"
            )
    return largest


def _run(model: onnx.ModelProto, form: Decoded, trials: Sequence[Trial]) -> list[Arrays]:
    try:
        results = run_onnx(model, [trial.input for trial in trials])
    except CannotRun as error:
        runtime, message = error.args
        raise DarknetError(
            f"{form.network.config.path}: {runtime} cannot run the graph to check it, so nothing was written. "
            f"Please report this:\n{message}"
        ) from None
    return [dict(zip(form.outputs + form.check_outputs, outputs)) for outputs in results]


def _is_tolerable(errors: np.ndarray, sizes: np.ndarray, precision: str) -> bool:
    if precision in MEAN_TOLERANCES:
        return bool(errors.mean() <= MEAN_TOLERANCES[precision] * sizes.mean() + ABSOLUTE_TOLERANCE)
    rms = np.sqrt(np.mean(sizes**2))
    return bool((errors <= VALUE_TOLERANCE * (sizes + rms) + ABSOLUTE_TOLERANCE).all())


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
