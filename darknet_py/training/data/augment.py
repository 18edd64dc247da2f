"""One training sample from random images: Darknet's augmentation for detectors and for classifiers."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from darknet_py.boxes import to_xyxy
from darknet_py.dialect import Dialect, Fit
from darknet_py.formats.net import NetOptions
from darknet_py.images.io import Size
from darknet_py.images.resize import fit_image, in_channels, tile_height
from darknet_py.network import Network
from darknet_py.training.data import geometry
from darknet_py.training.data.colour import Jitter, jitter_bytes, random_jitter
from darknet_py.training.data.tiles import random_tile

Labelled = tuple[np.ndarray, np.ndarray]  # a BGR image and its (N, 5) label rows
Draw = Callable[[], Labelled]  # gives a random one
MIXUP_NUMBERS = {0: [], 1: ["mixup"], 2: ["cutmix"], 3: ["mosaic"], 4: ["cutmix", "mosaic"]}


class Sample(NamedTuple):
    """An image at the network's size, with its labels."""

    pixels: np.ndarray  # (H, W, C) RGB bytes
    rows: np.ndarray  # class, centre x, centre y, width, height; for a classifier also a weight
    jitter: Jitter = Jitter()  # still to be applied


class Area(NamedTuple):
    """A rectangle of pixels. The right and bottom edges are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> Size:
        return self.right - self.left, self.bottom - self.top

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)


@dataclass(frozen=True)
class Augmenter(ABC):
    """Makes samples as a cfg asks. The order in which it draws random numbers is part of a seeded run's result."""

    net: NetOptions
    dialect: Dialect

    @abstractmethod
    def __call__(self, rng: random.Random, draw: Draw, size: Size) -> Sample:
        """Return an augmented sample of the first image that `draw` gives, perhaps mixed with further ones."""

    @abstractmethod
    def unaugmented(self, image: np.ndarray, rows: np.ndarray, size: Size) -> Sample:
        """Return the image fitted to `size`, with nothing random."""

    @property
    def saturates(self) -> bool:
        """Whether colour jitter follows AlexeyAB's 8-bit HSV."""
        return False

    @property
    def mixes(self) -> list[str]:
        """The ways in which the cfg lets images be mixed."""
        named = [name for name in ("cutmix", "mosaic") if getattr(self.net, name)]
        return named or MIXUP_NUMBERS[self.net.mixup]

    def apply_jitter(self, sample: Sample) -> Sample:
        """Return the sample with its pending change of colour made."""
        return Sample(jitter_bytes(sample.pixels, sample.jitter, self.saturates), sample.rows)

    def _flips(self, rng: random.Random) -> bool:
        return self.net.flip and rng.random() < 0.5


def augmenter_for(network: Network) -> Augmenter:
    """Return the augmentation that a network's cfg asks for, for the fit that it is trained with."""
    if not network.box_heads:
        return ClassAugmenter(network.options, network.dialect)
    head = network.box_heads[-1].options
    letterbox = (network.trained_fit or network.training_fit) == "letterbox"
    return BoxAugmenter(network.options, network.dialect, head.jitter, head.resize, letterbox, network.fit_rule.yolov1)


