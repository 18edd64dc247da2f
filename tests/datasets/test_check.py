import logging
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from darknet_py import Network
from darknet_py.datasets.check import check
from darknet_py.datasets.trainable import compare_class_counts
from darknet_py.formats.cfg import read_cfg
from darknet_py.formats.data import read_data
from darknet_py.images.io import read_image
from darknet_py.notices import redirect_notices
from support.helpers import model_files, run, write, write_cfg

NET = "width=64 height=64 channels=3 batch=4 max_batches=10"
BOX = "0.5 0.5 0.5 0.5"


def photo(path, labels=None, orientation=1):
    """A flat picture, in a colour that follows from its name."""
    exif = Image.Exif()
    exif[274] = orientation
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    colour = np.random.default_rng(list(str(path).encode())).integers(0, 100, 3)
    Image.new("RGB", (128, 128), tuple(colour.tolist())).save(path, exif=exif)
    if labels is not None:
        write(Path(path).with_suffix(".txt"), labels)


def detector(classes=2, anchors="32,32", path="net.cfg"):
    head = f"[convolutional] filters={classes + 5} [yolo] classes={classes} num=1 anchors={anchors}"
    return write_cfg(f"[convolutional] filters=4 batch_normalize=1 {head}", path, NET)


@pytest.fixture
def project():
    photo("train/a.jpg", f"0 {BOX}\n1 {BOX}\n")
    photo("valid/b.jpg", f"1 {BOX}\n")
    write("obj.names", "cat\ndog\n")
    return write("obj.data", "classes=2\ntrain=train\nvalid=valid\nnames=obj.names\n"), detector()


def only(messages, *parts):
    assert len([message for message in messages if all(part in message for part in parts)]) == 1, messages


def test_a_good_project_has_no_findings(project):
    assert run("check", *project).out.splitlines() == [
        "train: 1 image, 2 boxes",
        "anchors: average IoU 1.00 with the training boxes",
        "valid: 1 image, 1 box",
        "0 errors, 0 notices.",
    ]


def test_every_error_is_found_in_one_pass(project):
    photo("train/c.jpg", f"0 100 100 20 20\n0 {BOX}\ncat {BOX}\n7 {BOX}\n0 0.5 0.5 -1 1\n")
    photo("train/d.jpg", f"2 {BOX}\n3 {BOX}\n0 0 0 0 0\n")
    write("train/e.jpg", "not a picture")
    write("train/e.txt", f"0 {BOX}")
    write("list.txt", "valid/b.jpg\nvalid/gone.jpg\nvalid/lost.jpg\n")
    write("obj.data", "train=train\nvalid=list.txt\nnames=obj.names\n")
    errors = check(*project, write("w", "<html>" * 9)).errors
    for parts in [
        ("c.txt:1:", "pixels"),
        ("c.txt:3:", "expected the numbers"),
        ("c.txt:4:", "class 7"),
        ("c.txt:5:", "negative"),
        ("d.txt:1:", "class 2"),
        ("d.txt:2:", "class 3"),
        ("d.txt:3:", "all-zero"),
        ("e.jpg:", "not a whole image"),
        ("list.txt:2:", "gone.jpg"),
        ("list.txt:3:", "lost.jpg"),
        ("w:", "web page"),
    ]:
        only(errors, *parts)
    assert len(errors) == 11
    assert "10 errors" in run("check", *project, status=1).out


def test_notices_leave_the_status_at_zero(project):
    photo("train/bare.jpg")
    photo("train/turned.jpg", f"0 {BOX}\n0 0.5 0.5 0.02 0.5\n0 0.9 0.5 0.5 0.5\n2 {BOX}", orientation=6)
    write("valid/copy.jpg", Path("train/a.jpg").read_bytes())
    write("valid/copy.txt", "")
    cfg = detector(classes=3, anchors="2,2")
    notices = check("obj.data", cfg).notices
    for parts in [
        ("bare.jpg:", "no label file"),
        ("turned.jpg:", "EXIF rotation"),
        ("turned.txt:2:", "1.3 x 32.0 pixels"),
        ("turned.txt:3:", "past the image's edge"),
        ("turned.txt:4:", "class 2 has no name"),
        ("copy.jpg:", "both train (as train/a.jpg) and valid"),
        ("net.cfg:15:", "anchors fit the boxes badly"),
        ("net.cfg:13:", "--set 1.filters=7 --set 2.classes=2"),
    ]:
        only(notices, *parts)
    assert "0 errors, 8 notices" in run("check", "obj.data", cfg).out


def test_like_problems_are_summarised(project):
    photo("train/c.jpg", "".join(f"0 {n} 9 9 9\n" for n in range(10, 60)))
    out = run("check", *project, status=1).out
    assert (out.count("looks like pixels"), out.count("and 45 more like these")) == (5, 1)
    assert run("check", *project, "--all", status=1).out.count("looks like pixels") == 50


def test_findings_are_grouped_by_kind_and_not_by_words(project):
    write("obj.names", "\n".join(["cat", "dog", *"abcdefg"]))
    photo("train/c.jpg", "".join(f"{number} {BOX}\n" for number in range(9, 16)))
    findings = check("obj.data", detector(classes=9))
    assert {notice.kind for notice in findings.notices} == {"data-class-count", "unseen-class"}
    assert str(findings).count("and 2 more like these") == 2


