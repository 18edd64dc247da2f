"""From images to classes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from darknet_py.errors import DarknetError
from darknet_py.inference.model import Model, OnError, Output
from darknet_py.inference.results import Classes


class Classifier(Model):
    """Names whole images. `Classifier(cfg, weights, names)`, or `Classifier("darknet19")` for an official model."""

    detects = False

    def __call__(self, image: Any, top: int = 5, *, among: Sequence[int] | None = None) -> Classes:
        """The `top` classes of a path, a BGR array or a PIL image.

        `among` limits the classes that are ranked. For a WordTree it is by default what the dialect ranks: the
        leaves (pjreddie) or every node (AlexeyAB).
        """
        return self._ranked(self._output(image), top, self._candidates(top, among))

    def stream(
        self, source: Any, top: int = 5, *, among: Sequence[int] | None = None, on_error: OnError = None
    ) -> Iterator[Classes]:
        """Classify lazily, from the sources that `Detector.stream` takes."""
        candidates = self._candidates(top, among)
        return self._stream(source, lambda output: self._ranked(output, top, candidates), on_error)

    def _candidates(self, top: int, among: Sequence[int] | None) -> np.ndarray:
        if top < 1:
            raise DarknetError(f"top must be at least 1, not {top}.")
        named = np.arange(len(self.names))
        if among is not None:
            return np.intersect1d(named, among)
        return named[self.info.tree.leaves[named]] if self.info.tree and self.dialect.predicts_leaves_only else named

    def _ranked(self, output: Output, top: int, candidates: np.ndarray) -> Classes:
        (probabilities,) = output.arrays
        best = candidates[np.argsort(-probabilities[candidates], kind="stable")[:top]]
        return Classes(
            confidence=probabilities[best],
            class_id=best,
            class_names=self.names,
            image=output.image,
            source=output.item.source,
            frame=output.item.frame,
            fps=output.item.fps,
            tree=self.info.tree,
        )
