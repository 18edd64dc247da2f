"""What goes wrong in a run, and what it must not cost."""

import itertools
import math
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from darknet_py import DarknetError, Network
from darknet_py._utils.files import atomic
from darknet_py.formats.weights import open_weights
from darknet_py.training import train
from darknet_py.training.scoring import Scorer
from darknet_py.training.state import read_state
from support.helpers import run, write
from support.toys import BODY, cut_copy, linear, shapes_folder, toy_cfg, toy_data


def test_divergence_stops_with_a_diagnosis_and_whole_weights(notices):
    with pytest.raises(DarknetError, match=r"diverged.*lower learning_rate"):
        train(toy_data("savelast=1"), toy_cfg(net="learning_rate=1e12 max_batches=50"), seed=0)
    assert "was skipped" in notices()
    Network.from_cfg("toy.cfg", "backup/toy.backup", whole=True)  # which refuses NaN


def test_one_bad_iteration_changes_nothing(monkeypatch):
    real, states = Network.loss, []

    def poisoned(network, images, truths):
        states.append([value.clone() for value in (*network.parameters(), *network.buffers())])
        return real(network, images * math.nan if len(states) in (1, 3) else images, truths)

    monkeypatch.setattr(Network, "loss", poisoned)
    history = train(toy_data(), toy_cfg(net="subdivisions=1")).history
    unchanged = [all(map(torch.equal, before, after)) for before, after in itertools.pairwise(states)]
    assert unchanged == [True, False, True, False, False]
    assert math.isfinite(history[-1].average)


def test_running_out_of_memory_raises_subdivisions(monkeypatch, notices):
    real = Network.loss

    def hungry(network, images, truths):
        loss = real(network, images, truths)
        return loss if len(images) <= 2 else torch.empty(1 << 60, dtype=torch.uint8)

    monkeypatch.setattr(Network, "loss", hungry)
    done = train(toy_data(), toy_cfg(net="batch=8 subdivisions=1"))
    assert "going on with subdivisions=4. The batch is still 8" in notices()
    assert done.network.seen == 48 and math.isfinite(done.history[-1].loss)


def test_an_unreadable_image_saves_the_run_before_it_ends():
    steps = []
    with pytest.raises(DarknetError, match=r"0001.jpg.*\n.*pass backup/toy.backup"):
        train(cut_copy("train"), toy_cfg(net="max_batches=99 batch=2"), seed=0, callback=steps.append)
    assert open_weights("backup/toy.backup").header.seen == 2 * len(steps) > 0


def own_validation_set():
    shutil.copytree(shapes_folder() / "valid", "valid")
    return write("toy.data", f"valid=valid\n{toy_data().read_text()}")


def test_a_failed_scoring_does_not_cost_the_run(notices):
    def hide_an_image(step):
        if step.iteration == 1:
            Path("valid/0001.jpg").rename("hidden")
        elif step.iteration == 100:
            Path("hidden").rename("valid/0001.jpg")

    done = train(own_validation_set(), toy_cfg(net="max_batches=101 batch=2"), score=True, callback=hide_an_image)
    assert "Iteration 100 could not be scored: valid/0001.jpg" in notices()
    assert done.best.exists() and done.history[-1].score >= 0


@pytest.mark.parametrize(
    "mishap, cause",
    [(lambda: write("valid/0001.jpg", "lost"), "0001.jpg"), (lambda: signal.raise_signal(signal.SIGTERM), "a signal")],
)
def test_a_run_that_ends_without_its_score_is_saved_and_fails(monkeypatch, mishap, cause):
    real = Network.loss

    def loss(network, images, truths):
        if network.seen == 24:
            mishap()
        return real(network, images, truths)

    monkeypatch.setattr(Network, "loss", loss)
    errors = run("detector", "train", own_validation_set(), toy_cfg(), "-map", status=1).err
    assert "toy_final.weights, but it could not be scored" in errors and cause in errors
    assert open_weights("backup/toy_final.weights").header.seen == 24


