"""Training as users start it: files, log lines, checkpoints and advice."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

from darknet_py import DarknetError, Detector, Network
from darknet_py.formats.weights import open_weights
from darknet_py.images.io import read_image
from darknet_py.training import train
from darknet_py.training.optimiser import Optimiser
from support.helpers import run, write
from support.toys import (
    BODY,
    CLASSIFIER,
    POOL,
    REGION,
    YOLO,
    conv,
    linear,
    toy_cfg,
    toy_class_data,
    toy_data,
)

NUMBER = r"-?\d+\.\d{6}"


def weights_in(folder="backup"):
    return {path.name for path in Path(folder).iterdir() if path.suffix in (".weights", ".backup")}


def test_pjreddie_log_lines_and_checkpoints():
    out = run("detector", "train", toy_data(), toy_cfg(net="max_batches=101 batch=2 subdivisions=1")).out
    assert re.search(rf"^101: {NUMBER}, {NUMBER} avg, 0.001000 rate, {NUMBER} seconds, 202 images$", out, re.M)
    assert len(re.findall(rf"^Region Avg IOU: {NUMBER}, Class: .*,  count: \d+$", out, re.M)) == 101
    assert weights_in() == {"toy_100.weights", "toy.backup", "toy_final.weights"}
    header = open_weights("backup/toy_final.weights").header
    assert (header.version, header.seen) == ((0, 2, 0), 202)
    assert len(Path("backup/toy_log.csv").read_text().splitlines()) == 102
    assert read_image("backup/toy_chart.png").size and read_image("backup/toy_batch.jpg").size


def test_alexeyab_log_lines_checkpoints_and_best():
    cfg = toy_cfg(YOLO, "mosaic=1 blur=1 gaussian_noise=9 ema_alpha=.9")
    out = run("detector", "train", toy_data("savelast=2\nsaveweights=4"), cfg, "-map", "-dont_show", "-nogpu").out
    assert re.search(rf"^ 6: {NUMBER}, {NUMBER} avg loss, .* 24 images, {NUMBER} hours left$", out, re.M)
    assert "v3 (ciou loss, Normalizer: (iou: 0.75" in out and "mean average precision (mAP@0.50)" in out
    assert weights_in() == {f"toy_{name}.weights" for name in (4, "last", "best", "ema", "final")}
    assert open_weights("backup/toy_final.weights").header.version == (0, 2, 5)


def test_yolo_train_takes_no_data_file():
    head = "[connected] output=56 activation=linear [detection] classes=4 coords=4 side=2 num=2 sqrt=1"
    out = run("yolo", "train", toy_cfg(f"{BODY} {head}"), "--data", toy_data()).out
    assert "Detection Avg IOU" in out
    assert Detector("toy.cfg", "backup/toy_final.weights").fit == "stretch"


@pytest.mark.parametrize(
    "layers, fit, expected", [(REGION, None, "letterbox"), (REGION, "stretch", "stretch"), (YOLO, None, "stretch")]
)
def test_saved_header_chooses_the_fit_of_training(layers, fit, expected):
    assert Detector("toy.cfg", train(toy_data(), toy_cfg(layers), fit=fit).weights).fit == expected


def test_a_fit_that_no_header_can_record_is_refused():
    with pytest.raises(DarknetError, match="set letter_box in the cfg"):
        train(toy_data(), toy_cfg(YOLO), fit="letterbox")


def test_an_earlier_run_is_moved_aside(notices):
    first = train(toy_data(), toy_cfg(), seed=1).weights.read_bytes()
    write("backup/toy2_final.weights", "another cfg's")
    second = train("toy.data", "toy.cfg", "backup/toy_final.weights", clear=True, seed=2).weights.read_bytes()
    third = train("toy.data", "toy.cfg", seed=3).weights.read_bytes()
    kept = [path.read_bytes() for path in sorted(Path("backup/earlier").glob("*/toy_final.weights"))]
    assert kept == [first, second] and len({first, second, third}) == 3
    assert "moved aside" in notices() and Path("backup/toy2_final.weights").exists()


def test_finished_weights_get_an_explanation_of_clear():
    weights = train(toy_data(), toy_cfg()).weights
    assert "Add -clear" in run("detector", "train", "toy.data", "toy.cfg", weights, status=1).err
    assert "\n1: " in run("detector", "train", "toy.data", "toy.cfg", weights, "-clear").out


def test_a_classifier_pretrains_a_detectors_backbone(notices):
    toy_class_data()
    image = "kinds/a/0000.jpg"
    cfg = toy_cfg(CLASSIFIER, "angle=7 aspect=.75 min_crop=32 max_crop=48", "kinds.cfg")
    out = run("classifier", "train", "kinds.data", cfg, "-topk").out
    assert re.search(rf"^6, 1.000: {NUMBER}, {NUMBER} avg", out, re.M) and "top 1: " in out
    larger = ["--set", "net.width=64", "--set", "net.height=64"]
    run("classifier", "train", "kinds.data", cfg, "backup/kinds.weights", "-clear", *larger)
    assert len(run("classifier", "predict", "kinds.data", cfg, "backup/kinds.weights", image).out.splitlines()) == 2
    run("partial", cfg, "backup/kinds.weights", "kinds.conv.7", 7)

    backbone = Network.from_cfg(cfg, "backup/kinds.weights").layers[0].weight
    trained = train(toy_data(), toy_cfg(net="learning_rate=0.00001"), "kinds.conv.7").network
    assert "layers start fresh: 7." in notices() and trained.seen == 24
    assert 0 < (trained.layers[0].weight - backbone).abs().max() < 0.05


def test_classes_and_batch_advice(notices):
    many = f"{BODY} {linear(85)} [region] classes=80 num=1 anchors=1,1 softmax=1"
    train(toy_data(), toy_cfg(many, "batch=1 subdivisions=1"))
    assert "batch=1" in notices() and "--set net.batch=64" in notices() and "80" in notices()
    with pytest.raises(DarknetError, match=r"\.txt:\d: the label has class [23], but the network has only 2"):
        train("toy.data", toy_cfg(f"{BODY} {linear(7)} [region] classes=2"))


def test_missing_voc_lists_say_how_to_get_them():
    assert "darknet-py data voc" in run("detector", "train", "cfg/voc.data", "cfg/yolov2.cfg", status=1).err


def test_a_backup_folder_that_cannot_be_made_stops_the_run_at_once():
    write("file", "")
    with pytest.raises(DarknetError, match=r"Name another backup folder at toy.data:5"):
        train(toy_data(backup="file/backup"), toy_cfg(), callback=pytest.fail)


def test_two_runs_cannot_share_a_backup_name():
    def intrude(step):
        with pytest.raises(DarknetError, match="another run is training toy"):
            train("toy.data", "toy.cfg")
        return True

    assert len(train(toy_data(), toy_cfg(), callback=intrude).history) == 1


def changes(layers, net=""):
    """After a run: by what factor each convolution's first weight changed, and whether its statistics moved."""
    start = Network.from_cfg(toy_cfg(layers, f"decay=0.5 {net}"))
    start.save_weights("start.weights")
    end = train(toy_data(), "toy.cfg", "start.weights", precision="fp32").network
    pairs = [(a, b) for a, b in zip(start.layers, end.layers) if getattr(a, "scale", None) is not None]
    ratios = [b.weight / a.weight for a, b in pairs]
    kinds = ["still" if (r == 1).all() else "decayed" if r.std() < 1e-6 else "learned" for r in ratios]
    return kinds, [bool(b.variance.any()) for _, b in pairs]