@dataclass(frozen=True)
class BoxAugmenter(Augmenter):
    """A detector's augmentation: a random view, colour, blur and noise, and mixup or mosaic."""

    jitter: float
    resize: float
    letterbox: bool
    yolov1: bool

    @property
    def pastes(self) -> bool:
        """Whether the geometry is pjreddie's, and not AlexeyAB's."""
        return self.letterbox and self.dialect.pastes_images

    @property
    def saturates(self) -> bool:
        return self.dialect.hsv_saturates and not self.yolov1

    def __call__(self, rng: random.Random, draw: Draw, size: Size) -> Sample:
        count = self._images_in_a_mix() if rng.random() < 0.5 else 1
        drawn = [draw() for _ in range(count)]
        if self.net.tile:
            tile_size = self.net.tile, tile_height(self.net.tile, (self.net.width, self.net.height))
            drawn = [random_tile(rng, image, rows, tile_size) for image, rows in drawn]
        has_whole_image_label = any((rows[:, 3] == 0).any() for _, rows in drawn)
        if count == 1 or has_whole_image_label:  # which would be untrue of a mix
            sample = self._single(rng, *drawn[0], size)
        elif count == 2:
            first = self.apply_jitter(self._single(rng, *drawn[0], size))
            second = self.apply_jitter(self._single(rng, *drawn[1], size))
            sample = Sample(_blend(first, second), np.concatenate([first.rows, second.rows]))
        else:
            sample = self._mosaic(rng, drawn, size)
        order = list(range(len(sample.rows)))
        rng.shuffle(order)  # which truth wins a collision depends on their order
        return sample._replace(rows=sample.rows[order])

    def unaugmented(self, image: np.ndarray, rows: np.ndarray, size: Size) -> Sample:
        view = geometry.fitted_view(_size_of(image), size, self.letterbox)
        pixels = _fitted_bytes(image, "letterbox" if self.letterbox else "stretch", size, self.net.channels)
        return Sample(pixels, geometry.moved_labels(rows, view.boxes(rows), smallest=(0, 0)))

    def _images_in_a_mix(self) -> int:
        if "mosaic" in self.mixes:
            return 4
        return 2 if "mixup" in self.mixes else 1

    def _random_view(self, rng: random.Random, image: np.ndarray, size: Size) -> geometry.View:
        if self.pastes:
            view = geometry.random_paste(rng, _size_of(image), size, self.jitter)
        else:
            view = geometry.random_window(rng, _size_of(image), size, self.jitter, self.resize, self.letterbox)
        return view._replace(flip=self._flips(rng))

    def _smallest_box(self, size: Size) -> tuple[float, float]:
        """The least relative width and height that a label keeps."""
        if self.yolov1:
            return 0.005, 0.005
        if self.pastes:
            return 0.001, 0.001
        return 1 / size[0], 1 / size[1]

    def _padding_colour(self, image: np.ndarray) -> tuple[float, ...] | None:
        if self.yolov1:
            return None  # it repeats the edge
        if self.pastes:
            return geometry.GREY
        return tuple(cv2.mean(image[::4])[:3])  # every fourth row is enough for the mean colour

    def _single(self, rng: random.Random, image: np.ndarray, rows: np.ndarray, size: Size) -> Sample:
        view = self._random_view(rng, image, size)
        return self._render(rng, image, rows, view, size, Area(0, 0, *size))

    def _render(
        self, rng: random.Random, image: np.ndarray, rows: np.ndarray, view: geometry.View, size: Size, area: Area
    ) -> Sample:
        """Return the pixels of one area of the view, and the labels of all of it."""
        origin = (area.left, area.top)
        matrix = view.matrix(_size_of(image), size, origin)
        warped = geometry.warp(image, matrix, area.size, self._padding_colour(image))
        rows = geometry.moved_labels(rows, view.boxes(rows), self._smallest_box(size))
        sample = Sample(in_channels(warped, self.net.channels), rows, random_jitter(rng, self.net))

        blur = rng.choice((0, 1, self.net.blur)) if self.net.blur else 0
        if blur:
            xyxy = to_xyxy(rows[:, 1:]) * _both_corners(size) - _both_corners(origin)
            sample = Sample(_blur_around_boxes(self.apply_jitter(sample).pixels, xyxy, blur), rows)
        if self.net.gaussian_noise and rng.random() < 0.5:
            sample = Sample(_add_noise(rng, self.apply_jitter(sample).pixels, self.net.gaussian_noise), rows)
        return sample

    def _mosaic(self, rng: random.Random, drawn: list[Labelled], size: Size) -> Sample:
        """Each quadrant shows the opposite corner of its own full-size view (Bochkovskiy et al., 2020)."""
        canvas = np.empty((size[1], size[0], self.net.channels), np.uint8)
        labels = []
        for (image, rows), quadrant in zip(drawn, _random_quadrants(rng, size)):
            view = self._random_view(rng, image, size)
            if rng.random() < 0.5:
                view = _jitter_on_shown_sides(view, quadrant)
            crop = _opposite_corner(view, quadrant, size)
            piece = self.apply_jitter(self._render(rng, image, rows, view, size, crop))
            canvas[quadrant.slices] = piece.pixels

            shift = (quadrant.left - crop.left, quadrant.top - crop.top)
            xyxy = to_xyxy(piece.rows[:, 1:]) * _both_corners(size) + _both_corners(shift)
            bounds = quadrant if self.net.mosaic_bound else Area(0, 0, *size)
            xyxy = xyxy.clip(_both_corners(bounds[:2]), _both_corners(bounds[2:]))
            labels.append(geometry.moved_labels(piece.rows, xyxy / _both_corners(size), self._smallest_box(size)))
        return Sample(canvas, np.concatenate(labels, dtype=np.float32))


