import re
from pathlib import Path

import numpy as np
import pytest

from darknet_py import Network
from support.helpers import model_files, run, write, write_cfg

LAYERS = (
    "[convolutional] filters=4 size=3 pad=1 batch_normalize=1 [maxpool] size=2 stride=2 [connected] output=3 [softmax]"
)


@pytest.fixture
def checkpoints():
    cfg = write_cfg(LAYERS)
    for seen, name in enumerate("abc", 1):
        network = Network.from_cfg(cfg)
        network.layers[0].variance.fill_(seen)
        network.seen = 100 * seen
        network.save_weights(name)
    return {name: Path(name).read_bytes() for name in "abc"}


def test_summary_counts_parameters_flops_and_bytes(checkpoints):
    out = run("summary", "net.cfg").out
    assert re.search(r"0 +convolutional .* 32 x 32 x 3 +32 x 32 x 4 +116 +0\.000", out)
    assert f"4 layers, {116 + 3 * 1025:,} parameters" in out
    assert f"has {len(checkpoints['a']):,} bytes" in out
    assert "3 classes, pjreddie dialect" in out


def test_summary_of_an_official_name():
    out = run("summary", "tiny-yolo").out
    assert "44,948,600 bytes" in out
    assert "5.406 BFLOPs" in out  # `darknet ops` counts 5,406,442,496


def test_summary_gives_the_remarks():
    assert "Did you mean 'filters'?" in run("summary", write_cfg("[convolutional] filtres=2")).err


def test_partial_is_the_start_of_the_file_with_nothing_seen(checkpoints):
    for _ in range(2):  # an earlier backbone may be replaced
        run("partial", "net.cfg", "a", "a.2", 2)
    assert Path("a.2").read_bytes() == checkpoints["a"][:12] + bytes(8) + checkpoints["a"][20 : 20 + 4 * 124]
    assert "at most 2 layers" in run("partial", "net.cfg", "a.2", "more", 3, status=1).err
    assert "has 4 layers" in run("partial", "net.cfg", "a", "more", 5, status=1).err
    assert not Path("more").exists()


def test_partial_takes_weights_for_other_classes_up_to_the_head(shared):
    cfg, weights = model_files(shared, "yolo-fastest-coco")
    flags = ["--set=yolo.classes=1", "--set=120.filters=18", "--set=129.filters=18"]
    run("partial", cfg, weights, "backbone", 109, *flags)
    floats = Path("backbone").read_bytes()[20:]
    assert len(floats) > 500_000
    assert weights.read_bytes()[20:].startswith(floats)
    assert "at most 120 layers" in run("partial", cfg, weights, "more", 125, *flags, status=1).err


def test_average_is_the_mean_with_the_first_header(checkpoints):
    run("average", "net.cfg", "mean", "b", "a", "c")
    mean = np.mean([np.frombuffer(data[20:], "<f4") for data in checkpoints.values()], 0)
    np.testing.assert_allclose(np.fromfile("mean", "<f4", offset=20), mean, atol=1e-7)
    assert Path("mean").read_bytes()[:20] == checkpoints["b"][:20]
    run("average", "net.cfg", "mean", "a", "a", "--force")
    assert Path("mean").read_bytes() == checkpoints["a"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("average net.cfg a b c", "a exists. The order is CFG OUT WEIGHTS"),
        ("average net.cfg a b new", "new: there is no such file"),
        ("average net.cfg a a b --force", "an input too"),
        ("average net.cfg new a", "two weights files or more"),
        ("average net.cfg new a short", "needs"),
        ("partial net.cfg a ./a 1 --force", "an input too"),
        ("partial net.cfg a b 1", "b exists"),
        ("partial net.cfg a . 1", "is a folder"),
    ],
)
def test_no_weights_file_is_destroyed(checkpoints, words, message):
    write("short", checkpoints["a"][: 20 + 4 * 124])
    assert message in run(*words.split(), status=1).err
    assert {name: Path(name).read_bytes() for name in "abc"} == checkpoints
    assert not Path("new").exists()
