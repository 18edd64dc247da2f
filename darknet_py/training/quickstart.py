"""The whole job in small, with no download: draw a dataset, train a YOLOv2, score it and show its detections."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_py._utils.files import PathLike, write_text
from darknet_py.datasets.shapes import write_shapes
from darknet_py.dialect import DialectName
from darknet_py.errors import DarknetError
from darknet_py.evaluation import evaluate
from darknet_py.formats.cfg import Overrides
from darknet_py.formats.paths import PACKAGED, output_path
from darknet_py.images.io import write_image
from darknet_py.inference.detector import Detector
from darknet_py.training.loop import Callback, train


class Quickstart(NamedTuple):
    cfg: Path
    weights: Path
    map: float  # on images that training never saw
    picture: Path


def quickstart(
    folder: PathLike = "quickstart",
    *,
    device: str | None = None,
    dialect: DialectName | None = None,
    overrides: Overrides | None = None,
    seed: int | None = None,
    callback: Callback | None = None,
    verbose: bool = True,
) -> Quickstart:
    """The keywords are those of `train`. A second run in the same folder keeps its files, and any edits to them."""
    root = output_path(folder)
    data = root / "shapes.data"
    cfg = root / "shapes.cfg"
    picture = root / "predictions.jpg"
    if not cfg.exists():
        is_empty_folder = root.is_dir() and not any(root.iterdir())
        if root.exists() and not is_empty_folder:
            raise DarknetError(f"{root}: it holds other files. Name a new folder for the quickstart.")
        write_text(cfg, (PACKAGED / cfg.name).read_text())
    if not data.exists():
        write_shapes(root)
    weights = train(
        data, cfg, device=device, dialect=dialect, overrides=overrides, seed=seed, callback=callback, verbose=verbose
    ).weights

    detector = Detector(cfg, weights, device=device)
    photos = sorted((root / "valid").glob("*.jpg"))[:10]
    tiles = [found.draw() for found in detector.stream(photos)]
    write_image(picture, np.vstack([np.hstack(tiles[:5]), np.hstack(tiles[5:])]))
    return Quickstart(cfg, weights, evaluate(detector, data).map, picture)
