"""From Darknet's files to a checked file in another format."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from darknet_py._utils.environment import SET_BY_TORCH, restoring
from darknet_py._utils.files import PathLike, atomic
from darknet_py.dialect import DialectName, Fit
from darknet_py.errors import DarknetError, Place
from darknet_py.export.check import check, make_trials
from darknet_py.export.forms import DEFAULT_NMS, Decoded, Pipeline, Raw, TreeLogits
from darknet_py.export.metadata import metadata
from darknet_py.export.runtime import runtime_for
from darknet_py.export.static_graph import Unsupported
from darknet_py.export.writer import Writer
from darknet_py.formats.cfg import Overrides
from darknet_py.formats.exported import FORMATS, LITERT, NCNN, ONNX, is_exported, is_our_ncnn_weights, paths_of
from darknet_py.formats.paths import output_path
from darknet_py.images.io import as_image
from darknet_py.images.resize import fit_image
from darknet_py.inference.engines.calibration import typical_images
from darknet_py.inference.sources import Source
from darknet_py.model_info import ModelSpec
from darknet_py.notices import log, notice

Precision = Literal["fp32", "fp16", "int8"]
WEIGHTS_BYTES = 2000 << 20  # a file ends at 2 GiB


@dataclass(frozen=True)
class Exported:
    """What `export` wrote.

    Attributes:
        path: The file.
        shapes: The shape of the input, and then of each output. An axis that may vary has a name.
        metadata: What the file says about itself.
        differences: The largest difference from the PyTorch network, in each tensor that was compared. Of boxes it
            is that of an edge within the input, as a share of its side. After fp16 or int8, only likely results count.
    """

    path: Path
    shapes: dict[str, list[int | str]]
    metadata: dict[str, str]
    differences: dict[str, float]

    def __str__(self) -> str:
        tensors = [f"  {name}: {' x '.join(map(str, shape))}" for name, shape in self.shapes.items()]
        differences = ", ".join(f"{value:.2g} in {name}" for name, value in self.differences.items())
        facts = "{precision}, {input}, fit {fit} to {width}x{height}".format(**self.metadata)
        files = " and ".join(map(str, paths_of(self.path)))
        return "\n".join([f"Wrote {files}: {facts}", *tensors, f"Largest difference from PyTorch: {differences}"])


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
    images: Source | None = None,
    opset: int | None = None,
    names: PathLike | Sequence[str] | None = None,
    fit: Fit | None = None,
    dialect: DialectName | None = None,
    overrides: Overrides | None = None,
) -> Exported:
    """Write a network as ONNX, LiteRT or ncnn, once the file has been checked against PyTorch in its own runtime.

    By default the graph takes (N, C, H, W) fitted images from 0 to 1. It gives (N, predictors, 4) `boxes` and
    (N, predictors, classes) `scores`, or a classifier's (N, classes) `probabilities`. LiteRT and ncnn take one image
    at a time, and LiteRT takes it as (1, H, W, C).

    Args:
        cfg: A cfg's path, or an official model's name.
        weights: The weights file. An official model needs none.
        out: The file to write, whose name ends in `.onnx`, `.tflite` or `.param`. ncnn's `.bin` goes beside it.
        raw: Give what each head receives, as (N, filters, rows, columns), and decode nothing.
        dynamic: Let the input's height and width vary. ONNX only.
        pipeline: Take one (H, W, 3) BGR image of bytes, and give its final `xyxy`, `confidence` and `class_id`.
            ONNX only.
        thresh: A pipeline's score threshold. By default the dialect's.
        nms: A pipeline's NMS threshold. By default 0.45; 0 keeps every box.
        precision: How the layers are stored and run. int8 needs `images`.
        images: Images to calibrate int8 on, and to check with: any source that `Detector.stream` takes.
        opset: ONNX's operator set. By default 18.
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
    suffix = path.suffix.lower()
    _check_options(path, precision, pipeline, raw or dynamic, {"thresh": thresh, "nms": nms})
    _check_format(path, precision, opset, {"--dynamic": dynamic, "--pipeline": pipeline, "--opset": opset is not None})
    samples = [] if images is None else typical_images(images)
    if precision == "int8" and not samples:
        raise DarknetError("int8 is calibrated on your own images. Give a folder or a list file with --images.")
    spec = ModelSpec.resolve(cfg, weights, names, fit=fit, dialect=dialect, overrides=overrides)
    if spec.weights.stat().st_size > WEIGHTS_BYTES:
        raise DarknetError(f"{spec.weights}: an exported file holds {WEIGHTS_BYTES >> 20} MiB of weights at most.")
    _spare_other_files(path, [spec.cfg, spec.weights, spec.names, images, *(sample.source for sample in samples)])
    network, info = spec.load()
    info, class_names = spec.finish(info)
    if info.tile:
        message = (
            f"it was trained on tiles {info.tile} pixels wide, which the exported graph does not cut. "
            "darknet-py does so when it runs the file, and a program of your own must too."
        )
        notice(message, "exported-without-tiles", Place(spec.cfg))

    form: Decoded
    leaves_tree = info.tree is not None and suffix != ONNX
    if pipeline:
        thresh = network.dialect.test_thresh if thresh is None else thresh
        form = Pipeline(network, info, len(class_names), thresh=thresh, nms=DEFAULT_NMS if nms is None else nms)
    elif raw or (leaves_tree and not info.detects):
        form = Raw(network, info, len(class_names), dynamic)
    elif leaves_tree:
        form = TreeLogits(network, info, len(class_names))
    else:
        form = Decoded(network, info, len(class_names), dynamic)

    with ExitStack() as stack, _explaining(spec.cfg, suffix):
        drafts = [stack.enter_context(atomic(each)) for each in paths_of(path)]
        for draft in drafts:
            draft.touch()  # a folder that cannot be written is better found now
        trials = make_trials(form, [as_image(sample.content) for sample in samples[:2]])
        network.fold()  # after the trials, so that folding is checked too
        writer = _writer(form, path, opset)
        traced = {form.input_name: form.input_shape} | form.output_shapes([trial.expected for trial in trials])
        shapes = writer.shapes(traced)
        facts = metadata(form, class_names, list(shapes)[1:], precision)

        file = writer.file(shapes, facts)
        differences = check(file, form, trials, "fp32")
        if precision == "int8":
            log.info(f"Calibrating int8 on {len(samples)} {'image' if len(samples) == 1 else 'images'}.")
            pictures = (as_image(sample.content) for sample in samples)
            writer.to_int8(fit_image(picture, info.fit, form.frame, info.channels) for picture in pictures)
        elif precision == "fp16":
            writer.to_float16()
        if precision != "fp32":
            file = writer.file(shapes, facts)
            differences = check(file, form, trials, precision)
        for draft, content in zip(drafts, file.contents):
            draft.write_bytes(content)
    return Exported(path, shapes, facts, differences)