def test_what_cannot_be_scored_is_refused_before_training():
    with pytest.raises(DarknetError, match=r"0001\.jpg"):
        train(cut_copy("valid"), toy_cfg(), score=True, callback=pytest.fail)

    for labels in Path("valid").glob("*.txt"):
        labels.write_text("")
    with pytest.raises(DarknetError, match="nothing can be scored"):
        train("toy.data", "toy.cfg", score=True, callback=pytest.fail)

    two_heads = (
        f"{BODY} {linear(9)} [yolo] classes=4 anchors=8,8 [route] layers=-3 {linear(10)} [yolo] classes=5 anchors=8,8"
    )
    with pytest.raises(DarknetError, match="agree on classes"):
        train(toy_data(path="other.data"), toy_cfg(two_heads), score=True, callback=pytest.fail)
    assert not list(Path("backup").glob("*.weights"))


def test_a_whole_image_label_in_the_validation_set_is_no_obstacle():
    data = own_validation_set()
    write("valid/0001.txt", "2 0 0 0 0\n")
    assert train(data, toy_cfg(), score=True).history[-1].score >= 0


def test_final_weights_are_scored_even_after_a_skipped_iteration(monkeypatch):
    poison_from(monkeypatch, 6)
    assert train(toy_data(), toy_cfg(), score=True).history[-1].score >= 0


def poison_from(monkeypatch, iteration):
    real = Network.loss

    def poisoned(network, images, truths):
        return real(network, images * math.nan if network.seen > 4 * (iteration - 1) else images, truths)

    monkeypatch.setattr(Network, "loss", poisoned)


@pytest.mark.parametrize("end", [6, 50])
def test_divergence_leaves_the_last_good_checkpoint(monkeypatch, end):
    poison_from(monkeypatch, 4)
    with pytest.raises(DarknetError, match=r"diverged.*Start from backup/toy\.backup"):
        train(toy_data("saveweights=2"), toy_cfg(net=f"max_batches={end}"), score=True)
    assert open_weights("backup/toy.backup").header.seen == 8
    assert {path.name for path in Path("backup").glob("*.weights")} == {"toy_2.weights", "toy_skipped.weights"}


def test_a_stop_at_a_skipped_iteration_is_saved_under_another_name(monkeypatch):
    poison_from(monkeypatch, 3)
    saved = train(toy_data("savelast=2"), toy_cfg(), callback=lambda step: step.iteration == 3).weights
    assert saved.name == "toy_skipped.weights" and len(read_state(saved).history) == 3
    assert open_weights("backup/toy.backup").header.seen == 8
    with pytest.raises(DarknetError, match="diverged"):
        train("toy.data", toy_cfg(net="max_batches=4"), saved)


def test_a_callback_that_raises_saves_the_run_first():
    with pytest.raises(ZeroDivisionError):
        train(toy_data(), toy_cfg(), callback=lambda step: 1 / (step.iteration - 3))
    assert len(read_state(Path("backup/toy.backup")).history) == 3


@pytest.mark.parametrize("answer, steps", [(np.True_, 1), (torch.tensor(True), 1), (np.False_, 6), (1, 6)])
def test_only_truth_stops_a_run(answer, steps):
    assert len(train(toy_data(), toy_cfg(), callback=lambda step: answer).history) == steps


def test_a_log_that_cannot_be_written_for_a_while_is_whole_in_the_end(notices):
    log = Path("backup/toy_log.csv")

    def hold(step):
        if step.iteration == 2:
            log.unlink()
            log.mkdir()
        elif step.iteration == 5:
            log.rmdir()

    train(toy_data(), toy_cfg(), callback=hold)
    assert notices().count("Training goes on") == 1 and len(log.read_text().splitlines()) == 7


@pytest.mark.parametrize("end, name, seen", [(6, "toy_final.weights", 24), (200, "toy.backup", 400)])
def test_the_weights_are_saved_before_they_are_scored(monkeypatch, end, name, seen):
    def pressed_twice(scorer):
        raise KeyboardInterrupt

    monkeypatch.setattr(Scorer, "evaluate", pressed_twice)
    with pytest.raises(KeyboardInterrupt):
        train(toy_data(), toy_cfg(net=f"max_batches={end}"), score=True)
    assert open_weights(f"backup/{name}").header.seen == seen


def test_the_drafts_of_a_killed_run_are_swept_however_long_its_name():
    name = "yolov4-tiny-custom-helmets-and-vests-416"
    Path("backup").mkdir()
    with atomic(f"backup/{name}_final.weights") as outer, atomic(outer) as inner:
        inner.write_text("half")
    inner.write_text("half")
    train(toy_data(), toy_cfg(path=f"{name}.cfg"))
    assert not inner.exists()
