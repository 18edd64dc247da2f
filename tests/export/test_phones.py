"""LiteRT and ncnn files: every kind of layer, what the files are made of, and how they are put in place."""

import json
import sys
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from darknet_py import Classifier, DarknetError, Detector, Network
from darknet_py.export import export, litert_schema, ncnn_writer
from darknet_py.layers.pooling import MaxPool
from support.helpers import run, write
from support.layer_kinds import BODY, KINDS, YOLO, conv, files_of, noise, small

PHOTOS = [noise(32 + number, 32, 3) for number in range(8)]
OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
# A grouped route, mish, a shortcut, SPP, squeeze and excitation, and two heads
YOLOV4 = (
    conv(8, "stride=2 activation=mish")
    + "[route] layers=-1 groups=2 group_id=1 "
    + conv(8, "groups=2 activation=relu")
    + "[shortcut] from=0 "
    + conv(8, "stride=2 dilation=2 activation=swish")
    + "[maxpool] size=5 stride=1 [route] layers=-2 [maxpool] size=9 stride=1 [route] layers=-1,-3,-4 [avgpool] "
    + conv(24, "activation=logistic")
    + "[scale_channels] from=-3 "
    + conv(16, "activation=linear")
    + YOLO
    + "[route] layers=-3 [upsample] [route] layers=-1,3 "
    + conv(16, "activation=logistic")
    + YOLO
    + "new_coords=1 scale_x_y=2"
)


def assert_predicts_alike(files, path, dialect=None, atol=1e-4):
    network = Network.from_cfg(*files, dialect).fold()
    pixels = noise(1, 32, 32, network.options.channels).astype(np.float32)
    expected = network.predict(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
    found = (Detector if network.box_heads else Classifier)(path).engine(pixels)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol, atol)


def graph_of(path):
    """The file's tensors, and each operator with its name."""
    model = schema.ModelT.InitFromPackedBuf(Path(path).read_bytes())
    (graph,) = model.subgraphs
    names = [OPERATORS[model.operatorCodes[operator.opcodeIndex].builtinCode] for operator in graph.operators]
    return graph.tensors, list(zip(names, graph.operators))


@pytest.mark.parametrize("suffix", ["tflite", "param"])
@pytest.mark.parametrize(("name", "dialect"), KINDS)
def test_each_kind_of_layer(name, dialect, suffix):
    files = files_of(name)
    assert_predicts_alike(files, export(*files, f"model.{suffix}", dialect=dialect).path, dialect)


@pytest.mark.parametrize("name", ["activations", "reorg", "pools", "shortcuts", "gaussian", "yolov1"])
def test_each_kind_of_layer_in_int8(name):
    files = files_of(name)
    assert_predicts_alike(files, export(*files, "model.tflite", precision="int8", images=PHOTOS).path, atol=0.1)


@pytest.mark.parametrize(("suffix", "precision"), [("tflite", "fp16"), ("param", "fp16"), ("tflite", "int8")])
def test_a_grey_yolov4_in_smaller_precisions(suffix, precision):
    files = small(YOLOV4, net="width=32 height=32 channels=1")
    export(*files, f"model.{suffix}", precision=precision, images=PHOTOS)
    assert_predicts_alike(files, f"model.{suffix}", atol={"fp16": 0.003, "int8": 0.05}[precision])
    if suffix == "param":
        assert Path("model.bin").read_bytes().count(bytes.fromhex("476b3001")) == 6  # ncnn's tag for float16
        return
    tensors, operators = graph_of("model.tflite")
    names = [name for name, _ in operators]
    assert not {"TRANSPOSE", "CUSTOM", "GATHER"} & set(names)
    filters = {tensors[operator.inputs[1]].type for name, operator in operators if "CONV" in name}
    if precision == "fp16":
        assert Counter(tensor.type for tensor in tensors)[schema.TensorType.FLOAT16] == names.count("CONV_2D") == 6
        return
    assert filters == {schema.TensorType.INT8}
    assert names.count("DEQUANTIZE") == 2  # one for each head, and none between layers


