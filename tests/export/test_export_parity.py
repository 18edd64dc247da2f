"""Exported files against Darknet's recordings and the PyTorch network, in each runtime."""

import json

import numpy as np
import pytest
import torch

from darknet_py import Detector, Network, boxes
from darknet_py.evaluation import evaluate
from darknet_py.export import export
from darknet_py.images.io import read_image
from darknet_py.images.resize import fit_image, unfit_terms
from support import recordings
from support.helpers import model_files, write
from support.layer_kinds import ANY_SIZE, KINDS, files_of
from support.onnx_runtimes import RUNTIMES, in_onnxruntime, in_openvino, metadata_of
from support.parity import DETECTORS, assert_same_detections, recorded
from support.scripted import Script


def fitted(image, facts):
    frame = int(facts["width"]), int(facts["height"])
    return fit_image(image, facts["fit"], frame, int(facts["channels"])).transpose(2, 0, 1)[None].copy() / 255


@pytest.mark.parametrize("name", DETECTORS)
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


@pytest.mark.parametrize("name", DETECTORS)
def test_pipeline_gives_recorded_detections(shared, name):
    model, fit = name.split(".")
    export(*model_files(shared, model), "model.onnx", fit=fit, pipeline=True, thresh=0.25)
    for runtime in (in_onnxruntime("model.onnx"), in_openvino("model.onnx")):
        for path, rows in recorded(shared, name).items():
            found = runtime(read_image(shared / path))
            assert_same_detections(found["class_id"], found["confidence"], found["xyxy"], rows)


@pytest.mark.parametrize("pipeline", [False, True])
def test_classifier_gives_recorded_top_five(shared, pipeline):
    facts = export(*model_files(shared, "tiny-darknet"), "model.onnx", pipeline=pipeline).metadata
    for runtime in (load("model.onnx") for load in RUNTIMES):
        for path, rows in recorded(shared, "tiny-darknet.letterbox").items():
            image = read_image(shared / path)
            probabilities = runtime(image if pipeline else fitted(image, facts))["probabilities"].flatten()
            best = np.argsort(-probabilities)[:5]
            assert best.tolist() == [row[0] for row in rows]
            np.testing.assert_allclose(probabilities[best], [row[1] for row in rows], atol=0.005)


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


QUICK = ("rare/rare-keys", "alexeyab/yolov4-tiny", "alexeyab/yolov7-tiny", "alexeyab/efficientnet_b0", "absent")
NETWORKS = recordings.names("forward/*/*.json")


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK)) for n in NETWORKS])
def test_recorded_network_exports_and_agrees(shared, tmp_path, name):
    weights = recordings.write_seeded_weights(name, tmp_path / "seeded.weights")
    x = recordings.seeded("network_input")(*recordings.forward(name)["input"])
    try:
        assert_agrees(recordings.cfg_of(name), weights, x, "alexeyab" if name.startswith("alexeyab") else None)
    finally:  # pytest keeps its folders, and these are large
        weights.unlink()
        (tmp_path / "model.onnx").unlink(missing_ok=True)


@pytest.mark.parametrize(("name", "dialect"), KINDS)
def test_each_kind_of_layer_agrees(name, dialect):
    cfg, weights = files_of(name)
    random = np.random.default_rng(0)
    assert_agrees(cfg, weights, random.random((3, 3, 32, 32), np.float32), dialect)
    if name in ANY_SIZE:
        assert_agrees(cfg, weights, random.random((2, 3, 44, 24), np.float32), dialect, dynamic=True)


class FileEngine(Script):
    def __init__(self, path):
        self.runtime, self.batch = in_openvino(path), 1

    def __call__(self, images):
        found = self.runtime(images.transpose(0, 3, 1, 2) / 255)
        return [found["boxes"], found["scores"], found["scores"].max(2)]

    def streaming(self):
        return self


def mean_average_precision(shared, model, path=None):
    """Of the model's own weights, or with the exported file as the detector's engine."""
    detector = Detector(*model_files(shared, model), fit="stretch")
    if path:
        detector.engine = FileEngine(path)
    return 100 * evaluate(detector, write("voc.data", f"valid={shared}/data/voc-100/JPEGImages")).map


@pytest.mark.slow
@pytest.mark.parametrize("model", ["yolo-lite-voc", "yolo-lite-bn-voc", "mobilenet-nano-voc"])
def test_smaller_precisions_keep_the_map(shared, model):
    scores = {"fp32": mean_average_precision(shared, model)}
    for precision in ("fp16", "int8"):
        images = shared / "data/coco-80/val2017"
        export(*model_files(shared, model), "model.onnx", fit="stretch", precision=precision, images=images)
        scores[precision] = mean_average_precision(shared, model, "model.onnx")
    print(model, {precision: f"{score:.2f}" for precision, score in scores.items()})
    assert scores["fp16"] > scores["fp32"] - 0.3 and scores["int8"] > scores["fp32"] - 1
