"""`wordtree`: from WordNet ids, and from an outline."""

import os
from pathlib import Path

import pytest

from darknet_py import DarknetError
from darknet_py.datasets.wordnet import WordNet, grow_tree
from darknet_py.datasets.wordtree import build_wordtree
from darknet_py.formats.data import read_names
from darknet_py.formats.trees import read_map, read_tree
from support.helpers import run, write

OUTLINE = "# pets first\nanimal\n  dog\n    fox terrier\n    pug\n\n  cat\nvehicle\n  car\n"


@pytest.fixture(scope="module")
def wordnet():
    try:
        return WordNet()
    except DarknetError:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs WordNet: apt install wordnet-base")


@pytest.mark.parametrize(
    "text", [OUTLINE, OUTLINE.replace("  ", "\t").replace("\n", "\r\n").encode("utf-16"), OUTLINE.replace("  ", "\xa0")]
)
def test_an_outline_gives_darknets_files(text):
    run("wordtree", write("outline.txt", text), write("pets.names", "pug\ncat\n"), "--out", "data/own")
    assert Path("data/own.tree").read_text() == "animal -1\nvehicle -1\ndog 0\ncat 0\ncar 1\nfox_terrier 2\npug 2\n"
    assert read_names("data/own.names") == ["animal", "vehicle", "dog", "cat", "car", "fox terrier", "pug"]
    assert read_names("data/own.labels") == read_names("data/own.names")
    assert read_map("data/own-pets.map", 7) == (6, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\n    b\n  c\n", ":3: this indent matches no line"),
        ("a\n\tb\n  c\n", ":3: this indent matches no line"),
        ("a\n b\nb\n", ":3: 'b' is in the outline twice"),
        ("".join(f"{' ' * depth}x{depth}\n" for depth in range(101)), ":101: the tree is deeper"),
        ("# nothing\n", "it is empty"),
    ],
    ids=["dedent", "tabs", "twice", "deep", "empty"],
)
def test_a_bad_outline_is_refused_at_its_line(text, message):
    with pytest.raises(DarknetError, match=message):
        build_wordtree([write("outline.txt", text)])


def test_a_list_must_hold_the_outlines_names():
    with pytest.raises(DarknetError, match=r"pets\.names:2: .*Did you mean 'fox terrier'"):
        build_wordtree([write("outline.txt", OUTLINE), write("pets.names", "pug\nfox terier\n")])


def test_files_are_never_replaced():
    write("wordtree.names", "mine\n")
    assert "exists with other contents" in run("wordtree", write("outline.txt", OUTLINE), status=1).err
    assert not Path("wordtree.tree").exists()


def test_the_path_that_adds_least_wins_over_the_shortest():
    graph = {"root": [], "pet": ["root"], "mammal": ["root"], "canine": ["mammal"], "wolf": ["canine"]}
    graph["dog"] = ["pet", "canine"]
    assert grow_tree(["dog"], graph) == {"dog": "pet", "pet": "root", "root": None}
    # The wolf has only one path, so it goes in first though it is listed last.
    expected = {"dog": "canine", "wolf": "canine", "canine": "mammal", "mammal": "root", "root": None}
    assert grow_tree(["dog", "wolf"], graph) == expected


def test_a_cycle_is_refused():
    with pytest.raises(DarknetError, match="circle"):
        grow_tree(["a"], {"a": ["b"], "b": ["a"]})


def test_wordnet_ids_and_names(wordnet):
    write("breeds.txt", "n02094114 Norfolk terrier\nn02094433\n"), write("coarse.txt", "dog.n.01\ncat.n.01\n")
    run("wordtree", "breeds.txt", "coarse.txt", "--prune")
    tree, names = read_tree("wordtree.tree"), read_names("wordtree.names")
    norfolk, yorkshire = read_map("wordtree-breeds.map", len(tree))
    assert [names[node] for node in tree.path(norfolk)][1:] == ["dog", "terrier", "Norfolk terrier"]
    assert tree.groups[norfolk] == tree.groups[yorkshire]
    assert [tree.names[node] for node in read_map("wordtree-coarse.map", len(tree))] == ["n02084071", "n02121620"]


def test_imagenets_tree_follows_wordnets_edges(shared, wordnet):
    ids = (shared / "originals/pjreddie/data/imagenet.labels.list").read_text().split()[:1000]
    built = build_wordtree([write("imagenet.txt", "\n".join(ids))])
    tree = built.tree
    assert [tree.names[node] for node in built.maps["imagenet"]] == ids
    assert all(tree.names[up] in wordnet.hypernyms[name] for name, up in zip(tree.names[1:], tree.parents[1:]))
    assert tree.leaves.sum() == 1000
    assert tree.groups[-1] + 1 == len(set(tree.parents))  # siblings lie together


def test_another_wordnet_version_is_named(notices):
    write("dict/data.noun", "  1 WordNet 3.1 Copyright\n00000100 03 n 01 entity 0 000 | all\n")
    with pytest.raises(DarknetError, match=r"ids\.txt:1: .* has no n02084071.*Princeton's 3\.0"):
        build_wordtree([write("ids.txt", "n02084071\n")], "dict")
    assert "is WordNet 3.1" in notices()
    with pytest.raises(DarknetError, match="no WordNet database"):
        build_wordtree(["ids.txt"], "elsewhere")
