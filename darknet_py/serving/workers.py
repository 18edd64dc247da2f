"""Running a detector on images that arrive one by one, as fast as on a folder."""

import copy
from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from darknet_py.images.io import decode_image
from darknet_py.inference.detector import Detector
from darknet_py.inference.pipeline import BATCH_BYTES
from darknet_py.inference.results import Detections


class Workers:
    """Threads that decode images and detect in them, oldest first.

    An image that arrives alone gets all of a CPU's cores. When several wait, each gets a core of its own or, on a GPU,
    they run as a batch.

    Args:
        detector: The model.
        most_pixels: A larger image is refused before it is decoded.
        settings: Keywords for the detector's calls, other than `thresh`.
    """

    def __init__(self, detector: Detector, most_pixels: int, settings: Mapping[str, Any]) -> None:
        self._quickest = detector
        self._streaming = copy.copy(detector)
        self._streaming.engine = detector.engine.streaming()
        self._most_pixels = most_pixels
        self._settings = settings
        self._waiting: OrderedDict[Future[Detections], tuple[bytes, float]] = OrderedDict()
        self._unanswered: set[Future[Detections]] = set()
        self._pool = ThreadPoolExecutor(detector.engine.concurrency, "detect")

    def warm_up(self, thresh: float) -> None:
        """Run each engine once, since its first call is slow. Wrong settings raise their error here."""
        blank = np.zeros((32, 32, 3), np.uint8)
        self._quickest(blank, thresh, **self._settings)
        self._streaming(blank, thresh, **self._settings)

    def submit(self, data: bytes, thresh: float) -> Future[Detections]:
        """Queue an image file's bytes. If the future is cancelled while it waits, the image is skipped."""
        result: Future[Detections] = Future()
        self._unanswered.add(result)
        self._waiting[result] = (data, thresh)
        result.add_done_callback(self._forget)
        self._pool.submit(self._work)
        return result

    def _forget(self, result: Future[Detections]) -> None:
        self._unanswered.discard(result)
        self._waiting.pop(result, None)  # it is still there if it was cancelled

    def _work(self) -> None:
        for thresh, batch in self._take_batch().items():
            results, images = zip(*batch)
            try:
                all_found = self._detect(list(images), thresh)
            except Exception as error:
                for result in results:
                    result.set_exception(error)
            else:
                for result, found in zip(results, all_found):
                    result.set_result(found)

    def _take_batch(self) -> dict[float, list[tuple[Future[Detections], np.ndarray]]]:
        """Decode as many waiting images as the engine takes at once, and group them by threshold."""
        groups = defaultdict(list)
        count = 0
        size = 0
        while count < self._streaming.engine.batch and size < BATCH_BYTES:
            try:
                result, (data, thresh) = self._waiting.popitem(last=False)
            except KeyError:
                break
            if not result.set_running_or_notify_cancel():
                continue
            try:
                image = decode_image(data, "image", self._most_pixels)
            except Exception as error:
                result.set_exception(error)
                continue
            groups[thresh].append((result, image))
            count += 1
            size += image.nbytes
        return groups

    def _detect(self, images: list[np.ndarray], thresh: float) -> list[Detections]:
        if len(images) > 1:
            return list(self._streaming.stream(images, thresh, **self._settings))
        is_alone = len(self._unanswered) == 1
        detector = self._quickest if is_alone else self._streaming
        return [detector(images[0], thresh, **self._settings)]
