"""The manual's commands and code run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from darknet_py import Detector, Network
from darknet_py.cli.root import root
from darknet_py.layers import KINDS
from support.helpers import model_files, run, write, write_cfg
from support.toys import toy_cfg, toy_data

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "weights/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def commands(page):
    lines = "".join(blocks(page, "console")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("darknet-py ")]


def follow(page):
    space = {}
    for words in commands(page):
        run(*words)
    for block in blocks(page, "python"):
        exec(block, space)
    return space


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_commands_parse(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
    for words in commands(page):
        command = root
        while hasattr(command, "homes") and words[0] in command.homes:
            command = command.get_command(None, words.pop(0))
        if "--help" not in words:
            command.make_context("darknet-py", words)


def test_detecting(shared):
    for stem, name in (("model", "yolo-lite-voc"), ("classifier", "tiny-darknet")):
        for path in model_files(shared, name)[0].parent.iterdir():
            shutil.copyfile(path, f"{stem}{path.suffix}")
    for path in ("dog.jpg", "photos/dog.jpg"):
        write(path, (shared / "data/photos/dog.jpg").read_bytes())
    write("obj.data", "names=model.names")
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 12, (64, 48))
    video.write(np.zeros((48, 64, 3), np.uint8))
    video.release()
    space = follow("docs/detecting.md")
    assert space["found"].names == ["bicycle", "dog", "car"] and len(space["best"]) == 3
    assert all(Path(name).exists() for name in ("result.json", "result.mp4", "sure.jpg"))


def test_training():
    toy_data(path="obj.data")
    toy_cfg(path="obj.cfg")
    assert follow("docs/training.md")["done"].best.exists()
    assert Network.from_cfg("obj.cfg", "mine.weights").seen == 2


def test_the_added_layer_loads_saves_and_runs_in_the_engine():
    follow("docs/architecture.md")
    try:
        cfg = write_cfg(
            "[gain] start=2 [convolutional] filters=6 stride=8 activation=linear [region] classes=1 softmax=1"
        )
        Network.from_cfg(cfg).save_weights("gain.weights")
        assert torch.equal(Network.from_cfg(cfg, "gain.weights").layers[0].factor, torch.full((3,), 2.0))
        image = np.full((8, 8, 3), 100, np.uint8)
        fast, reference = (
            Detector(cfg, "gain.weights", engine=e)(image, 0.001).confidence for e in ("openvino", "torch")
        )
        assert len(fast) and np.allclose(fast, reference, atol=1e-6)
    finally:
        del KINDS["gain"]
