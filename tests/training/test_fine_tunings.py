"""Short fine-tunings of the real models on BCCD, as `new` sets them up. None may skip an iteration."""

import pytest
import torch

from darknet_py import Network
from darknet_py.datasets.project import new_project
from darknet_py.training import train
from darknet_py.training.data.dataset import Dataset, collate
from darknet_py.transfer import load_for_training
from support.helpers import model_files, write_cfg

SHORT_BURN_IN = {"net.burn_in": 20}  # the rate reaches its height within a short run
AFTER_BURN_IN = 10
RUNS = [  # model, recipe, size, seed, further keys
    ("yolo-fastest-coco", "darknet", 160, 3, {}),  # these two diverged during burn-in with Darknet's starting values
    ("yolo-fastest-coco", "darknet", 224, 0, {}),
    ("yolo-fastest-coco", "darknet", 128, 1, SHORT_BURN_IN),
    ("yolo-fastest-coco", "fast", 160, 3, {}),
    ("yolo-fastest-coco", "fast", 224, 0, {}),
    ("yolo-fastest-coco", "fast", 128, 2, {}),
    ("person-grey", "darknet", 160, 0, SHORT_BURN_IN),
    ("person-grey", "fast", 160, 1, {}),
    ("person-grey", "fast", 224, 2, {}),
    ("mobilenet-nano-voc", "darknet", 128, 1, SHORT_BURN_IN),
    ("mobilenet-nano-voc", "fast", 160, 2, {}),
    ("mobilenet-nano-voc", "fast", 224, 3, {}),
    ("yolov4-tiny", "darknet", 128, 2, SHORT_BURN_IN),
    ("yolov4-tiny", "fast", 160, 3, {}),
    ("yolov4-tiny", "fast", 224, 0, {}),
    ("yolov3-tiny", "darknet", 128, 3, SHORT_BURN_IN),
    ("yolov3-tiny", "fast", 128, 0, {}),
    ("yolov3-tiny", "fast", 160, 1, {}),
    ("yolo-lite-voc", "darknet", 160, 0, {}),  # with no batch norm, it needs the whole burn-in
    ("yolo-lite-voc", "fast", 160, 1, {}),
    ("yolo-lite-voc", "fast", 224, 2, {}),
    ("yolo-lite-bn-voc", "darknet", 160, 1, SHORT_BURN_IN),
    ("yolo-lite-bn-voc", "fast", 160, 2, {}),
    ("yolo-lite-bn-voc", "fast", 224, 3, {}),
]


def cells(shared, model, recipe, size, keys):
    cfg, _ = model_files(shared, model)
    overrides = {"net.width": size, "net.height": size, **keys}
    return new_project(shared / "data/bccd", cfg, "cells", recipe=recipe, overrides=overrides)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "recipe", "size", "seed", "keys"), RUNS)
def test_no_iteration_is_skipped(shared, notices, model, recipe, size, seed, keys):
    project = cells(shared, model, recipe, size, keys)
    last = Network.from_cfg(project.cfg).options.burn_in + AFTER_BURN_IN
    done = train(
        project.data,
        project.cfg,
        project.weights,
        seed=seed,
        verbose=False,
        callback=lambda step: step.iteration >= last,
    )
    losses = torch.tensor([done.history[index].loss for index in range(last)])
    assert "was skipped" not in notices()
    assert losses.isfinite().all() and all(weight.isfinite().all() for weight in done.network.parameters())


def test_darknets_starting_values_predict_huge_boxes_on_trained_features(shared):
    project = cells(shared, "yolo-fastest-coco", "darknet", 160, {})
    largest = []
    for head_prior in (0, 1):
        torch.manual_seed(0)
        network = Network.from_cfg(project.cfg, overrides={"net.head_prior": head_prior})
        load_for_training(network, project.weights)
        dataset = Dataset(project.data, network)
        images, _ = collate([dataset[index] for index in range(8)])
        largest.append(network.decode(images).boxes[..., 2:].max())  # in sides of the image
    assert largest[0] > 1000 and largest[1] < 2


@pytest.mark.parametrize(("key", "least", "most"), [("", 1e5, 1e12), ("max_delta=5", 4.9, 5.1)])
def test_one_huge_box_has_a_huge_delta_unless_it_is_bounded(key, least, most):
    cfg = write_cfg(f"[yolo] classes=1 anchors=1,1 iou_loss=ciou {key}", net="width=1 height=1 channels=6")
    x = torch.tensor([0.0, 0, 10, 8, 0, 0]).view(1, 6, 1, 1).requires_grad_()  # its width is e¹⁰ times the anchor's
    Network.from_cfg(cfg).loss(x, torch.tensor([[0, 0, 0.5, 0.5, 0.5, 0.5]])).backward()
    assert least < x.grad.abs().max() < most
