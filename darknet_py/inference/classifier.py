"""From images to classes."""

from collections.abc import Iterator, Sequence

import numpy as np

from darknet_py.dialect import Fit
from darknet_py.errors import DarknetError
from darknet_py.inference.model import Model, OnError, RawOutput
from darknet_py.inference.results import Classes
from darknet_py.inference.sources import Image, Source


class Classifier(Model):
    """Names whole images: `Classifier(cfg, weights, names)`, or `Classifier("darknet19")` for an official model.

    It takes the arguments of `Model`.
    """

    detects = False

    def __call__(
        self, image: Image, top: int = 5, *, among: Sequence[int] | None = None, fit: Fit | None = None
    ) -> Classes:
        """Classify one image.

        Args:
            image: A path, a file's bytes, an (H, W, 3) BGR array as OpenCV gives, or a PIL image.
            top: How many classes to return.
            among: The classes that are ranked. By default all named ones or, of a WordTree in pjreddie's dialect, the
                leaves.
            fit: Another fit than the model's, for this call.

        Returns:
            The likeliest classes with their probabilities, best first.
        """
        candidates = self._candidates(top, among)
        return self._ranked(self.raw(image, fit=fit), top, candidates)

    def stream(
        self,
        source: Source,
        top: int = 5,
        *,
        among: Sequence[int] | None = None,
        fit: Fit | None = None,
        on_error: OnError = None,
    ) -> Iterator[Classes]:
        """Classify many images, lazily and in batches.

        Args:
            source: A folder, glob, list file, video, camera number, stream address, image, or an iterable of those.
            top: As in `__call__`.
            among: As in `__call__`.
            fit: As in `__call__`.
            on_error: Takes the error of each image that cannot be read, and the rest go on. By default it is raised.

        Returns:
            The likeliest classes of each image or frame, in the source's order.
        """
        candidates = self._candidates(top, among)
        return self.stream_raw(source, lambda output: self._ranked(output, top, candidates), fit=fit, on_error=on_error)

    def _candidates(self, top: int, among: Sequence[int] | None) -> np.ndarray:
        if top < 1:
            raise DarknetError(f"top must be at least 1, not {top}.")
        named = np.arange(len(self.names))
        if among is not None:
            return np.intersect1d(named, among)
        if self.info.tree and self.dialect.predicts_leaves_only:
            return named[self.info.tree.leaves[named]]
        return named

    def _ranked(self, output: RawOutput, top: int, candidates: np.ndarray) -> Classes:
        (probabilities,) = output.arrays
        order = np.argsort(-probabilities[candidates], kind="stable")
        best = candidates[order[:top]]
        return Classes(
            confidence=probabilities[best],
            class_id=best,
            class_names=self.names,
            image=output.image,
            source=output.item.source,
            frame=output.item.frame,
            fps=output.item.fps,
            time=output.item.time,
            tree=self.info.tree,
        )
