"""Schedules and augmentation: the formulas, and labels that stay on their objects."""

import colorsys
import multiprocessing
import operator
import random
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from darknet_py import Network
from darknet_py.boxes import to_xyxy
from darknet_py.datasets.samples import box_samples
from darknet_py.formats.data import read_data
from darknet_py.formats.net import NetOptions
from darknet_py.images.io import read_image
from darknet_py.training import schedule
from darknet_py.training.data import image_cache, loader
from darknet_py.training.data.augment import augmenter_for
from darknet_py.training.data.colour import Jitter, jitter_batch, jitter_bytes
from darknet_py.training.data.dataset import SampleSource
from support.helpers import write
from support.toys import CLASSIFIER, REGION, YOLO, shapes_folder, toy_cfg, toy_data


@pytest.mark.parametrize(
    "keys, iteration, expected",
    [
        ({}, 5, 1),
        ({"burn_in": 10}, 5, 0.0625),
        ({"policy": "step", "step": 3, "scale": 0.5}, 7, 0.25),
        ({"policy": "steps", "steps": (-1, 5, 9), "scales": (0.1, 10, 0.5)}, 4, 0.1),
        ({"policy": "steps", "steps": (-1, 5, 9), "scales": (0.1, 10, 0.5)}, 9, 0.5),
        ({"policy": "steps", "steps": (9, 5), "scales": (0.1, 0.1)}, 6, 1),
        ({"policy": "exp", "gamma": 0.5}, 3, 0.125),
        ({"policy": "poly", "power": 2}, 50, 0.25),
        ({"policy": "sigmoid", "gamma": 1, "step": 5}, 5, 0.5),
        ({"policy": "sigmoid", "gamma": 100, "step": 50}, 1, 1),
        ({"policy": "sgdr", "sgdr_cycle": 10, "learning_rate_min": 0.2}, 10, 0.2),
        ({"policy": "sgdr", "sgdr_cycle": 10, "learning_rate_min": 0.2}, 20, 0.6),
    ],
)
def test_rate(keys, iteration, expected):
    assert schedule.rate(NetOptions(learning_rate=1, max_batches=100, **keys), iteration) == pytest.approx(expected)


def test_random_rate_is_a_power_of_a_uniform_draw():
    net = NetOptions(learning_rate=1, policy="random", power=3)
    assert np.mean([schedule.rate(net, i) for i in range(1, 3000)]) == pytest.approx(1 / 4, abs=0.02)


def sizes(layers, net="width=416 height=320"):
    network = Network.from_cfg(toy_cfg(layers, f"max_batches=3000 {net}"))
    return [schedule.input_size(network, iteration, 0) for iteration in range(1, 3001)]


def test_multi_scale_rules():
    fixed = sizes(f"{REGION} random=1")
    assert set(fixed) == {(side, side) for side in range(320, 609, 32)} and set(fixed[-190:]) == {(608, 608)}
    assert all(len(set(fixed[start : start + 10])) == 1 for start in range(0, 3000, 10))
    scaled = sizes(f"{YOLO} random=1")
    assert scaled[0] == scaled[-1] == max(scaled) == (608, 480) and min(scaled) == (320, 256)
    assert set(sizes(CLASSIFIER, "random=1")) == {(side, side) for side in range(128, 449, 32)}
    assert set(sizes(REGION)) == {(416, 320)}


@pytest.mark.parametrize("saturates", [False, True])
@pytest.mark.parametrize("jitter", [Jitter(0.1, 1.4, 0.7), Jitter(-0.1, 0.7, 1.4), Jitter(0, 1.5, 1.5)])
def test_colour_jitter_on_bytes_and_on_the_device(jitter, saturates):
    image = np.random.default_rng(0).integers(0, 256, (20, 20, 3), np.uint8)
    expected = []
    for pixel in image.reshape(-1, 3) / 255:
        h, s, v = colorsys.rgb_to_hsv(*pixel)
        h, s, v = h + jitter.hue, s * jitter.saturation, v * jitter.exposure
        expected.append(colorsys.hsv_to_rgb(*((max(h, 0) % 1, min(s, 1), min(v, 1)) if saturates else (h % 1, s, v))))
    expected = np.clip(expected, 0, 1).reshape(image.shape)
    batch = jitter_batch(torch.from_numpy(image).permute(2, 0, 1)[None] / 255, torch.tensor([jitter]), saturates)
    np.testing.assert_allclose(batch[0].permute(1, 2, 0), expected, atol=1e-4)
    errors = np.abs(jitter_bytes(image, jitter, saturates) / 255 - expected)
    assert errors.mean() < 0.005 and np.quantile(errors, 0.99) < 0.04  # 8-bit hue moves in steps of 2 degrees


def augmenter(layers, net=""):
    return augmenter_for(Network.from_cfg(toy_cfg(layers, net)))


def source(samples, layers, net=""):
    return SampleSource(samples, augmenter(layers, net), image_cache.ImageFiles(samples.paths))


V1 = "[connected] output=6 [detection] coords=4 side=1"


