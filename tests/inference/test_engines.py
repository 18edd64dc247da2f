"""The CPU's engine: its agreement with PyTorch, its cache and its silence."""

import logging
import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from darknet_py import Classifier, DarknetError, Detector, Network
from darknet_py._utils.runtimes import core
from darknet_py.evaluation import evaluate
from darknet_py.formats.cfg import read_cfg
from darknet_py.images.io import write_image
from darknet_py.inference.engines import cache, compile
from darknet_py.layers import KINDS
from darknet_py.notices import log, redirect_notices
from support import recordings
from support.helpers import model_files, write, write_cfg

IMAGE = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
SMALL = "[convolutional] filters=7 stride=8 activation=linear [region] classes=2 anchors=1,1 softmax=1"
LARGE = f"[convolutional] filters=300 stride=8 [convolutional] filters=300 {SMALL}"  # two fit in a megabyte


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DARKNET_PY_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def builds(monkeypatch):
    """A list that grows with each engine that is built."""
    calls, real = [], compile.build
    monkeypatch.setattr(compile, "build", lambda *arguments: calls.append(1) or real(*arguments))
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


QUICK = ["pjreddie/yolov2-tiny", "alexeyab/yolov4-tiny", "rare/rare-keys"]


@pytest.mark.parametrize(
    "name",
    [
        name if name in QUICK else pytest.param(name, marks=pytest.mark.slow)
        for name in recordings.names("forward/*/*.json")
    ],
)
def test_engine_agrees_with_pytorch(shared, monkeypatch, name):
    monkeypatch.setenv("DARKNET_PY_CACHE_MB", "0")
    files = recordings.cfg_of(name), recordings.write_seeded_weights(name, Path("seeded.weights"))
    kind = Detector if Network(read_cfg(files[0])).box_heads else Classifier
    fast, reference = (kind(*files, device="cpu", engine=engine).engine for engine in (None, "torch"))
    files[1].unlink()
    planes = recordings.seeded("network_input")(*recordings.forward(name)["input"])
    images = np.ascontiguousarray(planes.transpose(0, 2, 3, 1)) * 255
    assert fast.name != reference.name
    outputs = list(zip(fast(images), reference(images), strict=True))
    if kind is Detector:
        # Sizes are exponentials, so each box is judged by itself: in shares of the input, or of its own size.
        np.testing.assert_allclose(*outputs.pop(0), rtol=1e-3, atol=1e-4)
    for ours, expected in outputs:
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


def test_a_cached_load_repeats_the_notices_that_a_quiet_logger_dropped(caplog, builds):
    files = model(f"{SMALL} tresh=1")
    expected, replayed = [], []
    with redirect_notices(expected.append):
        Detector(*files, device="cpu", engine="torch")
    with caplog.at_level(logging.ERROR, log.name):
        Detector(*files, device="cpu")
    with redirect_notices(replayed.append):
        Detector(*files, device="cpu")
    assert len(builds) == 1 and "Did you mean 'thresh'" in replayed[0]
    assert list(map(vars, replayed)) == list(map(vars, expected))


USER_LAYER = """
from darknet_py.layers import Layer
class Gain(Layer, section=SECTION):
    def forward(self, x):
        return x * FACTOR
"""


@pytest.mark.parametrize("section", ["gain", "dropout"])
def test_an_edited_layer_of_the_users_never_gives_the_old_scores(monkeypatch, builds, section):
    layers = SMALL.replace("[region]", f"[{section}] [region]")
    built_in = scores(*model(layers)) if section in KINDS else None
    with monkeypatch.context() as patch:
        patch.setitem(KINDS, section, None)  # so that it is put back
        results = []
        for factor in (2, 3):
            exec(USER_LAYER, {"SECTION": section, "FACTOR": factor})
            results.append(scores(*model(layers)))
            assert_fresh()
    assert results[0][0] != results[1][0]
    if built_in is not None:
        builds.clear()
        np.testing.assert_array_equal(scores("net.cfg", "net.weights"), built_in)
        assert not builds


