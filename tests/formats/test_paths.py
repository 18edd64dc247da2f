"""Paths as shells and other systems spell them."""

import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_py import DarknetError
from darknet_py.errors import Place
from darknet_py.formats.paths import find, output_path
from support.helpers import write

posix_only = pytest.mark.skipif(os.name == "nt", reason="these are ordinary paths on Windows, or impossible ones")
SPELLINGS = [
    "drive/My Drive/runs",
    "drive/My\\ Drive/runs",
    "drive/My\\ Drive/runs/ ",
    '"drive/My Drive/runs"',
    "'drive/My Drive/runs'",
    "“drive/My Drive/runs”",
    "drive/'My Drive'/runs",
    '"drive/My\\ Drive"/runs',
    "drive\\My Drive\\runs\\",
    ".\\drive\\\\My Drive\\\\runs",
    "~/drive/My Drive/runs",
    "~\\drive\\My Drive\\runs",
    "$HOME/drive/My Drive/runs",
    '"${HOME}"/drive/My\\ Drive/runs',
    "%USERPROFILE%\\drive\\My Drive\\runs",
    "$env:USERPROFILE\\drive\\My Drive\\runs",
    "URL/drive/My%20Drive/runs",
]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_names_one_folder(spelling, tmp_path):
    spelling = spelling.replace("URL", tmp_path.as_uri())
    meant = tmp_path / "drive/My Drive/runs"
    for existing in (".", "drive", "drive/My Drive", meant):
        Path(existing).mkdir(exist_ok=True)
        assert output_path(spelling).absolute() == meant
    assert find(spelling).samefile(meant)


@pytest.mark.parametrize(
    "name", ["Bob's runs/a", "the girls' runs/a", "100%/a", "a%20b", "frame_%04d.jpg", "cost$/a", "~a.jpg", "runs/~/a"]
)
def test_ordinary_names_are_kept(name):
    assert output_path(name) == Path(name)


def test_a_backslash_before_a_bracket():
    assert output_path("runs\\(old)") == Path("runs/(old)")
    assert output_path("./runs\\ \\(old\\)") == Path("runs (old)")


def test_what_exists_is_taken_as_written():
    write("$HOME/keep", "")
    assert output_path("$HOME/runs") == Path("$HOME/runs")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("$NOT_SET_HERE/runs", r"the variable \$NOT_SET_HERE is not set"),
        ("runs/%NOT_SET_HERE%", "the variable %NOT_SET_HERE% is not set"),
        ("$(pwd)/runs", "only a shell"),
        ('"runs', "a quote"),
        ("gs://bucket/runs", "it is an address"),
        ("/kaggle/working/runs", "there is no folder /kaggle"),
        pytest.param("~nobody-of-this-name/runs", "there is no such home", marks=posix_only),
        pytest.param("C:\\darknet\\backup", "only Windows has drive letters", marks=posix_only),
        pytest.param("file:///d:/backup", "only Windows has drive letters", marks=posix_only),
        pytest.param("\\\\server\\share\\backup", "only Windows names a network share", marks=posix_only),
    ],
)
def test_what_means_nothing_here_is_refused(name, reason):
    with pytest.raises(DarknetError, match=rf"obj\.data:4: cannot write to .*: {reason}"):
        output_path(name, Place("obj.data", 4))


@given(st.lists(st.sampled_from([*"ab /\\\"'~$%:.(", "HOME", "file://", "\0"]), max_size=8).map("".join))
def test_any_text_gives_a_path_or_a_clear_error(name):
    try:
        path = output_path(name)
    except DarknetError as error:
        assert "cannot write to" in str(error)
    else:
        assert '"' not in str(path)