@pytest.mark.parametrize(
    "keys, net, expected, statistics",
    [
        ("stopbackward=1", "", ["decayed", "decayed", "learned"], [True] * 3),
        ("stopbackward=1", "flip=1", ["still", "decayed", "learned"], [False, True, True]),
        ("stopbackward=3", "flip=1", ["learned"] * 3, [True] * 3),
        ("stopbackward=99", "flip=1", ["decayed", "decayed", "learned"], [True] * 3),
        ("train_only_bn=1", "", ["still", "still", "learned"], [True] * 3),
        ("dont_update=6", "", ["learned", "still", "learned"], [True] * 3),
        ("dont_update=5", "", ["learned"] * 3, [True] * 3),
        ("burnin_update=4", "burn_in=2", ["learned", "still", "learned"], [True] * 3),
        ("learning_rate=0", "", ["learned", "still", "learned"], [True] * 3),
    ],
)
def test_freezing_keys(keys, net, expected, statistics):
    layers = f"{conv(4)} {POOL} {conv(4, keys)} {POOL} {conv(4)} {linear(9)} [region] classes=4 anchors=2,2 softmax=1"
    assert changes(layers, net) == (expected, statistics)


def test_adam_and_the_moving_average_follow_darknets_formulas():
    cfg = toy_cfg(
        "[convolutional] filters=1 activation=linear [cost]", "adam=1 eps=.01 decay=.1 ema_alpha=.75 max_batches=2006"
    )
    network = Network.from_cfg(cfg)
    optimiser = Optimiser(network)
    weight = network.layers[0].weight
    w, m, v, average = weight.detach().double().clone(), 0, 0, None
    for t, iteration in enumerate(range(1002, 1007), 1):
        optimiser.zero_grad()
        weight.grad = torch.full_like(weight, 0.01 * t)
        optimiser.step(iteration, 0.1, skip=torch.tensor(False))
        delta = -4 * 0.01 * t - 0.1 * 4 * w  # summed over the batch of 4
        m, v = 0.9 * m + 0.1 * delta, 0.999 * v + 0.001 * delta**2
        w = w + 0.1 * (m / (1 - 0.9**t)) / ((v / (1 - 0.999**t)).sqrt() + 0.01)
        average = w if iteration <= 1003 else 0.75 * average + 0.25 * w if iteration < 1006 else average
    np.testing.assert_allclose(weight.detach(), average, atol=1e-5)


def test_clip_bounds_the_filters():
    assert train(toy_data(), toy_cfg(net="clip=0.05")).network.layers[0].weight.abs().max().item() == pytest.approx(
        0.05
    )


def test_a_key_that_training_cannot_honour_is_refused_there_only():
    cfg = toy_cfg(net="adversarial_lr=1")
    assert Network.from_cfg(cfg)(torch.zeros(2, 3, 32, 32))[0].shape == (2, 18, 4, 4)
    with pytest.raises(DarknetError, match=r"toy.cfg:\d+: training with adversarial_lr"):
        train(toy_data(), cfg)


def test_pretrained_weights_in_the_backup_folder_stay():
    write("backup/toy.weights", "official")
    train(toy_data(), toy_cfg())
    assert Path("backup/toy.weights").exists()


def test_shared_statistics_stay_shared_on_another_device():
    network = Network.from_cfg(toy_cfg(f"{conv(3)} {conv(3, 'share_index=0')}")).double()
    assert network.layers[1].mean is network.layers[0].mean and network.layers[1].mean.dtype == torch.float64
