"""`prune`: choose the channels by measured speed, refit, fine-tune, and compare the result with the original."""

import logging
import math
import os
import random
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from darknet_py._utils.environment import restoring
from darknet_py._utils.files import PathLike
from darknet_py._utils.hashing import digest
from darknet_py._utils.selection import CPU, select_device, select_precision
from darknet_py.datasets.samples import Samples, read_samples
from darknet_py.datasets.trainable import check_cfg, check_start, class_names
from darknet_py.dialect import DialectName, Fit
from darknet_py.errors import DarknetError
from darknet_py.evaluation import evaluate
from darknet_py.evaluation.inputs import as_data
from darknet_py.formats.cfg import Overrides, read_cfg
from darknet_py.formats.data import Data
from darknet_py.formats.paths import output_path
from darknet_py.images.io import read_image
from darknet_py.inference.detector import DEFAULT_NMS, Detector
from darknet_py.inference.model import RawOutput
from darknet_py.inference.postprocess import Selection, postprocess
from darknet_py.model_info import ModelSpec
from darknet_py.network import Network
from darknet_py.notices import Notice, log, notice, redirect_notices, send
from darknet_py.training.backup import Backup
from darknet_py.training.data.augment import augmenter_for
from darknet_py.training.data.dataset import SampleSource
from darknet_py.training.data.image_cache import ImageFiles
from darknet_py.training.data.loader import BatchRequest, MiniBatch, MiniBatches
from darknet_py.training.history import Step
from darknet_py.training.loop import Callback, train
from darknet_py.training.pruning import recipe, timing
from darknet_py.training.pruning.channels import ChannelMap
from darknet_py.training.pruning.folder import LABEL_START, Folder
from darknet_py.training.pruning.ranking import rank
from darknet_py.training.pruning.refit import refit
from darknet_py.training.pruning.surgery import without
from darknet_py.training.setup import Precision
from darknet_py.training.signals import Interrupted

CALIBRATION_IMAGES = 96
CALIBRATION_VALUES = 150_000_000  # the most that one layer may give for all those images, which bounds the memory
CALIBRATION_BATCH = 2
TIMED_IMAGES = 8
LEAST_RETURN = 0.5  # of the speed-up that the layers alone would give, below which the user is warned
ESTIMATE_AFTER = 10  # iterations


class Measurement(NamedTuple):
    """A model, before or after pruning.

    Attributes:
        map: On the validation images, as `detector map` gives it, from 0 to 1.
        seconds: From one decoded image to its boxes.
        flops: Twice the multiply-adds for one image, as Darknet counts.
        size: Of the weights file, in bytes.
    """

    map: float
    seconds: float
    flops: int
    size: int


class Pruning(NamedTuple):
    """What `prune` returns. As text, it is the table that the command prints.

    Attributes:
        cfg: The pruned model's.
        weights: Its final weights.
        names: Its class names.
        before: The original.
        after: The pruned model.
    """

    cfg: Path
    weights: Path
    names: Path
    before: Measurement
    after: Measurement

    @property
    def speedup(self) -> float:
        """How many times as fast the pruned model was."""
        return self.before.seconds / self.after.seconds

    def __str__(self) -> str:
        lines = [f"{'':8}{'mAP %':>9}{'ms':>9}{'BFLOPs':>9}{'MB':>9}"]
        for title, one in (("Original", self.before), ("Pruned", self.after)):
            lines.append(
                f"{title:8}{100 * one.map:9.2f}{1000 * one.seconds:9.2f}{one.flops / 1e9:9.3f}{one.size / 1e6:9.2f}"
            )
        change = 100 * (self.after.map - self.before.map)
        lines.append(f"{self.cfg} with {self.weights} is {self.speedup:.2f} times as fast, at {change:+.2f} mAP.")
        return "\n".join(lines)


