"""The cfg that `new` fits to a dataset."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

from darknet_py import Network
from darknet_py.datasets import project as projects
from darknet_py.datasets.project import new_project
from darknet_py.formats.cfg import read_cfg
from darknet_py.formats.net import NetOptions
from darknet_py.formats.options import keys_only_in
from darknet_py.images.io import write_image
from darknet_py.network import execution
from darknet_py.training import schedule, train
from support.helpers import model_files, run, write
from support.toys import YOLO, toy_cfg


def dataset(size=(640, 480), box=0.3, images=5):
    """A folder of blank photos, each with one box of that relative side."""
    write("photos/classes.names", "thing\n")
    for index in range(images):
        write_image(f"photos/{index}.jpg", np.full((size[1], size[0], 3), 40 * index % 256, np.uint8))
        write(f"photos/{index}.txt", f"0 0.5 0.5 {box} {box}\n")
    return "photos"


def network_of(project):
    return Network(read_cfg(project.cfg))


def our_keys(network):
    sections = [(NetOptions, network.config.sections[0]), *((type(x.options), x.section) for x in network.layers)]
    return {key for schema, section in sections for key in keys_only_in("ours", schema, section)}


def test_bccd_gets_the_fast_recipe_for_yolov4_tiny_with_no_download(shared):
    project = new_project(shared / "data/bccd")
    network = network_of(project)
    net = network.options
    assert (project.weights, net.width, net.height, net.batch) == ("yolov4-tiny", 416, 320, 8)
    assert net.adamw and execution.frozen(network.context) == 10
    assert all(not head.options.neighbours and head.options.max_delta == 5 for head in network.box_heads)
    assert network.box_heads[0].multipliers.tolist() == pytest.approx([1, 3.4, 3.4], abs=0.1)
    assert new_project(shared / "data/bccd", out="again").cfg.read_text() == project.cfg.read_text()


@pytest.mark.parametrize(
    ("photo", "box", "size", "photo_side"),
    [
        ((400, 400), 0.3, (384, 384), 0),
        ((1920, 1080), 0.3, (480, 288), 960),
        ((1080, 1920), 0.01, (384, 704), 1408),
        ((448, 448), 0.01, (448, 448), 0),
    ],
)
def test_the_input_follows_the_photos_and_their_boxes(photo, box, size, photo_side):
    network = network_of(new_project(dataset(photo, box)))
    assert (network.options.width, network.options.height, network.options.photo_side) == (*size, photo_side)
    assert network.box_heads[0].anchors[0].tolist() == pytest.approx([box * size[0], box * size[1]], abs=0.5)


def test_a_few_large_objects_freeze_more_and_teach_their_neighbours():
    network = network_of(new_project(dataset()))
    assert execution.frozen(network.context) == 18
    assert all(head.options.neighbours and head.options.scale_x_y == 2 for head in network.box_heads)


def test_the_darknet_recipe_has_no_key_of_ours_but_bounds_its_deltas():
    network = network_of(new_project(dataset(), recipe="darknet"))
    assert not our_keys(network) and (network.options.width, network.options.policy) == (416, "steps")
    assert [head.options.max_delta for head in network.box_heads] == [5, 5]
    assert "follows the darknet recipe" in run("new", "photos", "--recipe", "fast", status=1).err


@pytest.mark.parametrize("model", ["yolov2-tiny", "yolov1-tiny"])
def test_a_model_of_pjreddies_darknet_gets_no_key_of_the_other_fork(model):
    network = network_of(new_project(dataset(), model))
    assert network.dialect.name == "pjreddie" and {"adamw", "freeze"} <= our_keys(network)
    assert (network.options.width == 448) == (model == "yolov1-tiny")


def test_only_layers_with_weights_are_frozen():
    Network.from_cfg("yolov4-tiny").save_weights("short.conv", layers=3)
    assert not execution.frozen(network_of(new_project(dataset(), out="a", scratch=True)).context)
    assert not execution.frozen(network_of(new_project("photos", out="b", weights="short.conv")).context)
    assert execution.frozen(network_of(new_project("photos", out="c", weights="yolov4-tiny.conv.29")).context)


@pytest.mark.parametrize(("side", "photo_side"), [(160, 320), (1280, 0)])
def test_the_recipe_follows_a_size_that_was_set(side, photo_side):
    size = {"net.width": side, "net.height": side}
    net = network_of(new_project(dataset((1920, 1080)), overrides=size)).options
    assert (net.photo_side, net.max_batches) == (photo_side, 500)


def test_anchors_for_tiles_follow_a_size_that_was_set():
    size = {"net.width": 832, "net.height": 832}
    network = network_of(new_project(dataset((1000, 1000), 0.05), tile=832, overrides=size))
    assert network.box_heads[0].anchors[0].tolist() == [50, 50]


def test_freeze_0_lets_every_layer_learn():
    network = network_of(new_project(dataset(), overrides={"net.freeze": 0}))
    assert not execution.blocked(network.context)


@pytest.mark.parametrize(("first", "second"), [("", "--scratch"), ("--scratch", "--weights yolov4-tiny")])
def test_a_cfg_is_not_kept_for_another_kind_of_start(first, second):
    project = new_project(dataset(), out="p", scratch=bool(first))
    assert "remove this file" in run("new", "photos", "--out", "p", *second.split(), status=1).err
    assert new_project("photos", out="p") == project


def test_a_projects_cfg_is_fitted_anew_as_the_model_of_another():
    cfg = new_project(dataset((1920, 1080)), out="a").cfg
    network = network_of(new_project(dataset(), cfg, "b", scratch=True))
    assert not execution.blocked(network.context) and not network.options.photo_side
    assert {layer.options.learning_rate for layer in network.context.layers} == {1}
    assert execution.frozen(network_of(new_project("photos", cfg, "c", weights="yolov4-tiny")).context) == 18
    assert "cannot follow" in run("new", "photos", "--from", cfg, "--recipe", "darknet", status=1).err


def test_a_setting_that_could_not_be_trained_is_not_written():
    assert "neighbours=1" in run("new", dataset(), "--out", "p", "--set", "yolo.scale_x_y=1", status=1).err
    assert not Path("p/obj.cfg").exists()


@pytest.mark.parametrize("in_new", [True, False])
def test_the_rate_rises_and_falls_within_any_length(in_new):
    length = {"net.max_batches": 200}
    project = new_project(dataset(), overrides=length if in_new else None)
    net = Network(read_cfg(project.cfg, length)).options
    rates = np.array([schedule.rate(net, iteration) for iteration in range(1, 201)]) / net.learning_rate
    assert rates.argmax() < 40 and rates.max() > 0.8 and rates[-1] < 0.01


@pytest.mark.parametrize("recipe", ["fast", "darknet"])
def test_minutes_set_the_length(monkeypatch, recipe):
    monkeypatch.setattr(projects, "seconds_per_iteration", lambda network: 0.5)
    out = run("new", dataset(), "--out", "p", "--recipe", recipe, "--minutes", 5).out
    assert "600 iterations" in out and "about 5 minutes" in out
    net = network_of(new_project("photos", out="p", minutes=1)).options
    assert (net.max_batches, net.steps[0]) == (120, 96) and 0 < net.burn_in <= 60


@pytest.mark.parametrize("flags", ["--minutes 0", "--minutes nan", "--minutes 1 --set net.max_batches=5"])
def test_a_bad_budget_is_refused_before_anything_is_written(flags):
    assert "--minutes" in run("new", dataset(), "--out", "p", *flags.split(), status=1).err
    assert not Path("p").exists()


def test_the_time_to_expect_is_measured():
    assert re.search(r"will take about \d+ (seconds|minutes)", run("new", dataset(), "--from", toy_cfg(YOLO)).out)


def test_a_new_class_gets_its_counter():
    new_project(dataset(), out="p")
    write("photos/classes.names", "thing\nother\n")
    write("photos/9.txt", "1 0.5 0.5 0.2 0.2\n")
    write_image("photos/9.jpg", np.zeros((48, 64, 3), np.uint8))
    network = network_of(new_project("photos", out="p"))
    network.require_trainable()
    assert len(network.box_heads[0].options.counters_per_class) == 2


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["fast", "darknet"])
def test_a_real_model_with_large_features_skips_no_iteration(shared, recipe):
    cfg, _ = model_files(shared, "yolo-fastest-coco")
    project = new_project(shared / "data/bccd", cfg, recipe=recipe, overrides={"net.width": 160, "net.height": 160})
    done = train(project.data, project.cfg, project.weights, seed=3, callback=lambda step: step.iteration == 100)
    assert all(math.isfinite(step.loss) for step in done.history)
