"""From Darknet's files to a checked ONNX file."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

import numpy as np
import onnx
import torch

from darknet_py._utils.environment import SET_BY_TORCH, restoring
from darknet_py._utils.files import PathLike, atomic
from darknet_py.dialect import DialectName, Fit
from darknet_py.errors import DarknetError
from darknet_py.export.check import check, larger_size, make_trials
from darknet_py.export.forms import DEFAULT_NMS, Decoded, Pipeline, Raw
from darknet_py.export.graph import to_onnx, trace
from darknet_py.export.metadata import declare, metadata
from darknet_py.export.nms_loop import to_onnx_with_nms, traceable_nms
from darknet_py.export.quantise import quantise
from darknet_py.export.rewrite import tidy, to_float16
from darknet_py.formats.cfg import Overrides
from darknet_py.formats.data import read_list
from darknet_py.formats.paths import find, output_path
from darknet_py.images.io import SUFFIXES, as_image
from darknet_py.images.resize import fit_image
from darknet_py.model_info import ModelSpec

if TYPE_CHECKING:
    import PIL.Image

Precision = Literal["fp32", "fp16", "int8"]
Image: TypeAlias = "PathLike | np.ndarray | PIL.Image.Image"
CALIBRATION_IMAGES = 200
FILE_BYTES = 2000 << 20  # protobuf ends at 2 GiB
TRACED_BATCH = 3  # neither of the batches that are checked


@dataclass(frozen=True)
class Exported:
    """What `export` wrote.

    Attributes:
        path: The file.
        shapes: The shape of the input, and then of each output. An axis that may vary has a name.
        metadata: What the file says about itself.
        differences: The largest difference from the PyTorch network, in each tensor that was compared.
    """

    path: Path
    shapes: dict[str, list[int | str]]
    metadata: dict[str, str]
    differences: dict[str, float]

    def __str__(self) -> str:
        tensors = [f"  {name}: {' x '.join(map(str, shape))}" for name, shape in self.shapes.items()]
        differences = ", ".join(f"{value:.2g} in {name}" for name, value in self.differences.items())
        facts = "{precision}, {input}, fit {fit} to {width}x{height}".format(**self.metadata)
        return "\n".join([f"Wrote {self.path}: {facts}", *tensors, f"Largest difference from PyTorch: {differences}"])


@restoring(SET_BY_TORCH)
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
    precision: Precision = "fp32",
    images: PathLike | Iterable[Image] | None = None,
    names: PathLike | Sequence[str] | None = None,
    fit: Fit | None = None,
    dialect: DialectName | None = None,
    overrides: Overrides | None = None,
) -> Exported:
    """Write a network as ONNX, once the graph has been checked against PyTorch.

    By default the graph takes (N, C, H, W) fitted images from 0 to 1. It gives (N, predictors, 4) `boxes` and
    (N, predictors, classes) `scores`, or a classifier's (N, classes) `probabilities`.

    Args:
        cfg: A cfg's path, or an official model's name.
        weights: The weights file. An official model needs none.
        out: The file to write, whose name ends in `.onnx`.
        raw: Give what each head receives, as (N, filters, rows, columns), and decode nothing.
        dynamic: Let the input's height and width vary.
        pipeline: Take one (H, W, 3) BGR image of bytes, and give its final `xyxy`, `confidence` and `class_id`.
        thresh: A pipeline's score threshold. By default the dialect's.
        nms: A pipeline's NMS threshold. By default 0.45; 0 keeps every box.
        precision: How the layers are stored and run. int8 needs `images`.
        images: Images to calibrate int8 on, and to check with: a folder, a list file, or paths and BGR arrays.
        names: A names file, or the names. By default the official model's, or a `.names` file beside the cfg.
        fit: How images are fitted. By default, as the model was trained.
        dialect: Whose rules apply. By default the cfg and the weights decide.
        overrides: cfg keys to set, such as `{"net.width": 608}`.

    Returns:
        A description of the file.

    Raises:
        DarknetError: If the graph fails its check. A file that was at `out` stays as it was.
    """
    path = output_path(out)
    _check_options(path, precision, pipeline, raw or dynamic, {"thresh": thresh, "nms": nms})
    samples = _spread_samples(images)
    if precision == "int8" and not samples:
        raise DarknetError("int8 is calibrated on your own images. Give a folder or a list file with --images.")
    spec = ModelSpec.resolve(cfg, weights, names, fit=fit, dialect=dialect, overrides=overrides)
    if spec.weights.stat().st_size > FILE_BYTES:
        raise DarknetError(f"{spec.weights}: one ONNX file holds {FILE_BYTES >> 20} MiB of weights at most.")
    network, info = spec.load()
    info, class_names = spec.finish(info)

    form: Decoded
    if pipeline:
        thresh = network.dialect.test_thresh if thresh is None else thresh
        form = Pipeline(network, info, len(class_names), thresh=thresh, nms=DEFAULT_NMS if nms is None else nms)
    elif raw:
        form = Raw(network, info, len(class_names), dynamic)
    else:
        form = Decoded(network, info, len(class_names), dynamic)

    with atomic(path) as draft:
        draft.touch()  # a folder that cannot be written is better found now
        trials = make_trials(form, [as_image(sample) for sample in samples[:2]])  # before folding, to check that too
        network.fold()
        model = _build(form)
        differences = check(model, form, trials, "fp32")
        if precision == "int8":
            quantise(network, (fit_image(as_image(sample), info.fit, form.frame, info.channels) for sample in samples))
            model = _build(form)
        elif precision == "fp16":
            to_float16(model)
        if precision != "fp32":
            differences = check(model, form, trials, precision)
        shapes = {form.input_name: form.input_shape} | form.output_shapes([trial.expected for trial in trials])
        facts = metadata(form, class_names, precision)
        declare(model, shapes, facts)
        draft.write_bytes(model.SerializeToString())
    return Exported(path, shapes, facts, differences)


def _check_options(
    out: Path, precision: str, pipeline: bool, raw_or_dynamic: bool, thresholds: dict[str, float | None]
) -> None:
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise DarknetError(f"{out}: the last argument is the file to write, and its name must end in .onnx.")
    if precision not in get_args(Precision):
        raise DarknetError(f"An export's precision is {' or '.join(get_args(Precision))}, not '{precision}'.")
    if pipeline and raw_or_dynamic:
        raise DarknetError("--pipeline takes any size and gives final boxes. Leave out --raw and --dynamic.")
    for name, value in thresholds.items():
        if value is not None and not pipeline:
            raise DarknetError(f"Only a pipeline applies {name}. Add --pipeline, or leave it out.")
        if value is not None and not 0 <= value <= 1:
            raise DarknetError(f"{name} is a share from 0 to 1, such as 0.25, not {value}.")


def _spread_samples(images: PathLike | Iterable[Image] | None) -> list[Image]:
    """Pick up to `CALIBRATION_IMAGES` images, evenly spread over the source. None of them is read yet."""
    samples: list[Image]
    if images is None:
        return []
    if isinstance(images, str | os.PathLike):
        path = find(images)
        samples = [path] if path.suffix.lower() in SUFFIXES else [image for _, image in read_list(path)]
        if not samples:
            raise DarknetError(f"{path}: there are no images in it.")
    elif isinstance(images, np.ndarray) and images.ndim < 4:
        samples = [images]
    else:
        samples = list(images)
    count = min(len(samples), CALIBRATION_IMAGES)
    return [samples[index * len(samples) // count] for index in range(count)]


def _build(form: Decoded) -> onnx.ModelProto:
    """Return the graph of the form's network as it is now, with the check outputs."""
    try:
        model = _translate(form, _trace(form))
    except RuntimeError as error:  # the base class of what torch's tracer and translator raise
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise DarknetError(
            f"{form.network.config.path}: torch cannot export this network, so nothing was written: {reason}\n"
            "A layer of your own must use only torch's operators, and must not branch on a tensor's values."
        ) from error
    tidy(model)
    return model


def _trace(form: Decoded) -> torch.export.ExportedProgram:
    varying = [index for index, axis in enumerate(form.input_shape) if isinstance(axis, str)]
    if isinstance(form, Pipeline):
        example = torch.zeros(480, 640, 3, dtype=torch.uint8)
        return trace(partial(form.end_to_end, nms=traceable_nms), example, varying, form.network)
    width, height = larger_size(form) if form.dynamic else form.frame  # so that no varying map is one pixel wide
    example = torch.zeros(TRACED_BATCH, form.info.channels, height, width)
    return trace(form.forward, example, varying, form.network)


def _translate(form: Decoded, program: torch.export.ExportedProgram) -> onnx.ModelProto:
    outputs = form.outputs + form.check_outputs
    if isinstance(form, Pipeline) and form.suppresses:
        return to_onnx_with_nms(program, form.input_name, outputs, form.nms, form.info.nms_beta)
    return to_onnx(program, form.input_name, outputs)
