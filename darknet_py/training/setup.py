"""Everything that a run reads and checks before its first iteration."""

from dataclasses import dataclass
from pathlib import Path

from darknet_py import official
from darknet_py._utils.files import PathLike
from darknet_py.datasets.check import compare_class_counts
from darknet_py.datasets.samples import Samples, box_samples, class_labels, class_samples
from darknet_py.errors import DarknetError
from darknet_py.evaluation import evaluate, evaluate_classifier
from darknet_py.formats.cfg import Overrides, read_cfg
from darknet_py.formats.data import Data, read_data, read_names
from darknet_py.formats.trees import read_map
from darknet_py.images.fit_rule import fit_named
from darknet_py.inference.classifier import Classifier
from darknet_py.inference.detector import Detector
from darknet_py.network import Network, build
from darknet_py.network.weights_io import count_floats
from darknet_py.notices import notice
from darknet_py.training import schedule
from darknet_py.transfer import load_for_training


@dataclass(frozen=True)
class Settings:
    """The arguments of `train`, which says what they mean."""

    data: PathLike | Data
    cfg: PathLike
    weights: PathLike | None
    clear: bool
    score: bool
    score_epochs: int
    iou_thresh: float
    thresh: float
    precision: str | None
    fit: str | None
    dialect: str | None
    overrides: Overrides | None
    names: PathLike | None
    seed: int | None
    workers: int | None
    verbose: bool


class TrainingSetup:
    def __init__(self, settings: Settings) -> None:
        """Layers that start fresh draw from torch's generator, so seed it first."""
        self.settings = settings
        self.data = data = settings.data if isinstance(settings.data, Data) else read_data(settings.data)
        self.network = network = Network(
            read_cfg(official.cfg_file(settings.cfg), settings.overrides), settings.dialect
        )
        network.require_trainable()
        schedule.check_schedule(network)
        if network.options.channels not in (1, 3):
            raise network.config.sections[0].error("image files have 1 or 3 channels. Use Network.loss.", "channels")

        self.samples = self._samples("train")
        self.validation = self._samples("valid") if settings.score else None
        self.names = self._names()
        self.weights: Path | None = official.weights_file(settings.weights) if settings.weights else None
        self._start_weights()
        build.tell_remarks(network.config, network.dialect)
        network.trained_fit = fit_named(settings.fit, detector=True) if settings.fit else network.training_fit
        for advice in [*compare_class_counts(network, data), *self._advice()]:
            notice(advice)

    def _samples(self, key: str) -> Samples:
        heads = self.network.box_heads
        if not heads:
            return class_samples(self.data, key, self.network.classes)
        classes = min(head.box_classes for head in heads)
        if key == "valid":
            classes = (
                len(read_map(self.data.file("map"), self.network.classes)) if self.data.map else self.network.classes
            )
        return box_samples(self.data, key, classes, heads[-1].classes if getattr(heads[-1], "tree", None) else 0)

    def _names(self) -> list[str] | None:
        if self.settings.names or self.data.names:
            return read_names(self.settings.names or self.data.file("names"))
        return None if self.network.box_heads else class_labels(self.data)

    def _start_weights(self) -> None:
        network, net = self.network, self.network.options
        if not self.weights:
            network.initialise()
            return
        if fresh := load_for_training(network, self.weights):
            notice(f"{self.weights} is loaded. These layers start fresh: {', '.join(map(str, fresh))}.")
        if self.settings.clear:
            network.seen = 0
        if 0 < net.max_batches <= network.context.iteration:
            raise DarknetError(
                f"{self.weights} has seen {network.seen:,} images, which is iteration {network.context.iteration:,} "
                f"with this batch, and max_batches is {net.max_batches:,}: there is nothing left to train. Add -clear "
                "to start the schedule again from these weights, or raise max_batches to go on."
            )

    def keep_fit(self) -> None:
        """A resumed run goes on with the fit that its checkpoint records, unless another is asked for."""
        if self.weights and self.network.box_heads and not self.settings.fit:
            network, size = self.network, self.weights.stat().st_size
            network.trained_fit = network.fit_rule.choose(network.dialect, network.header.version, size)[0]

    def _advice(self) -> list[str]:
        network, net, advice = self.network, self.network.options, []
        if net.images_per_iteration == 1:
            advice.append(
                f"{network.config.path} has batch=1, which is for testing. It is trained as written, but it learns "
                "far better with --set net.batch=64 --set net.subdivisions=8."
            )
        elif net.images_per_iteration != net.batch:
            advice.append(f"subdivisions does not divide the batch, so as in Darknet it is {net.images_per_iteration}.")
        if 0 < net.max_batches <= net.burn_in:
            advice.append(f"The run ends within burn_in={net.burn_in}, so it will learn little. Lower burn_in too.")
        pjreddies_scales = network.box_heads and network.dialect.fixed_scales and schedule.multi_scale(network)
        if pjreddies_scales and not 320 <= max(net.width, net.height) <= 608:
            advice.append(
                f"random=1 trains at 320 to 608 pixels, as in Darknet, so the model may do badly at its own "
                f"{net.width} x {net.height}. To train at that size, add --set {network.box_heads[-1].index}.random=0."
            )
        fit, floats = network.trained_fit, count_floats(network.context.layers)
        if network.box_heads and fit and not network.fit_rule.version_for(fit, network.dialect, floats):
            raise DarknetError(
                f"{network.config.path}: no weights header can record the fit {fit} for this cfg, so the trained model "
                "would later be run wrongly. Leave --fit out, and set letter_box in the cfg instead."
            )
        return advice

    def scores_at(self, iteration: int) -> bool:
        """AlexeyAB's rhythm: every few epochs, but not more often than every 100 iterations, and at the end."""
        net = self.network.options
        every = max(100, self.settings.score_epochs * len(self.samples) // net.images_per_iteration)
        regular = iteration >= net.burn_in and iteration % every == 0
        return self.validation is not None and (regular or iteration == net.max_batches)

    def evaluate(self) -> tuple[float, str]:
        """The validation score of the network as it is now, and the report's text."""
        names = self.names[: self.network.classes] if self.names else None
        if not self.network.box_heads:
            accuracy = evaluate_classifier(
                Classifier.from_network(self.network, names), self.data, samples=self.validation
            )
            return accuracy.top1, str(accuracy)
        detector = Detector.from_network(self.network, names)
        result = evaluate(
            detector,
            self.data,
            iou_thresh=self.settings.iou_thresh,
            thresh=self.settings.thresh,
            samples=self.validation,
        )
        return result.map, str(result)
