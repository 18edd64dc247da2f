"""Everything that a run reads and checks before its first iteration."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from darknet_py import official
from darknet_py._utils.files import PathLike
from darknet_py.datasets.samples import Samples, read_samples
from darknet_py.datasets.trainable import check_cfg, check_frozen_layers, check_start, class_names
from darknet_py.datasets.validation import read_validation
from darknet_py.dialect import DialectName, Fit
from darknet_py.formats.cfg import Overrides, read_cfg
from darknet_py.formats.data import Data, read_data
from darknet_py.images.fit_rule import fit_named
from darknet_py.network import Network
from darknet_py.notices import notice
from darknet_py.transfer import load_for_training, start_at_prior

Precision = Literal["fp32", "bf16", "fp16"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `train` that every process needs. `train` says what they mean."""

    data: PathLike | Data
    cfg: PathLike
    weights: PathLike | None
    clear: bool
    score: bool
    score_epochs: int
    iou_thresh: float
    thresh: float
    precision: Precision | None
    fit: Fit | None
    dialect: DialectName | None
    overrides: Overrides | None
    names: PathLike | None
    seed: int | None
    workers: int | None
    verbose: bool


@dataclass(frozen=True)
class TrainingSetup:
    """A run's inputs, read and found fit to train."""

    settings: Settings
    data: Data
    network: Network  # with its starting weights
    weights: Path | None  # the file that those came from
    samples: Samples
    validation: Samples | None  # only if it is to be scored
    names: list[str] | None

    @classmethod
    def read(cls, settings: Settings) -> "TrainingSetup":
        """Read and check everything, and write nothing. Fresh layers draw from torch's generator, so seed it first."""
        data = settings.data if isinstance(settings.data, Data) else read_data(settings.data)
        network = Network(read_cfg(official.cfg_file(settings.cfg), settings.overrides), settings.dialect)
        check_cfg(network)
        samples = read_samples(data, "train", network)
        names = class_names(data, network, settings.names)
        validation = read_validation(data, network, names) if settings.score else None

        weights = official.weights_file(settings.weights) if settings.weights else None
        if weights:
            _load_weights(network, weights)
        else:
            _initialise(network)
        if settings.clear:
            network.seen = 0
        network.trained_fit = fit_named(settings.fit, detector=True) if settings.fit else network.training_fit
        check_start(network, data, weights)
        return cls(settings, data, network, weights, samples, validation, names)

    def keep_checkpoint_fit(self) -> None:
        """Go on with the fit that the starting weights record, as a resumed run must, unless another was asked for."""
        network = self.network
        if self.weights and network.box_heads and not self.settings.fit:
            size = self.weights.stat().st_size
            network.trained_fit, _ = network.fit_rule.choose(network.dialect, network.header.version, size)


def _initialise(network: Network) -> None:
    every_layer = range(len(network.layers))
    check_frozen_layers(network, every_layer)
    network.initialise()
    if network.options.head_prior:
        start_at_prior(network, every_layer)


def _load_weights(network: Network, weights: Path) -> None:
    fresh = load_for_training(network, weights)
    check_frozen_layers(network, fresh)
    if fresh:
        notice(f"{weights} is loaded. These layers start fresh: {', '.join(map(str, fresh))}.", "fresh-layers")