def test_notices_do_not_depend_on_the_logger(project, caplog):
    photo("train/bare.jpg")
    told = check(*project, overrides={"net.burn_in": 10}).notices
    assert [notice.kind for notice in told] == ["long-burn-in", "no-label-file"]
    with caplog.at_level(logging.CRITICAL, "darknet_py"):
        assert check(*project, overrides={"net.burn_in": 10}).notices == told


@pytest.mark.parametrize(
    ("files", "flag", "message"),
    [
        ({}, "net.channels=4", "1 or 3 channels"),
        ({}, "net.max_batches=0", "nothing to train"),
        ({}, "net.policy=steps", "needs steps"),
        ({}, "convolutional.train_only_bn=1", "no layer has weights that may change"),
        ({"obj.data": "train=train\nvalid=valid\nbackup=$NO_SUCH_VARIABLE/runs"}, "", "NO_SUCH_VARIABLE"),
        ({"valid/b.txt": ""}, "", "nothing can be scored"),
        ({"train/a.txt": "1 0 0 0 0"}, "", "needs a head with a tree"),
        ({"train/c.heic": "", "train/c.txt": f"0 {BOX}"}, "", "cannot decode .heic"),
        ({"obj.data": "train=train\nvalid=valid\nsavelast=0"}, "", "savelast"),
        ({"valid/b.txt": f"1 {BOX}\n0 0 0 0 0"}, "", None),
        ({"obj.data": "train=list\nvalid=valid", "list": "train/a.jpg\ntrain/gone.jpg"}, "", None),
    ],
)
def test_check_and_train_agree(project, files, flag, message):
    for path, text in files.items():
        write(path, text)
    arguments = *project, "--set=net.max_batches=1", f"--set={flag or 'net.batch=2'}"
    status = 1 if message else 0
    checked = run("check", *arguments, status=status)
    trained = run("detector", "train", *arguments, "-map", status=status)
    if message:
        assert message in checked.out and message in trained.err
    else:
        assert "mean average precision" in trained.out + trained.err


def test_heads_that_cannot_be_scored_together(project):
    first = "[convolutional] filters=8 [yolo] classes=3 num=1 anchors=32,32"
    second = "[route] layers=0 [convolutional] filters=7 [yolo] classes=2 num=1 anchors=32,32"
    only(check("obj.data", write_cfg(f"{first} {second}", net=NET)).errors, "must agree on classes")


def test_a_size_that_random_would_draw_later_is_refused(project):
    halves = "[maxpool] size=2 stride=2 " * 6
    body = f"[convolutional] filters=4 {halves} [upsample] stride=2 [route] layers=-1,5 [convolutional] filters=7"
    cfg = write_cfg(f"{body} [yolo] classes=2 num=1 anchors=32,32 random=1", net=NET)
    only(check("obj.data", cfg).errors, "random can ask for 352 x 352")


def test_a_broken_cfg_or_data_file_does_not_hide_the_rest(project):
    photo("train/c.jpg", "0 1 2\n")
    errors = check(*project, overrides={"yolo.classes": 5}).errors
    only(errors, "Set filters=10")
    only(errors, "c.txt:1:")
    assert len(check("gone.data", "net.cfg", "gone.weights").errors) == 2


def test_weights_are_told_apart(project):
    other = Network.from_cfg(detector(3, path="three.cfg"))
    other.save_weights("three.weights")
    other.save_weights("backbone", 1)
    assert "this file fits classes=3" in run("check", *project, "three.weights").out
    assert "layers from 1 on start fresh" in run("check", *project, "backbone").out
    assert "they fit the cfg" in run("check", "obj.data", "three.cfg", "three.weights").out
    write("cut", Path("three.weights").read_bytes()[:-4])
    out = run("check", *project, "cut", status=1).out
    assert "cut: net.cfg needs" in out
    assert "No other class count fits" in out
    assert "darknet-py check" not in out


def test_labels_are_drawn_without_replacing_a_photo(project):
    photo("train/deeper/a.jpg", "")
    before = Path("train/a.jpg").read_bytes()
    run("check", *project, "--draw", ".")
    assert Path("train/a.jpg").read_bytes() == before
    drawn = read_image("valid/b.labels.jpg").astype(int)
    assert drawn[64, 96].sum() > drawn[64, 64].sum() + 100  # the box's right edge
    assert read_image("train/a.labels2.jpg").std((0, 1)).max() < 2


def test_a_classifier():
    for path in ("train/cat/a.jpg", "train/dog/b.jpg", "valid/cat/c.jpg", "valid/bird/d.jpg"):
        photo(path)
    write("train/dog/e.png", b"")
    cfg = write_cfg("[avgpool] [connected] output=3 [softmax]", net=NET)
    write("labels.txt", "cat\ndog\nfox\n")
    found = check(write("obj.data", "train=train\nvalid=valid\nlabels=labels.txt"), cfg, draw="drawn")
    assert [error.split(":")[0] for error in found.errors] == ["train/dog/e.png", "valid/bird/d.jpg"]
    only(found.notices, "no training image shows class 2, fox")
    assert len(list(Path("drawn").rglob("*.jpg"))) == 4


def test_the_flags_for_a_better_fit_work(shared):
    cfg, _ = model_files(shared, "yolo-fastest-coco")
    write("obj.names", "a\nb\nc\n")
    data = read_data(write("obj.data", "names=obj.names\nclasses=4\n"))
    told = []
    with redirect_notices(told.append):
        compare_class_counts(Network(read_cfg(cfg)), data)
    names, network = told
    assert names.startswith("obj.data:2: classes=4, but obj.names has 3 names")
    assert "3 classes" in run("summary", cfg, *network.split("`")[1].split()).out
