"""Training, scoring and resuming on a GPU."""

import math
from pathlib import Path

import pytest
import torch

from darknet_py import Network
from darknet_py.datasets.timing import seconds_per_iteration
from darknet_py.training import train
from darknet_py.training.trainer import Trainer
from support import parity
from support.toys import (
    CLASSIFIER,
    FAST_NET,
    FAST_YOLO,
    REGION,
    YOLO,
    conv,
    toy_cfg,
    toy_class_data,
    toy_data,
    toy_start,
)

YOLOV1 = f"{conv(4)} [connected] output=56 activation=linear [detection] classes=4 coords=4 side=2 num=2 rescore=1"
LAYERS = {"region": REGION, "yolo": YOLO, "detection": YOLOV1, "softmax": CLASSIFIER}


def workers(gpu):
    """The stand-in cannot see into other processes."""
    return 0 if gpu.stand_in else 2


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize("head", LAYERS)
def test_training_scoring_and_resuming(gpu, notices, head, precision):
    data = toy_class_data() if head == "softmax" else toy_data()
    cfg = toy_cfg(LAYERS[head], "ema_alpha=.9 adam=1" if head == "yolo" else "ema_alpha=.9 clip=1")
    options = {"precision": precision, "workers": workers(gpu), "verbose": False}
    stopped = train(data, cfg, seed=1, callback=lambda step: step.iteration == 2, **options)
    done = train(data, cfg, stopped.weights, score=True, **options)
    assert len(done.history) == 6 and done.best.exists()
    assert all(math.isfinite(step.loss) for step in done.history)
    assert next(done.network.parameters()).device.type == gpu.device.type
    assert "does not work" not in notices()


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_fine_tuning_follows_the_cpu(gpu, precision):
    def losses(backup, **options):
        overrides = {"net.max_batches": 8, "net.batch": 8, "net.subdivisions": 1, "net.burn_in": 100}
        weights = Path(__file__).parents[1] / "stored/shapes.weights"
        data = toy_data(backup=backup)
        done = train(data, "cfg/shapes.cfg", weights, clear=True, overrides=overrides, seed=0, verbose=False, **options)
        return [step.loss for step in done.history]

    # A GPU jitters colours in floats and the CPU in bytes, so the images differ a little too.
    expected = losses("cpu", device="cpu", precision="fp32", workers=0)
    assert losses("gpu", precision=precision, workers=workers(gpu)) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("scale", [1, 2**30], ids=["finite", "overflow"])
def test_an_iteration_in_fp16_never_waits(gpu, scale):
    _, fp32, iterations = parity.recorded_training("yolov1", gpu.device)
    trainer = Trainer(fp32.network, fp32.world, "fp16")
    trainer.step(iterations[0]).wait()  # cuDNN times its algorithms in the first
    trainer.scaler.scale.fill_(scale)
    with gpu.never_waiting():
        pending = trainer.step(iterations[1])
    assert not pending.wait().skipped
    assert (trainer.scaler.scale.item() < scale) == (scale > 1)


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_the_fast_recipe_trains_scores_and_resumes(gpu, notices, precision):
    cfg = toy_cfg(FAST_YOLO, FAST_NET)
    start = toy_start(cfg)
    options = {"precision": precision, "workers": workers(gpu), "verbose": False}
    stopped = train(toy_data(), cfg, start, seed=1, callback=lambda step: step.iteration == 2, **options)
    done = train("toy.data", cfg, stopped.weights, score=True, **options)
    assert len(done.history) == 6 and all(math.isfinite(step.loss) for step in done.history)
    assert next(done.network.parameters()).device.type == gpu.device.type
    before, after = (Network.from_cfg(cfg, weights).layers for weights in (start, done.weights))
    assert before[0].weight.equal(after[0].weight) and not before[1].weight.equal(after[1].weight)
    assert "does not work" not in notices()


def test_the_time_to_expect_is_measured_on_the_gpu(gpu):
    network = Network.from_cfg(toy_cfg(FAST_YOLO, FAST_NET))
    assert math.isfinite(seconds_per_iteration(network))
    assert next(network.parameters()).device.type == gpu.device.type


def test_the_fast_recipes_loss_never_waits(gpu):
    cfg = toy_cfg(FAST_YOLO, FAST_NET)
    network = Network.from_cfg(cfg, toy_start(cfg)).to(gpu.device).train()
    images = torch.rand(2, 3, 32, 32).to(gpu.device)
    with gpu.never_waiting():
        network.loss(images, torch.tensor([[0, 1, 0.4, 0.6, 0.3, 0.3]])).backward()
