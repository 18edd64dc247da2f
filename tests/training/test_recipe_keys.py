"""The cfg keys that neither Darknet has, and the start of fresh heads."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch

from darknet_py import DarknetError, Network
from darknet_py.datasets.samples import Samples
from darknet_py.heads.truths import split
from darknet_py.images.io import write_image
from darknet_py.training import train
from darknet_py.training.data.dataset import SampleSource
from darknet_py.training.data.image_cache import ImageCache
from darknet_py.training.optimiser import Optimiser
from darknet_py.transfer import class_overrides, load_for_training
from support.helpers import write_cfg
from support.toys import BODY, FAST_NET, FAST_YOLO, REGION, YOLO, conv, linear, toy_cfg, toy_data, toy_start

HEADS = {
    "yolo": YOLO,
    "region": REGION,
    "gaussian": f"{BODY} {linear(26)} [Gaussian_yolo] classes=4 num=2 anchors=8,8,14,14 iou_loss=giou",
    "new_coords": f"{BODY} [conv] filters=18 activation=logistic [yolo] classes=4 num=2 anchors=8,8,9,9 new_coords=1",
    "detection": f"{BODY} [connected] output=56 activation=linear [detection] classes=4 coords=4 side=2 num=2 sqrt=1",
}


def fine_tuned(layers, net=""):
    """A network with one class fewer than its weights, whose features are as large as some real ones."""
    source = Network.from_cfg(toy_cfg(layers))
    source.layers[5].scale.data.fill_(6)
    source.seen = 1
    source.save_weights("source.weights")
    network = Network.from_cfg(toy_cfg(layers, net), overrides=class_overrides(source, 3))
    assert load_for_training(network, "source.weights") == [7]
    return network


@pytest.mark.parametrize("head", HEADS)
def test_a_fresh_head_starts_with_plausible_boxes_and_sees_background(head):
    torch.manual_seed(0)
    found = fine_tuned(HEADS[head]).decode(torch.rand(4, 3, 32, 32))
    sides = found.boxes[..., 2:].detach()
    assert sides.median() == pytest.approx(0.3, abs=0.15) and sides.max() < 10
    assert found.objectness.median() < 0.1


def test_head_prior_0_keeps_darknets_start():
    torch.manual_seed(0)
    found = fine_tuned(YOLO, "head_prior=0").decode(torch.rand(4, 3, 32, 32))
    assert found.boxes[..., 2:].max() > 1000


@pytest.mark.parametrize(("net", "bias"), [("", 0), ("head_prior=1", -4)])
def test_from_scratch_the_prior_needs_its_key(net, bias):
    network = train(toy_data(), toy_cfg(YOLO, f"{net} learning_rate=0 max_batches=1")).network
    assert network.layers[7].bias.view(2, -1)[:, 4].tolist() == [bias, bias]


def taught_cells(keys, *centres):
    """The column, row and class of each cell of a 4 x 4 grid that learns an object. Truth k has class k."""
    cfg = write_cfg(f"[yolo] classes=2 anchors=1,1 {keys}", net="width=4 height=4 channels=7")
    x = torch.zeros(1, 7, 4, 4)
    truths = torch.tensor([[0, label, cx / 4, cy / 4, 0.25, 0.25] for label, (cx, cy) in enumerate(centres)])
    delta = Network.from_cfg(cfg).layers[0].lesson(x, split(truths, x, 2, 2)).delta[0]
    return {(column, row, label) for label, row, column in (delta[5:] > 0).nonzero().tolist()}


@pytest.mark.parametrize(
    ("centres", "cells"),
    [
        ([(1.2, 2.7)], {(1, 2, 0), (0, 2, 0), (1, 3, 0)}),
        ([(3.9, 0.1)], {(3, 0, 0)}),
        ([(1.8, 0.2), (2.2, 0.2)], {(1, 0, 0), (2, 0, 1)}),
    ],
)
def test_neighbours_learn_a_truth_unless_they_have_their_own(centres, cells):
    assert taught_cells("neighbours=1 scale_x_y=2", *centres) == cells


def test_neighbours_must_be_able_to_reach_the_centre():
    with pytest.raises(DarknetError, match="needs scale_x_y=2"):
        train(toy_data(), toy_cfg(f"{YOLO} neighbours=1"))


@pytest.mark.parametrize(("keys", "drawn"), [("", True), ("anchor_images=0", False)])
def test_anchor_images_ends_the_pull_to_the_anchors(keys, drawn):
    cfg = write_cfg(f"[region] classes=1 anchors=1,1 {keys}", net="width=2 height=2 channels=6")
    x = torch.ones(1, 6, 2, 2)
    lesson = Network.from_cfg(cfg).layers[0].lesson(x, split(torch.zeros(0, 6), x, 1, 1))
    assert bool(lesson.delta[:, :4].any()) == drawn


def test_adamw_decays_only_filters_and_apart_from_the_gradient():
    network = Network.from_cfg(toy_cfg(net="adamw=1 adamw_decay=0.5"))
    layer = network.layers[0]
    before = layer.weight.detach().clone()
    Optimiser(network).step(1, rate=0.1, skip=torch.tensor(False))
    assert torch.allclose(layer.weight, 0.95 * before) and (layer.scale == 1).all()


def test_bn_momentum_moves_the_rolling_statistics():
    def variance(net):
        torch.manual_seed(0)
        network = Network.from_cfg(toy_cfg(net=net))
        network(torch.rand(2, 3, 32, 32))
        return network.layers[0].variance

    assert torch.allclose(variance("bn_momentum=0.05"), 5 * variance(""))


@pytest.mark.parametrize("dialect", ["pjreddie", "alexeyab"])
def test_frozen_layers_keep_every_stored_number(dialect):
    cfg = toy_cfg(REGION, "freeze=1 adamw=1")
    start = toy_start(cfg)
    done = train(toy_data(), cfg, start, dialect=dialect, overrides={"2.stopbackward": 1}, device="cpu")
    before, after = (Network.from_cfg(cfg, weights).layers for weights in (start, done.weights))
    kept = [index for index in (0, 2, 5, 7) if all(map(torch.equal, before[index].stored(), after[index].stored()))]
    assert kept == [0, 2]


def test_frozen_layers_compute_what_inference_does_without_batch_norm(monkeypatch):
    cfg = toy_cfg(f"{conv(4)} [maxpool] size=2 stride=2 stopbackward=1 {linear(9)} [yolo] classes=4", "freeze=1")
    network = Network.from_cfg(cfg, toy_start(cfg))
    network.layers[0].mean.normal_()
    images = torch.rand(2, 3, 32, 32)
    expected = network.eval().layer_outputs(images)[1]
    received = []
    network.train().layers[2].register_forward_pre_hook(lambda layer, inputs: received.extend(inputs))
    monkeypatch.delattr(torch.nn.functional, "batch_norm")
    network.loss(images, torch.zeros(0, 6))
    assert torch.allclose(received[0], expected, atol=1e-5) and not received[0].requires_grad


def test_random_layers_are_never_frozen():
    with pytest.raises(DarknetError, match=r"no weights were given for layer 0.*--set 0.stopbackward=0"):
        train(toy_data(), toy_cfg(FAST_YOLO, FAST_NET))
    done = train("toy.data", "toy.cfg", overrides={"0.stopbackward": 0})
    assert math.isfinite(done.history[-1].loss)


@pytest.mark.parametrize(("weights", "counts"), [([1] * 7, [1] * 7), ([2, 0.5, 0.5], [2, 1])])
def test_each_epoch_follows_the_weights_in_an_order_of_its_own(weights, counts):
    count = len(weights)
    source = SampleSource(Samples.of(map(str, weights), [np.zeros((0, 5))] * count, weights), None, None)
    epochs = [[source.shuffled_index(3, epoch * count + place) for place in range(count)] for epoch in range(4)]
    for epoch in epochs:
        assert [epoch.count(index) for index in sorted(set(epoch))] == counts
    assert len(set(map(tuple, epochs))) > 1


def test_photo_side_shrinks_only_larger_photos():
    write_image("large.png", np.full((60, 80, 3), 9, np.uint8))
    write_image("small.png", np.full((10, 20, 3), 9, np.uint8))
    cache = ImageCache(["large.png", "small.png"], longest_side=40)
    assert [cache[index].shape[:2] for index in (0, 1, 0)] == [(30, 40), (10, 20), (30, 40)]
    assert cache.used.value == 3 * (30 * 40 + 10 * 20)


def test_a_resumed_run_of_the_recipe_ends_with_the_same_bytes():
    cfg = toy_cfg(FAST_YOLO, f"{FAST_NET} max_batches=9")
    start = toy_start(cfg)
    whole = train(toy_data(backup="whole"), cfg, start, seed=5, device="cpu")
    stopped = train(toy_data(), cfg, start, seed=5, device="cpu", callback=lambda step: step.iteration == 4)
    resumed = train("toy.data", cfg, stopped.weights, device="cpu")
    assert resumed.weights.read_bytes() == whole.weights.read_bytes() != Path(start).read_bytes()
