"""Exported files in place of a cfg and its weights."""

import copy
import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

from darknet_py import Classifier, DarknetError, Detector
from darknet_py.datasets.shapes import NAMES, write_shapes
from darknet_py.export import export
from darknet_py.images.io import write_image
from darknet_py.inference.engines.calibration import typical_images
from support import scenes
from support.helpers import run, write
from support.layer_kinds import BODY, conv, files_of, noise, small

STORED = Path(__file__).parents[1] / "stored"
OLD = STORED / "exported-0.1.1"
SHAPES = (Path(__file__).parents[2] / "cfg/shapes.cfg", STORED / "shapes.weights")
FORMATS = ["m.onnx", "m.tflite", "m.param"]
IMAGE = noise(50, 71, 3)


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """A folder with a small trained detector in each format."""
    folder = tmp_path_factory.mktemp("exported")
    for name in FORMATS:
        export(*SHAPES, folder / name, names=NAMES)
    return folder


@pytest.fixture(scope="module")
def original():
    return Detector(*SHAPES, NAMES, engine="torch", device="cpu")


def assert_same(found, expected):
    assert len(found) == len(expected) > 0 and list(found.class_names) == list(expected.class_names)
    for ours, theirs in ((found.xyxy, expected.xyxy), (100 * found.confidence, 100 * expected.confidence)):
        np.testing.assert_allclose(np.sort(ours, 0), np.sort(theirs, 0), atol=0.02)  # near ties may swap places
    assert sorted(found.class_id) == sorted(expected.class_id)


@pytest.mark.parametrize("name", FORMATS)
def test_every_way_to_detect(shapes, original, name):
    detector = Detector(shapes / name)
    image = scenes.frame(3)
    assert detector.fit == original.fit and detector.dialect is original.dialect
    for options in ({}, {"fit": "letterbox"}, {"by_objectness": True, "thresh": 0.01}, {"class_map": [2, 1, 0]}):
        assert_same(detector(image, **options), original(image, **options))
    mosaic, *_ = scenes.mosaic(3, 2)
    assert_same(detector(mosaic, tile=192), original(mosaic, tile=192))

    frames = [scenes.frame(number) for number in range(8)]
    tracks = [[found.track_id.tolist() for found in each.stream(frames, track=True)] for each in (detector, original)]
    assert tracks[0] == tracks[1] and max(tracks[0][-1]) >= 0
    with ThreadPoolExecutor(4) as pool:
        for found, frame in zip(pool.map(detector, frames), frames):
            assert_same(found, original(frame))


@pytest.mark.parametrize("name", FORMATS)
def test_a_copy_needs_no_file(shapes, name):
    shutil.copytree(shapes, "copy")
    detector = Detector(Path("copy", name))
    shutil.rmtree("copy")
    for twin in (pickle.loads(pickle.dumps(detector)), copy.deepcopy(detector)):
        assert repr(twin) == repr(detector)
        assert_same(twin(scenes.frame(3)), detector(scenes.frame(3)))


