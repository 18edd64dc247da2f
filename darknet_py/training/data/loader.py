"""Mini-batches of augmented images. Each is a pure function of the seed and its place in the run."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from darknet_py._utils import devices
from darknet_py.errors import DarknetError
from darknet_py.images.io import Size
from darknet_py.training import signals
from darknet_py.training.data.colour import jitter_batch
from darknet_py.training.data.dataset import SampleSource, batch_truths
from darknet_py.training.schedule import generator

READ_AHEAD = 2  # iterations: on a GPU, that many still run after a request to stop
MOST_WORKERS = 16
CORES_PER_CPU_WORKER = 8


class BatchRequest(NamedTuple):
    """Which mini-batch to make. The size travels with it, so a change of scale disturbs no worker."""

    iteration: int
    part: int  # its number among the iteration's subdivisions
    images: int
    size: Size


class MiniBatch(NamedTuple):
    """The images of one subdivision, as bytes, which are a quarter as much to copy as floats."""

    pixels: Tensor  # (N, H, W, C) bytes
    truths: Tensor  # as `Network.loss` takes them
    jitters: Tensor | None = None  # (N, 3) colour changes left to the device
    saturates: bool = False

    def images(self, device: torch.device) -> Tensor:
        """Return (N, C, H, W) floats from 0 to 1 on the device, in its memory format."""
        pixels = devices.to_device(self.pixels, device)
        images = pixels.permute(0, 3, 1, 2).float().div_(255)
        if self.jitters is not None:
            images = jitter_batch(images, devices.to_device(self.jitters, device), self.saturates)
        return images.contiguous(memory_format=devices.memory_format(device))

    def split(self, size: int) -> Iterator["MiniBatch"]:
        """Yield pieces of `size` images, each with its own truths."""
        image_numbers = self.truths[:, 0]
        for start in range(0, len(self.pixels), size):
            stop = start + size
            truths = self.truths[(image_numbers >= start) & (image_numbers < stop)]
            truths[:, 0] -= start
            jitters = None if self.jitters is None else self.jitters[start:stop]
            yield MiniBatch(self.pixels[start:stop], truths, jitters, self.saturates)


class MiniBatches(Dataset[MiniBatch | DarknetError]):
    """Makes the mini-batch that a `BatchRequest` names. As in Darknet, there are no epochs, unless `shuffle=1`."""

    def __init__(self, source: SampleSource, seed: int, jitter_on_device: bool = False) -> None:
        self.source = source
        self.seed = seed
        self.jitter_on_device = jitter_on_device

    def __getitem__(self, request: BatchRequest) -> MiniBatch | DarknetError:
        """An error is returned: raised in a worker, it would reach the user wrapped in a traceback."""
        rng = generator(self.seed, "images", request.iteration, request.part)
        augmenter = self.source.augmenter
        width, height = request.size
        pixels = np.empty((request.images, height, width, augmenter.net.channels), np.uint8)
        labels = []
        jitters = []
        for index in range(request.images):
            try:
                sample = self.source.augmented(rng, request.size, self._shuffled_index(request, index))
            except DarknetError as error:
                return error
            if not self.jitter_on_device:
                sample = augmenter.apply_jitter(sample)
            pixels[index] = sample.pixels
            labels.append(sample.rows)
            jitters.append(sample.jitter)
        pending_jitters = torch.tensor(jitters) if self.jitter_on_device else None
        return MiniBatch(torch.from_numpy(pixels), batch_truths(labels), pending_jitters, augmenter.saturates)

    def _shuffled_index(self, request: BatchRequest, place: int) -> int | None:
        """With `shuffle=1`, the image for this place in the mini-batch."""
        net = self.source.augmenter.net
        if not net.shuffle:
            return None
        position = (request.iteration - 1) * net.images_per_iteration + request.part * request.images + place
        return self.source.shuffled_index(self.seed, position)


def default_workers(device: torch.device, local_world_size: int) -> int:
    """A GPU leaves the cores to the loader. On a CPU each worker takes time from the network, so few are best."""
    cores = cv2.getNumberOfCPUs() // local_world_size  # unlike os.cpu_count, it honours a container's limit
    if device.type == "cpu":
        return cores // CORES_PER_CPU_WORKER
    return min(max(cores - 1, 1), MOST_WORKERS)


def load(
    batches: MiniBatches, requests: Iterable[BatchRequest], workers: int, pin: bool
) -> Generator[MiniBatch, None, None]:
    """Yield the requested mini-batches in order. A bad image or a dead worker raises a `DarknetError`."""
    if workers and pin:
        gc.collect()  # a forked worker would abort if it freed the parent's dead CUDA tensors
    loader = DataLoader(
        batches, batch_size=None, sampler=requests, num_workers=workers, pin_memory=pin, worker_init_fn=_start_worker
    )
    with ExitStack() as stack:
        try:
            loaded: Iterator[MiniBatch | DarknetError] = iter(loader)
            if workers:
                # For a dead worker, torch's handler raises wherever this thread is, even amid an update. Without the
                # handler, the error comes from the loop below.
                stack.enter_context(signals.handling(signals.existing("SIGCHLD"), signal.SIG_DFL))
            for batch in loaded:
                if isinstance(batch, DarknetError):
                    raise batch
                yield batch
            return
        except (RuntimeError, OSError, EOFError) as error:
            if not workers:
                raise
            last_line = str(error).strip().rpartition("\n")[2]
        finally:
            loaded = iter(())  # ends the workers before torch's handler is back
    raise DarknetError(f"A loader worker failed: {last_line.rstrip('.')}. If memory is short, lower --workers.")


def read_ahead(
    loaded: Iterator[MiniBatch], iterations: Iterable[int], parts: int, request: signals.StopRequest
) -> Iterator[tuple[int, list[MiniBatch]]]:
    """Yield each iteration with its `parts` mini-batches.

    A failure becomes a request to stop. The iterations that were read by then give every process time to hear of it.
    """
    ready: deque[tuple[int, list[MiniBatch]]] = deque()
    try:
        for iteration in iterations:
            ready.append((iteration, list(islice(loaded, parts))))
            if len(ready) > READ_AHEAD:
                yield ready.popleft()
    except DarknetError as error:
        if len(ready) < READ_AHEAD:  # nothing has been learned yet
            raise
        request.input_error = str(error)
        request.ask(signals.StopReason.BAD_INPUT)
    yield from ready


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # Signals to the whole group are the parent's to act on.
    if hasattr(os, "setpgrp"):
        os.setpgrp()
    for number in signals.existing("SIGINT", "SIGHUP"):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        os._exit(0)
