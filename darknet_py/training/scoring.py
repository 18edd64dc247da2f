"""Scoring the validation set during a run."""

import gc
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch

from darknet_py.errors import DarknetError
from darknet_py.evaluation import evaluate, evaluate_classifier
from darknet_py.images.io import read_image
from darknet_py.inference.classifier import Classifier
from darknet_py.inference.detector import Detector
from darknet_py.notices import notice
from darknet_py.training.setup import TrainingSetup
from darknet_py.training.trainer import StepResult

LEAST_INTERVAL = 100  # iterations


class Score(NamedTuple):
    value: float  # mAP, or a classifier's top-1 accuracy, from 0 to 1
    report: str  # as `detector map` or `classifier valid` prints it


class Scorer:
    """Scores the network in AlexeyAB's rhythm: every few epochs after burn-in, and at the end."""

    def __init__(self, setup: TrainingSetup) -> None:
        self.setup = setup
        self.net = setup.network.options
        images = setup.settings.score_epochs * len(setup.samples)
        self.interval = max(images // self.net.images_per_iteration, LEAST_INTERVAL)
        self.failure = ""  # why the latest scoring failed

    def check_images(self) -> None:
        """Decode every validation image, so that a bad one is refused now and not after hours of training."""
        if self.setup.validation is None:
            return
        with ThreadPoolExecutor() as pool:
            for _ in pool.map(lambda path: read_image(path).shape, self.setup.validation.paths):
                pass

    def is_scheduled(self, iteration: int) -> bool:
        if self.setup.validation is None:
            return False
        regular = iteration >= self.net.burn_in and iteration % self.interval == 0
        return regular or iteration == self.net.max_batches

    def is_due(self, result: StepResult) -> bool:
        """Whether to score now. Weights whose loss was not finite are scored only if they are the final ones."""
        is_last = result.iteration == self.net.max_batches
        return self.is_scheduled(result.iteration) and (is_last or not result.skipped)

    def score(self, iteration: int) -> Score | None:
        """Score the network as it is now. A failure gives None, since it must not cost the run."""
        try:
            score = self.evaluate()
        except (DarknetError, torch.OutOfMemoryError) as error:
            self.failure = str(error)
            if iteration != self.net.max_batches:  # then the run's own error tells of it
                notice(f"Iteration {iteration:,} could not be scored: {error}", "scoring-failed")
            return None
        self.failure = ""
        gc.collect()  # the scored copy of the network holds cycles, and with them device memory
        return score

    def evaluate(self) -> Score:
        setup = self.setup
        network = setup.network
        names = setup.names[: network.classes] if setup.names else None
        if not network.box_heads:
            accuracy = evaluate_classifier(
                Classifier.from_network(network, names), setup.data, samples=setup.validation
            )
            return Score(accuracy.top1, str(accuracy))
        result = evaluate(
            Detector.from_network(network, names),
            setup.data,
            iou_thresh=setup.settings.iou_thresh,
            thresh=setup.settings.thresh,
            samples=setup.validation,
        )
        return Score(result.map, str(result))
