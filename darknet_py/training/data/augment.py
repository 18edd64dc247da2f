"""One training sample from random images: Darknet's augmentation for detectors and for classifiers."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from darknet_py.boxes import to_xyxy
from darknet_py.dialect import Dialect
from darknet_py.formats.net import NetOptions
from darknet_py.images.io import Size
from darknet_py.images.resize import fit_image, in_channels
from darknet_py.training.data import geometry
from darknet_py.training.data.colour import Jitter, jitter_bytes, random_jitter

Draw = Callable[[], tuple[np.ndarray, np.ndarray]]  # a random BGR image and its labels
Area = tuple[int, int, int, int]  # left, top, right, bottom


class Sample(NamedTuple):
    pixels: np.ndarray  # (H, W, C) RGB bytes
    rows: np.ndarray  # class, centre x, centre y, width, height; for a classifier also a weight
    jitter: Jitter = Jitter()  # still to be applied


@dataclass(frozen=True)
class Augmenter:
    net: NetOptions
    dialect: Dialect

    @property
    def saturates(self) -> bool:
        return False

    @property
    def mixes(self) -> list[str]:
        """The ways in which the cfg lets images be mixed."""
        keys = [name for name in ("cutmix", "mosaic") if getattr(self.net, name)]
        return keys or [[], ["mixup"], ["cutmix"], ["mosaic"], ["cutmix", "mosaic"]][self.net.mixup]

    def __call__(self, rng: random.Random, draw: Draw, size: Size) -> Sample:
        raise NotImplementedError

    def coloured(self, sample: Sample) -> Sample:
        return Sample(jitter_bytes(sample.pixels, sample.jitter, self.saturates), sample.rows)

    def flips(self, rng: random.Random) -> bool:
        return self.net.flip and rng.random() < 0.5


def quadrants(rng: random.Random, size: Size) -> list[Area]:
    """A mosaic's four areas, in reading order."""
    x, y = (min(max(round(side * rng.uniform(0.2, 0.8)), 1), side - 1) for side in size)
    return [(0, 0, x, y), (x, 0, size[0], y), (0, y, x, size[1]), (x, y, *size)]


def blend(first: Sample, second: Sample) -> np.ndarray:
    return np.atleast_3d(cv2.addWeighted(first.pixels, 0.5, second.pixels, 0.5, 0))


@dataclass(frozen=True)
class BoxAugmenter(Augmenter):
    jitter: float
    resize: float
    letterbox: bool
    yolov1: bool

    @property
    def pastes(self) -> bool:
        return self.letterbox and self.dialect.pastes_images

    @property
    def saturates(self) -> bool:
        return self.dialect.hsv_saturates and not self.yolov1

    def __call__(self, rng: random.Random, draw: Draw, size: Size) -> Sample:
        parts = 4 if "mosaic" in self.mixes else 2 if "mixup" in self.mixes else 1
        drawn = [draw() for _ in range(parts if rng.random() < 0.5 else 1)]
        if len(drawn) == 1 or any((rows[:, 3] == 0).any() for _, rows in drawn):  # a whole-image label cannot mix
            sample = self._whole(rng, *drawn[0], size)
        elif len(drawn) == 2:
            first, second = (self.coloured(self._whole(rng, image, rows, size)) for image, rows in drawn)
            sample = Sample(blend(first, second), np.concatenate([first.rows, second.rows]))
        else:
            sample = self._mosaic(rng, drawn, size)
        order = list(range(len(sample.rows)))
        rng.shuffle(order)  # which truth wins a collision depends on their order
        return sample._replace(rows=sample.rows[order])

    def _view(self, rng: random.Random, image: np.ndarray, size: Size) -> geometry.View:
        source = image.shape[1], image.shape[0]
        if self.pastes:
            view = geometry.pasted(rng, source, size, self.jitter)
        else:
            view = geometry.windowed(rng, source, size, self.jitter, self.resize, self.letterbox)
        return view._replace(flip=self.flips(rng))

    def _smallest(self, size: Size) -> tuple[float, float]:
        return (0.005, 0.005) if self.yolov1 else (0.001, 0.001) if self.pastes else (1 / size[0], 1 / size[1])

    def _whole(self, rng: random.Random, image: np.ndarray, rows: np.ndarray, size: Size) -> Sample:
        return self._render(rng, image, rows, self._view(rng, image, size), size, (0, 0, *size))

    def _render(
        self, rng: random.Random, image: np.ndarray, rows: np.ndarray, view: geometry.View, size: Size, area: Area
    ) -> Sample:
        """The pixels of one area of the view, and the labels of all of it."""
        outside = None if self.yolov1 else geometry.GREY if self.pastes else cv2.mean(image[::4])[:3]
        matrix = view.matrix((image.shape[1], image.shape[0]), size, area[:2])
        pixels = in_channels(
            geometry.warp(image, matrix, (area[2] - area[0], area[3] - area[1]), outside), self.net.channels
        )
        rows = geometry.labelled(rows, view.boxes(rows), self._smallest(size))
        sample = Sample(pixels, rows, random_jitter(rng, self.net))
        if self.net.blur and (level := rng.choice((0, 1, self.net.blur))):
            sample = self.coloured(sample)
            sample = Sample(_blurred(sample.pixels, to_xyxy(rows[:, 1:]) * (size * 2) - area[:2] * 2, level), rows)
        if self.net.gaussian_noise and rng.random() < 0.5:
            noise = np.random.default_rng(rng.getrandbits(64)).standard_normal(pixels.shape, np.float32)
            noise = (noise * min(self.net.gaussian_noise, 127)).clip(0, 255).astype(np.uint8)  # unsigned, as Darknet's
            sample = Sample(np.atleast_3d(cv2.add(self.coloured(sample).pixels, noise)), rows)
        return sample

    def _mosaic(self, rng: random.Random, drawn: list[tuple[np.ndarray, np.ndarray]], size: Size) -> Sample:
        """Each quadrant shows the opposite corner of its own full-size view (Bochkovskiy et al., 2020)."""
        canvas, labels = np.empty((size[1], size[0], self.net.channels), np.uint8), []
        for (image, rows), area in zip(drawn, quadrants(rng, size)):
            view, leftmost, topmost = self._view(rng, image, size), area[0] == 0, area[1] == 0
            if rng.random() < 0.5:  # all the jitter goes to the sides that will show
                across, down = view.left + view.right, view.top + view.bottom
                left, top = across * (leftmost == view.flip), down * (not topmost)
                view = geometry.View(left, top, across - left, down - top, view.flip)
            width, height = area[2] - area[0], area[3] - area[1]
            x = _corner(size[0], width, view.right if leftmost != view.flip else view.left, leftmost)
            y = _corner(size[1], height, view.bottom if topmost else view.top, topmost)
            piece = self.coloured(self._render(rng, image, rows, view, size, (x, y, x + width, y + height)))
            canvas[area[1] : area[3], area[0] : area[2]] = piece.pixels

            bounds = area if self.net.mosaic_bound else (0, 0, *size)
            xyxy = to_xyxy(piece.rows[:, 1:]) * (size * 2) + (area[0] - x, area[1] - y) * 2
            xyxy = xyxy.clip(bounds[:2] * 2, bounds[2:] * 2) / (size * 2)
            labels.append(geometry.labelled(piece.rows, xyxy, self._smallest(size)))
        return Sample(canvas, np.concatenate(labels, dtype=np.float32))