@pytest.mark.parametrize(
    "layers, net",
    [
        (REGION, ""),
        (V1, ""),
        (f"{YOLO} resize=1.5 jitter=.3", ""),
        (f"{YOLO} resize=.7", "letter_box=1"),
        (YOLO, "mosaic=1 mosaic_bound=1"),
        (YOLO, "mosaic=1 mosaic_bound=1 letter_box=1"),
        (YOLO, "mixup=1"),
    ],
)
def test_boxes_cover_exactly_their_objects(layers, net):
    image = np.zeros((150, 200, 3), np.uint8)
    image[45:105, 60:110, 2] = 255
    rows = np.array([[2, 85 / 200, 0.5, 0.25, 0.4]], np.float32)
    augment, rng, places = augmenter(layers, f"{net} hue=0 saturation=1 exposure=1"), random.Random(0), set()
    for _ in range(40):
        pixels, found, _ = augment(rng, lambda: (image, rows), (160, 128))
        red = pixels[..., 0].astype(int) - pixels[..., 1] > (60 if "mixup" in net else 127)
        inner, outer = np.zeros_like(red), np.zeros_like(red)
        for left, top, right, bottom in (to_xyxy(found[:, 1:]) * (160, 128, 160, 128)).round().astype(int):
            inner[top + 1 : max(bottom - 1, 0), left + 1 : max(right - 1, 0)] = True
            outer[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = True
        assert red[inner].all() and red[~outer].sum() <= 128  # a sliver under one pixel wide has no label
        assert (found[:, 0] == 2).all()
        places.add((len(found), bool(len(found) and found[0, 1] > 0.5)))
    assert {side for _, side in places} == {False, True}
    assert (max(places)[0] > 1) == ("m" in net.replace("letter_box", ""))


def test_a_whole_image_label_survives_and_never_mixes():
    augment, rng = augmenter(YOLO, "mosaic=1"), random.Random(0)
    rows = np.array([[3, 0, 0, 0, 0]], np.float32)
    for _ in range(10):
        assert augment(rng, lambda: (np.zeros((9, 9, 3), np.uint8), rows), (32, 32)).rows.tolist() == rows.tolist()


@pytest.mark.parametrize("net", ["mixup=1", "cutmix=1", "mosaic=1", "cutmix=1 mosaic=1 center=1"])
def test_a_mixed_images_labels_are_weighted_by_area(net):
    augment, rng = augmenter(CLASSIFIER, f"{net} min_crop=40 hue=0 saturation=1 exposure=1"), random.Random(0)

    def draw():
        label = rng.randrange(4)
        return np.full((50, 50, 3), 80 * label, np.uint8), np.array([[label, 0, 0, 0, 0]], np.float32)

    samples = [augment(rng, draw, (32, 32)) for _ in range(30)]
    for pixels, rows, _ in samples:
        assert rows[:, 5].sum() == pytest.approx(1) and pixels.mean() == pytest.approx(
            80 * rows[:, 0] @ rows[:, 5], abs=0.6
        )
    assert 5 < sum(len(sample.rows) > 1 for sample in samples) < 25


def test_a_classifiers_crop_zooms_between_min_crop_and_max_crop():
    augment, rng = augmenter(CLASSIFIER, "min_crop=32 max_crop=64"), random.Random(0)
    ramp = np.tile(np.arange(200, dtype=np.uint8)[None, :, None], (100, 1, 3))
    rows = [augment(rng, lambda: (ramp, np.zeros((1, 5), np.float32)), (32, 32)).pixels[16, :, 0] for _ in range(200)]
    slopes = np.array([(int(row[-2]) - int(row[1])) / 29 for row in rows])
    assert (np.abs(slopes).min(), np.abs(slopes).max()) == pytest.approx((100 / 64, 100 / 32), abs=0.1)
    assert 70 < (slopes < 0).sum() < 130


def test_lists_are_drawn_by_their_weights():
    first, second = sorted((shapes_folder() / "train").glob("*.jpg"))[:2]
    write("a.txt", f"{first}\n")
    write("b.txt", f"{second}\n")
    samples = box_samples(read_data(write("two.data", "train=a.txt, b.txt\ntrain_weights=4,1")), "train", 4)
    samples = replace(
        samples, rows=np.array([[0, 0.5, 0.5, 0.5, 0.5], [1, 0.5, 0.5, 0.5, 0.5]], np.float32), starts=np.arange(3)
    )
    batch = loader.MiniBatches(source(samples, REGION), seed=0)[loader.BatchRequest(1, 0, 500, (8, 8))]
    assert Counter(batch.truths[:, 1].tolist())[0] == pytest.approx(400, abs=30)


def test_colours_left_to_the_device_give_the_same_batch():
    samples, order = box_samples(read_data(toy_data()), "train", 4), loader.BatchRequest(1, 0, 8, (32, 32))
    host, device = (loader.MiniBatches(source(samples, YOLO, "mosaic=1"), 0, later)[order] for later in (False, True))
    assert torch.equal(host.truths, device.truths) and not torch.equal(host.pixels, device.pixels)
    assert (host.images(torch.device("cpu")) - device.images(torch.device("cpu"))).abs().mean() < 0.005


@pytest.mark.parametrize("share, cached", [(0.25, True), (0, False)])
def test_images_are_cached_only_if_they_fit(monkeypatch, share, cached):
    monkeypatch.setattr(image_cache, "SHARE", share)
    paths = [str(path) for path in sorted((shapes_folder() / "train").glob("*.jpg"))]
    cache = image_cache.ImageCache(paths)
    for index in (3, 1, 3, 1):
        np.testing.assert_array_equal(cache[index], read_image(paths[index]))
    assert cache.used.value == cached * 2 * 192 * 192 * 3


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_fill_one_cache(monkeypatch, method):
    context = multiprocessing.get_context(method)
    monkeypatch.setattr(image_cache, "multiprocessing", context)
    path = shutil.copy(shapes_folder() / "train/0000.jpg", "image.jpg")
    cache, expected = image_cache.ImageCache([path]), read_image(path)
    worker = context.Process(target=operator.getitem, args=(cache, 0))
    worker.start()
    worker.join()
    write(path, "gone")
    np.testing.assert_array_equal(cache[0], expected)
