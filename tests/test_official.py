"""Official models by name. Every address here is on loopback."""

import hashlib
import http.server
import io
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from darknet_py import DarknetError, Detector, Network, official
from darknet_py.formats.cfg import read_cfg
from darknet_py.formats.data import read_data, read_names
from darknet_py.formats.paths import find
from darknet_py.formats.stock import STOCK_FILES
from darknet_py.network.weights_io import count_floats
from support.helpers import model_files, run, serving, write
from support.parity import assert_same_detections, recorded

HEADER = struct.pack("<iiiQ", 0, 2, 0, 64)
GOOD = HEADER + bytes(400)
# The cfg, the number of classes, and the first name.
EXPECTED = {
    "yolov1": ("yolov1-paper", 20, "aeroplane"),
    "yolov1-tiny": ("yolov1-tiny", 20, "aeroplane"),
    "yolov2": ("yolov2", 80, "person"),
    "yolo": ("yolov2", 80, "person"),
    "yolov2-tiny": ("yolov2-tiny", 80, "person"),
    "tiny-yolo": ("yolov2-tiny", 80, "person"),
    "yolov2-voc": ("yolov2-voc", 20, "aeroplane"),
    "yolo-voc": ("yolov2-voc", 20, "aeroplane"),
    "yolov2-tiny-voc": ("yolov2-tiny-voc", 20, "aeroplane"),
    "tiny-yolo-voc": ("yolov2-tiny-voc", 20, "aeroplane"),
    "yolo9000": ("yolo9000", 9418, "thing"),
    "yolov3": ("yolov3", 80, "person"),
    "yolov3-tiny": ("yolov3-tiny", 80, "person"),
    "yolov4": ("yolov4", 80, "person"),
    "yolov4-tiny": ("yolov4-tiny", 80, "person"),
    "yolov3-spp": ("yolov3-spp", 80, "person"),
    "yolov4-csp": ("yolov4-csp", 80, "person"),
    "yolov7": ("yolov7", 80, "person"),
    "yolov7-tiny": ("yolov7-tiny", 80, "person"),
    "darknet19": ("darknet19", 1000, "kit fox"),
    "darknet19_448": ("darknet19_448", 1000, "kit fox"),
}
BACKBONES = [name for name, entry in official.MODELS.items() if entry.kind == "backbone"]


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The address of an empty folder, `site`, which is the mirror. The cache is empty too."""
    Path("site").mkdir()
    with serving(tmp_path / "site") as address:
        monkeypatch.setenv("DARKNET_PY_MIRROR", address)
        monkeypatch.setenv("DARKNET_PY_CACHE", str(tmp_path / "cache"))
        yield address


@pytest.fixture
def stock(server, shared):
    for name, (fork, _) in STOCK_FILES.items():
        Path("site", Path(name).name).symlink_to(shared / "originals" / fork / name)


@pytest.fixture
def small(server, monkeypatch):
    """yolov2-tiny is `GOOD`, at three addresses of the server."""
    addresses = tuple(f"{server}/{folder}/{{}}" for folder in "abc")
    checksum = f"sha256:{hashlib.sha256(GOOD).hexdigest()}"
    entry = replace(official.MODELS["yolov2-tiny"], addresses=addresses, size=len(GOOD), checksum=checksum)
    monkeypatch.setattr(official, "MODELS", {"yolov2-tiny": entry})
    monkeypatch.setattr(official, "HANK_AI_URL", f"{server}/mirror/{{}}")
    monkeypatch.setattr(official, "REPOSITORIES", {})
    monkeypatch.delenv("DARKNET_PY_MIRROR")


def zeros(path, size):
    os.truncate(write(path, HEADER), size)


def test_every_model_is_covered():
    assert {*EXPECTED, *BACKBONES} == {*official.MODELS, *official.OLD_NAMES}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_name_gives_its_cfg_names_and_tree(stock, name):
    cfg, classes, first = EXPECTED[name]
    weights = write(f"weights/{official.model_name(name)}.weights", GOOD)
    files = official.resolve(name, None)
    network, names = Network(read_cfg(files.cfg)), read_names(files.names())
    assert (files.cfg.stem, files.weights) == (cfg, weights)
    assert (network.classes, names[0]) == (classes, first)
    assert len(names) == (classes if network.box_heads else 21842)  # ImageNet's 1,000 come first
    assert (getattr(network.heads[-1], "tree", None) is not None) == (name == "yolo9000")
    assert bool(files.fit) == bool(network.box_heads)
    if size := files.official.size:
        old = cfg in ("yolov1-paper", "yolov2", "yolov2-tiny-voc")
        assert size == 4 * count_floats(network.context.layers) + (16 if old else 20)


@pytest.mark.parametrize("name", [name for name, entry in official.MODELS.items() if not entry.size])
def test_a_pinned_count_is_what_the_cfg_needs(stock, name):
    entry = official.MODELS[name]
    network = Network(read_cfg(official.cfg_file(name)))
    assert count_floats(network.context.layers[: entry.layers]) == entry.floats
    if network.options.letter_box:
        assert entry.fit == "letterbox"


def test_addresses():
    for name, entry in official.MODELS.items():
        hosts = [url.split("/")[2] for url in entry.urls(name)]
        if "pjreddie.com" in hosts:
            assert hosts[0] == "data.pjreddie.com"
        assert any("/hank-ai/" in url for url in entry.urls(name)) == bool(entry.checksum)


def test_checksums_and_sizes_are_the_published_ones(shared):
    text = (shared / "official-weights.md").read_text()
    for name, entry in official.MODELS.items():
        if not entry.checksum and not entry.size:
            continue
        row = next(
            line
            for line in text.splitlines()
            if line.startswith("|") and f" {name}" in line.split("|")[1].replace(f" {name}-", "")
        )
        assert all(part in row for part in entry.checksum.replace(":", " ").split("|"))
        assert row.split("|")[2].strip() == (f"{entry.size:,}" if entry.size else "")


@pytest.mark.parametrize(
    ("name", "file", "cfg", "layers"),
    [
        ("darknet19_448.conv.23", "darknet19_448.conv.23", "darknet19_448", 23),
        ("extraction.conv", "extraction.conv.weights", "yolov1", 24),
    ],
)
def test_a_file_of_unknown_size_must_fit_its_cfg(server, shared, name, file, cfg, layers):
    original = Network(read_cfg(shared / f"originals/pjreddie/cfg/{cfg}.cfg")).context.layers[:layers]
    size = 20 + 4 * count_floats(original)
    write(f"site/{file}", GOOD)
    assert f"needs {size:,} bytes, but 420 came" in run("download", name, status=1).err
    zeros(f"site/{file}", size)
    assert Path(run("download", name).out.strip()).stat().st_size == size
    with pytest.raises(DarknetError, match="is a backbone"):
        official.resolve(name, None)


def test_download_fetches_all_that_a_model_needs_offline(stock, monkeypatch):
    write("weights/yolo9000.weights", GOOD)
    files = run("download", "yolo9000").out.splitlines()
    assert {"yolo9000.weights", "yolo9000.cfg", "9k.names", "9k.tree"} <= {Path(file).name for file in files}
    monkeypatch.setenv("DARKNET_PY_MIRROR", "unset://")
    resolved = official.resolve("yolo9000", None)
    assert Network(read_cfg(resolved.cfg)).classes == len(read_names(resolved.names()))


def test_a_detector_by_name_runs_offline(shared):
    zeros("weights/yolov2-tiny.weights", 44_948_600)
    detector = Detector("tiny-yolo", device="cpu")
    assert (detector.fit, detector.names[16]) == ("letterbox", "dog")
    assert len(detector(shared / "data/photos/dog.jpg", thresh=0.5)) == 0


def test_an_unchanged_stock_file_in_weights_serves_offline(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("DARKNET_PY_CACHE", str(tmp_path / "cache"))
    original = (shared / "originals/pjreddie/cfg/yolov3.cfg").read_bytes()
    assert write("weights/yolov3.cfg", original) == official.cfg_file("yolov3")
    write("weights/yolov3.cfg", original.replace(b"classes=80", b"classes=2"))
    with pytest.raises(DarknetError, match=r"Could not download yolov3\.cfg"):
        official.cfg_file("yolov3")


def test_mirrors_are_tried_in_turn_and_the_cache_is_used_next_time(small):
    write("site/b/yolov2-tiny.weights", "<html>Forbidden</html>")
    served = write("site/c/yolov2-tiny.weights", GOOD)
    first = run("download", "tiny-yolo")
    assert first.err.count("Downloading") == 3
    assert Path("cache/weights/yolov2-tiny.weights").read_bytes() == GOOD
    served.unlink()
    assert run("download", "yolov2-tiny")[1:] == (first.out, "")
    assert "cache/weights/yolov2-tiny.weights" in run("download").out


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"\xef\xbb\xbf\n<!DOCTYPE html>".ljust(len(GOOD)), "this is a web page"),
        (GOOD[:-4], "420 bytes were expected, but 416 came"),
        (GOOD[:-1] + b"\1", "its sha256 is"),
        (b"", "0 bytes are too few"),
        (b"version https://git-lfs.github.com/spec/v1", "this is not a weights file"),
    ],
)
def test_a_wrong_file_is_never_saved(small, server, content, reason):
    write("site/a/yolov2-tiny.weights", content)
    Path("weights").mkdir()
    err = run("download", "yolov2-tiny", status=1).err
    assert f"{server}/a/yolov2-tiny.weights: {reason}" in err
    assert f"{server}/b/yolov2-tiny.weights: the server answered 404" in err
    assert err.endswith("Fetch it and save it as weights/yolov2-tiny.weights.\n")
    assert not list(Path("weights").iterdir())


def test_a_server_that_is_down(server, monkeypatch):
    with socket.socket() as silent:  # ours, and not listening
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv("DARKNET_PY_MIRROR", f"http://127.0.0.1:{silent.getsockname()[1]}")
        err = run("download", "yolov2-tiny", status=1).err
    assert "cannot fetch it: Connection refused.\nFetch it from https://" in err


def test_where_downloads_go(small):
    write("site/a/yolov2-tiny.weights", GOOD)
    assert official.download("yolov2-tiny", "models") == Path("models/yolov2-tiny.weights")
    Path("weights").mkdir()
    assert official.download("yolov2-tiny") == Path("weights/yolov2-tiny.weights")


def test_a_cache_that_cannot_be_written(small):
    write("cache", "a file, so that even root can make no folder here")
    err = run("download", "yolov2-tiny", status=1).err
    assert "Set DARKNET_PY_CACHE" in err
    assert "Downloading" not in err


def test_a_read_only_cache_serves_what_it_has(small):
    path = write("cache/weights/yolov2-tiny.weights", GOOD).absolute()
    path.parent.chmod(0o555)
    assert official.download("yolov2-tiny") == path
    path.parent.chmod(0o755)


def test_a_terminal_gets_a_progress_bar(small, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    write("site/a/yolov2-tiny.weights", GOOD)
    monkeypatch.setattr(sys, "stderr", Terminal())
    official.download("yolov2-tiny")
    assert "100%" in sys.stderr.getvalue()


def test_a_wrong_local_file_is_named():
    write("weights/yolov2.weights", "<html>" + " " * 100)
    assert "a web page" in run("download", "yolov2", status=1).err
    write("weights/yolov2.weights", GOOD)
    assert "the official file 203,934,260" in run("download", "yolov2").err


def test_own_weights_do_not_get_official_names():
    assert official.resolve("yolov2-tiny", write("yolov2-tiny.weights", GOOD)).names() is None
    write("weights/yolov2-voc.weights", GOOD)
    assert official.resolve("cfg/yolov2-voc.cfg", "yolov2-voc").names().name == "voc.names"


def test_mistyped_names():
    assert "Did you mean 'yolov2-tiny'?" in run("download", "yolov2-tinny", status=1).err
    with pytest.raises(DarknetError, match="Write just yolov3 for the official"):
        official.weights_file("weights/yolov3.weights")


def test_downloads_carry_our_name(small, monkeypatch):
    agents = []
    handler = http.server.SimpleHTTPRequestHandler
    monkeypatch.setattr(handler, "log_request", lambda self, *_: agents.append(self.headers["User-Agent"]))
    write("site/mirror/yolov2-tiny.weights", GOOD)
    official.download("yolov2-tiny")
    assert [agent.partition("/")[0] for agent in agents] == ["darknet-py"] * 4


def test_downloading_needs_no_torch(server):
    zeros("site/yolov1-tiny.weights", 20 + 4 * official.MODELS["yolov1-tiny"].floats)
    program = "import sys, darknet_py.official as o; o.download_all('yolov1-tiny'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_stock_files_are_fetched_above_formats(stock):
    data = read_data(write("my.data", "names = data/imagenet.shortnames.list"))
    with pytest.raises(DarknetError, match=r"`darknet-py download data/imagenet\.shortnames\.list` fetches"):
        data.file("names")
    assert not Path("cache").exists()
    assert read_names(official.data_file(data, "names"))[0] == "kit fox"
    assert data.file("names") == official.data_file(data, "names")
    own = write("data/imagenet.shortnames.list", "mine")
    assert official.data_file(data, "names") == own
    assert run("download", "data/9k.tree").out == f"{find('data/9k.tree')}\n"


@pytest.fixture
def real(stock, shared):
    """The mirror holds the two official files that the tests have."""
    for name in ("yolov3-tiny", "yolov4-tiny"):
        Path(f"site/{name}.weights").symlink_to(model_files(shared, name)[1])


@pytest.mark.parametrize(("name", "fit"), [("yolov3-tiny", "letterbox"), ("yolov4-tiny", "stretch")])
def test_real_models_by_name_give_darknets_detections(real, shared, name, fit):
    recording = recorded(shared, f"{name}.{fit}")
    images = [shared / image for image in recording][:4]
    out = run(
        "detect", name, *images, "-thresh", 0.25, "-out", "found.json", "--precision", "fp32", "--no-pictures"
    ).out
    assert "dog: " in out
    assert Path(f"cache/weights/{name}.weights").stat().st_size == official.MODELS[name].size
    for frame, rows in zip(json.loads(Path("found.json").read_text()), recording.values()):
        columns = [np.array([box[key] for box in frame["objects"]]) for key in ("class_id", "confidence", "xyxy")]
        assert_same_detections(*columns, rows)

    shutil.rmtree("site")
    detector = Detector(name, precision="fp32")
    assert detector.fit == fit
    for image, rows in zip(images, recording.values()):
        found = detector(image, thresh=0.25, nms=0.45)
        assert_same_detections(found.class_id, found.confidence, found.xyxy, rows)


@pytest.mark.parametrize("name", ["yolov4-tiny.conv.29", "yolov3-tiny.conv.11", "yolov3-tiny.conv.15"])
def test_a_cut_backbone_is_what_partial_gives(real, name):
    model, _, layers = name.split(".")
    cut = Path(run("download", name).out.strip())
    run("partial", model, model, "by-partial", layers)
    assert cut.name == name
    assert cut.read_bytes() == Path("by-partial").read_bytes()


def test_no_backbone_is_cut_from_a_users_file():
    zeros("weights/yolov4-tiny.weights", 24_251_276)
    assert "is cut from the official file" in run("download", "yolov4-tiny.conv.29", status=1).err
    assert not official.local_weights("yolov4-tiny.conv.29")