def prune(
    data: PathLike | Data,
    cfg: PathLike,
    weights: PathLike | None = None,
    *,
    speedup: float = 2,
    out: PathLike = "pruned",
    iterations: int | None = None,
    target_device: str = "cpu",
    threads: int | None = None,
    device: str | None = None,
    precision: Precision | None = None,
    fit: Fit | None = None,
    dialect: DialectName | None = None,
    overrides: Overrides | None = None,
    names: PathLike | None = None,
    seed: int | None = None,
    workers: int | None = None,
    callback: Callback | None = None,
    verbose: bool = True,
) -> Pruning:
    """Remove a detector's channels until it is fast enough, and fine-tune it, as `darknet-py prune` does.

    Args:
        data: A `.data` file. `train` chooses the channels and fine-tunes, and `valid` is only scored.
        cfg: A cfg's path, or an official model's name.
        weights: The trained weights. An official model needs none.
        speedup: How many times as fast `Detector` must be on this machine, on one image at a time.
        out: A new or empty folder, or that of the same call if it was stopped, which then resumes.
        iterations: Of fine-tuning. By default, by the number of images and the speed-up.
        target_device: Where the speed is measured.
        threads: The most CPU threads with which it is measured. By default, as for `Detector`.
        device: Where it is fine-tuned. By default the best device that works.
        precision: What fine-tuning computes in, as for `train`. The speed is measured in float32.
        fit: How images are fitted. By default, as the model was trained.
        dialect: Whose rules apply. By default the cfg and the weights decide.
        overrides: cfg keys to set, in the original and in the pruned cfg. They win over the fine-tuning recipe.
        names: A names file to use instead of the `.data` file's.
        seed: Of the images that are drawn. By default a random one.
        workers: Loader processes, as for `train`.
        callback: Called with each fine-tuning iteration's `Step`. It stops the job by returning True.
        verbose: Show the progress of fine-tuning, as `train` does.

    Returns:
        The files, and the mAP and time of both models.

    Raises:
        Interrupted: After Ctrl-C or SIGTERM in fine-tuning, once the weights are saved.
        DarknetError: For bad input, a speed-up that is not reached, or a job that the callback stopped.
    """
    if not 1 < speedup < math.inf:
        raise DarknetError(f"The speed-up is a number above 1, such as 3, not {speedup}.")
    if iterations is not None and iterations < 1:
        raise DarknetError(f"Fine-tuning needs at least 1 iteration, not {iterations}.")
    select_precision(select_device(device), precision)  # a wrong one is refused now, and not minutes later
    try:
        select_device(target_device)
    except DarknetError as error:
        raise DarknetError(str(error).replace("--device", "--target-device")) from None

    with ExitStack() as stack:
        stack.enter_context(_each_notice_once())

        # Read and check
        data = as_data(data)
        model = ModelSpec.resolve(cfg, weights, fit=fit, dialect=dialect, overrides=overrides)
        original, info = model.load()
        if not info.detects:
            raise DarknetError(f"{model.cfg}: this network is a classifier. Only detectors can be pruned.")
        samples = read_samples(data, "train", original)
        load = partial(_uncached_detector, device=target_device, threads=threads, dialect=dialect)
        labels = class_names(data, original, names) or model.names
        detector = load(model.cfg, model.weights, labels, fit=fit, overrides=overrides)
        changes = recipe.fine_tuning(original, samples, detector.fit, speedup, iterations)
        network = _with_keys(original, {**changes, **model.overrides}, detector.fit)
        check_cfg(network)
        check_start(network, data, None)
        channels = ChannelMap(network)
        if not channels.families:
            raise DarknetError(f"{model.cfg}: none of its layers can lose channels, so it cannot be pruned.")
        flags = {"iterations": iterations, "target-device": target_device, "threads": threads, "seed": seed}
        folder = Folder(output_path(out), _label(model, data, speedup, flags))
        stack.enter_context(folder.claimed())

        map_before = evaluate(detector, data).map
        log.info(f"The original has {100 * map_before:.2f} mAP.")
        photos = [read_image(path) for path in samples.paths[:: math.ceil(len(samples) / TIMED_IMAGES)]]

        # Prune
        if not folder.start.exists():
            log.info(f"Ranking the channels, and timing smaller networks on {target_device}.")
            batches = _calibration_batches(network, samples, seed)
            speedup_of = partial(_trial_speedup, detector, load, photos)
            removed = _choose_units(network, channels, batches, speedup_of, speedup)
            smaller = without(network, channels, removed)
            refit(smaller, network, channels, removed, [batch.images(CPU) for batch in batches])
            folder.save_start(smaller, detector.names)

        # Fine-tune
        stack.enter_context(_resumed_by_repeating())
        data_here = replace(data, backup=str(folder.backup))
        with Network.unfilled(folder.cfg, network.dialect.name) as pruned:
            backup = Backup(data_here, pruned, len(samples))
        if not backup.final_path.exists():
            train(
                data_here,
                folder.cfg,
                backup.last_path if backup.last_path.exists() else folder.start,
                device=device,
                precision=precision,
                fit=detector.fit,
                dialect=network.dialect.name,
                names=names,
                seed=seed,
                workers=workers,
                callback=_telling_time(pruned.options.max_batches, callback),
                verbose=verbose,
            )
        if not backup.final_path.exists():
            raise DarknetError(f"The callback stopped fine-tuning. The same call resumes it, from {folder.backup}.")

        # Compare
        faster = load(folder.cfg, backup.final_path, detector.names)
        map_after = evaluate(faster, data).map
        seconds_before, seconds_after = _final_times(detector, faster, photos, speedup)
        folder.save_result(backup.final_path)

    before = Measurement(map_before, seconds_before, _flops(original), model.weights.stat().st_size)
    after = Measurement(map_after, seconds_after, _flops(pruned), folder.weights.stat().st_size)
    result = Pruning(folder.cfg, folder.weights, folder.names, before, after)
    if result.speedup < speedup:
        raise DarknetError(
            f"The pruned model is saved, but its last timing falls short of {speedup:g} times as fast. If the machine "
            f"was not busy, prune again with a higher --speedup and a new --out.\n{result}"
        )
    return result


