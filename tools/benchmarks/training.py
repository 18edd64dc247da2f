"""Training, its loss and its loader."""

import re
import statistics
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from benchmarks.contender import milliseconds
from benchmarks.inputs import Setup, table
from darknet_py import Network
from darknet_py._utils.allocator import keeping_freed_memory
from darknet_py._utils.files import write_text
from darknet_py._utils.selection import select_device
from darknet_py.datasets.samples import box_samples
from darknet_py.formats.cfg import read_cfg
from darknet_py.formats.data import read_data
from darknet_py.formats.labels import format_labels
from darknet_py.formats.net import read_net
from darknet_py.heads.truths import split
from darknet_py.notices import log
from darknet_py.training import Step, train
from darknet_py.training.data import loader
from darknet_py.training.data.augment import augmenter_for
from darknet_py.training.data.dataset import SampleSource
from darknet_py.training.data.image_cache import ImageCache, ImageFiles
from darknet_py.training.setup import Precision

WARM_UP = 3  # iterations
OURS = "**darknet-py**"
PLAIN = "plain PyTorch, no loading"


def made_up_truths(images: int, boxes: int) -> torch.Tensor:
    rows = np.random.default_rng(0).uniform([0, 0.2, 0.2, 0.05, 0.05], [2, 0.8, 0.8, 0.3, 0.3], (images * boxes, 5))
    return torch.tensor(np.c_[np.arange(images).repeat(boxes), rows[:, 0].astype(int), rows[:, 1:]]).float()


def made_up_dataset(setup: Setup) -> Path:
    """VOC-sized photos with ten made-up boxes each."""
    photos = sorted(setup.pictures((500, 375), 200).glob("*.jpg"))
    for photo, rows in zip(photos, made_up_truths(len(photos), 10).split(10)):
        write_text(photo.with_suffix(".txt"), format_labels(rows[:, 1:].tolist()))
    listed = setup.folder / "train.txt"
    write_text(listed, "".join(f"{photo}\n" for photo in photos))
    (setup.folder / "backup").mkdir(exist_ok=True)
    data = setup.folder / "train.data"
    write_text(data, f"train={listed}\nvalid={listed}\nbackup={setup.folder}/backup\n")
    return data


def time_ours(data: Path, cfg: Path, precision: Precision | None, seconds: float) -> float:
    """Seconds an iteration, loading included."""
    times: list[float] = []

    def note(step: Step) -> bool:
        if step.iteration > WARM_UP:
            times.append(step.seconds)
        return sum(times) > seconds

    train(data, cfg, precision=precision, callback=note, verbose=False, seed=0)
    return statistics.mean(times)


def time_plain(cfg: Path, seconds: float) -> float:
    """The same layers and loss in float32 with torch's defaults, and without loading."""
    device = select_device(None)
    network = Network.from_cfg(cfg).to(device)
    net = network.options
    optimiser = torch.optim.SGD(network.parameters(), 1e-6, momentum=0.9, weight_decay=5e-4)
    images = torch.rand(net.batch, 3, net.height, net.width, device=device)
    truths = made_up_truths(net.batch, 10)

    def step() -> None:
        outputs = network.layer_outputs(images)  # layer by layer, with nothing fused
        inputs = [outputs[head.index - 1] for head in network.box_heads]
        targets = split(truths, images, network.classes, network.classes)
        lessons = [head.lesson(x.detach(), targets) for head, x in zip(network.box_heads, inputs)]
        optimiser.zero_grad()
        torch.autograd.backward(inputs, [-lesson.delta for lesson in lessons])
        optimiser.step()
        lessons[-1].cost.item()

    return milliseconds(step, seconds) / 1000


