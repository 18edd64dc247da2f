"""Running a source through an engine in batches, so that reading, the engine and the caller overlap."""

import contextvars
import io
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

import numpy as np

from darknet_py.errors import DarknetError
from darknet_py.images.io import as_image, image_info
from darknet_py.inference.engines.base import Engine
from darknet_py.inference.sources import Item

PENDING_BYTES = 1 << 30  # of the decoded images that are read ahead of the caller: 29 photos of 12 megapixels
BATCH_BYTES = PENDING_BYTES // 4  # so that batches can still overlap
SHORT_STREAM = 4  # batches, for which it is not worth setting up the streaming engine

R = TypeVar("R")
Process = Callable[[Engine, list[Item], list[np.ndarray]], Iterable[R]]  # a batch's BGR images to one result each


def run_batches(
    source: Iterable[Item], engine: Engine, process: Process[R], threads: int | None
) -> Iterator[R | DarknetError]:
    """Yield each item's result, or the error that kept it from being read, in order.

    Two batches for each worker thread are under way, as long as their decoded images fit in `PENDING_BYTES`.
    """
    workers = min(engine.concurrency, threads or engine.concurrency)
    pending: deque[tuple[Future[list[R | DarknetError]], int]] = deque()  # each with its bytes
    latest_bytes = 0

    def work(batch: list[Item], runner: Engine) -> list[R | DarknetError]:
        nonlocal latest_bytes
        decoded = [_decode(item) for item in batch]
        readable = [item for item, image in zip(batch, decoded) if isinstance(image, np.ndarray)]
        images = [image for image in decoded if isinstance(image, np.ndarray)]
        if images:
            latest_bytes = images[-1].nbytes
        results = iter(process(runner, readable, images) if images else ())
        return [image if isinstance(image, DarknetError) else next(results) for image in decoded]

    def expected_bytes(item: Item) -> int:
        # Reading headers here would hold up a CPU's many workers. They take one image each, so an estimate will do.
        if engine.batch == 1 and isinstance(item.content, Path):
            return latest_bytes
        return _decoded_bytes(item)

    def oldest_results() -> list[R | DarknetError]:
        future, _ = pending.popleft()
        return future.result()

    with ExitStack() as stack:
        pool = ThreadPoolExecutor(workers)
        stack.callback(pool.shutdown, cancel_futures=True)  # a caller that stops early waits for no further batch
        if isinstance(source, Generator):
            stack.callback(source.close)  # a camera is let go now, and not when a traceback is
        for number, (batch, size) in enumerate(_batches(source, engine, expected_bytes)):
            while pending and size + sum(held for _, held in pending) > PENDING_BYTES:
                yield from oldest_results()
            urgent = batch[-1].live or number == 0  # nothing may follow soon, so latency is what counts
            runner = engine if urgent or number < SHORT_STREAM else engine.streaming()
            context = contextvars.copy_context()  # it says where notices go
            pending.append((pool.submit(context.run, work, batch, runner), size))
            while len(pending) > (0 if urgent else 2 * workers):
                yield from oldest_results()
        while pending:
            yield from oldest_results()


def _batches(
    source: Iterable[Item], engine: Engine, bytes_of: Callable[[Item], int]
) -> Iterator[tuple[list[Item], int]]:
    """Batches with their sizes in bytes. `engine.batch` is read each time: it shrinks when a GPU's memory runs out."""
    batch: list[Item] = []
    size = 0
    for item in source:
        item_bytes = bytes_of(item)
        if batch and size + item_bytes > BATCH_BYTES:
            yield batch, size
            batch = []
            size = 0
        batch.append(item)
        size += item_bytes
        if len(batch) >= engine.batch or item.live:
            yield batch, size
            batch = []
            size = 0
    if batch:
        yield batch, size


def _decoded_bytes(item: Item) -> int:
    """What an item takes in memory once it is decoded. Of a file, only the header is read."""
    content = item.content
    if isinstance(content, np.ndarray):
        return content.nbytes
    if isinstance(content, bytes):
        content = io.BytesIO(content)
    elif not (isinstance(content, Path) and content.is_file()):  # a pipe can be read only once
        return 0
    try:
        width, height = image_info(content).size
    except DarknetError:
        return 0  # reported when its turn comes
    return 3 * width * height


def _decode(item: Item) -> np.ndarray | DarknetError:
    if isinstance(item.content, DarknetError):
        return item.content
    try:
        return as_image(item.content)
    except DarknetError as error:
        return error
