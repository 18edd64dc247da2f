"""The main job as a user does it: detect with the official yolov4-tiny, fine-tune it on BCCD, and export it.

`make test-versions` runs this on a wheel, with the oldest and the newest libraries.
"""

import json
import math
import shutil
from contextlib import nullcontext
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_py import Detector
from support.helpers import model_files, run, serving
from support.parity import assert_same_detections, recorded
from support.stand_in import STAND_INS, pretend
from support.toys import toy_cfg, toy_data

SHAPES = "cfg/shapes.cfg", Path(__file__).parent / "stored/shapes.weights"
MACHINES = ["this machine", *(pytest.param(name, marks=pytest.mark.slow) for name in STAND_INS)]


@pytest.fixture
def mirror(shared, monkeypatch, tmp_path):
    Path("mirror").mkdir()
    shutil.copyfile(model_files(shared, "yolov4-tiny")[1], "mirror/yolov4-tiny.weights")
    monkeypatch.setenv("DARKNET_PY_CACHE", str(tmp_path / "cache"))
    with serving("mirror") as address:
        monkeypatch.setenv("DARKNET_PY_MIRROR", address)
        yield


def run_pipeline(path, image):
    """Class, confidence and xyxy, as a user's program gets them from an exported file."""
    import onnxruntime

    xyxy, confidence, class_id = onnxruntime.InferenceSession(path).run(None, {"image": cv2.imread(str(image))})
    return class_id, confidence, xyxy


@pytest.mark.parametrize("machine", MACHINES)
def test_detect_fine_tune_and_export(shared, mirror, machine):
    expected = {shared / image: rows for image, rows in recorded(shared, "yolov4-tiny.stretch").items()}
    with pretend(*STAND_INS[machine]) if machine in STAND_INS else nullcontext() as stand_in:
        run("detect", "yolov4-tiny", *expected, "-thresh", 0.25, "-out", "found.json", "--no-pictures")
        small = ["--set", "net.width=224", "--set", "net.height=224", "--set", "net.max_batches=20"]
        run("new", shared / "data/bccd", "--from", "yolov4-tiny", "--out", "cells", *small)
        (data,) = Path("cells").glob("*.data")
        (cfg,) = Path("cells").glob("*.cfg")
        precision = ["--precision", "fp16"] if machine == "T4" else []
        run("detector", "train", data, cfg, "yolov4-tiny", "-map", "--workers", 0, "--seed", 0, *precision)
        (weights,) = Path().rglob("*_final.weights")
        run("export", "yolov4-tiny", "official.onnx", "--pipeline")
        run("export", cfg, weights, "cells.onnx", "--pipeline", "-thresh", 0.01)
    assert not stand_in or (stand_in.operations and not stand_in.faults)

    for entry, (image, rows) in zip(json.loads(Path("found.json").read_text()), expected.items(), strict=True):
        columns = [[each[key] for each in entry["objects"]] for key in ("class_id", "confidence", "xyxy")]
        assert_same_detections(*columns[:2], np.reshape(columns[2], (-1, 4)), rows)
        assert_same_detections(*run_pipeline("official.onnx", image), rows)
    (log,) = Path().rglob("*_log.csv")
    losses = np.genfromtxt(log, delimiter=",", names=True)["loss"]
    assert len(losses) == 20 and all(map(math.isfinite, losses)) and losses[-5:].mean() < losses[:5].mean()
    photo = min((shared / "data/bccd").rglob("*.jpg"))
    found = Detector(cfg, weights, device="cpu")(photo, 0.01)
    assert len(found)
    np.testing.assert_allclose(run_pipeline("cells.onnx", photo)[1][:20], found.confidence[:20], atol=0.005)


def test_the_other_commands():
    """What needs no download, so that each library's floor is used at least once."""
    data = toy_data()
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 12, (64, 48))
    for _ in range(3):
        video.write(np.zeros((48, 64, 3), np.uint8))
    video.release()
    run("doctor")
    assert run("detect", *SHAPES, "clip.avi", "-out", "drawn.mp4").out.count("Predicted in") == 3
    assert cv2.VideoCapture("drawn.mp4").read()[0]
    assert "100.00 %" in run("detector", "map", data, *SHAPES, "--charts", "charts").out
    assert "IoU=0.50:0.95" in run("detector", "map", data, *SHAPES, "--coco").out
    run("check", data, SHAPES[0], "--draw", "drawn")
    run("detector", "calc_anchors", data, SHAPES[0])
    run("export", *SHAPES, "small.onnx", "--precision", "int8", "--images", "drawn")
    run("detector", "train", data, toy_cfg(), "--workers", 1)
    run("detector", "train", data, toy_cfg(net="max_batches=8"), "backup/toy_final.weights")
