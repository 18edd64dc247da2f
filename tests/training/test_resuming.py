"""Going on from a checkpoint, with the same settings or others."""

from pathlib import Path

import pytest
import torch

from darknet_py import Detector, Network
from darknet_py.training import train
from darknet_py.training.scoring import Score, Scorer
from darknet_py.training.state import read_state
from support.toys import toy_cfg, toy_data


def until(iteration):
    return lambda step: step.iteration == iteration


def contents(pattern):
    return {path.read_bytes() for path in Path("backup").rglob(pattern)}


@pytest.mark.parametrize("net", ["", "adam=1", "ema_alpha=.5 policy=sgdr mixup=1"])
def test_a_resumed_run_ends_with_the_same_bytes(net):
    whole = train(toy_data(backup="whole"), toy_cfg(net=net), seed=5, device="cpu")
    stopped = train(toy_data(), "toy.cfg", seed=5, device="cpu", callback=until(4))
    resumed = train("toy.data", "toy.cfg", stopped.weights, device="cpu", workers=2)
    assert resumed.weights.read_bytes() == whole.weights.read_bytes()
    assert [step.loss for step in resumed.history] == [step.loss for step in whole.history]
    assert len(Path("backup/toy_log.csv").read_text().splitlines()) == 7 and not Path("backup/earlier").exists()
    if "ema" in net:
        assert Path("backup/toy_ema.weights").read_bytes() == Path("whole/toy_ema.weights").read_bytes()


@pytest.mark.parametrize(
    "harm, words", [("remove", "no state file"), ("swap", "from other weights"), ("cut", "damaged")]
)
def test_without_its_state_a_checkpoint_resumes_as_in_darknet(notices, harm, words):
    other = train(toy_data(backup="other"), toy_cfg()).weights
    checkpoint = train(toy_data(), "toy.cfg", callback=lambda step: step.iteration == 4).weights
    state, before = Path(f"{checkpoint}.state"), checkpoint.read_bytes()
    state.write_bytes(Path(f"{other}.state").read_bytes() if harm == "swap" else state.read_bytes()[:500])
    if harm == "remove":
        state.unlink()
    assert [step.iteration for step in train("toy.data", "toy.cfg", checkpoint).history] == [5, 6]
    assert words in notices()
    assert next(Path("backup/earlier").glob("*/toy.backup")).read_bytes() == before


def test_a_state_file_of_format_1_opens():
    state = read_state(Path(__file__).parents[1] / "stored/toy.backup")
    assert (state.seed, [step.iteration for step in state.history]) == (7, [1, 2, 3])
    resumed = train(toy_data(), toy_cfg(), Path(__file__).parents[1] / "stored/toy.backup")
    assert [step.iteration for step in resumed.history] == [1, 2, 3, 4, 5, 6]
    assert {name.removesuffix(".momentum_buffer") for name in state.arrays} == dict(
        resumed.network.named_parameters()
    ).keys()


def test_an_earlier_end_does_not_bring_the_starting_weights_into_the_average():
    stopped = train(toy_data(), toy_cfg(net="ema_alpha=.9999 max_batches=100"), seed=0, callback=until(8))
    train("toy.data", toy_cfg(net="ema_alpha=.9999 max_batches=10"), stopped.weights)
    average = Network.from_cfg("toy.cfg", "backup/toy_ema.weights")
    assert torch.equal(average.layers[0].weight, stopped.network.layers[0].weight)


def test_an_average_from_after_the_checkpoint_is_moved_aside():
    train(toy_data("savelast=4"), toy_cfg(net="ema_alpha=.5"))
    before = contents("toy_ema.weights")
    train("toy.data", toy_cfg(net="ema_alpha=.5 max_batches=7"), "backup/toy_last.weights")
    assert before and before < contents("toy_ema.weights")


def test_a_larger_batch_overwrites_no_numbered_checkpoint(notices):
    stopped = train(toy_data("saveweights=2"), toy_cfg(net="max_batches=9"), callback=until(6))
    numbered = contents("toy_?.weights")
    history = train("toy.data", toy_cfg(net="batch=8"), stopped.weights).history
    assert len(numbered) == 3 and numbered < contents("toy_?.weights") and "The batch has changed" in notices()
    assert [step.iteration for step in history] == [0, 1, 1, 2, 2, 3, 4, 5, 6]


def test_going_back_to_another_branch_keeps_the_files_of_this_one():
    train(toy_data("saveweights=2"), toy_cfg(net="max_batches=20"), callback=until(8))
    train("toy.data", "toy.cfg", "backup/toy_2.weights", overrides={"net.learning_rate": 0.01}, callback=until(5))
    branch = contents("toy.backup") | contents("toy_?.weights")
    train("toy.data", "toy.cfg", next(Path("backup/earlier").glob("*/toy.backup")), callback=until(9))
    assert branch < contents("toy.backup") | contents("toy_?.weights")
    assert Path("backup/toy_2.weights").exists() and not Path("backup/toy_4.weights").exists()


def test_the_fit_of_a_run_holds_when_it_resumes():
    stopped = train(toy_data(), toy_cfg(), fit="stretch", callback=until(2))
    assert Detector("toy.cfg", train("toy.data", "toy.cfg", stopped.weights).weights).fit == "stretch"


@pytest.mark.parametrize("clear, replaced", [(False, False), (True, True)])
def test_only_a_runs_own_best_score_counts(monkeypatch, clear, replaced):
    scores = iter([0.9, 0.5])
    monkeypatch.setattr(Scorer, "evaluate", lambda scorer: Score(next(scores), ""))
    best = train(toy_data(), toy_cfg(), score=True).best
    before = best.read_bytes()
    train("toy.data", toy_cfg(net="max_batches=8"), best, clear=clear, score=True)
    assert (best.read_bytes() != before) == replaced and before in contents("toy_best.weights")
