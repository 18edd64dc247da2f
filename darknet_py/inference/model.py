"""What `Detector` and `Classifier` share: loading, class names, and the way from images to the engine's outputs."""

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np

from darknet_py._utils.addresses import public_name
from darknet_py._utils.allocator import keep_freed_images
from darknet_py._utils.files import PathLike
from darknet_py.dialect import DIALECTS, Dialect, DialectName, Fit
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import Overrides
from darknet_py.formats.exported import is_exported
from darknet_py.formats.paths import find, locate
from darknet_py.images.fit_rule import fit_named
from darknet_py.images.io import Size, as_image
from darknet_py.images.resize import fit_image
from darknet_py.inference.engines.base import Engine, EngineName, EngineSpec, Precision
from darknet_py.inference.engines.choice import load_engine
from darknet_py.inference.engines.exported import ExportedSpec
from darknet_py.inference.engines.native.engine import NativeEngine
from darknet_py.inference.engines.native.workspace import Photo
from darknet_py.inference.pipeline import Process, run_batches
from darknet_py.inference.sources import Image, Item, Source, is_one_image, is_stream, items
from darknet_py.inference.threads import fork_safe, thread_limit
from darknet_py.model_info import ModelInfo, ModelSpec, Names, describe, reported_names
from darknet_py.notices import log

if TYPE_CHECKING:
    from darknet_py.network import Network

M = TypeVar("M", bound="Model")
R = TypeVar("R")
OnError = Callable[[DarknetError], None] | None


class RawOutput(NamedTuple):
    """One image, and what the engine computed for it.

    Attributes:
        item: Where the image came from.
        image: (H, W, 3) BGR bytes.
        fit: How the image was fitted to the network's input.
        arrays: A detector's boxes, scores and objectness, as `postprocess` takes them, or a classifier's (classes,)
            probabilities.
    """

    item: Item
    image: np.ndarray
    fit: Fit
    arrays: Sequence[np.ndarray]

    @property
    def size(self) -> Size:
        """The image's width and height."""
        return self.image.shape[1], self.image.shape[0]


