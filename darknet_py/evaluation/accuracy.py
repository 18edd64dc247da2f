"""`classifier valid`: top-1 and top-k accuracy."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darknet_py._utils import limits
from darknet_py._utils.files import PathLike, read_lines
from darknet_py.datasets.samples import Samples, class_samples
from darknet_py.dialect import Fit
from darknet_py.errors import DarknetError, excerpt
from darknet_py.evaluation.inputs import as_data, stills, with_progress
from darknet_py.formats.data import Data
from darknet_py.inference.classifier import Classifier
from darknet_py.notices import notice


@dataclass(frozen=True, repr=False, eq=False)
class Accuracy:
    """A classifier's scores, as fractions."""

    ranks: np.ndarray  # of each image's true class, from 0; `top` if it is not among the best
    top: int
    fit: Fit

    @property
    def top1(self) -> float:
        return float(np.mean(self.ranks == 0))

    @property
    def topk(self) -> float:
        return float(np.mean(self.ranks < self.top))

    def lines(self) -> Iterator[str]:
        """Darknet's console lines: the figures so far, after each image."""
        for index, (first, within) in enumerate(zip(np.cumsum(self.ranks == 0), np.cumsum(self.ranks < self.top))):
            yield f"{index}: top 1: {first / (index + 1):f}, top {self.top}: {within / (index + 1):f}"

    def __repr__(self) -> str:
        return f"<Accuracy: {self} over {len(self.ranks):,} images>"

    def __str__(self) -> str:
        return f"top 1: {self.top1:f}, top {self.top}: {self.topk:f}"


def evaluate_classifier(
    classifier: Classifier, data: Data | PathLike, top: int | None = None, samples: Samples | None = None
) -> Accuracy:
    """Score a classifier on the `valid` images of a .data file, or on `samples` that are already read.

    `top` is by default the .data file's. Images are fitted as in the dialect's `classifier valid`, unless a fit was
    asked for.
    """
    data, model, info = as_data(data), copy.copy(classifier), classifier.info
    if model.fit == info.fit and info.fit_reason != "as asked":
        model.fit = model.dialect.valid_fit
    top, among = top or data.top, _ranked_classes(model, data)
    samples = class_samples(data, "valid", info.classes) if samples is None else samples
    results = with_progress(model.stream(stills(samples.paths), top, among=among), len(samples))
    labels = samples.rows[samples.starts[:-1], 0].astype(int)
    if unranked := int(np.sum(~np.isin(labels, among))):
        notice(f"{unranked:,} of {len(labels):,} images count as wrong, since their class is no leaf or has no name.")
    ranks = [np.flatnonzero(best.class_id == label).min(initial=top) for best, label in zip(results, labels)]
    return Accuracy(np.array(ranks), top, model.fit)


def _ranked_classes(model: Classifier, data: Data) -> list[int]:
    """The named classes; of a WordTree, only its leaves or the nodes that the .data file's `leaves` lists."""
    tree, named = model.info.tree, range(len(model.names))
    if not data.leaves:
        return [node for node in named if not tree or tree.leaves[node]]
    if not tree:
        raise DarknetError(f"{data.place('leaves')}: {model.cfg} has no tree, and so no leaves. Remove this line.")
    nodes = set(tree.names)
    leaves = {name: place for place, name in read_lines(data.file("leaves"), limits.LABEL_BYTES)}
    if unknown := next((name for name in leaves if name not in nodes), None):
        raise DarknetError(f"{leaves[unknown]}: the tree has no node {excerpt(unknown)}. Spell it as the tree does.")
    return [node for node in named if tree.names[node] in leaves]
