"""Fitting and NMS in torch, against their NumPy twins. The export's tests run them traced."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from darknet_py import boxes
from darknet_py.images.resize import unfit_terms
from darknet_py.ops.nms import greedy_nms, select
from darknet_py.ops.resize import unfit_boxes


@pytest.mark.parametrize("fit", ["stretch", "letterbox"])
@pytest.mark.parametrize("size", [(91, 37), (37, 91), (1, 900)])
def test_unfit_is_darknets(fit, size):
    centres, (scale, shift) = torch.rand(5, 4), unfit_terms(fit, size, (32, 24))
    np.testing.assert_allclose(unfit_boxes(centres, fit, size, (32, 24)), centres.numpy() * scale + shift, atol=1e-3)


@pytest.mark.parametrize("beta", [None, 0.6])
def test_select_is_greedy_nms_for_each_image_and_class(beta):
    random = np.random.default_rng(0)
    centres = (random.random((2, 900, 4)) * [100, 100, 20, 20] + 10).astype(np.float32)
    scores = random.random((2, 900, 3)).round(2).astype(np.float32)  # with many ties
    centres[0, 0, 2], scores[0, 0] = np.inf, 1
    image, xyxy, confidence, class_id = select(*map(torch.from_numpy, (centres, scores)), 0.5, greedy_nms(0.45, beta))
    for number in range(2):
        rows, classes = np.nonzero((scores[number] > 0.5) & np.isfinite(centres[number]).all(1)[:, None])
        order = np.argsort(-scores[number, rows, classes], kind="stable")
        order = order[boxes.nms(boxes.to_xyxy(centres[number, rows[order]]), classes[order], 0.45, beta)]
        np.testing.assert_array_equal(xyxy[image == number], boxes.to_xyxy(centres[number, rows[order]]))
        np.testing.assert_array_equal(class_id[image == number], classes[order])
        np.testing.assert_array_equal(confidence[image == number], scores[number, rows, classes][order])


def test_ops_need_neither_onnx_nor_openvino():
    code = "import sys, darknet_py.ops.nms, darknet_py.ops.resize; assert not {'openvino', 'onnx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
