"""Very small networks and datasets, for tests that train."""

import functools
import shutil
import tempfile
from pathlib import Path

from darknet_py import Network
from darknet_py.datasets.shapes import NAMES, write_shapes
from support.helpers import write, write_cfg

NET = "width=32 height=32 channels=3 batch=4 subdivisions=2 max_batches=6 hue=.1 saturation=1.5 exposure=1.5"
POOL = "[maxpool] size=2 stride=2"


def conv(filters, keys=""):
    return f"[convolutional] {keys} filters={filters} size=3 pad=1 batch_normalize=1 activation=leaky"


def linear(filters):
    return f"[convolutional] filters={filters} size=1 activation=linear"


BODY = f"{conv(4)} {POOL} {conv(8)} {POOL} [dropout] probability=.1 {conv(8)} {POOL}"
REGION = f"{BODY} {linear(18)} [region] classes=4 num=2 anchors=1,1,2,2 softmax=1 bias_match=1 rescore=1"
YOLO = f"{BODY} {linear(18)} [yolo] classes=4 num=2 anchors=8,8,14,14 iou_loss=ciou"
FAST_NET = "adamw=1 freeze=1 shuffle=1 head_prior=1 bn_momentum=.05 photo_side=64 policy=poly power=1"
FAST_YOLO = f"{conv(4, 'stopbackward=1')} {YOLO} neighbours=1 scale_x_y=2 iou_thresh=.5 counters_per_class=1,2,3,4"
CLASSIFIER = f"{BODY} {linear(4)} [avgpool] [softmax]"


def toy_cfg(layers=REGION, net="", path="toy.cfg"):
    """Keys in `net` replace the usual ones."""
    keys = dict(word.split("=") for word in f"{NET} {net}".split())
    return write_cfg(layers, path, " ".join(f"{key}={value}" for key, value in keys.items()))


def toy_start(cfg, path="start.weights"):
    """Random weights with the unit variances that frozen layers need."""
    network = Network.from_cfg(cfg)
    for name, buffer in network.named_buffers():
        if name.endswith("variance"):
            buffer.fill_(1)
    network.save_weights(path)
    return path


@functools.cache
def _shapes():
    folder = tempfile.TemporaryDirectory()
    write_shapes(folder.name, train=24, valid=6)
    return folder


def shapes_folder():
    return Path(_shapes().name)


def toy_data(extra="", path="toy.data", backup="backup"):
    root = shapes_folder()
    lines = f"classes={len(NAMES)}\ntrain={root}/train\nvalid={root}/valid\nnames={root}/shapes.names\nbackup={backup}"
    return write(path, f"{lines}\n{extra}\n")


def toy_class_data(backup="backup"):
    for index, image in enumerate(sorted((shapes_folder() / "train").glob("*.jpg"))):
        write(f"kinds/{'abcd'[index % 4]}/{image.name}", image.read_bytes())
    return write("kinds.data", f"train=kinds\nvalid=kinds\ntop=2\nbackup={backup}")


def cut_copy(part):
    """A .data file whose `part` has one JPEG that is cut short."""
    shutil.copytree(shapes_folder() / part, part)
    write(f"{part}/0001.jpg", Path(f"{part}/0001.jpg").read_bytes()[:1500])
    return write("toy.data", f"{part}={part}\n{toy_data().read_text()}")
