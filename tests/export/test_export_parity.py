"""Exported files against Darknet's recordings and the PyTorch network, in each runtime."""

import json

import numpy as np
import pytest
import torch

from darknet_py import Classifier, Detector, Network, boxes
from darknet_py.evaluation import evaluate, evaluate_coco
from darknet_py.export import export
from darknet_py.images.io import read_image
from darknet_py.images.resize import fit_image, unfit_terms
from support import recordings
from support.helpers import model_files, write
from support.layer_kinds import ANY_SIZE, KINDS, files_of
from support.onnx_runtimes import RUNTIMES, in_onnxruntime, in_openvino, metadata_of
from support.parity import DETECTORS, assert_same_detections, recorded


def slow_except(cases, *quick):
    """Parameters, of which all but `quick` are marked as slow."""
    marks = {case: [] if case in quick else [pytest.mark.slow] for case in cases}
    return [pytest.param(*(case if isinstance(case, tuple) else [case]), marks=marks[case]) for case in cases]


def fitted(image, facts):
    frame = int(facts["width"]), int(facts["height"])
    return fit_image(image, facts["fit"], frame, int(facts["channels"])).transpose(2, 0, 1)[None].copy() / 255


@pytest.mark.parametrize("name", slow_except(DETECTORS, "yolo-lite-voc.letterbox"))
def test_default_file_gives_recorded_detections(shared, name):
    model, fit = name.split(".")
    export(*model_files(shared, model), "model.onnx", fit=fit)
    facts, runtimes = metadata_of("model.onnx"), [load("model.onnx") for load in RUNTIMES]
    for path, rows in recorded(shared, name).items():
        image = read_image(shared / path)
        scale, shift = unfit_terms(facts["fit"], image.shape[1::-1], (int(facts["width"]), int(facts["height"])))
        for outputs in (runtime(fitted(image, facts)) for runtime in runtimes):
            scores = outputs["scores"][0]
            row, class_id = np.unravel_index(np.argsort(-scores, axis=None)[: (scores > 0.25).sum()], scores.shape)
            xyxy = boxes.to_xyxy(outputs["boxes"][0, row] * scale + shift)
            keep = boxes.nms(xyxy, class_id, 0.45, json.loads(facts["nms_beta"]))
            assert_same_detections(class_id[keep], scores[row, class_id][keep], xyxy[keep], rows)


@pytest.mark.slow
@pytest.mark.parametrize("name", DETECTORS)
def test_pipeline_gives_recorded_detections(shared, name):
    model, fit = name.split(".")
    export(*model_files(shared, model), "model.onnx", fit=fit, pipeline=True, thresh=0.25)
    for runtime in (in_onnxruntime("model.onnx"), in_openvino("model.onnx")):
        for path, rows in recorded(shared, name).items():
            found = runtime(read_image(shared / path))
            assert_same_detections(found["class_id"], found["confidence"], found["xyxy"], rows)


@pytest.mark.parametrize("pipeline", slow_except([False, True], False))
def test_classifier_gives_recorded_top_five(shared, pipeline):
    facts = export(*model_files(shared, "tiny-darknet"), "model.onnx", pipeline=pipeline).metadata
    for runtime in (load("model.onnx") for load in RUNTIMES):
        for path, rows in recorded(shared, "tiny-darknet.letterbox").items():
            image = read_image(shared / path)
            probabilities = runtime(image if pipeline else fitted(image, facts))["probabilities"].flatten()
            best = np.argsort(-probabilities)[:5]
            assert best.tolist() == [row[0] for row in rows]
            np.testing.assert_allclose(probabilities[best], [row[1] for row in rows], atol=0.005)


@pytest.mark.parametrize(
    ("name", "suffix"),
    slow_except(
        [(name, suffix) for name in DETECTORS for suffix in ("onnx", "tflite", "param")],
        ("yolov4-tiny.stretch", "tflite"),
        ("yolo-lite-bn-voc.letterbox", "tflite"),
        ("yolov3-tiny.letterbox", "param"),
        ("yolo-lite-voc.stretch", "param"),
    ),
)
def test_detector_finds_recorded_detections_in_each_format(shared, name, suffix):
    model, fit = name.split(".")
    detector = Detector(export(*model_files(shared, model), f"model.{suffix}", fit=fit).path)
    for path, rows in recorded(shared, name).items():
        found = detector(shared / path, 0.25)
        assert_same_detections(found.class_id, found.confidence, found.xyxy, rows)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["onnx", "tflite", "param"])
