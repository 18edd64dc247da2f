"""Weights files: their layout, what is refused, and the dialect and fit that a header stands for."""

import struct
from pathlib import Path

import numpy as np
import pytest
import torch

from darknet_py import DarknetError, Network
from darknet_py.dialect import ALEXEYAB, PJREDDIE
from darknet_py.formats.weights import Header, open_weights, write_weights
from darknet_py.images.fit_rule import FitRule
from support.helpers import write, write_cfg

NET = "width=2 height=2 channels=3"
LAYERS = "[conv] filters=2 batch_normalize=1 {} [max] [connected] output=3 batch_normalize=1"
FIRST, ALL = 14, 50  # floats in the convolution, and in all layers
MODERN = struct.pack("<iiiQ", 0, 2, 0, 2**33)
HEADERS = {
    "0.1.0": (struct.pack("<iiiI", 0, 1, 0, 640), 640),
    "0.2.0": (MODERN, 2**33),
    "0.2.5": (struct.pack("<iiiQ", 0, 2, 5, 7), 7),
    "transposed": (struct.pack("<iiiI", 1001, 0, 0, 9), 9),
    "oldest": (struct.pack("<fffI", 0.001, 0.9, 0.0005, 3), 3),
}


def counting(floats=ALL, header=MODERN):
    return header + np.arange(floats, dtype="<f4").tobytes()


def load(content, keys="", **options):
    return Network.from_cfg(write_cfg(LAYERS.format(keys), net=NET), write("a.weights", content), **options)


def values(*arrays):
    return torch.cat([array.flatten() for array in arrays]).tolist()


@pytest.mark.parametrize("flipped", [0, 1])
@pytest.mark.parametrize("kind", HEADERS)
def test_layout_and_round_trip(kind, flipped):
    header, seen = HEADERS[kind]
    network = load(counting(header=header), f"flipped={flipped}", whole=True)
    conv, _, connected = network.layers
    filters = conv.weight.flatten(1).T if flipped else conv.weight
    matrix = connected.weight.T if kind in ("transposed", "oldest") else connected.weight
    assert values(conv.bias, conv.scale, conv.mean, conv.variance, filters) == list(range(FIRST))
    assert values(connected.bias, matrix, connected.scale, connected.mean, connected.variance) == [*range(FIRST, ALL)]
    assert network.seen == seen
    network.save_weights("b.weights")
    assert Path("b.weights").read_bytes() == counting(header=header)


def test_partial_makes_a_backbone_that_only_training_takes():
    load(counting()).save_weights("backbone", layers=2)
    backbone = Path("backbone").read_bytes()
    assert backbone == counting(FIRST, struct.pack("<iiiQ", 0, 2, 0, 0))
    network = load(counting())
    assert network.load_weights("backbone") == [2]
    assert values(network.layers[0].bias, network.layers[2].bias, network.layers[2].scale) == [0, 1, 0, 0, 0, 1, 1, 1]
    with pytest.raises(DarknetError, match=r"needs 220 bytes, but this file has 76\. It ends before layer 2"):
        load(backbone, whole=True)
    with pytest.raises(DarknetError, match="has 3 layers, so 4 cannot be kept"):
        network.save_weights("backbone", layers=4)


def test_dontload_consumes_no_bytes(notices):
    network = load(counting(), "dontload=1")
    assert values(network.layers[0].bias, network.layers[2].bias) == [0, 0, 0, 1, 2]
    assert "the last 56 bytes are unused" in notices()
    with pytest.raises(DarknetError, match="dontload leaves this layer untrained"):
        load(counting(ALL - FIRST), "dontload=1", whole=True)


def test_dontloadscales_and_dontsave():
    conv = load(counting(ALL - 6), "dontloadscales=1", whole=True).layers[0]
    assert values(conv.bias, conv.weight, conv.scale, conv.mean) == [*range(8), 1, 1, 0, 0]
    load(counting(), "dontsave=1").save_weights("b.weights")
    assert Path("b.weights").read_bytes() == MODERN + counting()[20 + 4 * FIRST :]


