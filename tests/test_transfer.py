from dataclasses import replace

import pytest
import torch

from darknet_py import DarknetError, Network
from darknet_py.formats.cfg import read_cfg
from darknet_py.transfer import class_overrides, classes_that_fit, load_for_training
from support.helpers import model_files, write_cfg

CONV = "[convolutional] batch_normalize=1 filters={} size=1 activation=leaky "
YOLO = "[convolutional] filters={} size=1 activation=linear [yolo] classes={} num=1 anchors=8,8 "


def resized(cfg, classes, dialect=None):
    return Network(read_cfg(cfg, class_overrides(Network(read_cfg(cfg)), classes)), dialect)


def saved(cfg, path="full.weights", seen=640, layers=None, version=(0, 2, 0)):
    network = Network.from_cfg(cfg)
    network.header, network.seen = replace(network.header, version=version), seen
    network.save_weights(path, layers)
    return network


def assert_loaded(network, source, but):
    for ours, theirs in zip(network.layers, source.layers):
        assert all(array.isfinite().all() for array in ours.stored())
        if ours.index not in but:
            assert all(map(torch.equal, ours.stored(), theirs.stored())), ours.index


@pytest.mark.parametrize("classes", [3, 1200])
@pytest.mark.parametrize(
    ("name", "trained", "fresh"),
    [
        ("yolo-lite-bn-voc", 20, 1),
        ("yolo-fastest-coco", 80, 2),
        ("mobilenet-nano-voc", 20, 2),
        ("tiny-darknet", 1000, 1),
    ],
)
def test_real_weights_load_for_another_class_count(shared, notices, name, trained, fresh, classes):
    cfg, weights = model_files(shared, name)
    source, network = Network.from_cfg(cfg, weights), resized(cfg, classes)
    assert (network.classes, classes_that_fit(network, weights)) == (classes, trained)
    layers = load_for_training(network, weights)
    assert len(layers) == fresh
    assert not source.box_heads or layers == [head.index - 1 for head in source.box_heads]
    assert_loaded(network, source, but=layers)
    assert (network.seen, network.dialect, network.header) == (0, source.dialect, replace(source.header, seen=0))
    assert f"was trained for classes={trained}" in notices()


def test_yolov1_replaces_its_connected_layer():
    cfg = write_cfg(
        CONV.format(2) + "[connected] output=5 [connected] output=56 [detection] coords=4 classes=4 side=2 num=2"
    )
    source, network = saved(cfg), resized(cfg, 1)
    assert class_overrides(source, 1) == {"2.output": 44, "3.classes": 1}
    assert load_for_training(network, "full.weights") == [2]
    assert_loaded(network, source, but=[2])


def test_the_header_settles_a_dialect_that_was_not_given():
    cfg = write_cfg(CONV.format(4) + YOLO.format(8, 3))
    saved(cfg, version=(0, 2, 5))
    for given, settled in [(None, "alexeyab"), ("pjreddie", "pjreddie")]:
        network = resized(cfg, 1, given)
        assert classes_that_fit(network, "full.weights") == 3
        assert network.dialect.name == "pjreddie"
        load_for_training(network, "full.weights")
        assert network.dialect.name == settled


def test_files_that_fit_the_cfg_load_as_usual():
    cfg = write_cfg(CONV.format(4) + CONV.format(4) + YOLO.format(8, 3))
    source, network = saved(cfg), Network(read_cfg(cfg))
    assert (load_for_training(network, "full.weights"), network.seen) == ([], 640)
    source.save_weights("backbone", 1)
    assert load_for_training(network, "backbone") == [1, 2]


@pytest.mark.parametrize("seen", [0, 640])
def test_a_size_that_is_both_a_layer_boundary_and_a_class_count(tmp_path, seen):
    # Each class takes 34 floats, and the last convolution of 15 classes takes 340: as much as ten classes.
    cfg = write_cfg(CONV.format(16) + YOLO.format(20, 15) + "[route] layers=0 " + CONV.format(16) + YOLO.format(20, 15))
    five = Network.from_cfg(cfg, overrides=class_overrides(Network(read_cfg(cfg)), 5))
    five.seen = seen
    five.save_weights("five.weights")
    source, network = saved(cfg, "backbone", layers=5), Network(read_cfg(cfg))
    assert (tmp_path / "five.weights").stat().st_size == (tmp_path / "backbone").stat().st_size
    assert load_for_training(network, "five.weights") == [1, 5]
    assert_loaded(network, five, but=[1, 5])
    assert load_for_training(network, "backbone") == [5]
    assert_loaded(network, source, but=[5])


