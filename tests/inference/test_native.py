"""The native kernels against PyTorch, and the engine around them."""

import multiprocessing
import pickle
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from darknet_py import DarknetError, Detector, Network
from darknet_py.images.resize import fit_image
from darknet_py.inference.engines import cache, loading
from darknet_py.inference.engines.native import compile, ends, kernel, plan, program, sample, tasks, winograd
from darknet_py.inference.engines.native.machine import AVX2, AVX512, usable_machines
from darknet_py.inference.engines.native.program import Program
from darknet_py.inference.engines.native.workspace import Photo
from darknet_py.layers import Shape
from darknet_py.layers.activations import ACTIVATIONS
from support.helpers import write_cfg

pytestmark = pytest.mark.skipif(not usable_machines(), reason="the kernels are for x86-64 with AVX2")

# LLVM splits wide vectors for a processor that lacks them, so the layout for AVX-512 is tested everywhere.
WIDE = AVX512 if AVX512 in usable_machines() else AVX512._replace(level=AVX2.level)
MACHINES = pytest.mark.parametrize("machine", [AVX2, WIDE], ids=["8 lanes", "16 lanes"])
IMAGE = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)


def conv(filters, size=3, activation="leaky", more=""):
    return f"[convolutional] filters={filters} size={size} pad=1 activation={activation} {more} "


def network_of(layers, height, width, channels=3):
    torch.manual_seed(0)
    network = Network.from_cfg(write_cfg(layers, net=f"height={height} width={width} channels={channels}")).fold()
    for layer in network.layers:
        if hasattr(layer, "bias"):
            layer.bias.normal_(0, 0.3)
    return network


def compiled(network, machine, threads=3):
    """The whole network's plan and program."""
    assert all(map(plan.is_supported, network.layers))
    steps = plan.Plan(list(network.layers), [len(network.layers) - 1], network.context.image_shape, machine)
    compile.write_program(steps, Path())
    return steps, Program.load(Path(), threads, mapped=False)


def assert_agrees(network, machine):
    steps, runner = compiled(network, machine)
    images, (expected,), _ = sample.sample_of(network, steps)
    with runner.run(np.full_like(images, np.nan)):  # whatever is read before it is written now shows
        pass
    results = []
    for alone in (False, True):
        with runner.run(images, alone) as (found,):
            results.append(found[..., : expected.shape[3]].copy())
    np.testing.assert_allclose(results[0], expected, rtol=0, atol=2e-5 * np.abs(expected).max())
    np.testing.assert_array_equal(*results)  # the number of threads changes no bit
    return steps


CHANNELS = st.sampled_from([1, 3, 4, 6, 8, 12, 16, 20, 24, 32, 40, 48, 75, 128])


@st.composite
def networks(draw):
    """Up to seven layers of the supported kinds, with awkward sizes."""
    size = (draw(st.integers(1, 30)), draw(st.integers(1, 30)), draw(st.sampled_from([1, 3])))
    layers = conv(draw(CHANNELS), draw(st.sampled_from([1, 3, 7])), more=f"stride={draw(st.integers(1, 2))}")
    for _ in range(draw(st.integers(1, 6))):
        shapes = [layer.shape for layer in network_of(layers, *size).layers]
        last = shapes[-1]
        activation = draw(st.sampled_from(list(kernel.ACTIVATIONS)))
        window = draw(st.sampled_from([1, 2, 3, 3, 5]))
        stride = f"stride={draw(st.sampled_from([1, 1, 2, 3]))}"
        joinable = st.sampled_from([index for index, shape in enumerate(shapes) if shape[1:] == last[1:]])
        addable = st.sampled_from([index for index, shape in enumerate(shapes) if shape == last])
        choices = [
            conv(draw(CHANNELS), window, activation, stride),
            conv(draw(CHANNELS), 3, activation) + "[maxpool] size=2 stride=2 ",
            conv(last.channels, window, activation, f"groups={last.channels} {stride}"),
            conv(last.channels, 3, activation) + f"[dropout] [shortcut] from={draw(addable)} ",
            f"[shortcut] from={draw(addable)} activation={activation} ",
            f"[maxpool] size={draw(st.sampled_from([2, 3, 9]))} {stride} ",
            f"[route] layers=-1,{draw(joinable)},{draw(joinable)} ",
            f"[route] layers={draw(joinable)},-1 ",
        ]
        if last.channels % 2 == 0:
            choices.append(f"[route] layers=-1 groups=2 group_id={draw(st.integers(0, 1))} ")
        if last.size < 5000:
            choices.append("[upsample] stride=2 ")
        if last.channels % 4 == last.height % 2 == last.width % 2 == 0:
            choices.append("[reorg] stride=2 ")
        layers += draw(st.sampled_from(choices))
    return layers, size


@MACHINES
@settings(max_examples=20, phases=[Phase.generate])  # shrinking would compile hundreds
@given(networks())
def test_any_network_agrees_with_pytorch(machine, drawn):
    layers, size = drawn
    assert_agrees(network_of(layers, *size), machine)


