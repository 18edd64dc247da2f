"""What a stream holds in memory, and how it forms batches."""

import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from darknet_py import DarknetError
from darknet_py.images.io import write_image
from darknet_py.inference import pipeline
from darknet_py.inference.sources import items
from darknet_py.inference.threads import thread_limit
from darknet_py.notices import notice, redirect_notices

PHOTO = np.zeros((100, 100, 3), np.uint8)


class Engine:
    def __init__(self, batch, concurrency=2):
        self.batch = batch
        self.concurrency = concurrency

    def streaming(self):
        return self


def batch_sizes(engine, batch, images):
    return [len(images)] * len(images)


@pytest.mark.parametrize("kind", ["file", "array", "pil", "bytes"])
@pytest.mark.parametrize("engine", [Engine(batch=110), Engine(batch=1, concurrency=16)], ids=["gpu", "cpu"])
def test_images_read_ahead_are_bounded_in_bytes(monkeypatch, engine, kind):
    monkeypatch.setattr(pipeline, "PENDING_BYTES", 12 * PHOTO.nbytes)
    monkeypatch.setattr(pipeline, "BATCH_BYTES", 3 * PHOTO.nbytes)
    write_image("photo.png", PHOTO)
    data = Path("photo.png").read_bytes()
    image = {"file": "photo.png", "array": PHOTO, "pil": Image.fromarray(PHOTO), "bytes": data}[kind]
    taken = []
    decoded = []

    def source():
        for number in range(100):
            taken.append(number)
            yield image

    def process(engine, batch, images):
        decoded.extend(map(weakref.ref, images))
        return images

    ahead = []
    for done, _ in enumerate(pipeline.run_batches(items(source()), engine, process, None)):
        ahead.append(len(taken) - done)
        assert sum(reference() is not None for reference in decoded) <= 12 + 3 + 1
    assert len(ahead) == 100 and 12 <= max(ahead) <= 12 + 3 + 1  # those pending, the next batch, and one past it


def test_an_image_over_the_bound_goes_alone(monkeypatch):
    monkeypatch.setattr(pipeline, "PENDING_BYTES", 10)
    monkeypatch.setattr(pipeline, "BATCH_BYTES", 10)
    assert list(pipeline.run_batches(items([PHOTO] * 3), Engine(8), batch_sizes, None)) == [1, 1, 1]


def test_batches_follow_an_engine_that_shrinks_and_its_notice_arrives():
    def process(engine, batch, images):
        if engine.batch == 4:
            engine.batch = 2
            notice("halved", "smaller-batch")
        return batch_sizes(engine, batch, images)

    heard = []
    with redirect_notices(heard.append):
        assert list(pipeline.run_batches(items([PHOTO] * 8), Engine(4), process, None)) == [4] * 4 + [2] * 4
    assert heard == ["halved"]


def test_the_pool_heeds_the_thread_limit():
    def process(engine, batch, images):
        return [threading.get_ident()]

    assert len(set(pipeline.run_batches(items([PHOTO] * 50), Engine(1, concurrency=16), process, 1))) == 1


@pytest.mark.parametrize("text, limit", [("3", 3), ("4,2", 4), (" 2 ", 2), ("", None), ("0", None), ("many", None)])
def test_omp_num_threads_is_the_default_limit(monkeypatch, text, limit):
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert thread_limit(None) == limit
    assert thread_limit(7) == 7
    with pytest.raises(DarknetError, match="from 1 up"):
        thread_limit(0)