@dataclass(frozen=True)
class ClassAugmenter(Augmenter):
    """A classifier's augmentation: a rotated crop, colour and blur, and mixup, cutmix or mosaic."""

    def __call__(self, rng: random.Random, draw: Draw, size: Size) -> Sample:
        sample = self._single(rng, *draw(), size)
        if self.mixes and rng.random() < 0.5:
            sample = self._mix(rng, self.apply_jitter(sample), draw, size)
        if self.net.blur and rng.random() < 0.25:
            side = 15 if self.net.blur == 1 else self.net.blur
            sample = Sample(_blur(self.apply_jitter(sample).pixels, side), sample.rows)
        return sample

    def unaugmented(self, image: np.ndarray, rows: np.ndarray, size: Size) -> Sample:
        return Sample(_fitted_bytes(image, self.dialect.valid_fit, size, self.net.channels), _with_full_weight(rows))

    def _single(self, rng: random.Random, image: np.ndarray, rows: np.ndarray, size: Size) -> Sample:
        net = self.net
        flip = self._flips(rng)
        if net.center:
            pixels = _fitted_bytes(image, "square", size, net.channels)
            if flip:
                pixels = pixels[:, ::-1].copy()
        else:
            low = net.min_ratio or (net.min_crop or net.width) / net.width
            high = net.max_ratio or (net.max_crop or 2 * net.width) / net.width
            crop = max(round(size[0] * rng.uniform(low, high)), 1)
            matrix = geometry.random_rotated_crop(
                rng, _size_of(image), size, crop, net.aspect, net.angle, self.dialect.centres_small_images, flip
            )
            pixels = in_channels(geometry.warp(image, matrix, size, (0, 0, 0)), net.channels)
        return Sample(pixels, _with_full_weight(rows), random_jitter(rng, net))

    def _mix(self, rng: random.Random, sample: Sample, draw: Draw, size: Size) -> Sample:
        """Mix further images into `sample`. Each label's weight is its image's share of the result."""

        def another() -> Sample:
            return self.apply_jitter(self._single(rng, *draw(), size))

        kind = rng.choice(self.mixes)
        others = [another()]
        if kind == "mixup":
            pixels = _blend(sample, others[0])
            shares = [0.5]
        else:
            if kind == "cutmix":
                patches = [_random_patch(rng, size)]
            else:
                patches = _random_quadrants(rng, size)[1:]
                others += [another(), another()]
            pixels = sample.pixels
            for patch, other in zip(patches, others):
                pixels[patch.slices] = other.pixels[patch.slices]
            shares = [patch.size[0] * patch.size[1] / (size[0] * size[1]) for patch in patches]
        rows = np.concatenate([part.rows for part in (sample, *others)])
        rows[:, 5] = [1 - sum(shares), *shares]
        return Sample(pixels, rows)


def _size_of(image: np.ndarray) -> Size:
    return image.shape[1], image.shape[0]


def _both_corners(point: tuple[int, ...]) -> tuple[int, ...]:
    """Repeat an (x, y) pair, so that it applies to both corners of an xyxy box."""
    return (*point, *point)


