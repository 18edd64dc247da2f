"""Devices that are listed but do not work, graphs that fail, and memory that runs out."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from darknet_py import DarknetError, Detector
from darknet_py._utils import drivers, probe, selection
from darknet_py.training import train
from support import stand_in
from support.helpers import run
from support.stand_in import aten, pretend
from support.toys import shapes_folder, toy_cfg, toy_data

SHAPES = "cfg/shapes.cfg", Path(__file__).parents[1] / "stored/shapes.weights"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


def photos():
    return sorted((shapes_folder() / "train").glob("*.jpg"))


def boxes(**options):
    return np.concatenate([np.sort(found.xyxy, 0) for found in Detector(*SHAPES, **options).stream(photos())])


def assert_right_boxes(**options):
    np.testing.assert_allclose(boxes(**options), boxes(device="cpu", engine="torch"), atol=0.2)


def no_kernels(operation, result):
    raise RuntimeError(f"{NO_KERNEL}\nCUDA kernel errors might be asynchronously reported.")


def wrong_gradients(operation, result):
    if operation.overloadpacket is aten.native_batch_norm_backward:
        result[0].mul_(2)


def gives_nan(operation, result):
    if operation.overloadpacket is aten.convolution:
        result.fill_(torch.nan)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize(
    ("defect", "cause"), [(no_kernels, NO_KERNEL), (wrong_gradients, "differ"), (gives_nan, "differ")]
)
def test_a_faulty_gpu_gives_way_to_the_cpu_unless_it_was_asked_for(caplog, kind, defect, cause):
    with pretend(kind) as gpu:
        gpu.defect = defect
        assert_right_boxes()
        assert len(train(toy_data(), toy_cfg(), verbose=False).history) == 6
        told = [message for message in caplog.messages if "does not work" in message]
        assert len(told) == 2 and all(cause in line and "\n" not in line for line in told)
        with pytest.raises(DarknetError, match=cause):
            Detector(*SHAPES, device=kind)
        assert cause in run("detector", "train", toy_data(), toy_cfg(), "--device", kind, status=1).err
        assert cause in run("doctor", status=1).out


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA must really fail to start")
def test_a_driver_that_is_too_old(monkeypatch, notices):
    """Torch then counts the card, but raises when it is first used."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(drivers, "may_have_gpu", lambda: True)
    assert_right_boxes()
    assert train(toy_data(), toy_cfg(), verbose=False).weights.exists()
    assert notices().count("Using cpu, since cuda:0 does not work") == 2
    assert "cuda:0 does not work" in run("detect", *SHAPES, photos()[0], "--device", "cuda", status=1).err


def test_the_next_card_is_tried(monkeypatch, notices):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(selection, "find_fault", lambda device, _: "it is full" if device.index == 0 else None)
    assert selection.select_device(None) == torch.device("cuda", 1)
    assert "Using cuda:1, since cuda:0 does not work: it is full" in notices()


def test_a_processor_that_runs_bfloat16_only_forward(monkeypatch, notices):
    class NoBackward(stand_in.TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            if operation.overloadpacket is aten.convolution_backward and args[0].dtype == torch.bfloat16:
                raise RuntimeError("DNNL does not support bf16/f16 backward on the platform with avx2_vnni_2")
            return operation(*args, **(kwargs or {}))

    monkeypatch.setattr(probe, "passed", set())
    monkeypatch.setattr(selection, "has_fast_bfloat16", lambda _: True)
    with NoBackward():
        assert train(toy_data(), toy_cfg(), device="cpu", verbose=False).weights.exists()
        assert "Using fp32, since bf16 does not work on cpu: DNNL" in notices()
        with pytest.raises(DarknetError, match="cannot compute in bf16"):
            train(toy_data(), toy_cfg(), device="cpu", precision="bf16")
        assert len(Detector(*SHAPES, device="cpu", engine="torch", precision="bf16")(photos()[0]))


@pytest.mark.parametrize(("capability", "precision"), [((7, 5), "fp32"), ((9, 0), "bf16")])
def test_the_default_precision_follows_the_card(capability, precision):
    with pretend("cuda", capability):
        assert selection.select_precision(selection.select_device(None), None) == precision


def test_the_probe_leaves_the_caller_alone():
    before = torch.get_rng_state()
    with pretend(), torch.inference_mode(), torch.autocast("cpu"):
        assert selection.select_device(None).type == "cuda"
    assert torch.equal(torch.get_rng_state(), before)


def test_an_nvidia_driver_with_a_cpu_only_torch(monkeypatch, notices):
    monkeypatch.setattr(drivers, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(drivers, "torch_has_gpu_kernels", lambda: False)
    monkeypatch.setattr(selection, "listed_devices", lambda: [selection.CPU])
    Detector(*SHAPES, device="cpu")
    assert drivers.INSTALL_TORCH not in notices()
    Detector(*SHAPES)
    assert notices().count(drivers.INSTALL_TORCH) == 1
    train(toy_data(), toy_cfg(), verbose=False)
    assert notices().count(drivers.INSTALL_TORCH) == 2
    with pytest.raises(DarknetError, match="built without CUDA"):
        Detector(*SHAPES, device="cuda")
    assert drivers.INSTALL_TORCH in run("doctor", status=1).out


def test_the_build_of_torch_is_told_without_importing_it():
    assert drivers.torch_has_gpu_kernels() == bool(torch.version.cuda or torch.version.hip)


def test_pytorch_runs_where_there_is_no_openvino(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert Detector(*SHAPES, device="cpu").engine.name == "PyTorch"
    assert selection.select_precision(selection.CPU, None) == "fp32"
    with pytest.raises(DarknetError, match="not installed"):
        Detector(*SHAPES, precision="int8", calibration=photos())


def test_a_graph_that_cannot_be_captured_gives_way(notices):
    def refuse_capture(operation, result):
        if getattr(stand_in.local, "tape", None) is not None:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")

    with pretend() as gpu:
        gpu.defect = refuse_capture
        assert_right_boxes()
    assert not gpu.replays and notices().count("cannot be captured") == 1


def test_a_graph_whose_replay_differs_gives_way(monkeypatch, notices):
    with pretend():
        monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda _: None)
        assert_right_boxes()
    assert notices().count("its replay gives other results") == 1


def memory_for(images):
    def defect(operation, result):
        is_network = operation.overloadpacket in (aten.convolution, aten.conv2d) and result.shape[-1] > 16
        if is_network and len(result) > images:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    return defect


def test_batches_halve_when_memory_runs_out(notices):
    with pretend() as gpu:
        gpu.defect = memory_for(3)
        assert_right_boxes()
    assert gpu.replays and "ran out of memory, so batches now hold" in notices()


def test_no_memory_for_one_image_is_a_clear_error():
    with pretend() as gpu, pytest.raises(DarknetError, match="out of memory with one image"):
        gpu.defect = memory_for(0)
        boxes()
