"""Small cfgs that between them use every kind of layer, for the tests of everything that records a network."""

import numpy as np

from darknet_py.layers.activations import ACTIVATIONS
from support.helpers import write, write_cfg
from support.onnx_runtimes import random_weights


def conv(filters, more="activation=leaky"):
    return f"[convolutional] filters={filters} size=3 pad=1 {more} "


def head(filters, words):
    return conv(filters, "stride=4 activation=linear") + words


ANY_SIZE = {
    "activations": "".join(conv(4, f"activation={name}") + "[route] layers=-1,0 " for name in ACTIVATIONS).replace(
        "layers=-1,0", "layers=0", 1
    ),
    "reorg": conv(16) + "[reorg] stride=2 [reorg] stride=2 reverse=1 [reorg] flatten=1 [reorg] flatten=1 reverse=1",
    "reorg3d": conv(16) + "[reorg3d] stride=2 [reorg3d] stride=2 reverse=1",
    "pools": "[maxpool] size=3 stride=1 padding=1 [maxpool] size=2 stride=2 [maxpool] size=2 stride=1 "
    "[maxpool] size=3 stride=2 padding=0 [maxpool] size=4 stride=2 [maxpool] size=2 stride=3",
    "upsample": conv(4) + "[upsample] stride=3 scale=0.5 [upsample] stride=-2",
    "shortcuts": conv(4)
    + conv(6, "stride=2")
    + "[shortcut] from=0 alpha=0.5 beta=2 [route] layers=0 [shortcut] from=1",
    "crop": "[crop] crop_width=20 crop_height=16 " + conv(4) + "[softmax] spatial=1 temperature=2",
    "region": head(16, "[region] classes=3 num=2 anchors=1,2,3,1 classfix=-1"),
    "gaussian": head(12, "[Gaussian_yolo] classes=3 num=1 anchors=9,7 yolo_point=left_top scale_x_y=1.1"),
    "tree detector": head(10, "[region] classes=5 num=1 softmax=1 tree=five.tree"),
    "tree classifier": conv(5) + "[avgpool] [softmax] tree=five.tree",
}
ONE_SIZE = {
    "pool of one pixel": conv(4) + "[avgpool] [maxpool] size=2 stride=2",
    "yolov1": conv(4, "stride=4") + "[local] filters=3 size=3 pad=1 stride=2 activation=leaky [dropout] "
    "[connected] output=52 activation=linear batch_normalize=1 [detection] classes=3 coords=4 side=2 num=2 softmax=1",
}
KINDS = [(name, None) for name in ANY_SIZE | ONE_SIZE] + [("region", "alexeyab"), ("tree detector", "alexeyab")]
BODY = (
    "[convolutional] filters=8 size=3 pad=1 batch_normalize=1 activation=leaky [maxpool] size=2 stride=2 "
    "[convolutional] filters=8 groups=8 size=3 pad=1 activation=leaky "
    "[convolutional] filters=16 size=1 activation=linear "
)
YOLO = "[yolo] classes=3 num=2 anchors=6,8,12,7 "


def small(words=BODY + YOLO, **keys):
    """Write a small network, by default a detector, with random weights."""
    cfg = write_cfg(words, **keys)
    return cfg, random_weights(cfg)


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def files_of(name):
    """Write the cfg of that name, with random weights."""
    write("five.tree", "a -1\nb -1\nc 0\nd 0\ne 2\n")
    cfg = write_cfg((ANY_SIZE | ONE_SIZE)[name])
    return cfg, random_weights(cfg)