@pytest.mark.parametrize("change", [-4, 1, 4])
def test_a_file_that_fits_no_class_count_is_refused(tmp_path, change):
    cfg = write_cfg(CONV.format(4) + YOLO.format(8, 3))
    saved(cfg)
    data = (tmp_path / "full.weights").read_bytes()
    (tmp_path / "odd.weights").write_bytes((data + bytes(4))[: len(data) + change])
    assert classes_that_fit(resized(cfg, 1), "odd.weights") is None
    with pytest.raises(DarknetError, match=r"odd\.weights: net\.cfg needs"):
        load_for_training(resized(cfg, 1), "odd.weights")


def test_a_head_fed_by_a_route_cannot_be_resized():
    cfg = write_cfg(CONV.format(3) + CONV.format(3) + "[route] layers=0,1 [yolo] classes=1 num=1")
    with pytest.raises(DarknetError, match="cannot be changed for you"):
        class_overrides(Network(read_cfg(cfg)), 2)


def with_channels(channels, keys="", classes=3):
    layers = CONV.format(4) + keys + " " + CONV.format(5) + YOLO.format(5 + classes, classes)
    return write_cfg(layers, f"{channels}-{classes}.cfg", f"width=8 height=8 channels={channels}")


@pytest.mark.parametrize("keys", ["", "flipped=1"])
@pytest.mark.parametrize(("layers", "classes", "fresh"), [(None, 3, []), (1, 3, [1, 2]), (None, 7, [2])])
@pytest.mark.parametrize(("trained", "wanted"), [(3, 1), (1, 3)])
def test_weights_for_other_channels_respond_to_grey_as_before(notices, trained, wanted, layers, classes, fresh, keys):
    source = saved(with_channels(trained, keys), layers=layers)
    network = Network(read_cfg(with_channels(wanted, keys, classes)))
    assert load_for_training(network, "full.weights") == fresh
    assert network.seen == 0
    assert_loaded(network, source, but=[0, *fresh])
    grey = torch.rand(2, 1, 8, 8)
    ours = network.layers[0](grey.expand(-1, wanted, -1, -1))
    theirs = source.layers[0](grey.expand(-1, trained, -1, -1))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)
    assert f"trained for channels={trained}" in notices()


@pytest.mark.parametrize(("name", "channels"), [("yolo-fastest-coco", 1), ("person-grey", 3)])
def test_real_weights_for_other_channels_train_but_do_not_detect(shared, name, channels):
    cfg, weights = model_files(shared, name)
    network = Network(read_cfg(cfg, {"net.channels": channels}))
    with pytest.raises(DarknetError, match=f"the cfg has channels={channels}"):
        network.load_weights(weights, whole=True)
    assert load_for_training(network, weights) == []
    assert_loaded(network, Network.from_cfg(cfg, weights), but=[0])


def test_a_file_that_fits_other_channels_and_other_classes_alike_is_refused():
    # Two more channels take 12 floats, and so does one more class with two anchors on five channels.
    layers = "[conv] filters=6 [conv] filters=5 [conv] filters=12 [yolo] classes=1 num=2"
    saved(write_cfg(layers))
    network = Network(read_cfg("net.cfg", {"net.channels": 1}))
    with pytest.raises(DarknetError, match="channels=1 with classes=2, or channels=3 with classes=1"):
        load_for_training(network, "full.weights")


def test_other_classes_load_behind_a_header_of_the_other_width(tmp_path):
    cfg = write_cfg(CONV.format(4) + YOLO.format(8, 3))
    source = saved(cfg)
    data = (tmp_path / "full.weights").read_bytes()
    (tmp_path / "odd.weights").write_bytes(bytes(12) + data[12:])
    network = resized(cfg, 1)
    assert load_for_training(network, "odd.weights") == [1]
    assert_loaded(network, source, but=[1])
