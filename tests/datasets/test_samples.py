"""A classifier's labels in its paths, and the images that a dataset would otherwise lose."""

import cProfile
import pstats
from pathlib import Path

import pytest

from darknet_py import DarknetError
from darknet_py.datasets.path_labels import classes_of
from darknet_py.datasets.samples import box_samples, class_samples
from darknet_py.errors import refuse
from darknet_py.formats.data import read_data
from support.helpers import write

LABELS = ["cat", "cattle", "dog", "helmet", "no_helmet", "fox terrier", "n01440764", "class1", "class10", "B", "b"]


def labels_of(*paths):
    return [LABELS[number] for number in classes_of([Path(path) for path in paths], LABELS, refuse)]


@pytest.mark.parametrize(
    ("path", "label"),
    [
        ("dog/2024/vacation.jpg", "dog"),
        ("dogs/cat/dog.jpg", "cat"),
        ("cat_or_dog/train/dog.12.jpg", "dog"),
        ("12_cat.png", "cat"),
        ("Cat001.png", "cat"),
        ("12_cattle.png", "cattle"),
        ("01_helmet.png", "helmet"),
        ("02_no_helmet.png", "no_helmet"),
        ("02No-Helmet.png", "no_helmet"),
        ("fox_terrier_1.jpg", "fox terrier"),
        ("n01440764_10026.JPEG", "n01440764"),
        ("class10_1.png", "class10"),
        ("1_B.png", "B"),
        ("cattle photos/more/1.jpg", "cattle"),
    ],
)
def test_labels_are_whole_words_and_the_longest_comes_first(path, label):
    assert labels_of(f"/home/cat/set/{path}", "/home/cat/set/helmet.jpg") == [label, "helmet"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("cat_dog.jpg", "the labels cat, dog"),
        ("helmet_and_no_helmet.jpg", "the labels helmet, no_helmet"),
        ("dog/2024/cat_1.jpg", "the labels cat, dog"),
        ("dog/cat show/1.jpg", "the labels cat, dog"),
        ("hotdog.jpg", "no label"),
        ("class11.jpg", "no label"),
    ],
)
def test_a_path_with_no_label_or_two_is_refused(path, message):
    with pytest.raises(DarknetError, match=message):
        labels_of(f"/home/cat/set/{path}", "/home/cat/set/helmet.jpg")


def test_a_list_of_one_class_takes_its_label_from_the_shared_folder():
    assert labels_of("dog/2024/1.jpg", "dog/2024/dog_2.jpg") == ["dog", "dog"]


def test_the_cost_of_a_path_does_not_grow_with_the_labels():
    def calls(labels, images):
        names = [f"n{number:08}" for number in range(labels)]
        paths = [Path(f"set/{names[number % labels]}_{number}.JPEG") for number in range(images)]
        profile = cProfile.Profile()
        assert profile.runcall(classes_of, paths, names, refuse) == [number % labels for number in range(images)]
        return pstats.Stats(profile).total_calls

    assert calls(3000, 600) - calls(3000, 100) < 1.2 * (calls(3, 600) - calls(3, 100))


def test_a_labels_file_with_a_blank_line_or_a_repeat():
    for path in ("set/1_cat.png", "set/2_dog.png"):
        write(path, "")
    data = read_data(write("a.data", "train=set\nlabels=a.labels"))
    write("a.labels", "cat\n\ndog")
    assert class_samples(data, "train", 2).rows[:, 0].tolist() == [0, 1]
    assert class_samples(data, "train", 3).rows[:, 0].tolist() == [0, 2]
    write("a.labels", "crane\ncrane")
    with pytest.raises(DarknetError, match="two classes have the label 'crane'"):
        class_samples(data, "train", 3)


def test_an_image_that_cannot_be_decoded_is_never_dropped_in_silence(notices):
    for name in ("a.jpg", "a.dng", "a.txt", "b.HEIC"):
        write(f"set/{name}", "")
    data = read_data(write("a.data", "train=set"))
    assert len(box_samples(data, "train", 1)) == 1
    assert "b.HEIC: this image is left out (1 in all)" in notices()
    write("set/b.txt", "0 .5 .5 .5 .5")
    with pytest.raises(DarknetError, match=r"b\.HEIC: it has labels, but we cannot decode"):
        box_samples(data, "train", 1)


def test_a_labelled_file_of_an_unknown_format_is_told(notices):
    for name in ("a.jpg", "b.jpg_large", "notes.pdf"):
        write(f"set/{name}", "")
    for stem, text in {"a": "", "b": "0 .5 .5 .5 .5", "notes": "some words"}.items():
        write(f"set/{stem}.txt", text)
    assert len(box_samples(read_data(write("a.data", "train=set")), "train", 1)) == 1
    assert "b.jpg_large: files that have labels" in notices() and "(1 in all)" in notices()
