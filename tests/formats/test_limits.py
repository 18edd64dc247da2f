"""Input past a limit is refused, and input below it is taken, under a cap on memory and time."""

import contextlib
import struct
import sys
import time
import zlib

import cv2
import numpy as np
import psutil
import pytest

from darknet_py import DarknetError, Network
from darknet_py._utils import limits
from darknet_py.formats.data import read_data, read_list, read_names
from darknet_py.formats.labels import read_labels
from darknet_py.formats.trees import read_tree
from darknet_py.images.io import read_image
from darknet_py.images.resize import fit_image
from support.helpers import write, write_cfg

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")


@contextlib.contextmanager
def capped(megabytes=200, seconds=5):
    """Allow that much more address space, and that much processor time."""
    process, start = psutil.Process(), time.process_time()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + (megabytes << 20), before[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)
    assert time.process_time() - start < seconds


@pytest.mark.parametrize(
    ("read", "limit"),
    [
        (Network.from_cfg, limits.CFG_BYTES),
        (read_data, limits.CFG_BYTES),
        (read_labels, limits.LABEL_BYTES),
        (read_names, limits.LABEL_BYTES),
        (read_tree, limits.LABEL_BYTES),
        (read_list, limits.LIST_BYTES),
        (read_image, limits.IMAGE_BYTES),
    ],
)
def test_file_sizes(read, limit):
    with write("large", "").open("wb") as file:
        file.truncate(limit + 1)
    with capped(), pytest.raises(DarknetError, match=f"large: this file is over the limit of {limit >> 20} MiB"):
        read("large")


def test_files_without_a_size():
    with capped():
        assert read_list(write("empty.txt", "")) == []
        with pytest.raises(DarknetError, match="over the limit"):
            read_names("/dev/zero")


@pytest.mark.parametrize(
    "sections",
    [
        pytest.param("[max] " * (limits.LAYERS + 1), id="layers"),
        "[connected] output=1000000",
        "[conv] size=100001 pad=1",
        "[conv] filters=2000000000",
        "[max] size=100000",
        "[upsample] stride=100000",
        pytest.param("[max] " + "[route] layers=-1,-1 " * 40, id="doubling"),
    ],
)
def test_networks(sections):
    with capped(), pytest.raises(DarknetError, match=r"net\.cfg.* the limit of"):
        Network.from_cfg(write_cfg(sections))


def test_input_size():
    with capped(), pytest.raises(DarknetError, match=r"net\.cfg:2: the input is over the limit"):
        Network.from_cfg(write_cfg("[max]", net="width=100000 height=100000 channels=3"))


def test_tree_depth():
    def chain(depth):
        return write("a.tree", "".join(f"n {node - 1}\n" for node in range(depth)))

    assert read_tree(chain(limits.TREE_DEPTH)).path(limits.TREE_DEPTH - 1) == list(range(limits.TREE_DEPTH))
    with capped(), pytest.raises(DarknetError, match=r"a\.tree:101: the tree is deeper"):
        read_tree(chain(100_000))


@pytest.mark.parametrize("side", [13_300, 100_000])
def test_pixels(side):
    png = cv2.imencode(".png", np.zeros((1, 1), np.uint8))[1].tobytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    write("a.png", png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with capped(), pytest.raises(DarknetError, match="over the limit of 175,000,000 pixels"):
        read_image("a.png")


def test_a_hundred_megapixels():
    cv2.imwrite("a.jpg", np.full((8000, 12_500), 90, np.uint8))
    with capped(megabytes=1000, seconds=10):
        fitted = fit_image(read_image("a.jpg"), "letterbox", (416, 416))
    assert fitted[[0, 208], 0, 0].tolist() == [127.5, 90]