@MACHINES
@pytest.mark.parametrize(
    "size, pool, tile",
    [((13, 13), "", (2, 3)), ((18, 21), "", (3, 3)), ((51, 47), "", (4, 4)), ((26, 30), "[maxpool] stride=2", (4, 4))],
)
def test_winograd_is_the_same_convolution(machine, size, pool, tile):
    network = network_of(conv(96) + pool, *size, channels=72)
    (operation,) = assert_agrees(network, machine).operations
    assert sorted(winograd.best_tile(operation.source.map, kernel.Window(3, (1, 1), 1), bool(pool))) == list(tile)


@pytest.mark.parametrize("name", kernel.ACTIVATIONS)
def test_activations_hold_over_the_whole_range(name):
    network = network_of(f"[maxpool] size=1 stride=1 [shortcut] from=-1 activation={name}", 1, 4001, channels=1)
    _, runner = compiled(network, AVX2)
    x = np.concatenate([np.linspace(-30, 30, 3995), [-1e30, -200, -90, 90, 200, 1e30]]).astype(np.float32)
    with runner.run(x.reshape(1, 1, -1, 1) * np.float32(255 / 2)) as (found,):
        expected = ACTIVATIONS[name].forward(torch.from_numpy(x).double())
        np.testing.assert_allclose(found[0, 0, :, 0], expected, rtol=5e-6, atol=1e-12)


def test_routes_shortcuts_and_pools_cost_no_step_of_their_own():
    block = conv(32) + "[route] layers=-1 groups=2 group_id=1 " + conv(16) + conv(16) + "[route] layers=-1,-2 "
    network = network_of(block + conv(32, 1) + "[shortcut] from=0 " + conv(16) + "[maxpool] stride=2", 16, 16)
    assert len(assert_agrees(network, AVX2).operations) == 5


def test_a_network_may_have_more_steps_than_one_function_holds():
    block = conv(8) + "[shortcut] from=-2 activation=logistic "
    assert_agrees(network_of(conv(8) + block * tasks.STEPS_PER_FUNCTION, 9, 9), AVX2)


def test_routes_may_nest_deeper_than_python_recurses():
    innermost = outermost = plan.Output(Shape(8, 1, 1), 8)
    for _ in range(5000):
        outermost.parent = plan.Output(Shape(8, 1, 1), 8, offset=2)
        outermost = outermost.parent
    assert innermost.owner is outermost and innermost.address == 10_000


def test_avx512_code_uses_whole_registers():
    """It is only compiled here, which any processor can do."""
    network = network_of(conv(32, 3, "mish") + conv(32), 16, 16)
    compile.write_program(plan.Plan(list(network.layers), [1], network.context.image_shape, AVX512), Path())
    assert re.search(rb"(?s)\x62..\x48[\x98\xa8\xb8]", Path(program.CODE).read_bytes())  # a 512-bit multiply-add


def test_the_threads_end_with_their_program():
    before = set(threading.enumerate())
    _, runner = compiled(network_of(conv(8), 9, 9), AVX2, threads=4)
    with runner.run(np.zeros((1, 9, 9, 3), np.float32)):
        helpers = set(threading.enumerate()) - before
    del runner
    for thread in helpers:
        thread.join(60)
    assert len(helpers) == 3 and not any(thread.is_alive() for thread in helpers)


