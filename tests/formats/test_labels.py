"""Label files: where they are found, how they are read, and the samples that they make."""

import cProfile
import pstats
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_py import DarknetError
from darknet_py.datasets.samples import box_samples
from darknet_py.formats.data import read_data
from darknet_py.formats.labels import find_labels, format_labels, read_labels
from support.helpers import write

BOX = "1 0.5 0.5 0.2 0.4"


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("obj/a.jpg", "obj/a.txt"),
        ("images/a.jpg", "images/a.txt"),
        ("images/train/a.png", "labels/train/a.txt"),
        ("VOC/JPEGImages/a.JPEG", "VOC/labels/a.txt"),
        ("raw/a.jpeg", "labels/a.txt"),
        ("images/my_raw_image.jpg", "labels/my_raw_image.txt"),
        ("images/a.jpg.b.jpg", "labels/a.jpg.b.txt"),
        ("cat_images/images.jpg", "cat_images/images.txt"),
        ("images/set/images/a.jpg", "images/set/labels/a.txt"),
        ("images/set/images/a.jpg", "labels/set/images/a.txt"),
        ("v1.jpg/é b.webp", "v1.jpg/é b.txt"),
    ],
)
def test_labels_are_found(image, label):
    for decoy in ("cat_labels/labels.txt", "cat_labels/images.txt", "labels/my_labels_image.txt", "labels/a.txt.b.jpg"):
        write(decoy, "0 0.1 0.1 0.1 0.1")
    assert find_labels(image) is None
    write(label, BOX)
    assert find_labels(image) == Path(label).absolute()


def test_two_label_files_must_agree():
    write("labels/a.txt", f"{BOX}\n0 .1 .1 .1 .1")
    write("images/a.txt", f"0 0.10 0.1 0.1 0.1\r\n{BOX}\r\n")
    assert find_labels("images/a.jpg").parent.name == "labels"
    write("images/a.txt", BOX)
    with pytest.raises(DarknetError, match=r"labels.a\.txt and .*images.a\.txt differ"):
        find_labels("images/a.jpg")


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        (BOX, ""),
        ("1 5e-1 .5 2E-1 +0.4", ""),
        ("1.0 0.5 0.5 0.2 0.4", "whole numbers"),
        ("1.000e+00 0.5 0.5 0.2 0.4", "whole numbers"),
        (f"{BOX} 0.93", "sixth column"),
        (f"{BOX} 17", "sixth column"),
        ("1 0,5 0,5 0,2 0,4", "commas"),
        ("1;0,5;0,5;0,2;0,4", "commas"),
        ("1,0.5,0.5,0.2,0.4", "commas"),
        ("1, 0.5, 0.5, 0.2, 0.4", "commas"),
        (f"{BOX} # a dog", "comments"),
        ("1 0.4 0.3 0.6 0.3 0.5 0.7", "polygons"),
        (f"{BOX} 0.4 0.4 2 0.6 0.6 1", "keypoints"),
        (f"{BOX} 0.4 0.4 1", "keypoints"),
        (BOX + " 0 0 0" * 10, "keypoints"),
        (f"{BOX}\n{BOX}", "repeated"),
        (f"{BOX}\n0 0.5 0.5 0 0.1", "no area"),
        (f"{BOX}\n0 1.3 0.5 0.1 0.1", "no area"),
    ],
)
def test_forms_of_one_box(text, remark):
    rows, _, remarks = read_labels(write("a.txt", text))
    np.testing.assert_allclose(rows, [[1, 0.5, 0.5, 0.2, 0.4]])
    assert [remark in found for found, _ in remarks] == [True] * bool(remark)


