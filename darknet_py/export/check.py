"""Holding an exported graph against the PyTorch network."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
import torch

from darknet_py._utils.runtimes import FLOAT32, core
from darknet_py.errors import DarknetError
from darknet_py.export.forms import Arrays, Decoded, Pipeline
from darknet_py.images.io import Size
from darknet_py.images.resize import resize

EXACT = 1e-3  # in float32: what any one value may be off by, as a share of itself plus its output's RMS
ROUGH = {"fp16": 0.05, "int8": 0.5}  # otherwise: the mean error, as a share of the mean value
FLOOR = 1e-5


class Trial(NamedTuple):
    feed: np.ndarray
    expected: Arrays


@torch.no_grad()
def trials(form: Decoded, images: Sequence[np.ndarray]) -> list[Trial]:
    """Inputs that differ from the traced one along every axis that may vary, with the network's answers."""
    images = [*images[:2], _pattern((403, 301)), _pattern((150, 611))][:2]
    if isinstance(form, Pipeline):
        cases = [([image], form.frame) for image in images]
    else:
        cases = [(images, form.frame)] + ([(images[:1], _other_size(form))] if form.dynamic else [])
    found = [Trial(form.feed(*case), {k: v.numpy() for k, v in form.expected(*case).items()}) for case in cases]
    if any(np.isnan(values).any() for trial in found for values in trial.expected.values()):
        raise DarknetError(f"{form.network.config.path}: these weights give NaN. Take an earlier checkpoint.")
    return found


def _pattern(size: Size) -> np.ndarray:
    blotches = np.random.default_rng(size).integers(0, 256, (24, 24, 3), np.uint8)
    return np.ascontiguousarray(resize(blotches, size), np.uint8)


def _other_size(form: Decoded) -> Size:
    (width, height), refusals = form.frame, []
    for step in (32, 64, 96, 128, 256, math.lcm(width, height)):
        try:
            form.network.check_size(width + 2 * step, height + step)
        except DarknetError as error:
            refusals.append(error)
        else:
            return width + 2 * step, height + step
    raise DarknetError(f"{refusals[0]} Export it without --dynamic.")


def check(model: onnx.ModelProto, form: Decoded, trials: Sequence[Trial], precision: str) -> dict[str, float]:
    """The largest difference in each output. Raises a `DarknetError` if the precision cannot account for it."""
    largest = dict.fromkeys(trials[0].expected, 0.0)
    for (feed, expected), found in zip(trials, _answers(model, form, trials)):
        wrong = [] if not isinstance(form, Pipeline) or _finishes_alike(form, feed, found) else ["detections"]
        if form.info.tree and "scores" in expected:
            found["scores"], expected = _best(found["scores"]), expected | {"scores": _best(expected["scores"])}
        for name, values in expected.items():
            if found[name].shape != values.shape:
                wrong.append(f"the shape of {name}")
                continue
            sane = np.abs(values) < 1e9  # an untrained network's boxes can overflow
            errors, sizes = np.abs(found[name][sane] - values[sane]), np.abs(values[sane])
            largest[name] = max(largest[name], float(errors.max(initial=0)))
            if sane.any() and not _tolerable(errors, sizes, precision):
                wrong.append(f"{name}, by up to {errors.max():.2g}")
        if wrong:
            remedy = "This is a fault of ours: please report it." if precision == "fp32" else "Use --precision fp32."
            raise DarknetError(
                f"{form.network.config.path}: the {precision} graph differs from the network in "
                f"{' and '.join(wrong)}, so nothing was written. {remedy}"
            )
    return largest


def _answers(model: onnx.ModelProto, form: Decoded, trials: Sequence[Trial]) -> list[Arrays]:
    try:
        compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", FLOAT32)
        return [dict(zip(form.outputs + form.check_outputs, compiled(trial.feed).to_tuple())) for trial in trials]
    except RuntimeError as error:
        raise DarknetError(
            f"{form.network.config.path}: OpenVINO cannot run the graph to check it, so nothing was written. "
            f"Please report this:\n{error}"
        ) from None


def _tolerable(errors: np.ndarray, sizes: np.ndarray, precision: str) -> bool:
    if precision in ROUGH:
        return bool(errors.mean() <= ROUGH[precision] * sizes.mean() + FLOOR)
    return bool((errors <= EXACT * (sizes + np.sqrt(np.mean(sizes**2))) + FLOOR).all())


def _best(scores: np.ndarray) -> np.ndarray:
    """A tree gives each predictor one score. Rounding can move it to a sibling that ties, so only its size counts."""
    return scores.max(-1)


def _finishes_alike(form: Pipeline, image: np.ndarray, found: Arrays) -> bool:
    """Threshold and NMS start from the graph's own predictions, so that rounding cannot tip a box over either."""
    if not form.info.detects:
        return True
    ours = form.finisher()(torch.from_numpy(image), *(torch.from_numpy(found[name]) for name in form.check_outputs))
    xyxy, confidence, class_id = (values.numpy() for values in ours)
    if not np.array_equal(found["confidence"], confidence):  # among thousands of boxes, an overlap can round either way
        strays = len(np.setxor1d(found["confidence"], confidence)) or abs(len(found["confidence"]) - len(confidence))
        return 0 < strays <= len(confidence) // 1000
    return np.array_equal(found["class_id"], class_id) and np.allclose(found["xyxy"], xyxy, 1e-5, 0.01)