def _writer(form: Decoded, path: Path, opset: int | None) -> Writer:
    """Each format's libraries are imported only for a file of its own."""
    if path.suffix.lower() == LITERT:
        from darknet_py.export.litert_writer import LiteRtWriter

        return LiteRtWriter(form, path)
    if path.suffix.lower() == NCNN:
        from darknet_py.export.ncnn_writer import NcnnWriter

        return NcnnWriter(form, path)
    from darknet_py.export.onnx_writer import OnnxWriter

    return OnnxWriter(form, path, opset)


@contextmanager
def _explaining(cfg: Path, suffix: str) -> Iterator[None]:
    try:
        yield
    except Unsupported as error:
        raise DarknetError(
            f"{cfg}: this network uses {error}, which cannot be written for {FORMATS[suffix]}. Export it to .onnx."
        ) from None
    except RuntimeError as error:  # the base class of what torch's tracer and translator raise
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise DarknetError(
            f"{cfg}: torch cannot export this network, so nothing was written: {reason}\n"
            "A layer of your own must use only torch's operators, and must not branch on a tensor's values."
        ) from error


def _check_options(
    out: Path, precision: str, pipeline: bool, raw_or_dynamic: bool, thresholds: dict[str, float | None]
) -> None:
    if not is_exported(out) or out.is_dir():
        raise DarknetError(
            f"{out}: the last argument is the file to write, and its name must end in .onnx, .tflite (LiteRT) or "
            ".param (ncnn)."
        )
    if precision not in get_args(Precision):
        raise DarknetError(f"An export's precision is {' or '.join(get_args(Precision))}, not '{precision}'.")
    if pipeline and raw_or_dynamic:
        raise DarknetError("--pipeline takes any size and gives final boxes. Leave out --raw and --dynamic.")
    for name, value in thresholds.items():
        if value is not None and not pipeline:
            raise DarknetError(f"Only a pipeline applies {name}. Add --pipeline, or leave it out.")
        if value is not None and not 0 <= value <= 1:
            raise DarknetError(f"{name} is a share from 0 to 1, such as 0.25, not {value}.")


def _check_format(out: Path, precision: str, opset: int | None, onnx_flags: dict[str, bool]) -> None:
    suffix = out.suffix.lower()
    runtime_for(suffix)
    if suffix == ONNX:
        from darknet_py.export.opsets import check_opset

        check_opset(opset, precision)
        return
    for flag, is_given in onnx_flags.items():
        if is_given:
            raise DarknetError(f"{out}: {flag} is for ONNX only. Leave it out, or export to .onnx.")
    if suffix == NCNN and precision == "int8":
        raise DarknetError(f"{out}: ncnn files are fp32 or fp16. For int8, export to .tflite or .onnx.")


def _spare_other_files(out: Path, inputs: Sequence[object]) -> None:
    """Refuse to replace an input, or a file that the user did not name."""
    for path in filter(Path.exists, paths_of(out)):
        named = (Path(each) for each in inputs if isinstance(each, str | os.PathLike))
        if any(each.exists() and each.samefile(path) for each in named):
            raise DarknetError(
                f"{path}: this is an input, and would be overwritten. Choose another name than {out.name}."
            )
        if path != out and not is_our_ncnn_weights(path):
            raise DarknetError(
                f"{path}: ncnn's weights go here, but this file is not from an earlier export. "
                f"Move it, or choose another name than {out.name}."
            )