class Model:
    """A cfg with its weights, an official model or an exported file, ready to run.

    Any thread may call it. It works in a forked child, and can be pickled, weights and all.

    Args:
        cfg: A cfg file, an official model's name, or a .onnx, .tflite or .param file that `export` wrote.
        weights: A weights file, for a cfg.
        names: A names file, or the names. By default they are the official model's, those of a .names file with the
            cfg's stem, or else the class numbers. Only named classes are reported.
        device: "cpu", "cuda", "cuda:N" or "mps". By default, the best there is.
        precision: The arithmetic: "fp32" by default, or an exported file's. One that the hardware lacks is an error.
        calibration: Typical images, which "int8" needs.
        engine: By default OpenVINO on a CPU, and PyTorch on any other device.
        fit: How an image is brought to the network's size. By default, as the network was trained.
        dialect: Whose Darknet's rules to follow. By default the files decide.
        overrides: Values that replace the cfg's, such as `{"net.width": 608}`.
        threads: The most CPU threads that run the network. By default OMP_NUM_THREADS, or else one for each core.

    Attributes:
        names: The name of each reported class.
        info: The network's input size, classes and default fit.
        engine: What runs the network.
    """

    detects: ClassVar[bool]
    _loaded_from: tuple[EngineSpec, str | None, EngineName | None] | None = None  # the arguments of `load_engine`
    _exported: ExportedSpec | None = None

    @fork_safe
    def __init__(
        self,
        cfg: PathLike,
        weights: PathLike | None = None,
        names: Names = None,
        *,
        device: str | None = None,
        precision: Precision | None = None,
        calibration: Source | None = None,
        engine: EngineName | None = None,
        fit: Fit | None = None,
        dialect: DialectName | None = None,
        overrides: Overrides | None = None,
        threads: int | None = None,
    ) -> None:
        fit = fit_named(fit, self.detects) if fit else None
        threads = thread_limit(threads)
        runner: Engine
        if is_exported(cfg):
            path = find(cfg)
            self._exported = ExportedSpec(
                path, weights, names, device, precision, calibration, engine, fit, dialect, overrides or {}, threads
            )
            info, runner, reported = self._exported.load()
            self._check_kind(info, path)
        else:
            model = ModelSpec.resolve(cfg, weights, names=names, fit=fit, dialect=dialect, overrides=overrides)
            path = model.cfg
            spec = EngineSpec(model, precision or "fp32", calibration, threads)
            info, runner = load_engine(spec, device, engine)
            if not isinstance(calibration, Iterator):  # which is used up now, and cannot be pickled
                self._loaded_from = (spec, device, engine)
            self._check_kind(info, path)
            info, reported = model.finish(info)
        self._set_up(path, info, runner, reported, threads)
        log.info(repr(self))

    @classmethod
    @fork_safe
    def from_network(
        cls: type[M], network: "Network", names: Names = None, precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    ) -> M:
        """Run a copy of a network as it is now, with PyTorch, on the device where it is.

        Args:
            network: Its fit is that of its weights file or, once it has been trained here, that of the training.
            names: A names file, or the names. By default, the class numbers.
            precision: The arithmetic.

        Returns:
            A model that later changes to `network` do not affect.
        """
        from darknet_py.inference.engines.pytorch import TorchEngine

        cfg = network.config.path
        info = describe(network)
        cls._check_kind(info, cfg)
        device = str(next(network.parameters()).device)
        threads = thread_limit(None)
        engine = TorchEngine(copy.deepcopy(network), device, precision, threads)
        model = cls.__new__(cls)
        model._set_up(cfg, info, engine, reported_names(names, info, cfg), threads)
        return model

    @fork_safe
    def resized(self: M, width: int, height: int) -> M:
        """Load the same files again, for another size of input.

        Args:
            width: Of the network's input, in pixels.
            height: Of the network's input, in pixels.

        Returns:
            A model with the same names, fit, device and precision.
        """
        twin = copy.copy(self)
        twin.info = replace(self.info, width=width, height=height)
        size = {"net.width": width, "net.height": height}
        if self._exported:
            _, twin.engine, _ = replace(self._exported, names=None, overrides=size).load()
            return twin
        if not self._loaded_from:
            raise DarknetError(
                f"{self.cfg}: this model cannot be loaded at another size. "
                "Make it from a cfg and weights, with any calibration images in a folder or a list."
            )
        spec, device, engine = self._loaded_from
        overrides = {**spec.model.overrides, **size}
        spec = replace(spec, model=replace(spec.model, overrides=overrides))
        twin._loaded_from = (spec, device, engine)
        _, twin.engine = load_engine(spec, device, engine)
        return twin

    @classmethod
    def _check_kind(cls, info: ModelInfo, cfg: Path) -> None:
        if info.detects and not cls.detects:
            raise DarknetError(f"{cfg}: this network is a detector. Use Detector or `detect`.")
        if cls.detects and not info.detects:
            raise DarknetError(f"{cfg}: this network is a classifier. Use Classifier or `classify`.")

    def _set_up(self, cfg: Path, info: ModelInfo, engine: Engine, names: list[str], threads: int | None) -> None:
        self.cfg = cfg
        self.info = info
        self.engine = engine
        self.names = names
        self._threads = threads
        keep_freed_images()  # sets no option: it frees one large array, as the host might

    @property
    def dialect(self) -> Dialect:
        """The Darknet whose rules the model follows."""
        return DIALECTS[self.info.dialect]

    @property
    def fit(self) -> Fit:
        """How an image is brought to the network's size, unless a call names another way. It can be set."""
        return self.info.fit

    @fit.setter
    def fit(self, fit: Fit) -> None:
        self.info = self.info.with_fit(fit)

    @fork_safe
    def __deepcopy__(self: M, memo: dict[int, object]) -> M:
        twin = copy.copy(self)
        vars(twin).update(copy.deepcopy(vars(self), memo))  # copying a tensor takes OpenMP's threads
        return twin

    def __repr__(self) -> str:
        info = self.info
        return (
            f"{type(self).__name__} {self.cfg.name}: {info.width}x{info.height}, {len(self.names)} classes, "
            f"{info.dialect} dialect, {self.engine.name}, fit {info.fit} ({info.fit_reason})"
        )

    def raw(self, image: Image, *, fit: Fit | None = None) -> RawOutput:
        """Run the network on one image, with no post-processing.

        Args:
            image: A path, a file's bytes, an (H, W, 3) BGR array or a PIL image.
            fit: Another fit than the model's, for this call.

        Returns:
            The decoded image and the engine's arrays.
        """
        return self._process_one(image, partial(self._forward, self._fit_or_default(fit)))

    def stream_raw(
        self, source: Source, finish: Callable[[RawOutput], R], *, fit: Fit | None = None, on_error: OnError = None
    ) -> Iterator[R]:
        """Run the network lazily on many images, with post-processing of your own.

        Args:
            source: A folder, glob, list file, video, camera number, stream address, image, or an iterable of those.
            finish: Turns one image's output into its result. It runs on worker threads, in any order.
            fit: Another fit than the model's, for this call.
            on_error: Takes the error of each image that cannot be read, and the rest go on. By default it is raised.

        Returns:
            What `finish` gave for each image, in the source's order.
        """
        forward = partial(self._forward, self._fit_or_default(fit))
        return self._process_all(source, lambda *batch: map(finish, forward(*batch)), on_error)

    def _fit_or_default(self, fit: Fit | None) -> Fit:
        return fit_named(fit, self.detects) if fit else self.fit

    def _forward(self, fit: Fit, engine: Engine, batch: list[Item], images: list[np.ndarray]) -> list[RawOutput]:
        per_image = self._predict(fit, engine, images)
        return [RawOutput(item, image, fit, arrays) for item, image, arrays in zip(batch, images, per_image)]

    def _predict(self, fit: Fit, engine: Engine, images: list[np.ndarray]) -> list[Sequence[np.ndarray]]:
        """The engine's arrays for each BGR image."""
        if isinstance(engine, NativeEngine) and engine.can_fit(fit):
            return [[array[0] for array in engine(Photo(image, fit))] for image in images]
        info = self.info
        fitted = [fit_image(image, fit, (info.width, info.height), info.channels) for image in images]
        inputs = np.stack(fitted) if len(fitted) > 1 else fitted[0][None]  # one image needs no copy
        return list(zip(*engine(inputs)))

    @fork_safe
    def _process_one(self, image: Image, process: Process[R]) -> R:
        path = os.fspath(image) if isinstance(image, str | os.PathLike) else None
        if path and is_stream(path):
            raise DarknetError(f"{public_name(path)}: this is not one image. Loop over .stream() for an address.")
        if path and locate(path) and not is_one_image(path):
            raise DarknetError(f"{path}: this is not one image. Loop over .stream() for folders, lists and videos.")
        (result,) = process(self.engine, [Item(image, path)], [as_image(image)])
        return result

    def _process_all(
        self, source: Source, process: Process[R], on_error: OnError, workers: int | None = None
    ) -> Iterator[R]:
        for result in run_batches(items(source), self.engine, process, workers or self._threads):
            if not isinstance(result, DarknetError):
                yield result
            elif on_error:
                on_error(result)
            else:
                raise result