BAD = {
    "cut": (counting()[:-6], "needs 220 bytes, but this file has 214. It ends inside layer 2"),
    "padded": (counting() + bytes(4), "needs 220 bytes, but this file has 224. It is too long"),
    "another network's": (counting(9), "ends inside layer 0: it is cut short, or belongs to another cfg"),
    "empty": (b"", "0 bytes are too few"),
    "html": (b"\n<!DOCTYPE html><html>Quota exceeded</html>", "a web page"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 220\n", "git lfs pull"),
    "checkpoint": (b"PK\3\4" + bytes(99), "PyTorch checkpoint"),
    "cfg": (b"[net]\nwidth=32\nheight=32\n", "a cfg. Check the order of arguments"),
    "photo": (b"\xff\xd8\xff\xe0\0\x10JFIF" + bytes(99), "a photo. Check the order of arguments"),
    "nan": (counting(ALL - 1) + struct.pack("<f", np.nan), "NaN or infinite"),
    "negative variance": (counting(ALL - 1) + struct.pack("<f", -0.5), "layer 2 has a negative variance"),
    "grey": (counting(ALL - 4), "fits channels=1, but the cfg has channels=3"),
    "infinity": (counting(ALL - 1) + struct.pack("<f", np.inf), "NaN or infinite"),
}


@pytest.mark.parametrize("kind", BAD)
def test_bad_weights_are_refused_and_change_nothing(kind):
    content, message = BAD[kind]
    network = load(MODERN + np.ones(ALL, "<f4").tobytes())
    with pytest.raises(DarknetError, match=f"bad.weights: .*{message}"):
        network.load_weights(write("bad.weights", content))
    assert set(values(*network.parameters(), *network.buffers())) == {1}


def test_swapped_arguments():
    load(counting())
    with pytest.raises(DarknetError, match=r"a\.weights: .* Check the order of arguments"):
        Network.from_cfg("a.weights", "net.cfg")


def test_a_variance_that_was_rounded_below_zero_still_loads():
    network = load(counting(ALL - 1) + struct.pack("<f", -1e-9)).eval()
    assert network(torch.ones(1, 3, 2, 2))[0].isfinite().all()


@pytest.mark.parametrize("floats", [FIRST, ALL])
@pytest.mark.parametrize(
    ("layout", "version"), [("<iiiQ", (0, 0, 0)), ("<iiiQ", (0, 1, 0)), ("<iiiI", (0, 2, 0)), ("<iiiI", (0, 2, 5))]
)
def test_a_header_of_the_other_width_is_read_and_saved_mended(notices, layout, version, floats):
    numbers = np.arange(1, floats + 1, dtype="<f4").tobytes()
    network = load(struct.pack(layout, *version, 640) + numbers)
    assert network.header == Header(version, 640)
    assert f"its header has {struct.calcsize(layout)} bytes" in notices()
    network.save_weights("b.weights")
    assert Path("b.weights").read_bytes().startswith(bytes(Header(version, 640)) + numbers)


@pytest.mark.parametrize(("header", "floats"), [("0.2.0", ALL - 1), ("0.1.0", ALL + 1)])
def test_one_number_too_few_or_many_is_not_taken_for_the_other_header(header, floats):
    with pytest.raises(DarknetError, match=r"A header of (16|20) bytes would explain its size"):
        load(HEADERS[header][0] + np.ones(floats, "<f4").tobytes())


def test_a_failed_save_keeps_the_old_file():
    def arrays():
        yield np.zeros(3)
        raise OSError(28, "No space left on device")

    with pytest.raises(DarknetError, match=r"a\.weights: cannot write it: No space left"):
        write_weights(write("a.weights", b"old"), Header(), arrays())
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"a.weights": b"old"}


@pytest.mark.parametrize(
    ("keys", "header", "given", "dialect"),
    [
        ("", "0.2.0", None, PJREDDIE),
        ("", "0.1.0", None, PJREDDIE),
        ("", "0.2.5", None, ALEXEYAB),
        ("", "0.2.5", "pjreddie", PJREDDIE),
        ("", "0.2.0", "alexeyab", ALEXEYAB),
        ("activation=mish", "0.2.0", None, ALEXEYAB),
        ("dilation=1", "0.2.0", None, ALEXEYAB),
        ("[empty]", "0.2.0", None, ALEXEYAB),
    ],
)
def test_dialect(keys, header, given, dialect):
    assert load(counting(header=HEADERS[header][0]), keys, dialect=given).dialect is dialect


def test_the_header_decides_whether_batchnorm_stores_a_shift():
    cfg = write_cfg("[batchnorm]")
    for kind, floats, shift in (("0.2.0", 9, [0, 0, 0]), ("0.2.5", 12, [0, 1, 2])):
        network = Network.from_cfg(cfg, write("a.weights", counting(floats, HEADERS[kind][0])), whole=True)
        assert values(network.layers[0].bias, network.layers[0].variance) == [*shift, *range(floats - 3, floats)]


@pytest.mark.parametrize(
    ("rule", "dialect", "version", "size", "fit"),
    [
        (FitRule(True, True, True), ALEXEYAB, (0, 2, 5), 0, "letterbox"),
        (FitRule(False, True, False), PJREDDIE, (0, 2, 0), 0, "stretch"),
        (FitRule(False, False, False), PJREDDIE, (0, 1, 0), 203_934_260, "letterbox"),
        (FitRule(False, False, False), PJREDDIE, (0, 2, 0), 0, "letterbox"),
        (FitRule(False, False, False), PJREDDIE, (0, 1, 0), 0, "stretch"),
        (FitRule(False, False, True), ALEXEYAB, (0, 2, 0), 0, "stretch"),
        (FitRule(False, False, False), ALEXEYAB, (0, 2, 5), 0, "stretch"),
    ],
)
def test_fit_table(rule, dialect, version, size, fit):
    assert rule.choose(dialect, version, size)[0] == fit


@pytest.mark.parametrize(
    ("header", "keys", "trained", "version"),
    [
        ("0.1.0", "", None, (0, 2, 0)),  # pjreddie's augmentation letterboxes
        ("0.2.0", "", "stretch", (0, 1, 0)),
        ("0.2.5", "", None, (0, 2, 5)),
        ("0.2.5", "", "letterbox", (0, 2, 0)),
        ("0.1.0", "letter_box=1", None, (0, 2, 5)),
    ],
)
def test_training_saves_the_header_of_its_fit(header, keys, trained, version):
    cfg = write_cfg(f"{keys} [conv] filters=6 [region] classes=1")
    network = Network.from_cfg(cfg, write("a.weights", counting(24, HEADERS[header][0])))
    network.trained_fit = trained
    network.loss(torch.zeros(1, 3, 2, 2), torch.zeros(0, 6))
    network.save_weights("b.weights")
    file, again = open_weights("b.weights"), Network.from_cfg(cfg, "b.weights", whole=True)
    assert file.header.version == version
    assert again.fit_rule.choose(again.dialect, version, file.size)[0] == network.trained_fit