FORKING = """
import faulthandler, os, sys
import numpy as np
from darknet_py import Detector

faulthandler.dump_traceback_later(100, exit=True)
image = np.full((60, 80, 3), 90, np.uint8)
detectors = [Detector(path, threads=2) for path in sys.argv[1:]]
before = [detector(image, 0).confidence[0] for detector in detectors]
assert "torch" not in sys.modules
faulthandler.cancel_dump_traceback_later()
if os.fork():
    sys.exit(os.wait()[1] != 0)
faulthandler.dump_traceback_later(100, exit=True)
assert np.allclose([detector(image, 0).confidence[0] for detector in detectors], before, atol=1e-6)
print("child")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_files_run_quietly_without_torch_and_in_a_forked_child(shapes):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING, *(shapes / name for name in FORMATS)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "child\n", "")


def test_each_command_takes_a_file(shapes):
    write_image("set/a.png", scenes.frame(3))
    run("detect", *SHAPES, "set", "--names", write("shapes.names", "\n".join(NAMES)), "-save_labels")
    data = write("obj.data", "classes=3\nvalid=set\nnames=shapes.names\n")
    video = scenes.video()
    commands = [
        ("detector test", "set/a.png"),
        ("detector map", ""),
        ("detector recall", ""),
        ("detector demo", f"{video} -dont_show"),
    ]

    def lines(command, rest, *model):
        result = run(*command.split(), data, *model, *rest.split())
        text = result.err if "recall" in command else result.out
        return [line for line in text.splitlines() if "%" in line]

    for (command, rest), name in zip(commands, [*FORMATS[::-1], "m.tflite"]):
        assert lines(command, rest, shapes / name) == lines(command, rest, *SHAPES) != []
    run("detector", "valid", data, shapes / "m.tflite")
    assert any(path.stat().st_size for path in Path("results").iterdir())
    run("detect", shapes / "m.param", "set", "-out", "found.json")
    assert json.loads(Path("found.json").read_text())[0]["objects"][0]["name"] in NAMES
    assert "not 'more'" in run("serve", shapes / "m.onnx", "more", status=2).err


RAW = [
    ("region", None, "m.onnx"),
    ("region", "alexeyab", "m.param"),
    ("gaussian", None, "m.tflite"),
    ("yolov1", None, "m.param"),
    ("tree detector", None, "m.onnx"),
    ("tree detector", "alexeyab", "m.tflite"),
]


@pytest.mark.parametrize(("kind", "dialect", "name"), RAW)
def test_raw_heads_are_decoded(kind, dialect, name):
    files = files_of(kind)
    export(*files, name, raw=True, dialect=dialect)
    expected = Detector(*files, dialect=dialect, engine="torch")
    detector = pickle.loads(pickle.dumps(Detector(name)))
    for ours, theirs in zip(detector.raw(IMAGE).arrays, expected.raw(IMAGE).arrays, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    if "tree" in kind:
        assert_same(detector(IMAGE, 0.05, hier=0.3), expected(IMAGE, 0.05, hier=0.3))


@pytest.mark.parametrize("dialect", ["pjreddie", "alexeyab"])
def test_a_tree_that_the_graph_has_walked(dialect):
    files = files_of("tree detector")
    detector = Detector(export(*files, "m.onnx", dialect=dialect).path)
    expected = Detector(*files, dialect=dialect, engine="torch")
    assert_same(detector(IMAGE, 0.52, classes=["a"]), expected(IMAGE, 0.52, classes=["a"]))
    with pytest.raises(DarknetError, match="export it with --raw"):
        detector(IMAGE, hier=0.3)


def test_a_pipeline_brings_its_thresholds():
    files = small()
    export(*files, "m.onnx", pipeline=True, thresh=0.3, nms=0.2, fit="letterbox", names=["a", "b"])
    detector = Detector("m.onnx")
    expected = Detector(*files, ["a", "b"], fit="letterbox", engine="torch")
    assert_same(detector(IMAGE), expected(IMAGE, 0.3, 0.2))
    assert_same(detector(IMAGE, 0.1, 0.6, fit="stretch"), expected(IMAGE, 0.1, 0.6, fit="stretch"))
    write_image("a.png", IMAGE)
    assert run("detect", "m.onnx", "a.png").out.count("%") == len(detector(IMAGE))


@pytest.mark.parametrize(
    ("name", "options"),
    [pytest.param("m.onnx", {"pipeline": True}, marks=pytest.mark.slow), ("m.tflite", {}), ("m.param", {"raw": True})],
)
def test_a_classifier(name, options):
    files = small(conv(4, "activation=linear") + "[avgpool] [softmax] groups=2 temperature=0.5")
    export(*files, name, names=write("labels.txt", "ant\nbee\ncow\ndog\n"), **options)
    write_image("set/bee_1.png", IMAGE)
    data = write("pets.data", "classes=4\nvalid=set\nlabels=labels.txt\ntop=2\n")
    for command, *rest in (["predict", "set/bee_1.png"], ["valid"]):
        ours, theirs = (run("classifier", command, data, *model, *rest).out for model in ([name], files))
        assert ours.splitlines()[-len(rest) - 1 :] == theirs.splitlines()[-len(rest) - 1 :]
    with pytest.raises(DarknetError, match="is a classifier"):
        Detector(name)


@pytest.mark.parametrize("form", ["decoded", "raw", "pipeline"])
def test_files_of_the_first_release(form):
    expected = Detector(OLD / "detector.cfg", OLD / "detector.weights", list("abc"), fit="letterbox", engine="torch")
    assert_same(Detector(OLD / f"{form}.onnx")(IMAGE, 0.3), expected(IMAGE, 0.3))


def test_logits_of_the_first_release():
    expected = Classifier(OLD / "classifier.cfg", OLD / "classifier.weights", engine="torch")(IMAGE)
    np.testing.assert_allclose(Classifier(OLD / "logits.onnx")(IMAGE).confidence, expected.confidence, atol=1e-6)


def test_a_dynamic_file_takes_other_sizes():
    size = {"net.width": 64, "net.height": 48}
    files = (OLD / "detector.cfg", OLD / "detector.weights")
    expected = Detector(*files, list("abc"), fit="letterbox", overrides=size, engine="torch")(IMAGE, 0.3)
    assert_same(Detector(OLD / "decoded.onnx", overrides=size)(IMAGE, 0.3), expected)
    assert_same(Detector(OLD / "decoded.onnx").resized(64, 48)(IMAGE, 0.3), expected)


def test_onnx_runtime_runs_it_where_there_is_no_openvino(shapes, original, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    detector = Detector(shapes / "m.onnx")
    assert detector.engine.name == "ONNX Runtime fp32"
    assert_same(detector(scenes.frame(3)), original(scenes.frame(3)))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("net.weights", "brings its own weights"),
        ("--precision int8", "its precision is fp32, not int8"),
        ("--calibration photos", "Leave out --calibration"),
        ("--engine torch", "LiteRT runs it, not torch"),
        ("--device cuda", "give the cfg and weights"),
        ("--dialect alexeyab", "its dialect is pjreddie"),
        ("--set net.width=320", "it takes only"),
        ("--set net.width=wide", "is a whole number"),
        ("--set yolo.classes=2", "has no cfg"),
    ],
)
def test_flags_that_cannot_apply(shapes, flags, message):
    assert message in run("detect", shapes / "m.tflite", *flags.split(), "a.png", status=1).err


def flip_a_byte(content):
    return content[:5000] + bytes([content[5000] ^ 1]) + content[5001:]


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        *((name, lambda content: content[: len(content) // 2], "not a whole") for name in FORMATS),
        *((name, lambda content: b"", "not a whole") for name in FORMATS),
        ("m.tflite", flip_a_byte, "it is damaged"),
        ("m.bin", flip_a_byte, "not a pair"),
        ("m.param", lambda content: content.replace(b" 5=1", b" 5=0", 1), "not a pair"),
        ("m.onnx", lambda content: content.replace(b"LeakyRelu", b"LeakyRule"), "OpenVINO cannot run it"),
        ("m.onnx", lambda content: content.replace(b'["', b'{"'), "metadata was changed"),
    ],
)
def test_a_damaged_file(shapes, name, spoil, message):
    shutil.copytree(shapes, "copy")
    path = write(f"copy/{name}", spoil((shapes / name).read_bytes()))
    with pytest.raises(DarknetError, match=message):
        Detector(path.with_suffix(".param") if name == "m.bin" else path)


def test_a_foreign_or_missing_file(shapes):
    model = onnx.load(shapes / "m.onnx")
    del model.metadata_props[:]
    onnx.save(model, "foreign.onnx")
    assert "foreign.onnx: this is not a whole ONNX file from" in run("detect", "foreign.onnx", "a.png", status=1).err
    write("alone.param", (shapes / "m.param").read_bytes().replace(b"\n", b"\r\n"))
    assert "beside it, as alone.bin" in run("detect", "alone.param", "a.png", status=1).err
    shutil.copy(shapes / "m.bin", "alone.bin")
    assert Detector("alone.param").names == list(NAMES)  # the line ends do not matter


@pytest.mark.parametrize("name", FORMATS)
def test_it_is_no_cfg_and_no_weights_file(shapes, name):
    file = shapes / name
    for command in (("summary", file), ("export", file, "m.onnx"), ("partial", file, SHAPES[1], "part", "2")):
        assert "Give the cfg that it was made from" in run(*command, status=1).err
    assert "give it without a cfg" in run("detect", SHAPES[0], file, "a.png", status=1).err


def test_both_of_ncnns_files_may_be_named(shapes):
    write_image("a.png", scenes.frame(3))
    assert "%" in run("detect", shapes / "m.param", shapes / "m.bin", "a.png").out
    other = shutil.copy(shapes / "m.bin", "other.bin")
    assert "Leave out other.bin" in run("detect", shapes / "m.param", other, "a.png", status=1).err


def test_export_tells_of_tiles_and_of_its_calibration():
    write_image("a.png", scenes.frame(3))
    said = run("export", *SHAPES, "m.tflite", "--precision", "int8", "--calibration", "a.png", "--set", "net.tile=192")
    assert "tiles 192 pixels wide" in said.err and "Calibrating int8 on 1 image." in said.err


def test_other_sizes_are_refused_before_any_scoring(shapes):
    data = write_shapes("data", train=1, valid=2)
    failed = run("detector", "map", data, shapes / "m.tflite", "--sizes", "128,96", "--report", "page", status=1)
    assert "it takes only 128x128" in failed.err and not Path("page/index.html").exists()


def test_calibration_is_spread_over_what_has_an_end():
    images = [np.full((1, 1, 3), number // 4, np.uint8) for number in range(800)]
    assert [item.content.max() for item in typical_images(images)] == list(range(200))
    assert [item.content.max() for item in typical_images(iter(images))] == [number // 4 for number in range(200)]


def test_export_and_detect_calibrate_on_the_same_images():
    files = small(BODY + "[avgpool] [softmax]")
    write("photos/0399.png", "not an image")  # which both skip, since they take every second one
    write("photos/0398.png", "nor is this")
    for number in range(398):
        write_image(f"photos/{number:04}.png", IMAGE[:4, :4])
    for command in (["export", *files, "m.onnx", "--images"], ["classify", *files, "a.png", "--calibration"]):
        assert "0398.png" in run(*command, "photos", "--precision", "int8", status=1).err
