"""The photos and models that every contender gets, and the tables that come out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
import torch

from darknet_py import Network
from darknet_py._utils.files import write_text
from darknet_py.datasets.shapes import draw_shapes
from darknet_py.formats.data import images_in
from darknet_py.heads.anchored import AnchoredHead
from darknet_py.images.io import Size, read_image, write_image
from darknet_py.images.resize import fit_image
from darknet_py.layers.batchnorm import Normalised
from darknet_py.layers.convolutional import Convolutional
from darknet_py.official import cfg_file


@dataclass
class Setup:
    folder: Path
    cfgs: Sequence[str]
    train_cfgs: Sequence[str]
    opencv4: Path | None
    darknet: Sequence[Path]
    batch: int | None
    photos: Path | None
    seconds: float
    rounds: int
    datasets: Sequence[Path] = ()

    def pictures(self, size: Size, count: int, suffix: str = "jpg") -> Path:
        """A folder of that many photos of one size."""
        folder = self.folder / f"{size[0]}x{size[1]}-{count}"
        if folder.exists():
            return folder
        if self.photos:
            images = [read_image(path) for path in islice(cycle(images_in(self.photos)), count)]
        else:
            rng = np.random.default_rng(0)
            images = [draw_shapes(rng)[0] for _ in range(count)]
        for index, image in enumerate(images):
            write_image(folder / f"{index:04d}.{suffix}", cv2.resize(image, size, interpolation=cv2.INTER_CUBIC))
        return folder

    @cached_property
    def models(self) -> list[Path]:
        """A cfg for each network, with its weights, names and .data file beside it."""
        return [self._model(cfg_file(cfg)) for cfg in self.cfgs]

    def _model(self, source: Path) -> Path:
        weights = source.with_suffix(".weights")
        cfg = self.folder / source.name
        network = Network.from_cfg(source, weights if weights.exists() else None)
        if not weights.exists():
            _make_lifelike(network, sorted(self.pictures((640, 480), 8).iterdir()))
        network.save_weights(cfg.with_suffix(".weights"))
        # OpenCV zeroes the scores below the cfg's `thresh`, which Darknet reads only in training.
        write_text(cfg, network.config.edited({f"{head.index}.thresh": 0.004 for head in network.box_heads}))
        write_text(cfg.with_suffix(".names"), "".join(f"class{index}\n" for index in range(network.classes)))
        write_text(cfg.with_suffix(".data"), f"classes={network.classes}\nnames={cfg.with_suffix('.names')}\n")
        return cfg


@torch.no_grad()
def _make_lifelike(network: Network, photos: list[Path]) -> None:
    """Seeded weights whose heads behave like trained ones: a few sure boxes, and some hundreds of faint ones."""
    torch.manual_seed(0)
    network.eval().initialise()
    for layer in network.layers:
        if isinstance(layer, Normalised) and layer.scale is not None:
            layer.variance.fill_(0.35 if network.dialect.uniform_filters else 1)
    size = (network.options.width, network.options.height)
    images = torch.from_numpy(np.stack([fit_image(read_image(photo), "stretch", size) for photo in photos]))
    for head, x in zip(network.box_heads, network.head_inputs(images.permute(0, 3, 1, 2) / 255)):
        last = network.layers[head.index - 1]
        assert isinstance(head, AnchoredHead) and isinstance(last, Convolutional), "give this network its weights"
        # Give the logits of x, y, width, height, objectness and the classes a trained head's mean and spread.
        objectness, classes = (-6, 0) if head.section.name == "region" else (-8, -7)
        spread = torch.tensor([1, 1, 0.4, 0.4, 2] + [2.5] * head.classes).repeat(len(head.mask)) / x.std((0, 2, 3))
        centre = torch.tensor([0, 0, 0, 0, objectness] + [classes] * head.classes).repeat(len(head.mask))
        last.weight.mul_(spread[:, None, None, None])
        last.bias.copy_(centre - x.mean((0, 2, 3)) * spread)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