def _corner(side: int, length: int, margin: float, from_end: bool) -> int:
    """Where a crop at one end of a view starts, moved past any padding there."""
    padding = min(max(int(-margin * side), 0), side - length)
    return side - length - padding if from_end else padding


def _blurred(pixels: np.ndarray, xyxy: np.ndarray, level: int) -> np.ndarray:
    """Level 1 blurs the background alone. Others blur everything, but never by more than small objects can bear."""
    if level > 1 and len(xyxy):
        level = min(level, int((xyxy[:, 2:] - xyxy[:, :2]).min()) // 8)
    side = 17 if level == 1 else level // 2 * 2 + 1
    blurred = np.atleast_3d(cv2.GaussianBlur(pixels, (side, side), 0))
    for left, top, right, bottom in xyxy.clip(min=0).astype(int) if level == 1 else ():
        blurred[top:bottom, left:right] = pixels[top:bottom, left:right]
    return blurred


@dataclass(frozen=True)
class ClassAugmenter(Augmenter):
    def __call__(self, rng: random.Random, draw: Draw, size: Size) -> Sample:
        sample = self._single(rng, *draw(), size)
        if self.mixes and rng.random() < 0.5:
            sample = self._mixed(
                rng, self.coloured(sample), lambda: self.coloured(self._single(rng, *draw(), size)), size
            )
        if self.net.blur and rng.random() < 0.25:
            side = 15 if self.net.blur == 1 else self.net.blur // 2 * 2 + 1
            sample = Sample(np.atleast_3d(cv2.GaussianBlur(self.coloured(sample).pixels, (side, side), 0)), sample.rows)
        return sample

    def _single(self, rng: random.Random, image: np.ndarray, rows: np.ndarray, size: Size) -> Sample:
        net, flip = self.net, self.flips(rng)
        if net.center:
            pixels = fit_image(image, "square", size, net.channels)[:, :: -1 if flip else 1].round().astype(np.uint8)
        else:
            low = net.min_ratio or (net.min_crop or net.width) / net.width
            high = net.max_ratio or (net.max_crop or 2 * net.width) / net.width
            crop = max(round(size[0] * rng.uniform(low, high)), 1)
            source, centres = (image.shape[1], image.shape[0]), self.dialect.centres_small_images
            matrix = geometry.turned(rng, source, size, crop, net.aspect, net.angle, centres, flip)
            pixels = in_channels(geometry.warp(image, matrix, size, (0, 0, 0)), net.channels)
        return Sample(pixels, np.c_[rows, np.ones(len(rows), np.float32)], random_jitter(rng, net))

    def _mixed(self, rng: random.Random, sample: Sample, another: Callable[[], Sample], size: Size) -> Sample:
        kind, parts = rng.choice(self.mixes), [sample, another()]
        if kind == "mixup":
            pixels, shares = blend(*parts), [0.5, 0.5]
        else:
            if kind == "cutmix":
                width, height = (round(side * rng.uniform(0.3, 0.8)) for side in size)
                x, y = rng.randint(0, size[0] - width), rng.randint(0, size[1] - height)
                patches = [(x, y, x + width, y + height)]
            else:
                patches, parts = quadrants(rng, size)[1:], [*parts, another(), another()]
            pixels = sample.pixels
            for (left, top, right, bottom), part in zip(patches, parts[1:]):
                pixels[top:bottom, left:right] = part.pixels[top:bottom, left:right]
            shares = [(right - left) * (bottom - top) / (size[0] * size[1]) for left, top, right, bottom in patches]
            shares.insert(0, 1 - sum(shares))
        rows = np.concatenate([part.rows for part in parts])
        rows[:, 5] = shares
        return Sample(pixels, rows)
