"""The public `Dataset`, in a plain `DataLoader` and in the manual's own loop."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from darknet_py import DarknetError, Detector, Network
from darknet_py.boxes import to_xyxy
from darknet_py.training import Dataset, collate
from support.helpers import write
from support.toys import CLASSIFIER, REGION, YOLO, toy_cfg, toy_class_data, toy_data


def two_epochs(dataset, seed, **options):
    torch.manual_seed(seed)
    loader = DataLoader(dataset, batch_size=len(dataset), collate_fn=collate, **options)
    return [images for _ in range(2) for images, _ in loader]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 1},
        {"num_workers": 1, "persistent_workers": True},
        {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"},
    ],
    ids=str,
)
def test_augmentation_is_fresh_each_epoch_and_follows_the_seed(options):
    dataset = Dataset(toy_data(), Network.from_cfg(toy_cfg(YOLO, "mosaic=1")))
    first, second = two_epochs(dataset, 0, **options)
    assert first.shape == (24, 3, 32, 32) and first.min() >= 0 and first.max() <= 1
    assert not any(map(torch.equal, first, second))
    assert all(map(torch.equal, two_epochs(dataset, 0, **options), (first, second)))


def red_box_data():
    """Images of two shapes, each of its own class, with a red box on black."""
    for number, (height, width) in enumerate([(100, 200), (200, 100)]):
        image = np.zeros((height, width, 3), np.uint8)
        image[height // 5 : height // 2, width // 4 : width // 4 * 3, 2] = 255
        write(f"boxes/{number}.png", cv2.imencode(".png", image)[1].tobytes())
        write(f"boxes/{number}.txt", f"{number} 0.5 0.35 0.5 0.3\n")
    return write("boxes.data", "train=boxes\nvalid=boxes\n")


@pytest.mark.parametrize("split", ["train", "valid"])
@pytest.mark.parametrize("layers", [REGION, YOLO], ids=["letterbox", "stretch"])
def test_each_index_gives_its_own_image_with_the_box_on_the_object(layers, split):
    network = Network.from_cfg(toy_cfg(layers, "hue=0 saturation=1 exposure=1"))
    dataset = Dataset(red_box_data(), network, split, size=(96, 64))
    torch.manual_seed(0)
    images, truths = collate(list(dataset))
    assert truths[:, :2].tolist() == [[0, 0], [1, 1]]
    for image, xyxy in zip(images, to_xyxy(truths[:, 2:].numpy()) * (96, 64, 96, 64)):
        rows, columns = np.nonzero((image[0] - image[1]).numpy() > 0.5)
        assert xyxy == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1.1)
    assert torch.equal(dataset[0][0], dataset[0][0]) == (split == "valid")


@pytest.mark.parametrize("split", ["train", "valid"])
@pytest.mark.parametrize("net", ["mixup=1", "channels=1 center=1"])
def test_a_classifiers_batch_goes_into_the_loss(split, net):
    network = Network.from_cfg(toy_cfg(CLASSIFIER, net))
    images, truths = collate(list(Dataset(toy_class_data(), network, split)))
    assert truths[:, 6].sum().item() == pytest.approx(len(images))
    assert network.loss(images, truths).isfinite()


def test_images_without_objects_make_a_batch():
    data = red_box_data()
    write("boxes/0.txt", "")
    dataset = Dataset(data, Network.from_cfg(toy_cfg()))
    images, truths = collate([dataset[0]])
    assert (images.shape, truths.shape) == ((1, 3, 32, 32), (0, 6))


def test_an_unknown_split_is_refused():
    with pytest.raises(DarknetError, match="'train' or 'valid', not 'val'"):
        Dataset(toy_data(), Network.from_cfg(toy_cfg()), "val")


def run_the_manuals_loop(shapes='write_shapes("shapes")'):
    page = (Path(__file__).parents[2] / "docs/own-loop.md").read_text("utf-8")
    program = re.search(r"```python\n(.*?)```", page, re.S)[1]
    exec(program.replace('write_shapes("shapes")', shapes), {"__name__": "__main__"})


def test_the_manuals_own_loop_lowers_the_loss(capsys):
    run_the_manuals_loop('write_shapes("shapes", train=80, valid=16)')
    first, *_, last = map(float, re.findall(r"validation loss ([\d.]+)", capsys.readouterr().out))
    assert last < first
    assert Detector("cfg/shapes.cfg", "shapes.weights", engine="torch").fit == "letterbox"


@pytest.mark.slow
def test_the_manuals_own_loop_learns(capsys):
    run_the_manuals_loop()
    assert float(re.findall(r"mAP ([\d.]+)%", capsys.readouterr().out)[-1]) > 70