@pytest.mark.parametrize(
    ("box", "read"),
    [
        ([0.9, 0.1, 0.4, 0.4], [0.85, 0.15, 0.3, 0.3]),
        ([1.001, 0.5, 0.006, 0.2], [0.999, 0.5, 0.002, 0.2]),
        ([0.5, 0.5, 1.002, 1], [0.5, 0.5, 1.002, 1]),  # only rounding
    ],
)
def test_boxes_past_the_edge(box, read):
    np.testing.assert_allclose(read_labels(write("a.txt", format_labels([[0, *box]]))).rows, [[0, *read]], atol=1e-6)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 120 80 30 40", "120 looks like pixels"),
        ("dog 0.5 0.5 0.2 0.2", "expected the numbers"),
        ("0 nan 0.5 0.2 0.2", "expected the numbers"),
        ("1_0 0.5 0.5 0.2 0.2", "expected the numbers"),
        ("0.5 0.5 0.2 0.2 1", "a line starts with a class number"),
        ("-1 0.5 0.5 0.2 0.2", "a line starts with a class number"),
        ("0 0.5 0.5 0.2", "expected class, x, y, width and height on one line, but found 4"),
        ("0 0.5 0.5 -0.2 0.2", "a box cannot have a negative size"),
        (f"{BOX} 3.7", "the sixth number"),
        (f"{BOX} {BOX} {BOX}", "this line seems to hold 3 boxes"),
    ],
)
def test_labels_that_cannot_be_read(line, message):
    with pytest.raises(DarknetError, match=re.escape(f"a.txt:3: {message}")):
        read_labels(write("a.txt", f"{BOX}\n\n{line}"))


@given(st.dictionaries(st.integers(0, 9999), st.tuples(*[st.floats(0.2, 0.8)] * 2, *[st.floats(0.001, 0.4)] * 2)))
def test_labels_print_and_parse_back(boxes):
    rows = np.reshape([[label, *box] for label, box in boxes.items()], (-1, 5))
    np.testing.assert_allclose(read_labels(write("a.txt", format_labels(rows))).rows, rows, atol=1e-6)


def dataset(labels, extra=""):
    """A .data file for one image per label text. None stands for a missing label file."""
    for index, text in enumerate(labels):
        write(f"images/{index}.jpg", "")
        if text is not None:
            write(f"labels/{index}.txt", text)
    write("train.txt", "".join(f"images/{index}.jpg\n" for index in range(len(labels))))
    return read_data(write("a.data", f"{extra}\ntrain=train.txt"))


def test_empty_files_are_background_and_missing_ones_are_counted(notices):
    samples = box_samples(dataset(["", None, f"{BOX} 1\n0 .1 .1 .1 .1 1", None]), "train", 2)
    assert [samples.labels(index)[:, 0].tolist() for index in range(len(samples))] == [[], [], [1, 0], []]
    assert "2 of 4 train images have no label file" in notices()
    assert re.search(r"2\.txt:1: a sixth column .* \(2 in all\)", notices())


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([None, None], "a.data:2: no image has a label file"),
        ([], "train.txt: there are no images"),
        ([f"{BOX}\n2 .5 .5 .1 .1"], "0.txt:2: the label has class 2, but the network has only 2"),
        (["1 0 0 0 0"], "0.txt:1: an all-zero box labels the whole image"),
    ],
)
def test_datasets_that_cannot_be_used(labels, message):
    with pytest.raises(DarknetError, match=re.escape(message)):
        box_samples(dataset(labels), "train", 2)


def test_every_problem_can_be_collected():
    data, errors = dataset([BOX, "oops", "7 0 0 0 0"]), []
    Path("images/0.jpg").unlink()
    samples = box_samples(data, "train", 2, whole_image_classes=8, report=errors.append)
    assert [Path(str(error).partition(": ")[0]).name for error in errors] == ["1.txt:1"]
    assert samples.rows.tolist() == [[7, 0, 0, 0, 0]]


def test_lists_have_weights():
    data = dataset([BOX, BOX], "train=train.txt,images\ntrain_weights=1,3")
    assert box_samples(data, "train", 2).weights.tolist() == [1, 1, 3, 3]


def test_real_labels_are_read_as_written(shared, notices):
    samples = box_samples(read_data(write("a.data", f"train={shared / 'data/bccd'}")), "train", 3)
    written = [np.loadtxt(path, ndmin=2) for path in sorted(shared.glob("data/bccd/labels/*.txt"))]
    np.testing.assert_allclose(samples.rows, np.concatenate(written), atol=1e-6)
    assert not notices()


def test_reading_a_list_is_linear_and_lean():
    def calls(images):
        profile, data = cProfile.Profile(), dataset([BOX] * images)
        assert len(profile.runcall(box_samples, data, "train", 2)) == images
        return pstats.Stats(profile).total_calls

    few, many = calls(50), calls(500)
    assert many < 10 * few
    assert many / 500 < 400
