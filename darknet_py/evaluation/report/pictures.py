"""Which images the page holds, and their small copies."""

import base64
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, zip_longest

import cv2

from darknet_py.errors import DarknetError
from darknet_py.evaluation.analysis import Analysis, ImageResult
from darknet_py.images.io import read_image

MOST_PICTURES = 300
MOST_PICTURE_BYTES = 4_000_000  # all together, as text
LONGER_SIDE = 640
JPEG_QUALITY = 70
AT_ONCE = 4


def by_interest(analysis: Analysis) -> list[ImageResult]:
    """Every image. They are taken in turn from the worst, the suspects and the examples, so that each has pictures."""
    suspects = dict.fromkeys(suspect.image for suspect in analysis.suspects)
    turns = zip_longest(analysis.images, suspects, _examples(analysis.images))
    return list(dict.fromkeys(image for image in chain.from_iterable(turns) if image))


def _examples(images: list[ImageResult]) -> Iterator[ImageResult]:
    """For each kind of error in each cell of the confusion matrix, the commonest first, its most confident case."""
    counts: Counter[tuple[str, int, int]] = Counter()
    best: dict[tuple[str, int, int], tuple[float, ImageResult]] = {}
    for image in images:
        false = zip(*(array[image.false].tolist() for array in (image.kind, image.actual, image.class_id)))
        cases = list(zip(false, image.confidence[image.false].tolist()))
        missed = zip(image.truth_class_id[image.missed].tolist(), image.detected_as[image.missed].tolist())
        cases += [(("missed", *cell), 0.0) for cell in missed]
        for group, confidence in cases:
            counts[group] += 1
            if group not in best or confidence > best[group][0]:
                best[group] = (confidence, image)
    return (best[group][1] for group, _ in counts.most_common())


def pictures(images: list[ImageResult]) -> dict[ImageResult, str]:
    """The first images as data URLs, as many as the page has room for."""
    made = {}
    room = MOST_PICTURE_BYTES
    chosen = images[:MOST_PICTURES]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for image, url in zip(chosen, pool.map(_data_url, chosen)):
            room -= len(url)
            if room < 0:
                pool.shutdown(cancel_futures=True)
                break
            if url:
                made[image] = url
    return made


def _data_url(image: ImageResult) -> str:
    try:
        pixels = read_image(image.path)
    except DarknetError:  # it has gone since it was scored, which must not cost the scores
        return ""
    scale = LONGER_SIDE / max(image.size)
    if scale < 1:
        size = [max(round(side * scale), 1) for side in image.size]
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    _, jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY, cv2.IMWRITE_JPEG_OPTIMIZE, 1])
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()
