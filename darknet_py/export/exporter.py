"""From Darknet's files to a checked ONNX file."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from darknet_py import official
from darknet_py._utils.files import PathLike, atomic
from darknet_py.errors import DarknetError
from darknet_py.export.check import check, trials
from darknet_py.export.forms import Decoded, Pipeline, Raw
from darknet_py.export.graph import Traced, to_onnx
from darknet_py.export.metadata import declare, metadata
from darknet_py.export.quantise import quantise
from darknet_py.export.rewrite import tidy, to_float16
from darknet_py.formats.cfg import Overrides
from darknet_py.formats.data import read_list
from darknet_py.formats.paths import find
from darknet_py.images.fit_rule import fit_named
from darknet_py.images.io import SUFFIXES, as_image
from darknet_py.images.resize import fit_image
from darknet_py.model_info import describe, reported_names
from darknet_py.network import Network

PRECISIONS = ("fp32", "fp16", "int8")
CALIBRATION_IMAGES = 200
FILE_BYTES = 2000 << 20  # protobuf ends at 2 GiB


@dataclass(frozen=True)
class Exported:
    path: Path
    shapes: dict[str, list[int | str]]  # of the input, then of the outputs
    metadata: dict[str, str]
    differences: dict[str, float]  # the largest from the PyTorch network, in each tensor that was compared

    def __str__(self) -> str:
        tensors = [f"  {name}: {' x '.join(map(str, shape))}" for name, shape in self.shapes.items()]
        differences = ", ".join(f"{value:.2g} in {name}" for name, value in self.differences.items())
        facts = "{precision}, {input}, fit {fit} to {width}x{height}".format(**self.metadata)
        return "\n".join([f"Wrote {self.path}: {facts}", *tensors, f"Largest difference from PyTorch: {differences}"])


def export(
    cfg: PathLike,
    weights: PathLike | None,
    out: PathLike,
    *,
    raw: bool = False,
    dynamic: bool = False,
    pipeline: bool = False,
    thresh: float | None = None,
    nms: float | None = None,
    precision: str = "fp32",
    images: PathLike | Iterable[Any] | None = None,
    names: PathLike | Sequence[str] | None = None,
    fit: str | None = None,
    dialect: str | None = None,
    overrides: Overrides | None = None,
) -> Exported:
    """Write a network as ONNX. `cfg` may be an official model's name, and `weights` then None.

    The graph takes a batch of fitted images and gives decoded boxes and scores, or with `raw` the heads' inputs.
    `dynamic` frees the height and width. A `pipeline` takes one BGR image of any size, and gives the detections that
    `thresh` and `nms` leave. `images` calibrate int8 and serve the check: a folder, a list file, or paths and arrays.
    """
    _check_request(Path(out), raw or dynamic, pipeline, {"thresh": thresh, "nms": nms}, precision)
    samples = _samples(images, precision)
    files = official.resolve(cfg, weights)
    if (size := files.weights.stat().st_size) > FILE_BYTES:
        raise DarknetError(f"{files.weights}: one ONNX file holds {FILE_BYTES >> 20} MiB of weights at most.")
    network = Network.from_cfg(files.cfg, files.weights, dialect, overrides, whole=True).eval()
    info = describe(network, size)
    info = replace(info, fit=fit_named(fit, info.detects) if fit else files.fit or info.fit)
    named = reported_names(files.names() if names is None else names, info, files.cfg)
    form = (Raw if raw else Decoded)(network, info, len(named), dynamic)
    if pipeline:
        thresh = network.dialect.test_thresh if thresh is None else thresh
        form = Pipeline(network, info, len(named), thresh=thresh, nms=Pipeline.nms if nms is None else nms)

    with atomic(out) as draft:
        draft.touch()  # a folder that cannot be written is better found now
        cases = trials(form, [as_image(sample) for sample in samples[:2]])  # before folding, which is checked too
        network.fold()
        model = _traced(form)
        differences = check(model, form, cases, "fp32")
        if precision == "int8":
            quantise(network, (fit_image(as_image(sample), info.fit, form.frame, info.channels) for sample in samples))
            model = _traced(form)
        elif precision == "fp16":
            to_float16(model)
        if precision != "fp32":
            differences = check(model, form, cases, precision)
        shapes, facts = form.shapes([case.expected for case in cases]), metadata(form, named, precision)
        declare(model, shapes, facts)
        draft.write_bytes(model.SerializeToString())
    return Exported(Path(out), shapes, facts, differences)


def _check_request(out: Path, fitted: bool, pipeline: bool, shares: dict[str, float | None], precision: str) -> None:
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise DarknetError(f"{out}: the last argument is the file to write, and its name must end in .onnx.")
    if precision not in PRECISIONS:
        raise DarknetError(f"An export's precision is {' or '.join(PRECISIONS)}, not '{precision}'.")
    if pipeline and fitted:
        raise DarknetError("--pipeline takes any size and gives final boxes. Leave out --raw and --dynamic.")
    for name, value in shares.items():
        if value is not None and not pipeline:
            raise DarknetError(f"Only a pipeline applies {name}. Add --pipeline, or leave it out.")
        if value is not None and not 0 <= value <= 1:
            raise DarknetError(f"{name} is a share from 0 to 1, such as 0.25, not {value}.")


def _samples(images: PathLike | Iterable[Any] | None, precision: str) -> list[Any]:
    """Images from all over the source, not yet read."""
    if isinstance(images, str | os.PathLike):
        path = find(images)
        images = [path] if path.suffix.lower() in SUFFIXES else [image for _, image in read_list(path)]
        if not images:
            raise DarknetError(f"{path}: there are no images in it.")
    elif isinstance(images, np.ndarray) and images.ndim < 4:
        images = [images]
    samples = [] if images is None else list(images)
    if precision == "int8" and not samples:
        raise DarknetError("int8 is calibrated on your own images. Give a folder or a list file with --images.")
    count = min(len(samples), CALIBRATION_IMAGES)
    return [samples[index * len(samples) // count] for index in range(count)]


def _traced(form: Decoded) -> onnx.ModelProto:
    name, axes = form.input
    example = torch.from_numpy(form.feed([np.zeros((48, 64, 3), np.uint8)], form.frame))
    varying = {name: {index: axis for index, axis in enumerate(axes) if isinstance(axis, str)}}
    model = to_onnx(
        Traced(form.function(), form.network), [example], [name], form.outputs + form.check_outputs, varying
    )
    tidy(model)
    return model
