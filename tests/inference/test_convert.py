"""Recording a function and converting it for OpenVINO."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from darknet_py import Network
from darknet_py._utils.runtimes import FLOAT32, core
from darknet_py.inference.engines.convert import save_ir
from darknet_py.inference.engines.recording import Unrecordable, record
from support.layer_kinds import KINDS, files_of

pytestmark = pytest.mark.filterwarnings("error")


def assert_converts(function):
    save_ir(function, [torch.zeros(1, 3, 32, 32)], Path("model.xml"))
    x = torch.rand(1, 3, 32, 32)
    found = core.compile_model("model.xml", "CPU", FLOAT32)(x.numpy()).to_tuple()
    for ours, expected in zip(found, function(x), strict=True):
        np.testing.assert_allclose(ours, expected, 1e-3, 1e-4 * float(expected.abs().mean()))


@pytest.mark.parametrize(("name", "dialect"), KINDS)
def test_each_kind_of_layer_converts(name, dialect):
    assert_converts(Network.from_cfg(*files_of(name), dialect).fold().predict)


def writes_through_a_view(x):
    y = torch.zeros(1, 4, 32, 32)
    y[:, 1:] = x
    first = y[:, :2]
    y.mul_(3)
    return [first + 1]


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * x


@pytest.mark.parametrize("function", [writes_through_a_view, lambda x: [Square.apply(x)]])
def test_a_layer_of_ones_own_may_write_in_place_or_have_its_own_gradient(function):
    assert_converts(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [x / x.max().item()],
        lambda x: [x + 1 if x.sum() > 0 else x],
        lambda x: [torch.from_numpy(x.numpy() * 2)],
    ],
)
def test_values_are_never_frozen_into_a_graph(function):
    with pytest.raises(Unrecordable, match="reads a tensor's values"):
        record(function, [torch.ones(3)])


def test_a_first_run_imports_no_compiler():
    """They would add half to its time, and a quarter to its memory."""
    cfg, weights = files_of("upsample")
    code = (
        "import sys; from darknet_py import Classifier\n"
        f"print(Classifier({str(cfg)!r}, {weights!r}, device='cpu').engine.name)\n"
        "print({'torch._dynamo', 'sympy', 'onnx', 'openvino_telemetry'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout == "OpenVINO\nset()\n"
