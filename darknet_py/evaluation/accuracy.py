"""`classifier valid`: top-1 and top-k accuracy."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darknet_py._utils.files import PathLike
from darknet_py.datasets.samples import Samples, read_samples
from darknet_py.datasets.validation import ranked_classes
from darknet_py.dialect import Fit
from darknet_py.evaluation.inputs import as_data, stills, with_progress
from darknet_py.formats.data import Data
from darknet_py.inference.classifier import Classifier
from darknet_py.notices import notice


@dataclass(frozen=True, repr=False, eq=False)
class Accuracy:
    """A classifier's scores, as fractions.

    Attributes:
        ranks: (images,) the rank of each image's true class, from 0; `top` if it is not among the best.
        top: The k of top-k.
        fit: How the images were brought to the network's size.
    """

    ranks: np.ndarray
    top: int
    fit: Fit

    @property
    def top1(self) -> float:
        """The share of images whose true class came first."""
        return float(np.mean(self.ranks == 0))

    @property
    def topk(self) -> float:
        """The share of images whose true class was among the best `top`."""
        return float(np.mean(self.ranks < self.top))

    def lines(self) -> Iterator[str]:
        """Darknet's console lines: the figures so far, after each image."""
        images = np.arange(1, len(self.ranks) + 1)
        running_top1 = np.cumsum(self.ranks == 0) / images
        running_topk = np.cumsum(self.ranks < self.top) / images
        for index, (top1, topk) in enumerate(zip(running_top1, running_topk)):
            yield f"{index}: top 1: {top1:f}, top {self.top}: {topk:f}"

    def __repr__(self) -> str:
        return f"<Accuracy: {self} over {len(self.ranks):,} images>"

    def __str__(self) -> str:
        return f"top 1: {self.top1:f}, top {self.top}: {self.topk:f}"


def evaluate_classifier(
    classifier: Classifier, data: Data | PathLike, top: int | None = None, samples: Samples | None = None
) -> Accuracy:
    """Score a classifier by top-1 and top-k accuracy.

    Images are fitted as in the dialect's `classifier valid`, unless the classifier was given a fit.

    Args:
        classifier: The model.
        data: A .data file, whose `valid` images are scored.
        top: The k of top-k. By default the .data file's `top`.
        samples: The `valid` samples, if they are already read.

    Returns:
        The accuracies, and the rank of each image's true class.
    """
    data = as_data(data)
    info = classifier.info
    top = top or data.top
    fit = classifier.fit if info.fit_source == "asked" else classifier.dialect.valid_fit
    ranked = ranked_classes(data, info.tree, len(classifier.names))
    if samples is None:
        samples = read_samples(data, "valid", info)

    labels = samples.rows[samples.starts[:-1], 0].astype(int)
    unranked = np.count_nonzero(~np.isin(labels, ranked))
    if unranked:
        message = f"{unranked:,} of {len(labels):,} images count as wrong, since their class is no leaf or has no name."
        notice(message, "unranked-class", data.place("valid"))

    results = classifier.stream(stills(samples.paths), top, among=ranked, fit=fit)
    ranks = []
    for result, label in zip(with_progress(results, len(samples)), labels):
        best_classes = result.class_id.tolist()
        ranks.append(best_classes.index(label) if label in best_classes else top)
    return Accuracy(np.array(ranks), top, fit)
