"""Choosing classes, counting them, and what else a result offers."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from darknet_py import DarknetError
from darknet_py.formats.trees import Tree
from darknet_py.images.io import decode_image, read_image, write_image
from darknet_py.inference.class_filter import class_ids
from support import scripted

NAMES = ["car", "truck", "dog"]
BLANK = np.zeros((50, 100, 3), np.uint8)
VEHICLE = (0.2, 0.5, 0.2, 0.4)


@pytest.fixture
def detector():
    rows = [(1, 0.9, *VEHICLE), (0, 0.8, *VEHICLE), (2, 0.7, 0.5, 0.5, 0.1, 0.1), (2, 0.6, 0.8, 0.5, 0.1, 0.1)]
    return scripted.detector([rows], 3, NAMES)


@pytest.mark.parametrize("by_objectness", [False, True])
@pytest.mark.parametrize("classes", ["dog", 2, ["dog"], [" dog", 2], ("2",), np.array([2])])
def test_classes_keep_their_numbers(detector, classes, by_objectness):
    assert detector(BLANK, classes=classes, by_objectness=by_objectness).class_id.tolist() == [2, 2]


def test_agnostic_nms_is_among_the_chosen_classes(detector):
    assert detector(BLANK, agnostic=True).names == ["truck", "dog", "dog"]
    assert detector(BLANK, agnostic=True, classes=["car"]).names == ["car"]


@pytest.mark.parametrize(
    ("classes", "message"),
    [("dogs", "Did you mean 'dog'"), ("zebra", "car, truck, dog"), (3, "0 to 2"), ([-1], "0 to 2"), ([], "empty")],
)
def test_a_wrong_class_is_refused_before_anything_is_read(detector, classes, message):
    with pytest.raises(DarknetError, match=message):
        detector.stream("missing.mp4", classes=classes)


def test_names_come_before_numbers_and_stand_for_their_subtree():
    assert class_ids("1", ["1", "2"]) == [0]
    assert class_ids("a", ["a", "b", "a"]) == [0, 2]
    names = ("animal", "dog", "cat", "pug")
    assert class_ids("dog", names, Tree(names, (-1, 0, 0, 1))) == [1, 3]


def test_names_are_a_list_that_also_gives_masks(detector):
    found = detector(BLANK)
    assert list(found.counts.items()) == [("dog", 2), ("truck", 1), ("car", 1)]
    assert found[found.names == "dog"].class_id.tolist() == [2, 2]
    assert found[(found.names != "dog") & (found.confidence < 0.85)].names == ["car"]
    assert (found.names == ["truck", "car", "dog", "dog"]) is True and (found.names != ["car"]) is True
    assert "dog" in found.names and found.names.count("dog") == 2
    assert json.dumps(found.names) == '["truck", "car", "dog", "dog"]'
    assert pickle.loads(pickle.dumps(found.names)) == found.names

    nothing = found[:0]
    assert found.names and not nothing.names
    assert not len(nothing[nothing.names == "dog"]) and nothing.counts == {}


def test_an_address_is_not_one_image_and_keeps_its_password(detector):
    with pytest.raises(DarknetError, match="not one image") as error:
        detector("rtsp://admin:secret@127.0.0.1/live")
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_the_bytes_of_a_file_are_an_image(detector, kind):
    write_image("noise.jpg", np.random.default_rng(0).integers(0, 256, BLANK.shape, np.uint8))
    data = Path("noise.jpg").read_bytes()
    found = detector(kind(data))
    assert (found.image == read_image("noise.jpg")).all() and found.source is None
    for broken in (b"", b"noise.jpg", data[: len(data) // 2]):
        with pytest.raises(DarknetError, match="not a whole image"):
            detector(kind(broken))
    with pytest.raises(DarknetError, match="limit of 100 pixels"):
        decode_image(kind(data), most_pixels=100)