def test_classifier_finds_recorded_top_five_in_each_format(shared, suffix):
    classifier = Classifier(export(*model_files(shared, "tiny-darknet"), f"model.{suffix}").path)
    for path, rows in recorded(shared, "tiny-darknet.letterbox").items():
        best = classifier(shared / path)
        assert best.class_id.tolist() == [row[0] for row in rows]
        np.testing.assert_allclose(best.confidence, [row[1] for row in rows], atol=0.005)


def assert_agrees(cfg, weights, x, dialect=None, **options):
    names = list(export(cfg, weights, "model.onnx", dialect=dialect, **options).shapes)[1:]
    network = Network.from_cfg(cfg, weights, dialect).eval()
    with torch.no_grad():
        expected = network.decode(torch.from_numpy(x)) if network.box_heads else [network.classify(torch.from_numpy(x))]
    del network
    for load in RUNTIMES:
        found = load("model.onnx")(x)
        for name, values in zip(names, expected):
            rms = float(values.square().mean().sqrt())
            np.testing.assert_allclose(found[name], values, 1e-3, 1e-3 * rms, err_msg=f"{name} {load.__name__}")


NETWORKS = recordings.names("forward/*/*.json")


@pytest.mark.parametrize("name", slow_except(NETWORKS, "rare/rare-keys", "absent"))
def test_recorded_network_exports_and_agrees(shared, tmp_path, name):
    weights = recordings.write_seeded_weights(name, tmp_path / "seeded.weights")
    x = recordings.seeded("network_input")(*recordings.forward(name)["input"])
    try:
        assert_agrees(recordings.cfg_of(name), weights, x, "alexeyab" if name.startswith("alexeyab") else None)
    finally:  # pytest keeps its folders, and these are large
        weights.unlink()
        (tmp_path / "model.onnx").unlink(missing_ok=True)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["tflite", "param"])
@pytest.mark.parametrize("name", NETWORKS)
def test_recorded_network_passes_the_check_for_phones(shared, tmp_path, notices, name, suffix):
    weights = recordings.write_seeded_weights(name, tmp_path / "seeded.weights")
    dialect = "alexeyab" if name.startswith("alexeyab") else None
    try:
        exported = export(recordings.cfg_of(name), weights, f"model.{suffix}", dialect=dialect)
    finally:
        for path in (weights, *tmp_path.glob("model.*")):
            path.unlink()
    assert exported.differences and "unstable" not in notices()


@pytest.mark.parametrize(("name", "dialect"), KINDS)
def test_each_kind_of_layer_agrees(name, dialect):
    cfg, weights = files_of(name)
    assert_agrees(cfg, weights, np.random.default_rng(0).random((3, 3, 32, 32), np.float32), dialect)


@pytest.mark.parametrize(
    ("name", "dialect"), slow_except([kind for kind in KINDS if kind[0] in ANY_SIZE], ("region", None))
)
def test_each_kind_of_layer_agrees_at_any_size(name, dialect):
    cfg, weights = files_of(name)
    assert_agrees(cfg, weights, np.random.default_rng(0).random((2, 3, 44, 24), np.float32), dialect, dynamic=True)


def mean_average_precision(shared, model, detector):
    """At IoU 0.5, by Darknet's rules on the VOC images, or by COCO's on the COCO images."""
    if "voc" in model:
        return 100 * evaluate(detector, write("voc.data", f"valid={shared}/data/voc-100/JPEGImages")).map
    data = write("coco.data", f"valid={shared}/data/coco-80/val2017")
    return 100 * evaluate_coco(detector, data, shared / "data/coco-80/instances_val2017.json").map50


SMALLER = [("onnx", "fp16"), ("onnx", "int8"), ("tflite", "fp16"), ("tflite", "int8"), ("param", "fp16")]
SCORED = ["yolo-lite-voc", "yolo-lite-bn-voc", "mobilenet-nano-voc", "yolo-fastest-coco", "yolov3-tiny", "yolov4-tiny"]


@pytest.mark.slow
@pytest.mark.parametrize("model", SCORED)
def test_smaller_precisions_keep_the_map(shared, model):
    """Each model is calibrated on the images that it is not scored on."""
    files = model_files(shared, model)
    images = shared / ("data/coco-80/val2017" if "voc" in model else "data/voc-100/JPEGImages")
    exact = mean_average_precision(shared, model, Detector(*files))
    scores = {}
    for suffix, precision in SMALLER:
        exported = export(*files, f"model.{suffix}", precision=precision, images=images)
        scores[suffix, precision] = mean_average_precision(shared, model, Detector(exported.path))
    print(f"\n| {model} | {exact:.2f} |", *(f"{score:.2f} |" for score in scores.values()))
    for (_, precision), score in scores.items():
        assert score > exact - {"fp16": 0.3, "int8": 1}[precision]
