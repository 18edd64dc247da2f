"""Models whose predictions a test dictates, on blank images of 100 by 50 pixels."""

from pathlib import Path

import numpy as np

from darknet_py import Classifier, Detector, Network
from darknet_py.formats.labels import format_labels
from darknet_py.images.io import write_image
from support.helpers import write, write_cfg


class Script:
    """An engine that takes all images at once, and answers with the arrays that it was given."""

    name, batch, concurrency, fused_postprocess = "script", 10_000, 1, False

    def __init__(self, *arrays):
        self.arrays = [np.asarray(array, np.float32) for array in arrays]

    def __call__(self, images):
        return self.arrays


def detector(images, classes=2, names=None, head=""):
    """`images` holds each image's predictions, as rows of class, score and relative centre box."""
    cfg = write_cfg(f"[convolutional] filters={classes + 5} size=1 [region] classes={classes} num=1 softmax=1 {head}")
    model = Detector.from_network(Network.from_cfg(cfg), names)
    shape = len(images), max(map(len, images)) + 1
    centres, scores = np.zeros((*shape, 4)), np.zeros((*shape, classes))
    for image, rows in enumerate(images):
        for row, (class_id, score, *box) in enumerate(rows):
            centres[image, row], scores[image, row, class_id] = box, score
    model.engine, model.fit = Script(centres, scores, scores.max(2)), "stretch"
    return model


def classifier(probabilities, softmax=""):
    cfg = write_cfg(f"[convolutional] filters={len(probabilities[0])} size=1 [avgpool] [softmax] {softmax}")
    model = Classifier.from_network(Network.from_cfg(cfg))
    model.engine = Script(probabilities)
    return model


def dataset(labels, keys=""):
    """A .data file for these images. `labels` maps each image's path to its rows, or to None for no label file."""
    labels = labels if isinstance(labels, dict) else {f"{n}.png": rows for n, rows in enumerate(labels)}
    for path, rows in labels.items():
        write_image(path, np.zeros((50, 100, 3), np.uint8))
        if rows is not None:
            write(Path(path).with_suffix(".txt"), format_labels(rows))
    write("valid.list", "\n".join(labels))
    return write("set.data", "\n".join(["valid=valid.list", *keys.split()]))