def _with_full_weight(rows: np.ndarray) -> np.ndarray:
    return np.column_stack([rows, np.ones(len(rows), np.float32)])


def _fitted_bytes(image: np.ndarray, fit: Fit, size: Size, channels: int) -> np.ndarray:
    return fit_image(image, fit, size, channels).round().astype(np.uint8)


def _random_patch(rng: random.Random, size: Size) -> Area:
    """Draw the rectangle that cutmix replaces."""
    width, height = (round(side * rng.uniform(0.3, 0.8)) for side in size)
    left = rng.randint(0, size[0] - width)
    top = rng.randint(0, size[1] - height)
    return Area(left, top, left + width, top + height)


def _random_quadrants(rng: random.Random, size: Size) -> list[Area]:
    """Draw a mosaic's four areas, in reading order. None is empty."""
    width, height = size
    x = min(max(round(width * rng.uniform(0.2, 0.8)), 1), width - 1)
    y = min(max(round(height * rng.uniform(0.2, 0.8)), 1), height - 1)
    return [Area(0, 0, x, y), Area(x, 0, width, y), Area(0, y, x, height), Area(x, y, width, height)]


def _jitter_on_shown_sides(view: geometry.View, quadrant: Area) -> geometry.View:
    """Move both margins of each axis to the side that the quadrant shows."""
    margins_x = view.left + view.right
    margins_y = view.top + view.bottom
    left = margins_x if _shows_left_of_image(view, quadrant) else 0
    top = margins_y if quadrant.top > 0 else 0
    return geometry.View(left, top, margins_x - left, margins_y - top, view.flip)


def _shows_left_of_image(view: geometry.View, quadrant: Area) -> bool:
    return quadrant.left == 0 if view.flip else quadrant.left > 0


def _opposite_corner(view: geometry.View, quadrant: Area, size: Size) -> Area:
    """Return the part of a full-size view that fills a quadrant."""
    width, height = quadrant.size
    margin_x = view.left if _shows_left_of_image(view, quadrant) else view.right
    margin_y = view.top if quadrant.top > 0 else view.bottom
    left = _crop_start(size[0], width, margin_x, from_end=quadrant.left == 0)
    top = _crop_start(size[1], height, margin_y, from_end=quadrant.top == 0)
    return Area(left, top, left + width, top + height)


def _crop_start(side: int, length: int, margin: float, from_end: bool) -> int:
    """Return where a crop at one end of a view starts, moved past any padding there."""
    padding = min(max(int(-margin * side), 0), side - length)
    return side - length - padding if from_end else padding


def _blend(first: Sample, second: Sample) -> np.ndarray:
    return np.atleast_3d(cv2.addWeighted(first.pixels, 0.5, second.pixels, 0.5, 0))


def _blur(pixels: np.ndarray, side: int) -> np.ndarray:
    odd_side = side // 2 * 2 + 1
    return np.atleast_3d(cv2.GaussianBlur(pixels, (odd_side, odd_side), 0))


def _blur_around_boxes(pixels: np.ndarray, xyxy: np.ndarray, level: int) -> np.ndarray:
    """Level 1 blurs the background alone. Others blur everything, but never by more than small objects can bear."""
    if level > 1 and len(xyxy):
        shortest_side = int((xyxy[:, 2:] - xyxy[:, :2]).min())
        level = min(level, shortest_side // 8)
    if level != 1:
        return _blur(pixels, level)
    blurred = _blur(pixels, 17)
    for corners in xyxy.clip(min=0).astype(int):
        box = Area(*corners).slices
        blurred[box] = pixels[box]
    return blurred


def _add_noise(rng: random.Random, pixels: np.ndarray, deviation: int) -> np.ndarray:
    noise = np.random.default_rng(rng.getrandbits(64)).standard_normal(pixels.shape, np.float32)
    brightening = (noise * min(deviation, 127)).clip(0, 255).astype(np.uint8)  # unsigned, as Darknet's
    return np.atleast_3d(cv2.add(pixels, brightening))
