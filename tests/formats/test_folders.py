"""Listing a folder's images through links."""

from pathlib import Path

import pytest

from darknet_py.formats.data import images_in
from support.helpers import write


def link(path, target):
    try:
        Path(path).symlink_to(Path(target).absolute(), target_is_directory=True)
    except OSError:
        pytest.skip("needs the right to make links")


def listed(folder):
    return [image.as_posix() for image in images_in(Path(folder))]


def test_a_linked_folder_is_listed_once_and_loops_are_not_followed():
    for path in ("train/z/own.jpg", "train/top.jpg", "valid/other.jpg", "disk/more/far.jpg", "disk/beside.jpg"):
        write(path, "")
    link("train/a", "train/z")
    link("train/b", "disk/more")
    link("train/c", "disk/more")
    link("train/z/back", "train")
    link("train/up", ".")
    link("disk/more/up", "disk")
    assert listed("train") == ["train/top.jpg", "train/b/far.jpg", "train/z/own.jpg"]


def test_a_link_to_a_folder_that_is_gone_is_told(notices):
    write("train/a.jpg", "")
    link("train/drive", "unmounted")
    assert listed("train") == ["train/a.jpg"]
    assert "drive: this link leads nowhere" in notices()