@contextmanager
def _each_notice_once() -> Iterator[None]:
    """One cfg is read many times here, under several names."""
    outside = copy_context()
    told = set()

    def tell(notice: Notice) -> None:
        if (notice.kind, notice.message) not in told:
            told.add((notice.kind, notice.message))
            outside.run(send, notice)

    with redirect_notices(tell):
        yield


@contextmanager
def _unannounced() -> Iterator[None]:
    """Leave out the log's line for a model that is loaded from files which the user never sees."""

    def is_notice(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO

    log.addFilter(is_notice)
    try:
        yield
    finally:
        log.removeFilter(is_notice)


@contextmanager
def _resumed_by_repeating() -> Iterator[None]:
    """Training's own advice, to pass the checkpoint as the weights, would start another job here."""
    try:
        yield
    except Interrupted as stop:
        stop.args = ("Stopped and saved. To go on, prune again with the same arguments.",)
        raise


def _uncached_detector(*files: object, **options: object) -> Detector:
    """A `Detector` whose engine is not kept, since most of those made here are never run again."""
    with restoring("DARKNET_PY_CACHE_MB"):
        os.environ["DARKNET_PY_CACHE_MB"] = "0"
        return Detector(*files, **options)  # type: ignore[arg-type]


def _with_keys(original: Network, overrides: Overrides, fit: Fit) -> Network:
    """Return a copy in eval mode, at the start of a schedule, whose cfg has these keys."""
    network = Network(read_cfg(original.config.path, overrides), original.dialect.name)
    network.load_state_dict(original.state_dict())
    network.seen = 0
    network.trained_fit = fit
    return network.eval()


def _label(model: ModelSpec, data: Data, speedup: float, flags: Mapping[str, object]) -> str:
    overrides = {key: str(value) for key, value in model.overrides.items()}
    job = digest(model.cfg), digest(model.weights), data.train, model.fit, model.dialect, overrides
    code = xxhash.xxh32_hexdigest(repr(job).encode())
    given = "".join(f" --{flag} {value}" for flag, value in flags.items() if value is not None)
    return f"{LABEL_START} --speedup {speedup:g}{given}`, from inputs with the checksum {code}."


def _calibration_batches(network: Network, samples: Samples, seed: int | None) -> list[MiniBatch]:
    """Training images, augmented as fine-tuning will."""
    net = network.options
    largest_output = max(layer.shape.size for layer in network.context.layers)
    images = min(CALIBRATION_IMAGES, CALIBRATION_VALUES // largest_output)
    source = SampleSource(samples, augmenter_for(network), ImageFiles(samples.paths, net.kept_side))
    drawn = MiniBatches(source, random.SystemRandom().getrandbits(31) if seed is None else seed)
    batches = []
    for part in range(max(images // CALIBRATION_BATCH, 1)):
        batch = drawn[BatchRequest(1, part, CALIBRATION_BATCH, (net.width, net.height))]
        if isinstance(batch, DarknetError):
            raise batch
        batches.append(batch)
    return batches


def _choose_units(
    network: Network,
    channels: ChannelMap,
    batches: Sequence[MiniBatch],
    speedup_of: Callable[[Network], float],
    speedup: float,
) -> set[int]:
    """Return the fewest units without which the network is that much faster."""
    cuts = rank(network, channels, batches)

    def removed_by(step: int) -> set[int]:
        return {unit for cut in cuts[: step + 1] for unit in cut.units}

    def measure(step: int) -> float:
        trial = without(network, channels, removed_by(step))
        measured = speedup_of(trial)
        log.info(f"With {_flops(trial) / _flops(network):.1%} of the multiply-adds: {measured:.2f} times as fast.")
        return measured

    step, measured = timing.search([cut.cost for cut in cuts], measure, speedup)
    if measured < speedup:
        raise DarknetError(
            f"{network.config.path}: a speed-up of {speedup:g} cannot be reached here. With every layer as narrow as "
            f"it can be, it is {measured:.2f} times as fast. Ask for well under that, or lower width and height."
        )
    if cuts[step].cost * measured < LEAST_RETURN:
        message = (
            f"A speed-up of {speedup:g} is near this network's limit here, where most of the time goes to resizing and "
            "decoding. Its layers get very narrow, so a lower --speedup may keep much more mAP."
        )
        notice(message, "near-pruning-limit")
    return removed_by(step)


def _trial_speedup(
    detector: Detector, load: Callable[..., Detector], photos: Sequence[np.ndarray], trial: Network
) -> float:
    with tempfile.TemporaryDirectory() as folder:
        cfg, weights = Path(folder, "trial.cfg"), Path(folder, "trial.weights")
        cfg.write_text(trial.config.text, "utf-8")
        trial.save_weights(weights)
        with _unannounced():
            rival = load(cfg, weights, detector.names)
        outputs = {id(photo): detector.raw(photo) for photo in photos}
        before, after = timing.seconds_per_image(detector, partial(_detect_as_if_trained, rival, outputs), photos)
    return before / after


def _detect_as_if_trained(trial: Detector, outputs: dict[int, RawOutput], photo: np.ndarray) -> None:
    """Take the time that a trial will once it is fine-tuned. Until then it may find no boxes, or thousands.

    So none of its own is let through, and those in the original's `outputs` are suppressed in their place.
    """
    if trial.info.tile:  # `raw` would run the whole image only
        trial(photo, thresh=1)
    else:
        trial.raw(photo)
    output = outputs[id(photo)]
    selection = Selection(trial.dialect.test_thresh, DEFAULT_NMS)
    postprocess(output.arrays, trial.info, output.fit, output.size, selection)


def _final_times(
    detector: Detector, faster: Detector, photos: Sequence[np.ndarray], speedup: float
) -> tuple[float, float]:
    """Both times. A miss is believed only after two more timings, and the middle one of the three then counts."""
    timings = [timing.seconds_per_image(detector, faster, photos)]
    if timings[0][0] < speedup * timings[0][1]:
        timings += [timing.seconds_per_image(detector, faster, photos) for _ in range(2)]
    timings.sort(key=lambda times: times[0] / times[1])
    return timings[len(timings) // 2]


def _telling_time(iterations: int, callback: Callback | None) -> Callback:
    """Wrap a callback, to say after a few iterations how long the rest will take."""
    seconds = []

    def call(step: Step) -> object:
        seconds.append(step.seconds)
        if len(seconds) == ESTIMATE_AFTER:
            left = iterations - step.iteration
            minutes = math.ceil(left * statistics.median(seconds) / 60)
            log.info(f"Fine-tuning will take about {minutes:,} min more, for {left:,} iterations.")
        return callback(step) if callback else None

    return call


def _flops(network: Network) -> int:
    return sum(layer.flops for layer in network.context.layers)