def _darknet(binary: Path, data: Path, cfg: Path, seconds: float) -> float:
    command = ["stdbuf", "-oL", str(binary), "detector", "train", str(data), str(cfg)]
    times: list[float] = []
    with subprocess.Popen(
        command, cwd=data.parent, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as run:
        for line in run.stdout or ():
            times += map(float, re.findall(r"rate, ([\d.]+) seconds", line))
            if sum(times[1:]) > seconds:
                run.kill()
    return statistics.mean(times[1:])


def _loss(cfg: Path, boxes: int) -> float:
    """Seconds for the delta rules of one batch."""
    device = select_device(None)
    network = Network.from_cfg(cfg).to(device)
    net = network.options
    images = torch.rand(net.batch, 3, net.height, net.width, device=device)
    truths = made_up_truths(net.batch, boxes)
    with torch.no_grad():
        inputs = [x.contiguous(memory_format=torch.channels_last) for x in network.head_inputs(images)]

    def lessons() -> None:
        targets = split(truths, images, network.classes, network.classes)
        float(sum(head.lesson(x, targets).cost for head, x in zip(network.box_heads, inputs)))

    with keeping_freed_memory():  # as in training
        return milliseconds(lessons, 0.5) / 1000


def _loader(data: Path, keys: dict[str, int], cached: bool) -> float:
    """Images a second on one core, at 416."""
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    network = Network(read_cfg("cfg/yolov2-tiny-voc.cfg", keys))
    samples = box_samples(read_data(data), "train", 2)
    images = ImageCache(samples.paths) if cached else ImageFiles(samples.paths)
    batches = loader.MiniBatches(SampleSource(samples, augmenter_for(network), images), seed=0)
    for _ in range(2):  # the first pass fills the cache
        start = time.perf_counter()
        for iteration in range(100):
            batches[loader.BatchRequest(iteration, 0, 8, (416, 416))]
    return 800 / (time.perf_counter() - start)


def _quietly(function: Any, *arguments: Any) -> float:
    log.disabled = True
    return float(function(*arguments))


def _apart(function: Any, *arguments: Any) -> float:
    """In a new process, so that no contender inherits another's heap or threads."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_quietly, function, *arguments).result()


def _compare_trainers(setup: Setup, data: Path, source: str | Path) -> None:
    config = read_cfg(source)
    batch = setup.batch or read_net(config.sections[0]).mini_batch
    keys = {"net.batch": batch, "net.subdivisions": 1, "-1.random": 0, "net.burn_in": 1000}
    cfg = setup.folder / f"train-{config.path.name}"
    write_text(cfg, config.edited(keys))

    contenders: dict[str, tuple] = {}
    for binary in setup.darknet:
        contenders[f"Darknet in {binary.parent.name}"] = (_darknet, binary, data, cfg)
    contenders[PLAIN] = (time_plain, cfg)
    contenders["darknet-py, fp32"] = (time_ours, data, cfg, "fp32")
    contenders[OURS] = (time_ours, data, cfg, None)

    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(setup.rounds):  # in turn, so that a busy spell slows all alike
        for name, call in contenders.items():
            times[name].append(_apart(*call, 5 * setup.seconds))
    medians = {name: statistics.median(spent) for name, spent in times.items()}
    ours = medians[OURS]
    rows = [[name, f"{batch / spent:.1f}", f"{spent / ours:.1f}×"] for name, spent in medians.items()]
    table(f"Training {config.path.stem}, batch {batch}", ["", "images a second", "darknet-py is"], rows)

    few = _apart(_loss, cfg, 10) / ours
    many = _apart(_loss, cfg, 100) / ours
    print(f"\nThe loss takes {few:.1%} with 10 boxes an image, and {many:.1%} with 100.")


def _compare_loaders(data: Path) -> None:
    kinds = {"pjreddie's": {}, "AlexeyAB's": {"net.flip": 1}, "with mosaic": {"net.mosaic": 1}}
    rows = []
    for kind, keys in kinds.items():
        speeds = [_apart(_loader, data, keys, cached) for cached in (False, True)]
        rows.append([kind, *(f"{speed:.0f}" for speed in speeds)])
    table("Loader: images a second on one core", ["augmentation", "from JPEG", "cached"], rows)


def report(setup: Setup) -> None:
    data = made_up_dataset(setup)
    for source in setup.train_cfgs:
        _compare_trainers(setup, data, source)
    _compare_loaders(data)
