"""What `Detector` and `Classifier` share: loading, class names, and the pipeline from sources to outputs."""

import copy
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from darknet_py import official
from darknet_py._utils.allocator import keep_freed_images
from darknet_py._utils.files import PathLike
from darknet_py.dialect import DIALECTS, Fit
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import Overrides
from darknet_py.formats.data import read_names
from darknet_py.formats.paths import locate
from darknet_py.images.fit_rule import fit_named
from darknet_py.images.io import as_image
from darknet_py.images.resize import fit_image
from darknet_py.inference.engines.base import Engine, EngineSpec
from darknet_py.inference.engines.choice import load_engine
from darknet_py.inference.sources import Item, is_one_image, items
from darknet_py.model_info import ModelInfo, describe, reported_names
from darknet_py.notices import log

if TYPE_CHECKING:
    from darknet_py.network import Network

FEW = 4  # batches, for which it is not worth setting up the streaming engine
M = TypeVar("M", bound="Model")
R = TypeVar("R")
Names = PathLike | Sequence[str] | None
Forward = Callable[[Engine, list[np.ndarray]], Iterable[Sequence[np.ndarray]]]  # BGR images to arrays for each
OnError = Callable[[DarknetError], None] | None


class Output(NamedTuple):
    """One image, and what the engine made of it."""

    item: Item
    image: np.ndarray
    arrays: list[np.ndarray]


class Model:
    """A cfg with its weights, or an official model's name, ready to run."""

    detects: ClassVar[bool]

    def __init__(
        self,
        cfg: PathLike,
        weights: PathLike | None = None,
        names: Names = None,
        *,
        device: str | None = None,
        precision: str = "fp32",
        calibration: Any = None,
        engine: str | None = None,
        fit: str | None = None,
        dialect: str | None = None,
        overrides: Overrides | None = None,
    ) -> None:
        chosen = fit_named(fit, self.detects) if fit else None
        files = official.resolve(cfg, weights)
        names = files.names() if names is None else names
        names = read_names(names) if isinstance(names, str | os.PathLike) else names
        request = EngineSpec(
            files.cfg, files.weights, dialect, overrides or {}, precision, chosen or files.fit, calibration
        )
        info, runner = load_engine(request, device, engine)
        if chosen:
            info = replace(info, fit=chosen, fit_reason="as asked")
        elif files.fit:
            info = replace(info, fit=files.fit, fit_reason="as Darknet runs this official model")
        self._start(files.cfg, info, runner, names)
        log.info(repr(self))

    @classmethod
    def from_network(
        cls: type[M], network: "Network", names: Sequence[str] | None = None, precision: str = "fp32"
    ) -> M:
        """Run a copy of a network as it is now, where it is, with the fit that training prepares it for."""
        from darknet_py.inference.engines.pytorch import TorchEngine

        info = describe(network, 0)
        if info.detects:
            info = replace(info, fit=network.trained_fit or network.training_fit, fit_reason="as in training")
        device = str(next(network.parameters()).device)
        model = cls.__new__(cls)
        model._start(network.config.path, info, TorchEngine(copy.deepcopy(network), device, precision), names)
        return model

    def _start(self, cfg: Path, info: ModelInfo, engine: Engine, names: Sequence[str] | None) -> None:
        if info.detects != self.detects:
            kind, use = (
                ("a detector", "Detector or `detect`") if info.detects else ("a classifier", "Classifier or `classify`")
            )
            raise DarknetError(f"{cfg}: this network is {kind}. Use {use}.")
        self.cfg, self.info, self.engine, self.dialect = cfg, info, engine, DIALECTS[info.dialect]
        self.fit: Fit = info.fit
        self.names = reported_names(names, info, cfg)
        keep_freed_images()

    def __repr__(self) -> str:
        info = self.info
        reason = f" ({info.fit_reason})" if self.fit == info.fit else ""
        return (
            f"{type(self).__name__} {self.cfg.name}: {info.width}x{info.height}, {len(self.names)} classes, "
            f"{info.dialect} dialect, {self.engine.name}, fit {self.fit}{reason}"
        )

    def _forward(self, engine: Engine, images: list[np.ndarray]) -> Iterable[Sequence[np.ndarray]]:
        info = self.info
        fitted = [fit_image(image, self.fit, (info.width, info.height), info.channels) for image in images]
        return zip(*engine(np.stack(fitted) if len(fitted) > 1 else fitted[0][None]))

    def _outputs(self, batch: Sequence[Item], engine: Engine, forward: Forward | None) -> list[Output | DarknetError]:
        read: list[np.ndarray | DarknetError] = []
        for item in batch:
            try:
                read.append(item.content if isinstance(item.content, DarknetError) else as_image(item.content))
            except DarknetError as error:
                read.append(error)
        images = [image for image in read if isinstance(image, np.ndarray)]
        rows = iter((forward or self._forward)(engine, images) if images else ())
        return [
            image if isinstance(image, DarknetError) else Output(item, image, list(next(rows)))
            for item, image in zip(batch, read)
        ]

    def _output(self, image: Any, forward: Forward | None = None) -> Output:
        item = Item(image, os.fspath(image) if isinstance(image, str | os.PathLike) else None)
        if item.source and locate(item.source) and not is_one_image(item.source):
            raise DarknetError(
                f"{item.source}: this is not one image. Loop over .stream() for folders, lists and videos."
            )
        (output,) = self._outputs([item], self.engine, forward)
        if isinstance(output, DarknetError):
            raise output
        return output

    def _stream(
        self, source: Any, finish: Callable[[Output], R], on_error: OnError, forward: Forward | None = None
    ) -> Iterator[R]:
        """Results in order. A few batches are under way at once, so reading, the engine and the caller overlap."""

        def work(batch: list[Item], engine: Engine) -> list[R | DarknetError]:
            outputs = self._outputs(batch, engine, forward)
            return [output if isinstance(output, DarknetError) else finish(output) for output in outputs]

        def delivered(results: list[R | DarknetError]) -> Iterator[R]:
            for result in results:
                if not isinstance(result, DarknetError):
                    yield result
                elif on_error:
                    on_error(result)
                else:
                    raise result

        pending: deque[Future[list[R | DarknetError]]] = deque()
        with ThreadPoolExecutor(self.engine.concurrency) as pool:
            for number, batch in enumerate(_batches(items(source), self.engine.batch)):
                alone = batch[-1].live or number == 0  # nothing may follow soon, so latency is what counts
                pending.append(
                    pool.submit(work, batch, self.engine if alone or number < FEW else self.engine.streaming())
                )
                while len(pending) > (0 if alone else 2 * self.engine.concurrency):
                    yield from delivered(pending.popleft().result())
            while pending:
                yield from delivered(pending.popleft().result())


def _batches(source: Iterable[Item], size: int) -> Iterator[list[Item]]:
    batch = []
    for item in source:
        batch.append(item)
        if len(batch) == size or item.live:
            yield batch
            batch = []
    if batch:
        yield batch
