"""Inference and training on the best device, beside plain PyTorch, in one process and within a few minutes."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks import training
from benchmarks.contender import milliseconds
from benchmarks.inputs import Setup, table
from darknet_py import Detector, Network
from darknet_py._utils import devices
from darknet_py._utils.files import write_text
from darknet_py._utils.selection import has_fast_bfloat16, select_device
from darknet_py.formats.cfg import read_cfg
from darknet_py.images.io import read_image
from darknet_py.inference.engines.pytorch import TorchEngine
from darknet_py.training.data.loader import MiniBatch
from darknet_py.training.distributed import World
from darknet_py.training.setup import Precision
from darknet_py.training.trainer import Trainer

TRAINING_BATCH = 64
SMALL_BATCH = 16
LARGE_MEMORY = 20e9  # bytes. Plain PyTorch cannot split a batch, and keeps about 0.2 GB for each image of YOLOv2.
STREAMED_BATCHES = 8


def report(setup: Setup) -> None:
    device = select_device(None)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    print(f"\nOn {name}, with torch {torch.__version__}.")
    half: Precision = "bf16" if has_fast_bfloat16(device) else "fp16"
    for cfg in setup.models:
        _report_inference(setup, cfg, device, half)
    for source in setup.train_cfgs:
        _report_training(setup, source, device, half)


def _median(setup: Setup, work: Callable[[], object]) -> float:
    """Milliseconds."""
    return statistics.median(milliseconds(work, setup.seconds) for _ in range(setup.rounds))


@torch.inference_mode()
def _forward_cells(setup: Setup, forward: Callable, images: torch.Tensor) -> list[str]:
    """The time of one image and the speed of a batch, both on the device already."""

    def finish(x: torch.Tensor) -> None:
        forward(x)[0].flatten()[0].item()  # waits for the device

    one = _median(setup, lambda: finish(images[:1]))
    batch = _median(setup, lambda: finish(images))
    return [f"{one:.2f}", f"{1000 * len(images) / batch:,.0f}"]


def _pipeline_cells(setup: Setup, detector: Detector) -> list[str]:
    """From 640x480 pixels to boxes: the time of one array, and the speed of a stream of arrays and of files."""
    paths = sorted(setup.pictures((640, 480), 8).iterdir()) * max(detector.engine.batch * STREAMED_BATCHES // 8, 1)
    arrays = [read_image(path) for path in paths[:8]] * (len(paths) // 8)
    one = _median(setup, lambda: detector(arrays[0], 0.25))
    from_arrays = _median(setup, lambda: list(detector.stream(arrays, 0.25)))
    from_files = _median(setup, lambda: list(detector.stream(paths, 0.25)))
    return [f"{one:.2f}", *(f"{1000 * len(paths) / spent:,.0f}" for spent in (from_arrays, from_files))]


def _report_inference(setup: Setup, cfg: Path, device: torch.device, half: str) -> None:
    weights = cfg.with_suffix(".weights")
    plain = Network.from_cfg(cfg, weights).eval().to(device)
    net = plain.options
    rows = []
    for precision in ("fp32", half):
        detector = Detector(cfg, weights, device=str(device), engine="torch", precision=precision)  # type: ignore[arg-type]
        assert isinstance(detector.engine, TorchEngine)
        images = torch.rand(detector.engine.batch, net.channels, net.height, net.width, device=device)
        with devices.autocast(device, precision):
            rows.append([f"plain PyTorch, {precision}", *_forward_cells(setup, plain.decode, images), "", "", ""])
        forward = _forward_cells(setup, detector.engine.predict, images)
        rows.append([f"**darknet-py**, {precision}", *forward, *_pipeline_cells(setup, detector)])
    header = ["", "forward, ms", "batched, images/s", "pixels to boxes, ms", "arrays/s", "files/s"]
    table(f"{cfg.stem}: inference", header, rows)


def _host_share(cfg: Path, device: torch.device, precision: str) -> float:
    """The share of an iteration that the host spends queueing its work. Near 1, the GPU waits for the host."""
    trainer = Trainer(Network.from_cfg(cfg), World(device), precision)
    net = trainer.network.options
    pixels = torch.randint(256, (net.batch, net.height, net.width, net.channels), dtype=torch.uint8).to(device)
    batch = MiniBatch(pixels, training.made_up_truths(net.batch, 10))
    shares = []
    for _ in range(training.WARM_UP + 5):
        start = time.perf_counter()
        pending = trainer.step([batch])
        queued = time.perf_counter()
        pending.wait()
        shares.append((queued - start) / (time.perf_counter() - start))
    return statistics.median(shares[training.WARM_UP :])


def _training_batch(device: torch.device) -> int:
    is_large = device.type == "cuda" and torch.cuda.get_device_properties(device).total_memory > LARGE_MEMORY
    return TRAINING_BATCH if is_large else SMALL_BATCH


def _report_training(setup: Setup, source: str, device: torch.device, half: Precision) -> None:
    config = read_cfg(source)
    batch = setup.batch or _training_batch(device)
    cfg = setup.folder / f"train-{config.path.name}"
    write_text(cfg, config.edited({"net.batch": batch, "net.subdivisions": 1, "-1.random": 0, "net.burn_in": 1000}))
    data = training.made_up_dataset(setup)
    seconds = 10 * setup.seconds
    rows = [[training.PLAIN, f"{batch / training.time_plain(cfg, seconds):,.0f}", ""]]
    precisions: tuple[Precision, ...] = ("fp32", half)
    for precision in precisions:
        speed = batch / training.time_ours(data, cfg, precision, seconds)
        rows.append([f"**darknet-py**, {precision}", f"{speed:,.0f}", f"{_host_share(cfg, device, precision):.0%}"])
    table(f"{config.path.stem}: training, batch {batch}", ["", "images/s", "host busy"], rows)
