"""Labelled images with Darknet's augmentation: the source of our own loader, and a `Dataset` for any other."""

import random
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal

import cv2
import numpy as np
import torch
import torch.utils.data
from torch import Tensor

from darknet_py._utils.files import PathLike
from darknet_py.datasets.samples import Samples, read_samples
from darknet_py.errors import DarknetError
from darknet_py.formats.data import Data, read_data
from darknet_py.images.io import Size
from darknet_py.network import Network
from darknet_py.training.data.augment import Augmenter, Labelled, Sample, augmenter_for
from darknet_py.training.data.image_cache import ImageFiles
from darknet_py.training.schedule import generator


class SampleSource:
    """Makes augmented samples. Images are drawn with replacement, as in Darknet, each by its list's weight."""

    def __init__(self, samples: Samples, augmenter: Augmenter, images: ImageFiles) -> None:
        self.samples = samples
        self.augmenter = augmenter
        self.images = images
        self.cumulative_weights = samples.weights.cumsum()

    def read(self, index: int) -> Labelled:
        """Return an image and its label rows, as they are stored."""
        return self.images[index], self.samples.labels(index)

    def augmented(self, rng: random.Random, size: Size, index: int | None = None) -> Sample:
        """Return a sample of the image `index`, or of a random one. Any that are mixed into it are random."""
        chosen = [] if index is None else [index]

        def draw() -> Labelled:
            return self.read(chosen.pop() if chosen else self._random_index(rng))

        return self.augmenter(rng, draw, size)

    def shuffled_index(self, seed: int, position: int) -> int:
        """Return the image at this position of a run that goes through the data in epochs, each in a new order.

        An epoch takes evenly spaced points along the weights, so with equal weights it has each image exactly once.
        """
        count = len(self.samples)
        epoch, place = divmod(position, count)
        order, offset = _epoch_order(seed, epoch, count)
        return self._index_at((order[place] + offset) / count)

    def _random_index(self, rng: random.Random) -> int:
        return self._index_at(rng.random())

    def _index_at(self, share: float) -> int:
        """The image that lies this share of the way along the weights."""
        return int(self.cumulative_weights.searchsorted(share * self.cumulative_weights[-1]))


@lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, count: int) -> tuple[list[int], float]:
    """The numbers below `count` in a random order, and a random offset from 0 to 1."""
    rng = generator(seed, "epoch", epoch)
    return rng.sample(range(count), count), rng.random()


class Dataset(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    """The images and labels of a `.data` file, with the augmentation that a network's cfg asks for.

    Give it to a `DataLoader` with `collate_fn=collate`. Each read is augmented afresh, with randomness from torch's
    generator, so `torch.manual_seed` makes a run repeat itself, with workers too.

    Args:
        data: A `.data` file.
        network: Its cfg and dialect decide the size, the augmentation and which labels are valid.
        split: Which of the `.data` file's lists to read.
        augment: Whether to augment. By default `train` is augmented, and `valid` is only fitted to the size.
        size: The width and height of the images. By default the cfg's.

    Attributes:
        paths: The image files, in the order of their indices.
        weights: (N,) the `train_weights` of each image's list, for a `WeightedRandomSampler`.
        size: It may be changed between epochs, unless the `DataLoader` has `persistent_workers`.
    """

    def __init__(
        self,
        data: PathLike | Data,
        network: Network,
        split: Literal["train", "valid"] = "train",
        *,
        augment: bool | None = None,
        size: tuple[int, int] | None = None,
    ) -> None:
        if split not in ("train", "valid"):
            raise DarknetError(f"The split is 'train' or 'valid', not {split!r}.")
        net = network.options
        if net.channels not in (1, 3):
            raise network.config.sections[0].error("image files have 1 or 3 channels.", "channels")
        self.size = size or (net.width, net.height)
        network.check_size(*self.size)
        self.augment = split == "train" if augment is None else augment
        if not isinstance(data, Data):
            data = read_data(data)
        samples = read_samples(data, split, network)
        self.paths = samples.paths
        self.weights = samples.weights
        self._source = SampleSource(samples, augmenter_for(network), ImageFiles(samples.paths, net.kept_side))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        """Read one image.

        Returns:
            image: (C, H, W) RGB floats from 0 to 1.
            labels: (M, 5) rows of class, centre x, centre y, width and height, relative to the image. A classifier's
                boxes are zero, and a sixth column holds each label's share of a mixed image.
        """
        index = range(len(self))[index]  # counts a negative one from the end, and raises IndexError
        if torch.utils.data.get_worker_info():
            cv2.setNumThreads(0)  # the workers already fill the cores
        augmenter = self._source.augmenter
        if self.augment:
            rng = random.Random(int(torch.randint(2**62, (), device="cpu")))
            sample = augmenter.apply_jitter(self._source.augmented(rng, self.size, index))
        else:
            sample = augmenter.unaugmented(*self._source.read(index), self.size)
        image = torch.from_numpy(sample.pixels).permute(2, 0, 1) / 255
        return image, torch.from_numpy(sample.rows).float()


def collate(items: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Join the items of a `Dataset` into a batch, as `Network.loss` takes it.

    Args:
        items: N pairs of a (C, H, W) image and its (M, 5) labels.

    Returns:
        images: (N, C, H, W) RGB floats from 0 to 1.
        truths: (T, 6) rows of the image's place in the batch, class, centre x, centre y, width and height. A
            classifier's have their weights in a seventh column.
    """
    images = torch.stack([image for image, _ in items])
    return images, batch_truths(labels.numpy() for _, labels in items)


def batch_truths(labels: Iterable[np.ndarray]) -> Tensor:
    """Join the label rows of a batch's images, with each image's number as a new first column."""
    numbered = [np.insert(rows, 0, number, axis=1) for number, rows in enumerate(labels)]
    return torch.from_numpy(np.concatenate(numbered, dtype=np.float32))
