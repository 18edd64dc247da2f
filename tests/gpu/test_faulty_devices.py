"""Devices that are listed but do not work, graphs that fail, and memory that runs out."""

import os
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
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
    monkeypatch.setattr(drivers, "may_have_nvidia_gpu", lambda: True)
    monkeypatch.setattr(drivers, "torch_build", lambda: "cpu")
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
    assert (drivers.torch_build() == "cpu") == (not torch.backends.cuda.is_built())


@pytest.mark.parametrize(
    ("build", "has_driver", "visible", "asked"),
    [
        ("cuda", True, "0", True),
        ("cuda", True, "", False),
        ("cuda", True, "-1", False),
        ("cuda", False, "0", False),
        ("cpu", True, "0", False),
        ("rocm", False, "0", True),
    ],
)
def test_torch_is_asked_only_where_it_may_find_a_gpu(monkeypatch, build, has_driver, visible, asked):
    monkeypatch.setattr(drivers.platform, "system", lambda: "Linux")
    monkeypatch.setattr(drivers, "torch_build", lambda: build)
    monkeypatch.setattr(drivers, "has_nvidia_driver", lambda: has_driver)
    monkeypatch.setattr(drivers.os, "environ", {"CUDA_VISIBLE_DEVICES": visible})
    assert drivers.may_have_gpu() == asked


def test_a_precision_that_autocast_declines(monkeypatch):
    with pretend("mps"), monkeypatch.context() as patch, pytest.raises(DarknetError, match="cannot compute in bf16"):
        patch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
        Detector(*SHAPES, precision="bf16")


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


def test_a_failed_capture_leaves_random_numbers_working(notices):
    def refuse_convolutions(operation, result):
        if gpu.capturing and operation.overloadpacket is aten.convolution:
            raise ValueError("this layer cannot be recorded")

    with pretend() as gpu:
        gpu.defect = refuse_convolutions
        assert len(Detector(*SHAPES)(photos()[0]))
        torch.rand(2, device="cuda")
    assert "cannot be captured: this layer cannot be recorded" in notices() and not gpu.faults


def test_without_a_graph_cudnn_times_nothing(monkeypatch):
    """Each stream has new threads and a last batch of any size, and cuDNN would start again for each."""
    tuned = set()
    with pretend() as gpu:
        monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda _: None)
        detector = Detector(*SHAPES)
        detector(photos()[0])
        gpu.defect = lambda *_: tuned.add(torch.backends.cudnn.benchmark)
        detector(photos()[0])
    assert tuned == {False}


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_models_in_two_threads_take_turns_where_they_must(notices, kind):
    inside = threading.Lock()

    def one_at_a_time(operation, result):
        if kind == "mps" or gpu.capturing:
            assert inside.acquire(blocking=kind == "cuda"), "two threads on MPS"
            time.sleep(0.002)  # lets the other thread in
            inside.release()

    with pretend(kind) as gpu, ThreadPoolExecutor(2) as pool:
        detectors = [Detector(*SHAPES), Detector(*SHAPES)]
        gpu.defect = one_at_a_time
        first, second = pool.map(lambda detector: detector(photos()[0]), detectors)
    assert len(first) == len(second) > 0 and not gpu.faults and "CUDA graph" not in notices()


def test_a_forked_child_is_told_that_the_gpu_is_its_parents(monkeypatch):
    with pretend(), monkeypatch.context() as patch:
        detector = Detector(*SHAPES)
        patch.setattr(os, "getpid", lambda: -1)
        with pytest.raises(DarknetError, match="spawn"):
            detector(photos()[0])


def test_a_pickled_model_whose_gpu_is_missing(monkeypatch):
    with pretend():
        pickled = pickle.dumps(Detector(*SHAPES))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(DarknetError, match="no device 'cuda:0'"):
        pickle.loads(pickled)


def test_a_graph_whose_replay_differs_gives_way(monkeypatch, notices):
    with pretend():
        monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda _: None)
        assert_right_boxes()
    assert notices().count("its replay gives other results") == 1


def memory_for(images, message="CUDA out of memory. Tried to allocate 2.00 GiB"):
    def defect(operation, result):
        is_network = operation.overloadpacket in (aten.convolution, aten.conv2d) and result.shape[-1] > 16
        if is_network and len(result) > images:
            raise RuntimeError(message)

    return defect


@pytest.mark.parametrize("message", ["CUDA out of memory", "FIND was unable to find an engine to execute this"])
def test_batches_halve_when_memory_runs_out(notices, message):
    with pretend() as gpu:
        gpu.defect = memory_for(3, message)
        assert_right_boxes()
    assert gpu.replays and not gpu.faults and "ran out of memory, so batches now hold" in notices()


def test_no_memory_for_one_image_is_a_clear_error():
    with pretend() as gpu, pytest.raises(DarknetError, match="out of memory with one image"):
        gpu.defect = memory_for(0)
        boxes()
