"""The whole job in small, with no download: draw a dataset, train a YOLOv2, score it and show its detections."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknet_py._utils.files import PathLike, write_text
from darknet_py.datasets.shapes import write_shapes
from darknet_py.errors import DarknetError
from darknet_py.evaluation import evaluate
from darknet_py.formats.paths import PACKAGED
from darknet_py.images.io import write_image
from darknet_py.inference.detector import Detector
from darknet_py.training import train


class Quickstart(NamedTuple):
    cfg: Path
    weights: Path
    map: float  # on images that training never saw
    picture: Path


def quickstart(folder: PathLike = "quickstart", **training: Any) -> Quickstart:
    """`training` goes to `train`. A second run in the same folder keeps its files, and any edits to them."""
    root = Path(folder)
    data, cfg, picture = root / "shapes.data", root / "shapes.cfg", root / "predictions.jpg"
    if not cfg.exists():
        if root.exists() and not (root.is_dir() and next(root.iterdir(), None) is None):
            raise DarknetError(f"{root}: it holds other files. Name a new folder for the quickstart.")
        write_text(cfg, (PACKAGED / cfg.name).read_text())
    if not data.exists():
        write_shapes(root)
    weights = train(data, cfg, **training).weights

    detector = Detector(cfg, weights, device=training.get("device"))
    tiles = [found.draw() for found in detector.stream(sorted((root / "valid").glob("*.jpg"))[:10])]
    write_image(picture, np.vstack([np.hstack(tiles[:5]), np.hstack(tiles[5:])]))
    return Quickstart(cfg, weights, evaluate(detector, data).map, picture)