@pytest.fixture
def windows_rules(monkeypatch):
    """As on Windows, a folder cannot be renamed while a file in it is mapped."""
    if sys.platform != "linux":
        return
    rename = Path.rename

    def rename_unless_open(path, target):
        if any(Path(mapped.path).parent == path for mapped in psutil.Process().memory_maps()):
            raise PermissionError(13, "Access is denied")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", rename_unless_open)


@pytest.mark.skipif(sys.platform == "darwin", reason="has no memory_maps")
def test_the_cache_fills_and_evicts_around_open_files(monkeypatch, windows_rules, builds):
    monkeypatch.setenv("DARKNET_PY_CACHE_MB", "1")
    held = Detector(*model(LARGE), device="cpu")
    for seed in (1, 2, 3, 0):
        scores(*model(LARGE, seed))
    assert len(builds) == 4 and len(list(cache.folder().iterdir())) == 3  # the two newest, and the one in use
    np.testing.assert_array_equal(held(IMAGE, 0.01, 0).confidence, scores("net.cfg", "net.weights"))


@pytest.mark.skipif(sys.platform == "win32", reason="has no umask")
@pytest.mark.parametrize("umask, precision", [(0o022, "fp32"), (0o007, "int8")])
def test_entries_follow_the_umask(umask, precision):
    before = os.umask(umask)
    try:
        scores(*model(LARGE), precision=precision, calibration=[IMAGE])
    finally:
        os.umask(before)
    (entry,) = cache.folder().iterdir()
    assert stat.S_IMODE(entry.stat().st_mode) & 0o777 == 0o777 - umask
    assert {stat.S_IMODE(path.stat().st_mode) for path in entry.iterdir()} == {0o666 & ~umask}


def test_a_cache_that_cannot_be_written_still_serves(monkeypatch, builds):
    def refuse(*arguments, **options):
        raise PermissionError(13, "Permission denied")

    expected = scores(*model())
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(Path, "mkdir", refuse)
    monkeypatch.setattr(Path, "rename", refuse)
    np.testing.assert_array_equal(scores("net.cfg", "net.weights"), expected)
    assert len(builds) == 1


@pytest.mark.parametrize("threads, variable", [(1, "2"), (None, "1")])
def test_threads_limit_the_engine(monkeypatch, threads, variable):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    engine = Detector(*model(), device="cpu", threads=threads).engine.streaming()
    assert engine.concurrency == engine._compiled.model.get_property("INFERENCE_NUM_THREADS") == 1


@pytest.mark.parametrize("precision, name", [("bf16", "bf16"), ("fp16", "f16")])
def test_a_precision_is_real_or_refused(precision, name):
    try:
        engine = Detector(*model(), device="cpu", precision=precision).engine
    except DarknetError as error:
        assert f"cannot compute in {precision}" in str(error)
    else:
        assert engine._compiled.model.get_property("INFERENCE_PRECISION_HINT").get_type_name() == name


@pytest.mark.parametrize("name", ["model.xml", "model.bin", cache.METADATA])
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
    for seed in (0, 1, 0, 2, 0):
        scores(*model(LARGE, seed))
    assert len(builds) == 3 and len(list(cache.folder().iterdir())) == 2


def test_it_works_without_a_cache_that_can_be_written(monkeypatch):
    monkeypatch.setenv("DARKNET_PY_CACHE", str(write("file", "") / "cache"))
    assert Detector(*model(), device="cpu").engine.name == "OpenVINO"
    assert_fresh()


def test_pytorch_serves_what_cannot_be_built(monkeypatch, notices):
    monkeypatch.setattr(compile, "save_ir", None)
    assert Detector(*model(), device="cpu").engine.name == "PyTorch"
    assert "no faster engine could be built" in notices()
    assert_fresh()


SCRIPT = """
import sys
def refuse(event, arguments):
    if event.startswith("socket.") and event != "socket.gethostname":
        print("SOCKET", event)
sys.addaudithook(refuse)
import os, psutil, cv2
from darknet_py import Detector
environment = dict(os.environ)
found = Detector("net.cfg", "net.weights", device="cpu")("image.png", 0.01)
assert not [name for name in sys.modules if "openvino_telemetry" in name]
assert "torch" in sys.modules or os.environ == environment  # importing torch sets variables of its own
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
    assert score("int8") > exact - 1
    if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        assert score("bf16") > exact - 0.3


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
