"""The CPU's engine: its agreement with PyTorch, its cache and its silence."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from darknet_py import Classifier, DarknetError, Detector, Network
from darknet_py.evaluation import evaluate
from darknet_py.formats.cfg import read_cfg
from darknet_py.images.io import write_image
from darknet_py.inference.engines import cache, compile, winograd
from support import recordings
from support.helpers import model_files, write, write_cfg

IMAGE = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
SMALL = "[convolutional] filters=7 stride=8 activation=linear [region] classes=2 anchors=1,1 softmax=1"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DARKNET_PY_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def builds(monkeypatch):
    """A list that grows with each engine that is built."""
    calls, real = [], compile.build
    monkeypatch.setattr(compile, "build", lambda *arguments: (calls.append(1), real(*arguments)))
    return calls


def model(layers=SMALL, seed=0):
    torch.manual_seed(seed)
    Network.from_cfg(write_cfg(layers)).save_weights("net.weights")
    return "net.cfg", "net.weights"


def scores(*files, **options):
    return Detector(*files, device="cpu", **options)(IMAGE, thresh=0.01, nms=0).confidence


def assert_fresh(**options):
    expected = scores("net.cfg", "net.weights", engine="torch", **options)
    assert len(expected)
    np.testing.assert_allclose(scores("net.cfg", "net.weights", **options), expected, atol=1e-5)


@pytest.mark.parametrize("size, tile", [((13, 13), (2, 3)), ((17, 19), (3, 3)), ((26, 31), (4, 4))])
def test_winograd_is_the_same_convolution(size, tile):
    cfg = write_cfg(
        "[convolutional] filters=128 size=3 pad=1 activation=leaky", net="height={} width={} channels=128".format(*size)
    )
    network, x = Network.from_cfg(cfg).fold(), torch.randn(1, 128, *size)
    network.layers[0].bias.normal_()
    (expected,) = network(x)
    assert winograd.tile_for(network.layers[0]) == tile
    winograd.rewrite(network)
    assert (network(x)[0] - expected).abs().max() < 1e-4 * expected.std()


QUICK = ["pjreddie/yolov2-tiny", "alexeyab/yolov4-tiny", "rare/rare-keys"]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK))
        for name in recordings.names("forward/*/*.json")
    ],
)
def test_engine_agrees_with_pytorch(shared, monkeypatch, name):
    monkeypatch.setenv("DARKNET_PY_CACHE_MB", "0")
    files = recordings.cfg_of(name), recordings.write_seeded_weights(name, Path("seeded.weights"))
    kind = Detector if Network(read_cfg(files[0])).box_heads else Classifier
    fast, reference = (kind(*files, device="cpu", engine=engine).engine for engine in (None, "torch"))
    files[1].unlink()
    x = (
        np.ascontiguousarray(
            recordings.seeded("network_input")(*recordings.forward(name)["input"]).transpose(0, 2, 3, 1)
        )
        * 255
    )
    assert fast.name == "OpenVINO"
    for ours, expected in list(zip(fast(x), reference(x), strict=True))[kind is Detector :]:
        assert np.abs(ours - expected).max() <= 1e-3 * max(np.abs(expected).max(), 1e-3)


def test_a_cached_engine_is_never_stale(builds):
    model()
    assert_fresh()
    assert_fresh()
    assert len(builds) == 1
    before = Path("net.weights").stat()
    model(seed=1)
    os.utime("net.weights", ns=(before.st_atime_ns, before.st_mtime_ns))  # the same name, size and date
    assert_fresh()
    write_cfg(SMALL.replace("softmax=1", "softmax=0"))
    assert_fresh()
    assert_fresh(dialect="alexeyab")
    assert_fresh(overrides={"net.width": 64})
    assert len(builds) == 5


def test_a_changed_tree_is_noticed():
    write("words.tree", "animal -1\ndog 0\n")
    files = model(f"{SMALL} tree=words.tree")
    assert set(Detector(*files)(IMAGE, 0.01).paths) == {("animal", "dog")}
    write("words.tree", "thing -1\ncar 0\n")
    assert set(Detector(*files)(IMAGE, 0.01).paths) == {("thing", "car")}


def test_a_cached_load_repeats_the_notices(notices, builds):
    files = model(f"{SMALL} tresh=1")
    for times in (2, 3):
        Detector(*files, device="cpu")
        assert notices().count("Did you mean 'thresh'") == times
    assert len(builds) == 1


@pytest.mark.parametrize("name", ["model.onnx", "weights.bin", "notes.json"])
@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
def test_a_damaged_entry_is_rebuilt(builds, name, harm):
    scores(*model())
    (path,) = cache.folder().glob(f"*/{name}")
    data = bytearray(path.read_bytes())
    data[-2] ^= 0x40
    path.unlink() if harm == "remove" else path.write_bytes(data if harm == "flip" else data[:20])
    assert_fresh()
    assert_fresh()
    assert len(builds) == 2


def test_the_least_recently_used_entries_make_room(monkeypatch, builds):
    monkeypatch.setenv("DARKNET_PY_CACHE_MB", "1")
    layers = f"[convolutional] filters=300 stride=8 [convolutional] filters=300 {SMALL}"  # 0.4 MB, so two fit
    for seed in (0, 1, 0, 2, 0):
        scores(*model(layers, seed))
    assert len(builds) == 3 and len(list(cache.folder().iterdir())) == 2


def test_it_works_without_a_cache_that_can_be_written(monkeypatch):
    monkeypatch.setenv("DARKNET_PY_CACHE", str(write("file", "") / "cache"))
    assert Detector(*model(), device="cpu").engine.name == "OpenVINO"
    assert_fresh()


def test_pytorch_serves_what_cannot_be_built(monkeypatch, notices):
    monkeypatch.setattr(torch.onnx, "export", None)
    assert Detector(*model(), device="cpu").engine.name == "PyTorch"
    assert "no faster engine could be built" in notices()
    assert_fresh()


SCRIPT = """
import sys
def refuse(event, arguments):
    if event.startswith("socket.") and event != "socket.gethostname":
        print("SOCKET", event)