def test_a_program_runs_where_no_thread_can_be_started(monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", Mock(side_effect=RuntimeError("can't start new thread")))
    assert_agrees(network_of(conv(8), 9, 9), AVX2)


def test_a_program_runs_after_the_main_thread_has_ended():
    compiled(network_of(conv(8), 9, 9), AVX2)
    script = """
import atexit, pathlib, threading, numpy
from darknet_py.inference.engines.native.program import Program
program = Program.load(pathlib.Path(), threads=3)
def run():
    with program.run(numpy.zeros((1, 9, 9, 3), "float32")):
        print("ran")
atexit.register(run)
threading.Thread(target=lambda: (threading.main_thread().join(), run())).start()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["ran", "ran"], result.stderr


BODY = conv(32, more="stride=2") + conv(32)
HEAD = conv(7, 1, "linear") + "[region] classes=2 anchors=1,1 softmax=1"


def detector(layers=BODY + HEAD, **options):
    torch.manual_seed(0)
    Network.from_cfg(write_cfg(layers, net="width=64 height=48 channels=3")).save_weights("net.weights")
    return Detector("net.cfg", "net.weights", device="cpu", **options)


def scores(model):
    return model.raw(IMAGE).arrays[1]


@pytest.mark.parametrize(
    "layers, name",
    [
        (BODY + HEAD, "native kernels and OpenVINO"),
        (BODY + conv(32, 1, "elu") + "[shortcut] from=0 " + HEAD, "native kernels and OpenVINO"),
        (BODY + conv(32, 3, "elu") + "[route] layers=1 " + HEAD, "native kernels and OpenVINO"),
        (conv(32, 3, "elu", "stride=2") + conv(32) + HEAD, "OpenVINO"),
    ],
)
def test_openvino_runs_whatever_the_kernels_do_not(layers, name):
    fast = detector(layers)
    assert fast.engine.name == name
    np.testing.assert_allclose(scores(fast), scores(detector(layers, engine="torch")), atol=1e-5)
    assert detector(layers, engine="openvino").engine.name == "OpenVINO"


def test_kernels_that_disagree_with_pytorch_are_not_used(monkeypatch, tmp_path, notices):
    monkeypatch.setenv("DARKNET_PY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(kernel.ACTIVATIONS, "leaky", lambda x: x.at_least(x * 0.11))
    model = detector()
    assert model.engine.name == "OpenVINO" and "disagree" in notices()
    assert not list(cache.folder().glob(f"*/{program.CODE}"))
    np.testing.assert_allclose(scores(model), scores(detector(engine="torch")), atol=1e-5)


def test_weights_that_overflow_go_to_openvino_once_and_quietly(monkeypatch, notices):
    untrained = BODY + conv(32, more="batch_normalize=1") * 16 + HEAD  # their variances are still 0
    assert detector(untrained).engine.name == "OpenVINO"
    monkeypatch.delattr(loading, "_build")
    assert detector(untrained).engine.name == "OpenVINO" and "disagree" not in notices()


def test_threads_streams_and_pickles_give_the_same_bits():
    model = detector(threads=2)
    expected = scores(model)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(scores, [model] * 60))
    results += model.stream_raw([IMAGE] * 12, lambda output: output.arrays[1])
    results.append(scores(pickle.loads(pickle.dumps(model))))
    results.append(scores(detector(threads=1)))
    assert all(np.array_equal(result, expected) for result in results)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_streams_too():
    model = detector(threads=2)
    expected = [found.confidence.sum() for found in model.stream([IMAGE] * 8, 0.1)]

    def child():
        assert [found.confidence.sum() for found in model.stream([IMAGE] * 8, 0.1)] == expected

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


@pytest.mark.parametrize("name, value", [("usable_machines", tuple), ("sys", Mock(platform="other"))])
def test_a_pickle_for_a_better_processor_or_another_system_is_refused(monkeypatch, name, value):
    pickled = pickle.dumps(detector())
    monkeypatch.setattr(program, name, value)
    with pytest.raises(DarknetError, match="Load it from its files again"):
        pickle.loads(pickled)


def yolo(classes, mask, more=""):
    filters = (5 + classes) * len(mask.split(","))
    return conv(filters, 1, "linear") + f"[yolo] classes={classes} num=3 mask={mask} anchors=9,7,20,31,50,44 {more} "


@pytest.mark.parametrize(
    "classes, more", [(1, ""), (3, "scale_x_y=1.2"), (21, "scale_x_y=2 new_coords=1"), (80, "")], ids=str
)
def test_yolo_heads_are_decoded_as_pytorch_does(classes, more):
    coarser = "[route] layers=1 " + conv(16, more="stride=2") + yolo(classes, "2", more)
    layers = BODY + yolo(classes, "0,1", more) + coarser
    fast = detector(layers)
    assert fast.engine.name == "native kernels"
    for ours, expected in zip(fast.raw(IMAGE).arrays, detector(layers, engine="torch").raw(IMAGE).arrays, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-5)


@pytest.fixture
def resizer():
    return compiled(network_of("[maxpool] size=1 stride=1", 24, 37), AVX2)[1]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(1, 90), st.integers(1, 120), st.sampled_from(["stretch", "letterbox"]), st.sampled_from([1, -1]))
def test_the_resize_is_that_of_fit_image(resizer, height, width, fit, order):
    part = IMAGE[::order, ::order, ::order][-height:, -width:]
    with resizer.run(Photo(part, fit)) as (found,):
        np.testing.assert_allclose(found[0, ..., :3], fit_image(part.copy(), fit, (37, 24)) / 255, atol=3e-5)
    with resizer.run(np.zeros((1, 24, 37, 3), np.float32)) as (found,):  # the photo is forgotten
        assert not found[..., :3].any()


@pytest.mark.parametrize("pixels", [IMAGE[..., :1], IMAGE[:0], IMAGE.astype(np.uint16)])
def test_the_resize_takes_only_colour_bytes(resizer, pixels):
    with pytest.raises(ValueError, match="bytes"), resizer.run(Photo(pixels, "stretch")):
        pass


def test_the_check_against_pytorch_covers_the_resize(monkeypatch, tmp_path):
    monkeypatch.setenv("DARKNET_PY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(ends, "BGR_TO_RGB", (0, 1, 2))
    assert detector().engine.name == "OpenVINO"


@MACHINES
@pytest.mark.parametrize("size, pool", [((52, 52), ""), ((47, 101), ""), ((96, 104), "[maxpool] stride=2")])
def test_winograd_takes_a_stride_of_two(machine, size, pool):
    network = network_of(conv(48, more="stride=2") + pool, *size, channels=40)
    (operation,) = assert_agrees(network, machine).operations
    assert winograd.best_tile(operation.source.map, kernel.Window(3, (2, 2), 1), bool(pool))
