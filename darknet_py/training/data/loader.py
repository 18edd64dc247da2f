"""Mini-batches of augmented images. Each is a pure function of the seed and its place in the run."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from darknet_py.datasets.samples import Samples
from darknet_py.dialect import Fit
from darknet_py.errors import DarknetError
from darknet_py.images.io import Size
from darknet_py.network import Network
from darknet_py.training import signals
from darknet_py.training.data.augment import Augmenter, BoxAugmenter, ClassAugmenter
from darknet_py.training.data.colour import jitter_batch
from darknet_py.training.data.image_cache import ImageCache
from darknet_py.training.schedule import generator


class BatchRequest(NamedTuple):
    """Which mini-batch to make. The size travels with it, so a change of scale disturbs no worker."""

    iteration: int
    part: int
    images: int
    size: Size


class MiniBatch(NamedTuple):
    pixels: Tensor  # (N, H, W, C) bytes
    truths: Tensor  # as `Network.loss` takes them
    jitters: Tensor | None = None  # colour changes left to the device
    saturates: bool = False

    def images(self, device: torch.device) -> Tensor:
        """(N, C, H, W) floats, channels-last."""
        images = self.pixels.to(device, non_blocking=True).permute(0, 3, 1, 2).float().div_(255)
        if self.jitters is None:
            return images
        jittered = jitter_batch(images, self.jitters.to(device, non_blocking=True), self.saturates)
        return jittered.contiguous(memory_format=torch.channels_last)

    def split(self, size: int) -> Iterator["MiniBatch"]:
        for start in range(0, len(self.pixels), size):
            truths = self.truths[(self.truths[:, 0] >= start) & (self.truths[:, 0] < start + size)]
            truths[:, 0] -= start
            jitters = None if self.jitters is None else self.jitters[start : start + size]
            yield MiniBatch(self.pixels[start : start + size], truths, jitters, self.saturates)


def augmenter_for(network: Network, fit: Fit) -> Augmenter:
    if not network.box_heads:
        return ClassAugmenter(network.options, network.dialect)
    head = network.box_heads[-1].options
    return BoxAugmenter(
        network.options, network.dialect, head.jitter, head.resize, fit == "letterbox", network.fit_rule.yolov1
    )


class MiniBatches(Dataset):
    """Images are drawn with replacement, as in Darknet: there are no epochs."""

    def __init__(
        self, samples: Samples, augmenter: Augmenter, seed: int, device_colours: bool = False, processes: int = 1
    ) -> None:
        self.samples, self.augmenter, self.seed, self.device_colours = samples, augmenter, seed, device_colours
        self.cache = ImageCache(samples.paths, processes)
        self.chances = samples.weights.cumsum()

    def __getitem__(self, order: BatchRequest) -> MiniBatch | DarknetError:
        rng = generator(self.seed, "images", order.iteration, order.part)

        def draw() -> tuple[np.ndarray, np.ndarray]:
            index = int(self.chances.searchsorted(rng.random() * self.chances[-1]))
            return self.cache[index], self.samples.labels(index)

        pixels = np.empty((order.images, order.size[1], order.size[0], self.augmenter.net.channels), np.uint8)
        truths, jitters = [], []
        for index in range(order.images):
            try:
                sample = self.augmenter(rng, draw, order.size)
            except DarknetError as error:
                return error  # raised from a worker, it would reach the user wrapped in a traceback
            pixels[index] = (sample if self.device_colours else self.augmenter.coloured(sample)).pixels
            truths.append(np.insert(sample.rows, 0, index, axis=1))
            jitters.append(sample.jitter)
        return MiniBatch(
            torch.from_numpy(pixels),
            torch.from_numpy(np.concatenate(truths, dtype=np.float32)),
            torch.tensor(jitters) if self.device_colours else None,
            self.augmenter.saturates,
        )


def default_workers(device: torch.device, processes: int) -> int:
    """A GPU leaves the cores to the loader. On a CPU each worker takes time from the network, so few are best."""
    cores = cv2.getNumberOfCPUs()  # unlike os.cpu_count, it honours a container's limit
    return cores // processes // 8 if device.type == "cpu" else min(max(cores // processes - 1, 1), 16)


def load(
    batches: MiniBatches, orders: Iterable[BatchRequest], workers: int, pin: bool
) -> Generator[MiniBatch, None, None]:
    loader = DataLoader(
        batches, batch_size=None, sampler=orders, num_workers=workers, pin_memory=pin, worker_init_fn=_start_worker
    )
    with ExitStack() as stack:
        try:
            loaded: Iterator[MiniBatch | DarknetError] = iter(loader)
            # For a dead worker, torch's handler raises wherever this thread is, even amid an update. The loop will do.
            stack.enter_context(signals.handling(signals.numbers("SIGCHLD") if workers else (), signal.SIG_DFL))
            for batch in loaded:
                if isinstance(batch, DarknetError):
                    raise batch
                yield batch
            return
        except (RuntimeError, OSError, EOFError) as error:
            if not workers:
                raise
            cause = "".join(str(error).strip().splitlines()[-1:])
        finally:
            loaded = iter(())  # ends the workers before that handler is back
    raise DarknetError(f"A loader worker failed: {cause.rstrip('.')}. If memory is short, lower --workers.")


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # Signals to the whole group are the parent's to act on.
    if hasattr(os, "setpgrp"):
        os.setpgrp()
    for number in signals.numbers("SIGINT", "SIGHUP"):
        signal.signal(number, signal.SIG_IGN)

    def die_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    threading.Thread(target=die_with_parent, daemon=True).start()
