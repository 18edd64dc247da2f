"""The export's options, its check, its command and its page."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from darknet_py import DarknetError, Detector, Network, official
from darknet_py.datasets.shapes import draw_shapes
from darknet_py.export import export, onnx_writer
from darknet_py.export.graph import to_onnx, trace
from darknet_py.images.io import read_image, write_image
from darknet_py.images.resize import fit_image
from darknet_py.layers.pooling import MaxPool
from darknet_py.ops.resize import fit_images
from support.helpers import model_files, run, write, write_cfg
from support.layer_kinds import BODY, YOLO, files_of, noise, small
from support.onnx_runtimes import RUNTIMES, in_onnxruntime, in_openvino, metadata_of, needs_opencv_5, random_weights

ROOT = Path(__file__).resolve().parents[2]
TREE = "[region] classes=3 num=2 anchors=2,3,4,2 softmax=1 tree=three.tree"


def both(path):
    return in_onnxruntime(path), in_openvino(path)


def test_command_writes_a_described_file_and_prints_the_difference(capfd, recwarn):
    write("net.names", 'cat\nsmall "dog"\n猫\n')
    result = run("export", *small(), "out/model.onnx", "-letter_box")
    assert "images: batch x 3 x 32 x 32\n  boxes: batch x 512 x 4\n  scores: batch x 512 x 3\n" in result.out
    assert float(re.search(r"Largest difference from PyTorch: (\S+) in boxes", result.out)[1]) < 1e-5
    assert not result.err and capfd.readouterr() == ("", "") and not recwarn.list
    onnx.checker.check_model("out/model.onnx", full_check=True)
    assert "BatchNormalization" not in {node.op_type for node in onnx.load("out/model.onnx").graph.node}
    facts = metadata_of("out/model.onnx")
    assert json.loads(facts["names"]) == ["cat", 'small "dog"', "猫"]
    assert [facts[key] for key in ("fit", "width", "height", "task")] == ["letterbox", "32", "32", "detect"]
    assert [path.name for path in Path("out").iterdir()] == ["model.onnx"]
    assert b".py" not in Path("out/model.onnx").read_bytes()  # torch notes each node's source file


@pytest.mark.parametrize(
    "suffix", ["onnx", *(pytest.param(each, marks=pytest.mark.slow) for each in ("tflite", "param"))]
)
def test_convert_script_is_the_same_command_and_leaves_no_trace(tmp_path, suffix):
    """Nothing opens a socket or writes to the home folder, though `CI` and the opt-outs are unset."""
    files, home = small(), tmp_path / "home"
    home.mkdir()
    write(
        "watch.py",
        "import runpy, sys\n"
        "sys.addaudithook(lambda event, _: event.startswith('socket.') and print('SOCKET', event) or None)\n"
        "del sys.argv[0]\n"
        "try:\n    runpy.run_path(sys.argv[0], run_name='__main__')\n"
        "finally:\n    print(sorted(name for name in sys.modules if name.startswith('openvino_telemetry')))\n",
    )
    env = {k: v for k, v in os.environ.items() if k != "CI" and "TELEMETRY" not in k} | {"HOME": str(home)}
    command = [sys.executable, "watch.py", ROOT / "tools/convert.py", *files, f"a.{suffix}"]
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert "SOCKET" not in result.stdout and result.stdout.endswith("[]\n") and not result.stderr
    assert not list(home.iterdir())
    run("export", *files, f"b.{suffix}")
    assert Path(f"a.{suffix}").read_bytes() == Path(f"b.{suffix}").read_bytes()


def test_runtimes_load_without_torch():
    code = "import sys, darknet_py._utils.runtimes; assert not {'torch', 'onnx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_official_name_brings_its_names_and_fit(monkeypatch):
    weights = random_weights(official.cfg_file("yolov2-tiny-voc"))
    monkeypatch.setattr(official, "download", lambda name: Path(weights))
    run("export", "yolov2-tiny-voc", "model.onnx", "--set", "net.width=64", "--set", "net.height=32")
    facts = metadata_of("model.onnx")
    assert (json.loads(facts["names"])[11], facts["fit"], facts["width"]) == ("dog", "letterbox", "64")


def test_classes_without_a_name_are_left_out(notices):
    assert export(*small(), "model.onnx", names=["a", "b"]).shapes["scores"] == ["batch", 512, 2]
    assert in_onnxruntime("model.onnx")(np.zeros((1, 3, 32, 32), np.float32))["scores"].shape == (1, 512, 2)
    assert "Only the first 2" in notices()


def test_raw_heads_at_any_size():
    files, x = small(), noise(2, 3, 20, 48) / np.float32(255)
    assert "head0: batch x 16 x head0_height x head0_width" in run("export", *files, "m.onnx", "--raw", "--dynamic").out
    (expected,) = Network.from_cfg(*files).fold().head_inputs(torch.from_numpy(x))
    for load in RUNTIMES:
        np.testing.assert_allclose(load("m.onnx")(x)["head0"], expected, atol=1e-5)
    assert json.loads(metadata_of("m.onnx")["heads"])[0]["anchors"] == [6, 8, 12, 7]


def test_a_layer_of_ones_own_is_exported_and_compiled():
    """The manual's [gain], in a process of its own, since a section cannot be unregistered."""
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    (gain,) = (block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "class Gain" in block)
    write_cfg(BODY + "[gain] start=3 " + YOLO)
    script = gain + (
        "from darknet_py import Detector, Network\n"
        "from darknet_py.export import export\n"
        "network = Network.from_cfg('net.cfg')\n"
        "network.layers[0].variance.fill_(1)\n"
        "network.save_weights('net.weights')\n"
        "files = [export('net.cfg', 'net.weights', name) for name in ('m.onnx', 'm.tflite', 'm.param')]\n"
        "print(all(file.differences['scores'] < 1e-5 for file in files))\n"
        "print(Detector('net.cfg', 'net.weights', device='cpu').engine.name)\n"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["True", "OpenVINO"]


def test_a_layer_that_cannot_be_traced_is_explained(monkeypatch):
    monkeypatch.setattr(MaxPool, "forward", lambda self, x: x[..., ::2, ::2] * (2 if x.sum() > 0 else 1))
    with pytest.raises(DarknetError, match=r"net.cfg: torch cannot export"):
        export(*small(), "model.onnx")
    assert not Path("model.onnx").exists()


def test_raw_classifier_gives_logits():
    files, x = small(BODY + "[avgpool] [softmax] [cost]"), noise(1, 3, 32, 32) / np.float32(255)
    export(*files, "model.onnx", raw=True)
    expected = Network.from_cfg(*files).fold().layer_outputs(torch.from_numpy(x))[4].flatten(1)
    np.testing.assert_allclose(in_onnxruntime("model.onnx")(x)["logits"], expected, atol=1e-5)


@pytest.mark.parametrize(("fit", "channels"), [("stretch", 1), ("letterbox", 3), ("square", 3), ("crop", 3)])
def test_fit_is_darknets_eagerly_and_traced(fit, channels):
    def function(images):
        return fit_images(images, fit, (32, 24), channels)

    program = trace(lambda images: [function(images)], torch.from_numpy(noise(3, 40, 50, 3)), varying=[0, 1, 2])
    onnx.save(to_onnx(program, "x", ["y"]), "fit.onnx")
    runtimes = both("fit.onnx")
    for size in [(1, 1), (1, 300), (300, 2), (24, 32), (37, 91), (91, 37), (480, 640)]:
        images = noise(2, *size, 3)
        expected = np.stack([fit_image(image, fit, (32, 24), channels) for image in images]).transpose(0, 3, 1, 2) / 255
        for found in (function(torch.from_numpy(images)), *(runtime(images)["y"] for runtime in runtimes)):
            np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("head", "nms", "dialect"),
    [
        pytest.param(YOLO, 0.45, None, marks=pytest.mark.slow),
        pytest.param(YOLO, 0, None, marks=pytest.mark.slow),
        (YOLO + "nms_kind=diounms beta_nms=0.9", 0.3, None),
        pytest.param(TREE, 0.45, "pjreddie", marks=pytest.mark.slow),
        pytest.param(TREE, 0.45, "alexeyab", marks=pytest.mark.slow),
    ],
)
def test_pipeline_finds_what_detector_finds_with_no_cap(head, nms, dialect):
    write("three.tree", "a -1\nb 0\nc 0\n")
    files, image, thresh = small(BODY + head, net="width=64 height=64 channels=3"), noise(120, 131, 3), 0.2
    export(*files, "model.onnx", pipeline=True, thresh=thresh, nms=nms, fit="stretch", dialect=dialect)
    expected = Detector(*files, fit="stretch", dialect=dialect)(image, thresh, nms)
    assert len(expected) > 500
    for found in (runtime(image) for runtime in both("model.onnx")):
        np.testing.assert_allclose(found["confidence"], expected.confidence, atol=1e-4)
        for class_id in range(3):  # scores that nearly tie may swap places
            ours, theirs = found["xyxy"][found["class_id"] == class_id], expected.xyxy[expected.class_id == class_id]
            np.testing.assert_allclose(np.sort(ours, 0), np.sort(theirs, 0), atol=0.01)