def test_raw_int8_has_no_float_in_it():
    run_with = {"precision": "int8", "images": PHOTOS, "raw": True}
    files = small(YOLOV4)
    assert export(*files, "model.tflite", **run_with).shapes["head1"] == [1, 16, 16, 16]
    tensors, _ = graph_of("model.tflite")
    assert {tensor.type for tensor in tensors} == {schema.TensorType.INT8, schema.TensorType.INT32}
    (image,) = Interpreter("model.tflite").get_input_details()
    assert image["quantization"] == pytest.approx((1 / 255, -128))
    assert_predicts_alike(files, "model.tflite", atol=0.1)

    # LiteRT's own kernels, which run what no delegate takes, check more of the file than XNNPACK does.
    pixels = noise(1, 32, 32, 3).view(np.int8)
    resolvers = (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    interpreters = (Interpreter("model.tflite", experimental_op_resolver_type=each) for each in resolvers)
    delegated, plain = (each.get_signature_runner()(images=pixels)["head1"].astype(int) for each in interpreters)
    assert np.abs(delegated - plain).mean() < 1


def test_int8_keeps_quiet_channels():
    """One channel is 40 times as loud as the rest, through a shortcut. With a plain scale they would have 6 values."""
    cfg, weights = small(
        conv(8) + conv(8, "groups=8 activation=leaky") + "[shortcut] from=0 " + conv(16, "activation=linear") + YOLO
    )
    network = Network.from_cfg(cfg, weights)
    for array in (network.layers[0].weight, network.layers[0].bias, network.layers[1].bias):
        array.data[0] *= 40
    network.layers[3].weight.data[:, 0] /= 40
    network.save_weights(weights)
    assert export(cfg, weights, "model.tflite", precision="int8", images=PHOTOS).differences["scores"] < 0.04


def test_the_command_describes_each_file():
    write("net.names", 'cat\nsmall "dog"\n猫\n')
    files = small()
    litert = run("export", *files, "out/m.tflite", "-letter_box")
    assert "images: 1 x 32 x 32 x 3\n  boxes: 1 x 512 x 4\n  scores: 1 x 512 x 3\n" in litert.out
    ncnn = run("export", *files, "out/m.param", "-letter_box")
    assert "m.bin: fp32" in ncnn.out and "images: 3 x 32 x 32\n  boxes: 512 x 4\n" in ncnn.out
    assert sorted(path.name for path in Path("out").iterdir()) == ["m.bin", "m.param", "m.tflite"]
    in_litert = json.loads(zipfile.ZipFile("out/m.tflite").read("metadata.json"))
    in_ncnn = json.loads(Path("out/m.param").read_text().partition("# darknet-py ")[2])
    for facts in (in_litert, in_ncnn):
        assert (json.loads(facts["names"]), facts["fit"]) == (["cat", 'small "dog"', "猫"], "letterbox")


def test_only_our_own_bin_is_replaced():
    files = small()
    write("m.bin", "firmware")
    assert "not from an earlier export" in run("export", *files, "m.param", status=1).err
    assert Path("m.bin").read_text() == "firmware" and not Path("m.param").exists()
    Path("m.bin").unlink()
    export(*files, "m.param")
    Path("m.param").unlink()
    export(*files, "m.param", precision="fp16")
    assert Detector("m.param").engine.name == "ncnn fp16"


@pytest.mark.parametrize(
    ("weights", "out", "cause"), [("m.bin", "m.param", "this is an input"), ("m.tflite", "m.tflite", "not a weights")]
)
def test_an_input_is_never_replaced(weights, out, cause):
    cfg, original = small()
    content = Path(original).read_bytes()
    assert cause in run("export", cfg, write(weights, content), out, status=1).err
    assert Path(weights).read_bytes() == content


def test_a_wrong_graph_leaves_the_earlier_files(monkeypatch):
    files = small()
    for name in ("out/m.param", "out/m.tflite"):
        export(*files, name)
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    monkeypatch.setitem(ncnn_writer.POOLS, "max_pool", ncnn_writer.POOLS["avg_pool"])
    monkeypatch.setitem(litert_schema.POOLS, "max_pool", "AVERAGE_POOL_2D")
    for name in ("out/m.param", "out/m.tflite"):
        with pytest.raises(DarknetError, match="fault of ours"):
            export(*files, name)
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_an_operator_that_the_format_lacks_is_named(monkeypatch):
    monkeypatch.setattr(MaxPool, "forward", lambda self, x: x[..., ::2, ::2].cumsum(1))
    with pytest.raises(DarknetError, match=r"net.cfg: .* cumsum, which cannot be written for ncnn. Export it to .onnx"):
        export(*small(BODY + YOLO), "m.param")


@pytest.mark.parametrize(
    ("name", "module", "package"), [("m.tflite", "ai_edge_litert", "ai-edge-litert"), ("m.param", "ncnn", "ncnn")]
)
def test_a_missing_runtime_is_named(monkeypatch, name, module, package):
    files = small()
    export(*files, name)
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install {package}" in run("export", *files, name, status=1).err
    assert f"pip install {package}" in run("detect", name, "photo.jpg", status=1).err