sys.addaudithook(refuse)
import psutil
from darknet_py import Detector
found = Detector("net.cfg", "net.weights", device="cpu")("image.png", 0.01)
print(found.confidence.sum(), psutil.Process().net_connections("inet"), "torch" in sys.modules)
"""


def test_processes_share_the_cache_and_open_no_socket():
    model()
    write_image("image.png", IMAGE)
    Path("home").mkdir()
    unset = ("CI", "ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT")
    environment = {key: value for key, value in os.environ.items() if key not in unset} | {
        "HOME": str(Path("home").resolve())
    }

    def start():
        return subprocess.Popen([sys.executable, "-c", SCRIPT], env=environment, stdout=subprocess.PIPE, text=True)

    racing = [process.communicate()[0].split() for process in [start(), start()]]
    later = start().communicate()[0].split()
    assert [words[:2] for words in racing] == [later[:2]] * 2 and later[1:] == ["[]", "False"]
    assert len(list(cache.folder().iterdir())) == 1 and not list(Path("home").iterdir())


@pytest.mark.parametrize("name", ["yolo-lite-bn-voc", "mobilenet-nano-voc"])
def test_lower_precisions_keep_their_map(shared, name):
    data = write("voc.data", f"valid={shared}/data/voc-100/JPEGImages")

    def score(precision):
        files, calibration = model_files(shared, name), shared / "data/coco-80/val2017"
        return 100 * evaluate(Detector(*files, device="cpu", precision=precision, calibration=calibration), data).map

    exact = score("fp32")
    assert score("bf16") > exact - 0.3 and score("int8") > exact - 1


def test_int8_needs_images():
    with pytest.raises(DarknetError, match="--calibration"):
        Detector(*model(), precision="int8")


def test_a_signal_is_safe_after_detectors_have_gone():
    script = """
import gc, signal
from darknet_py import Detector
signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
detectors = [Detector("net.cfg", "net.weights", device="cpu") for _ in range(3)]
while detectors:
    del detectors[0]
    gc.collect()
signal.raise_signal(signal.SIGUSR1)
"""
    scores(*model())
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "handled\n"
