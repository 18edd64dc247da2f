"""cfg and .data files: their syntax, typed options, errors that point to a line, and overrides."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_py import DarknetError, Network
from darknet_py.formats.cfg import parse, read_cfg
from darknet_py.formats.data import read_data
from darknet_py.formats.net import NetOptions
from darknet_py.formats.trees import Tree, read_map, read_tree
from support.helpers import write, write_cfg


def layer(lines, dialect=None):
    """The last layer of a cfg whose first section starts on line 5."""
    cfg = write("net.cfg", f"[net]\nwidth=32\nheight=32\nchannels=3\n{lines}\n")
    with Network.unfilled(cfg, dialect) as network:
        return network.layers[-1]


def test_defaults_are_darknets():
    convolution = layer("[conv]")
    o, net = convolution.options, convolution.context.net
    assert (o.filters, o.size, o.stride, o.margin, o.activation, o.batch_normalize) == (1, 1, 1, 0, "logistic", False)
    assert (net.batch, net.learning_rate, net.momentum, net.decay, net.policy) == (1, 0.001, 0.9, 0.0001, "constant")
    assert [layer("[dropout]", dialect).probability for dialect in ("pjreddie", "alexeyab")] == [0.5, 0.2]


def test_first_duplicate_wins(notices):
    assert layer("[conv]\nfilters=4\nfilters=9").options.filters == 4
    assert "net.cfg:7: filters is set again. The first (4, line 6) wins" in notices()


@pytest.mark.parametrize(
    ("keys", "side"), [("pad=1", 32), ("pad=7", 32), ("pad=1 padding=9", 32), ("pad=0 padding=1", 30), ("", 28)]
)
def test_pad_is_a_flag(keys, side):
    assert layer("[conv]\nsize=5\n" + keys.replace(" ", "\n")).shape == (1, side, side)


@pytest.mark.parametrize(
    ("line", "key", "value", "told"),
    [
        ("filters = 16 # was 8", "filters", 16, ""),
        ("filters=16#x", "filters", 16, ""),
        ("\tfilters\t=\xa016\xa0; why", "filters", 16, ""),
        ("filters=16.0", "filters", 16, ""),
        ("filters=2.5", "filters", 2, "2.5 is read as 2"),
        ("filters=1 6", "filters", 16, "a space between digits"),
        ("filters=", "filters", 1, "is not key=value"),
        ("filters\nfilters=3", "filters", 3, "the bare word above hides it"),
        ("filtres=3", "filters", 1, "Did you mean 'filters'?"),
        ("activation=leaky # fast", "activation", "leaky", "Darknet takes the comment for part of it"),
        ("learning_rate=1e-2", "learning_rate", 0.01, ""),
    ],
)
def test_values_and_notices(notices, line, key, value, told):
    assert getattr(layer(f"[convolutional] # first\n{line}").options, key) == value
    assert told in notices()
    assert bool(told) == bool(notices())


@pytest.mark.parametrize(
    ("text", "told"),
    [("-1, 0", ""), ("-1,0 # both", ""), ("-1,0,", "ends in a comma"), ("-1,0 # or -1,1", "comment with commas")],
)
def test_lists(notices, text, told):
    assert layer(f"[conv]\n[conv]\n[route]\nlayers={text}").sources == [1, 0]
    assert told in notices()
    assert bool(told) == bool(notices())


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("[convolutinal]", "5: the section [convolutinal] is not supported. Did you mean 'convolutional'?"),
        ("[lstm]", "5: the section [lstm] is not supported"),
        ("[conv\nsize=1", "5: expected [section] or key=value"),
        ("[conv]\n=3", "6: expected [section] or key=value"),
        ("[conv]\nactivation=leakey", "6: activation cannot be 'leakey'. Did you mean 'leaky'?"),
        ("[yolo]\nscale_x_y=1.5y", "6: scale_x_y cannot be '1.5y'"),
        ("[yolo]\nscale_x_y=0,5", "6: scale_x_y cannot be '0,5'. Write decimals with a point"),
        ("[yolo]\nscale_x_y=nan", "6: scale_x_y cannot be 'nan'"),
        ("[conv]\nfilters=1e3", "6: filters is a whole number"),
        ("[conv]\nbatch_normalize=true", "6: batch_normalize cannot be 'true'"),
        ("[conv]\nstride=0", "6: stride must be at least 1"),
        ("[conv]\nxnor=1", "6: xnor=1 is not supported"),
        ("[conv]\nsize=33", "5: layer 0 [convolutional]: its input, 32 x 32 x 3, is too small"),
        ("[conv]\n[route]\nlayers=-2", "7: layer 1 [route]: layers must name earlier layers"),
        ("[conv]\n[conv]\n[route]\nlayers=0;1", "8: layers has semicolons"),
        ("[conv]\n[max]\nstride=2\n[route]\nlayers=0,1", "9: layer 2 [route]: the route joins maps of different"),
        ("[conv]\nfilters=8\n[region]\nclasses=2", "8: layer 1 [region]: the layer before has filters=8"),
    ],
)
def test_errors_name_the_line(lines, message):
    with pytest.raises(DarknetError, match=re.escape(f"net.cfg:{message}")):
        layer(lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# mine\nbatch=1\n[net]\n[conv]", "net.cfg:2: there is text before the first section"),
        ("\n<!DOCTYPE html>\n<html>[net]", "web page"),
        ("404: Not Found", "there is no [net] section"),
        ("", "there is no [net] section"),
        ("[conv]\n[conv]", "net.cfg:1: a cfg starts with [net]"),
        ("[net]\nwidth=1", "no layer after [net]"),
        ("[net]\nWidth=1\n[conv]", "net.cfg:2: [net] has no width. Write Width in lower case"),
        (b"\0\0\0\0\2\0\0\0\0\0\0\0", "binary"),
    ],
)
def test_other_files_are_not_cfgs(text, message):
    with pytest.raises(DarknetError, match=re.escape(message)):
        Network.from_cfg(write("net.cfg", text))


def test_notices_do_not_flood(notices):
    layer("[conv]\n" + "".join(f"key{n}=1\n" for n in range(500)))
    assert len(notices().splitlines()) == 21
    assert "480 more" in notices()


def test_a_key_that_only_training_needs_is_refused_only_there():
    network = Network.from_cfg(write_cfg("[conv] assisted_excitation=1 [softmax]"))
    with pytest.raises(DarknetError, match=r"net\.cfg:6: training with assisted_excitation"):
        network.require_trainable()


def test_overrides():
    overrides = {"net.batch": 8, "net.steps": [1, 2], "conv.filters": "5", "-1.filters": 7, "0.batch_normalize": True}
    network = Network.from_cfg(write_cfg("batch=2 [conv] [conv] filters=2"), overrides=overrides)
    assert (network.options.batch, network.options.steps) == (8, (1, 2))
    assert [(conv.options.filters, conv.options.batch_normalize) for conv in network.layers] == [(5, True), (7, False)]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("net.bacth", 1, "Did you mean 'batch'?"),
        ("nett.batch", 1, "Did you mean 'net'?"),
        ("batch", 1, "name a section"),
        ("1.size", 1, "name a section"),
        ("net.batch", "many", "batch cannot be 'many'"),
        ("net.batch", "", "give one value"),
    ],
)
def test_wrong_overrides(key, value, message):
    with pytest.raises(DarknetError, match=re.escape(f"--set {key}={value}: ") + ".*" + re.escape(message)):
        Network.from_cfg(write_cfg("[conv]"), overrides={key: value})


def test_edited_changes_nothing_else():
    config = read_cfg(write("a.cfg", "# mine\n[net]\nbatch = 1  # test\nbatch=64\n\n[conv] ; one\nsize=3\n"))
    edited = config.edited({"net.batch": 8, "conv.pad": 1})
    assert edited == "# mine\n[net]\nbatch=8  # test\nbatch=64\n\n[conv] ; one\npad=1\nsize=3\n"
    assert config.sections[0].entries["batch"].value == "1"


names = st.text("abcXY_", min_size=1, max_size=5)
entries = st.dictionaries(names, st.text("019.,-/=é猫", min_size=1, max_size=8), max_size=4)
gaps = st.sampled_from(["", " ", "\t", "\xa0"])


@given(
    st.lists(st.tuples(names, entries), min_size=2, max_size=4), gaps, st.sampled_from(["", " # a=[b", " ;"]), entries
)
def test_cfg_prints_and_parses_back(sections, gap, comment, changes):
    def read(text):
        parsed = parse(text, Path("a.cfg")).sections
        return [(section.name, {key: entry.value for key, entry in section.entries.items()}) for section in parsed]

    lines = []
    for name, values in sections:
        lines += [f"[{name}]", "", *(f"{key}{gap}={gap}{value}" for key, value in values.items())]
    text = "\n".join(f"{gap}{line}{gap}{comment}" for line in lines)
    assert read(text) == sections
    edited = parse(text, Path("a.cfg")).edited({f"-1.{key}": value for key, value in changes.items()})
    assert read(edited) == [*sections[:-1], (sections[-1][0], sections[-1][1] | changes)]


@given(st.lists(st.tuples(st.sampled_from(["dog", "sea lion", "猫", "7", "#"]), st.integers(0, 99)), min_size=1))
def test_tree_prints_and_parses_back(nodes):
    tree = Tree(tuple(name for name, _ in nodes), tuple(n % (i + 1) - 1 for i, (_, n) in enumerate(nodes)))
    assert read_tree(write("a.tree", str(tree))) == tree


def test_tree_groups_are_runs():
    tree = read_tree(write("a.tree", "a -1\nb -1\nc 0\nd 1\ne 0\nf 4"))
    assert tree.groups.tolist() == [0, 0, 1, 2, 3, 4]
    assert tree.leaves.nonzero()[0].tolist() == [2, 3, 5]
    assert tree.path(5) == [0, 4, 5]


@pytest.mark.parametrize("line", ["b 1", "b 2", "b -2", "b", "b x"])
def test_wrong_trees(line):
    with pytest.raises(DarknetError, match=r"a\.tree:2: "):
        read_tree(write("a.tree", f"a -1\n{line}\nc 1"))


def test_map_stays_within_the_classes():
    with pytest.raises(DarknetError, match=r"a\.map:2: the network has classes 0 to 2, not 3"):
        read_map(write("a.map", "2\n3"), 3)


def test_data(notices):
    data = read_data(write("a.data", "classes= 2\nnames = a b.names\ntrain=a#1.txt # x\nbackup=out\\1\nvaild=v"))
    assert (data.classes, data.train, data.folder("backup"), data.eval) == (2, "a#1.txt", Path("out/1"), "voc")
    assert "a.data:5: both Darknets ignore the key 'vaild', as do we. Did you mean 'valid'?" in notices()
    with pytest.raises(DarknetError, match=r"a\.data:3: there is no file a#1\.txt"):
        data.lists("train")
    with pytest.raises(DarknetError, match="it has no valid line"):
        data.lists("valid")
    with pytest.raises(DarknetError, match="this is a cfg"):
        read_data(write_cfg("[conv]"))


@pytest.mark.parametrize(
    "entry",
    [
        "saturation=0",
        "exposure=-1",
        "batch=0",
        "policy=cosine",
        "learning_rate=0,001",
        "steps=10;20",
        "max_batches=1e5",
    ],
)
def test_a_bad_value_that_only_training_uses_stops_only_training(entry):
    key = entry.partition("=")[0]
    net = f"width=32 height=32 channels=3 {entry}"
    network = Network.from_cfg(write_cfg("[connected] output=2 [softmax]", net=net))
    assert getattr(network.options, key) == getattr(NetOptions(), key)
    with pytest.raises(DarknetError, match=rf"net\.cfg:5: {key} "):
        network.require_trainable()