@pytest.mark.slow
def test_pipeline_may_find_nothing():
    """Even straight after an image with boxes, whose results a runtime may still hold."""
    network = Network.from_cfg(write_cfg("[convolutional] filters=16 size=1 activation=linear " + YOLO))
    network.layers[0].weight.data.fill_(1)  # so that brighter pixels score higher
    network.save_weights("net.weights")
    run("export", "net.cfg", "net.weights", "model.onnx", "--pipeline", "-thresh", 0.5, "--fit", "stretch")
    white, black = np.full((9, 7, 3), 255, np.uint8), np.zeros((9, 7, 3), np.uint8)
    for runtime in both("model.onnx"):
        assert runtime(black)["xyxy"].shape == (0, 4)
        assert len(runtime(white)["xyxy"]) > 0
        assert runtime(black)["xyxy"].shape == (0, 4)


@pytest.mark.parametrize("pipeline", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_onnx_runtime_checks_the_file_where_there_is_no_openvino(monkeypatch, pipeline):
    monkeypatch.setitem(sys.modules, "openvino", None)
    monkeypatch.setitem(sys.modules, "darknet_py._utils.runtimes", None)
    assert export(*small(), "model.onnx", pipeline=pipeline).differences["scores"] < 1e-5
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(DarknetError, match="pip install onnxruntime"):
        export(*small(), "model.onnx")


def kernels(path):
    """The type of each convolution's stored weights, in the graph's order."""
    graph = onnx.load(path).graph
    types = {tensor.name: onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name for tensor in graph.initializer}
    types |= {node.output[0]: types.get(node.input[0]) for node in graph.node if node.op_type == "DequantizeLinear"}
    return [types[node.input[1]] for node in graph.node if node.op_type == "Conv"]


@pytest.mark.parametrize(
    ("precision", "stored", "tolerance"),
    [("fp16", ["float16"] * 3, 0.002), ("int8", ["int8", "int8", "float32"], 0.03)],
)
def test_smaller_precisions(precision, stored, tolerance):
    files, x = small(), noise(2, 3, 32, 32) / np.float32(255)
    for number in range(8):
        write_image(f"photos/{number}.png", np.random.default_rng(number).integers(0, 256, (32, 32, 3), np.uint8))
    run("export", *files, "model.onnx", "--precision", precision, "--images", "photos", "--fit", "stretch")
    onnx.checker.check_model("model.onnx", full_check=True)
    assert kernels("model.onnx") == stored and metadata_of("model.onnx")["precision"] == precision
    expected = Network.from_cfg(*files).fold().decode(torch.from_numpy(x)).scores.numpy()
    for scores in (runtime(x)["scores"] for runtime in both("model.onnx")):
        assert scores.dtype == np.float32 and np.quantile(np.abs(scores - expected), 0.99) < tolerance


@pytest.mark.slow
def test_int8_pipeline_finds_the_dog(shared):
    files, photos = model_files(shared, "mobilenet-nano-voc"), shared / "data/photos"
    export(*files, "model.onnx", pipeline=True, thresh=0.5, precision="int8", images=photos)
    expected = Detector(*files)(photos / "dog.jpg", 0.5)
    for found in (runtime(read_image(photos / "dog.jpg")) for runtime in both("model.onnx")):
        assert sorted(found["class_id"]) == sorted(expected.class_id) and 11 in found["class_id"]


def test_a_wrong_graph_is_refused_and_the_old_file_kept(monkeypatch):
    def spoil(model):
        next(node for node in model.graph.node if node.op_type == "LeakyRelu").attribute[0].f = 0.11

    monkeypatch.setattr(onnx_writer, "tidy", spoil)
    write("out/model.onnx", "old")
    with pytest.raises(DarknetError, match=r"net.cfg: the fp32 graph differs .* boxes, by up to"):
        export(*small(), "out/model.onnx")
    assert [path.read_text() for path in Path("out").iterdir()] == ["old"]


@pytest.mark.parametrize(("kind", "opset"), [("activations", 11), ("crop", 12), ("yolov1", 13), ("gaussian", 21)])
def test_other_opsets(kind, opset):
    files, x = files_of(kind), noise(2, 3, 32, 32) / np.float32(255)
    run("export", *files, "model.onnx", "--opset", opset)
    onnx.checker.check_model("model.onnx", full_check=True)
    assert [entry.version for entry in onnx.load("model.onnx").opset_import] == [opset]
    expected = Network.from_cfg(*files).fold().predict(torch.from_numpy(x))
    for found, values in zip(in_onnxruntime("model.onnx")(x).values(), expected):
        np.testing.assert_allclose(found, values, atol=1e-4)


@pytest.mark.slow
def test_a_pipeline_needs_opset_12():
    with pytest.raises(DarknetError, match="Choose a higher --opset"):
        export(*small(), "model.onnx", pipeline=True, fit="letterbox", opset=11)
    assert not Path("model.onnx").exists()


def test_a_graph_that_cannot_run_is_refused(monkeypatch):
    monkeypatch.setattr(onnx_writer, "tidy", lambda model: setattr(model.graph.node[-1], "op_type", "Unheard"))
    with pytest.raises(DarknetError, match="OpenVINO cannot run the graph"):
        export(*small(), "model.onnx")
    assert not Path("model.onnx").exists()


@pytest.mark.parametrize(
    ("factors", "precision", "message"),
    [((1e30, 1e30, 1), "fp32", "give NaN"), ((1, 1e7, 1e-7), "fp16", "Use --precision fp32")],
)
def test_weights_that_cannot_be_exported(factors, precision, message):
    network = Network.from_cfg(*small())
    for index, factor in zip((0, 2, 3), factors):
        network.layers[index].weight.data *= factor
    network.save_weights("wild.weights")
    with pytest.raises(DarknetError, match=message):
        export("net.cfg", "wild.weights", "model.onnx", precision=precision)
    assert not Path("model.onnx").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("net.weights", "must end in .onnx, .tflite"),
        ("m.onnx", "give its weights file too"),
        ("net.weights m.onnx --pipeline --raw", "Leave out --raw"),
        ("net.weights m.onnx -thresh 0.3", "Add --pipeline"),
        ("net.weights m.onnx --precision int8", "--images"),
        ("net.weights m.onnx --precision int8 --images net.cfg", "net.cfg"),
        ("net.weights m.onnx --opset 10", "from 11 to"),
        ("net.weights m.onnx --opset 12 --precision int8", "from 13 to"),
        ("net.weights m.tflite --opset 13", "--opset is for ONNX only"),
        ("net.weights m.tflite --pipeline", "--pipeline is for ONNX only"),
        ("net.weights m.param --dynamic", "--dynamic is for ONNX only"),
        ("net.weights m.param --precision int8", "ncnn files are fp32 or fp16"),
        ("net.weights m.onnx --dynamic", "[connected]: its weights fit only images of the cfg's size"),
        ("net.weights net.cfg/m.onnx", "cannot write it"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    _, weights = small(BODY + "[connected] output=4")
    before = Path(weights).read_bytes()
    assert message in run("export", "net.cfg", *arguments.split(), status=1).err
    assert Path(weights).read_bytes() == before and not list(Path().glob("*m.*"))


def run_page(shared, text):
    """Run the commands and then the programs of a part of the manual. Returns each program's variables."""
    for path in (shared / "models/yolov4-tiny").iterdir():
        shutil.copy(path, f"model{path.suffix}")
    shutil.copy(shared / "data/photos/dog.jpg", ".")
    for line in "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL)).splitlines():
        run(*shlex.split(line)[1:])
    spaces = []
    for block in python_blocks(text):
        if "import " in block:  # any other is a part of a program
            spaces.append({})
            exec(block, spaces[-1])
    return spaces


def python_blocks(text):
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def assert_same_best_box(program, found, pixels=10):
    best = program["scores"][program["rows"], program["class_id"]].argmax()
    left, top, width, height = program["xywh"][best]
    same = found[found.class_id == program["class_id"][best]]
    np.testing.assert_allclose([left, top, left + width, top + height], same.xyxy[0], atol=pixels)


@pytest.mark.parametrize(("name", "below", "beside"), [("model.tflite", 60, 0), ("model.param", 0, 120)])
def test_the_pages_margins_for_a_letterbox(name, below, beside):
    _, litert, margins, ncnn, *_ = python_blocks((ROOT / "docs/export.md").read_text(encoding="utf-8"))
    export(ROOT / "cfg/shapes.cfg", ROOT / "tests/stored/shapes.weights", name, overrides={"net.width": 160})
    picture, _ = draw_shapes(np.random.default_rng(0), most=1)
    write_image("dog.jpg", np.pad(picture, [(0, below), (0, beside), (0, 0)], "median"))
    reading = 'image = cv2.imread("dog.jpg")\n'
    program = {}
    exec((litert if name == "model.tflite" else ncnn).replace(reading, reading + margins), program)
    program["xywh"][:, :2] -= (program["left"], program["top"])
    assert program["left"] + program["top"] > 0
    assert_same_best_box(program, Detector(name)("dog.jpg"), pixels=3)


def test_the_pages_programs_for_phones(shared):
    page = (ROOT / "docs/export.md").read_text(encoding="utf-8")
    ours, litert, ncnn = run_page(shared, page.partition("## Move off")[0])
    assert "dog" in ours["found"].names
    assert_same_best_box(litert, ours["found"])
    assert_same_best_box(ncnn, ours["found"])


@pytest.mark.slow
@needs_opencv_5
def test_the_whole_page_runs_and_its_routes_agree(shared):
    *_, ours, opencv, pipeline, _ = run_page(shared, (ROOT / "docs/export.md").read_text(encoding="utf-8"))
    found = ours["found"]
    assert "dog" in found.names and [pipeline["names"][number] for number in pipeline["class_id"]] == found.names
    np.testing.assert_allclose(pipeline["xyxy"], found.xyxy, atol=0.01)
    assert_same_best_box(opencv, found)
