"""Text files as people save them, and the paths inside them."""

import os
import re
from pathlib import Path

import pytest

from darknet_py import DarknetError, Network
from darknet_py.formats.data import read_data, read_list, read_names
from darknet_py.formats.labels import read_labels
from darknet_py.formats.paths import PACKAGED, find
from darknet_py.formats.trees import read_map, read_tree
from support.helpers import write

FORMATS = {  # the text, how to read it, and what that gives
    "cfg": (
        "[net]\nwidth = 8\nheight = 4\nchannels = 3\n[conv]\nfilters = 2\nactivation = leaky\n",
        lambda path: repr(Network.from_cfg(path).layers[0]),
        "Convolutional(1x1/1 leaky -> 8 x 4 x 2)",
    ),
    "data": ("classes = 2\nnames = 猫.names\n", lambda path: read_data(path).names, "猫.names"),
    "names": ("dog \n собака\n猫\nكلب\n#\n", read_names, ["dog", "собака", "猫", "كلب", "#"]),
    "list": ("é.jpg \n猫.png\n", lambda path: [str(image) for _, image in read_list(path)], ["é.jpg", "猫.png"]),
    "labels": (
        "0 0.5 0.5 0.25 1\n3 0.25 0.75 0.5 0.125\n",
        lambda path: read_labels(path).rows.tolist(),
        [[0, 0.5, 0.5, 0.25, 1], [3, 0.25, 0.75, 0.5, 0.125]],
    ),
    "tree": ("bête -1\n猫 0\n", lambda path: str(read_tree(path)), "bête -1\n猫 0\n"),
    "map": ("2 \n0\n", lambda path: read_map(path, 3), (2, 0)),
}
FORMS = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "joined": lambda text: "".join(f"\ufeff{line}" for line in text.splitlines(keepends=True)) + "\x1a",
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "no-break-spaces": lambda text: text.replace(" ", "\xa0"),
    "blank-lines": lambda text: "\n" + text.replace("\n", "\n \n\n"),
    "no-final-newline": lambda text: text.rstrip("\n"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", FORMATS)
def test_every_form_reads_the_same(kind, form):
    text, read, expected = FORMATS[kind]
    assert read(write("file", FORMS[form](text))) == expected


@pytest.mark.parametrize("kind", ["cfg", "data", "labels"])
@pytest.mark.parametrize("comment", ["# größe".encode("cp1252"), "# 表示".encode("shift_jis"), "# 类别".encode("gbk")])
def test_comments_in_a_legacy_code_page(kind, comment):
    text, read, expected = FORMATS[kind]
    assert read(write("file", comment + b"\n" + text.encode().replace(b"\n", b" " + comment + b"\n"))) == expected


@pytest.mark.parametrize("read", [read_names, read_list, read_data, read_tree])
def test_other_text_in_a_legacy_code_page_is_not_guessed_at(read):
    with pytest.raises(DarknetError, match="file:2: this line is not in UTF-8"):
        read(write("file", "\nvalid=café -1".encode("cp1252")))


def test_a_blank_line_among_names_is_reported(notices):
    assert read_names(write("a.names", "a\nb\n\n\n")) == ["a", "b"]
    assert not notices()
    assert read_names(write("a.names", "a\n\nb")) == ["a", "b"]
    assert "a.names:2: this blank line is skipped" in notices()


@pytest.mark.parametrize(
    ("text", "message"), [("\n", "no names"), ("<!DOCTYPE html>", "web page"), ("classes = 2", r"a \.data file")]
)
def test_other_files_are_not_names(text, message):
    with pytest.raises(DarknetError, match=message):
        read_names(write("a.names", text))


@pytest.mark.parametrize("written", ["mes données/a b.txt", "mes données\\a b.txt", '"mes données/a b.txt"'])
@pytest.mark.parametrize("base", [".", "project", "project/cfg"])
def test_paths_are_found_from_here_or_near_the_naming_file(written, base):
    target = write(f"{base}/mes données/a b.txt", "")
    assert read_data(write("project/cfg/a.data", f"train = {written}")).lists("train")[0].samefile(target)


def test_the_working_directory_comes_first_and_then_the_nearest_folder():
    images = [write(f"{folder}/a.jpg", "") for folder in (".", "x/y", "x")]
    listing = write("x/y/list.txt", "# a comment\na.jpg")
    for image in images:
        ((place, found),) = read_list(listing)
        assert found.samefile(image)
        assert place.line == 2
        image.unlink()


def test_several_lists():
    lists = [write(name, "") for name in ("a.txt", "b.txt", "c,d.txt")]
    data = read_data(write("a.data", "train = a.txt, b.txt,\nvalid = c,d.txt"))
    assert data.lists("train") + data.lists("valid") == lists


def test_a_folder_lists_its_images_in_order():
    for name in ("b.JPG", "a.png", "a.txt", "._a.png", ".cache/c.jpg", "more/c.jpeg"):
        write(f"photos/{name}", "")
    assert [image.as_posix() for _, image in read_list("photos")] == [
        "photos/a.png",
        "photos/b.JPG",
        "photos/more/c.jpeg",
    ]


def test_cfg_falls_back_on_the_packaged_file():
    assert find("cfg\\voc.data") == PACKAGED / "voc.data"
    assert find(write("cfg/voc.data", "")) == Path("cfg/voc.data")


def test_missing_files():
    write("mine.cfg", "")
    with pytest.raises(DarknetError, match=re.escape("mien.cfg: there is no such file. Did you mean 'mine.cfg'?")):
        find("mien.cfg")
    for name in ("x" * 5000 + "/a", "a\0/b", "~nobody-at-all/a"):
        with pytest.raises(DarknetError, match="no such file"):
            find(name)
    with pytest.raises(DarknetError, match="cannot read it"):
        read_names(".")


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="needs /dev/fd")
def test_a_pipe_can_be_read():
    reader, writer = os.pipe()
    with os.fdopen(reader), os.fdopen(writer, "w") as pipe:
        pipe.write("dog\ncat\n")
        pipe.close()
        assert read_names(f"/dev/fd/{reader}") == ["dog", "cat"]
