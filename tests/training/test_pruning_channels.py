"""Removing channels is exact, and the ranking and the refit find what is redundant."""

import random

import pytest
import torch

from darknet_py import Network
from darknet_py.layers import KINDS, Layer
from darknet_py.layers.batchnorm import Normalised
from darknet_py.layers.convolutional import Convolutional
from darknet_py.training.data.loader import MiniBatch
from darknet_py.training.pruning.channels import ChannelMap, is_depthwise
from darknet_py.training.pruning.ranking import rank
from darknet_py.training.pruning.refit import refit
from darknet_py.training.pruning.surgery import without
from support import recordings
from support.helpers import write, write_cfg
from support.layer_kinds import ANY_SIZE, ONE_SIZE, files_of
from support.toys import POOL, conv, linear

HEAD = f"{linear(18)} [yolo] classes=4 num=2 anchors=8,8,14,14"
GATE = "[convolutional] size=1 activation=logistic"
# Layers, and the filters of their convolutions when all that can go has gone.
JOINS = {
    "route": (f"{conv(32)} {conv(48)} [route] layers=0,1,0", [8, 8]),
    "route groups": (f"{conv(64)} [route] layers=0 groups=2 group_id=1 {conv(32)} [route] layers=0,2", [16, 8]),
    "groups across a route": (f"{conv(32)} {conv(64)} [route] layers=0,1 [route] layers=2 groups=3", [8, 16]),
    "shortcut": (f"{conv(32)} {conv(16)} {conv(32)} [shortcut] from=0 alpha=.5", [8, 8, 8]),
    "shortcut from fewer": (f"{conv(32)} {conv(64, 'stride=2')} [shortcut] from=0", [8, 16]),
    "shortcut from more": (f"{conv(64)} {conv(32)} [shortcut] from=0", [16, 8]),
    "weighted shortcut": (f"{conv(32)} {conv(32)} [shortcut] from=0 weights_type=per_channel", [8, 8]),
    "depthwise": (f"{conv(32)} {conv(32, 'groups=32')} {conv(64, 'groups=32')}", [8, 8, 16]),
    "grouped": (f"{conv(64)} {conv(128, 'groups=4')}", [32, 32]),
    "narrow groups": (f"{conv(64)} {conv(64, 'groups=16')}", [16, 16]),
    "squeeze": (f"{conv(32)} [avgpool] {GATE} filters=16 {GATE} filters=32 [scale_channels] from=0", [8, 8, 8]),
    "scale_wh": (f"{conv(32)} {GATE} filters=1 [scale_channels] from=0 scale_wh=1", [8, 1]),
    "sam": (f"{conv(32)} {GATE} filters=32 [sam] from=0", [8, 8]),
    "reorg": (f"{conv(32)} [reorg] stride=2", [8]),
    "reorg3d": (f"{conv(32)} [reorg3d] stride=2", [8]),
    "channelwise": (f"{conv(32, 'flipped=1')} {POOL} [upsample] [batchnorm] [dropout] [local_avgpool] size=2", [8]),
    "antialiasing": (f"{conv(32, 'antialiasing=1 stride=2')} {conv(32, 'dilation=2')}", [8, 8]),
    "reversed reorg": (f"{conv(32)} [reorg] stride=2 reverse=1 {conv(32)}", [32, 8]),
    "pool over channels": (f"{conv(32)} [maxpool] maxpool_depth=1 out_channels=4 {conv(32)}", [32, 8]),
    "normalised channels": (f"{conv(32)} [activation] activation=normalize_channels {conv(32)}", [32, 8]),
    "shared weights": (f"{conv(32)} {conv(32)} {conv(32, 'share_index=1')} {conv(32)}", [32, 32, 32, 8]),
    "added to the image": (f"{conv(35)} [route] layers=0 {conv(3)} [shortcut] from=0", [11, 3]),
}


@torch.no_grad()
def randomised(cfg, overrides=None):
    """A network in which every channel has values of its own, and of about unit size."""
    torch.manual_seed(0)
    network = Network.from_cfg(cfg, overrides=overrides)
    for layer in network.layers:
        if isinstance(layer, Normalised):
            layer.bias.normal_(0, 0.2)
            for array in layer.statistics():
                array.uniform_(0.5, 1)
        elif getattr(layer, "weight", None) is not None:
            layer.weight.uniform_(0.5, 1)
    return network.eval()


def images_for(network, count=1):
    return torch.rand(count, *network.context.image_shape)


def convolutions(network):
    return [layer for layer in network.layers if isinstance(layer, Convolutional)]


def some_units(channels, choose_level):
    rng = random.Random(0)
    removed = set()
    for family in channels.families:
        level = choose_level(family.levels[1:])
        for bundle in family.bundles:
            removed.update(rng.sample(bundle, len(bundle) - len(bundle) * level // family.parts))
    return removed


@torch.no_grad()
def kill(network, channels, removed):
    """Let no convolution read these units."""
    for layer in convolutions(network):
        if not is_depthwise(layer):
            is_alive = torch.tensor([unit not in removed for unit in channels.units[layer.sources[0]]])
            groups = layer.options.groups
            layer.weight.unflatten(0, (groups, -1)).mul_(is_alive.view(groups, 1, -1, 1, 1))


@torch.no_grad()
def assert_dead_channels_go(network, choose_level):
    """Returns the smaller network, as read back from its files."""
    channels = ChannelMap(network)
    removed = some_units(channels, choose_level)
    kill(network, channels, removed)
    smaller = without(network, channels, removed)
    smaller.save_weights("smaller.weights")
    write("smaller.cfg", smaller.config.text)
    loaded = Network.from_cfg("smaller.cfg", "smaller.weights", whole=True).eval()

    images = images_for(network)
    for index, (old, new) in enumerate(zip(network.layer_outputs(images), loaded.layer_outputs(images))):
        expected = old[:, channels.kept(index, removed)]
        assert expected.isfinite().all()
        torch.testing.assert_close(new, expected, rtol=1e-3, atol=1e-4 * float(expected.abs().max()))
    return loaded


@pytest.mark.parametrize("name", JOINS)
def test_dead_channels_go_through_each_join(name):
    layers, filters = JOINS[name]
    smaller = assert_dead_channels_go(randomised(write_cfg(f"{layers} {HEAD}")), min)
    assert [layer.options.filters for layer in convolutions(smaller)] == [*filters, 18]


@pytest.mark.parametrize("name", ANY_SIZE | ONE_SIZE)
def test_every_kind_of_layer_survives(name):
    cfg, weights = files_of(name)
    assert_dead_channels_go(Network.from_cfg(cfg, weights).eval(), min)


@pytest.mark.parametrize("name", recordings.forward_networks(every=1000, turn=1))
def test_dead_channels_go_from_the_stock_networks(shared, name, monkeypatch):
    cfg = recordings.cfg_of(name)
    with monkeypatch.context() as patch:
        patch.chdir(shared / "originals/pjreddie")
        text = cfg.read_text()
        fits_any_size = (
            not any(word in text for word in ("[conn", "[local]", "[crop]", "extra")) and "rare/" not in name
        )
        network = randomised(cfg, {"net.width": 128, "net.height": 128} if fits_any_size else None)
        for layer in network.layers:  # these are found from the working directory
            for key in {"tree", "map"} & layer.section.entries.keys():
                vars(layer.options)[key] = getattr(layer.options, key).resolve()
    smaller = assert_dead_channels_go(network, random.Random(0).choice)
    if "rare/" not in name:
        assert sum(layer.flops for layer in smaller.layers) < 0.8 * sum(layer.flops for layer in network.layers)


def test_a_layer_of_the_users_keeps_its_inputs(monkeypatch):
    class Mirror(Layer):
        def forward(self, x):
            return x.flip(1)

    monkeypatch.setitem(KINDS, "mirror", Mirror)
    smaller = assert_dead_channels_go(randomised(write_cfg(f"{conv(32)} [mirror] {conv(32)} {HEAD}")), min)
    assert [layer.options.filters for layer in convolutions(smaller)] == [32, 8, 18]


def squared_error(smaller, network, images):
    return (smaller.head_inputs(images)[0] - network.head_inputs(images)[0]).square().mean()


def batches_for(network):
    truths = torch.tensor([[image, image, 0.5, 0.5, 0.3, 0.3] for image in range(4)])
    return [MiniBatch(torch.randint(256, (4, 32, 32, 3), dtype=torch.uint8), truths) for _ in range(4)]


@pytest.mark.parametrize("name", JOINS)
def test_every_step_of_the_ranking_is_a_network(name):
    layers, filters = JOINS[name]
    network = randomised(write_cfg(f"{layers} {HEAD}"))
    channels = ChannelMap(network)
    batches = batches_for(network)
    images = [batch.images(torch.device("cpu")) for batch in batches]
    cuts = rank(network, channels, batches)
    costs = [cut.cost for cut in cuts]
    assert [1, *costs] == sorted({1, *costs}, reverse=True)
    removed = set()
    for cut in cuts:
        removed.update(cut.units)
        smaller = without(network, channels, removed)
    assert [layer.options.filters for layer in convolutions(smaller)] == [*filters, 18]

    before = squared_error(smaller, network, images[0])
    refit(smaller, network, channels, removed, images)
    assert squared_error(smaller, network, images[0]) < before


@pytest.mark.parametrize("keys", ["", "stride=2", "dilation=2", "batch_normalize=0"])
def test_copies_go_first_and_their_twins_take_over(keys):
    network = randomised(write_cfg(f"{conv(32, 'activation=linear')} {conv(8, keys)} {HEAD}"))
    first = network.layers[0]
    with torch.no_grad():
        for array in first.stored():
            array[16:] = array[:16]
    channels = ChannelMap(network)
    batches = batches_for(network)
    removed = set(rank(network, channels, batches)[0].units)
    assert sorted(channel % 16 for channel in channels.kept(0, removed)) == list(range(16))

    smaller = without(network, channels, removed)
    unseen = images_for(network, 2)
    before = squared_error(smaller, network, unseen)
    refit(smaller, network, channels, removed, [batch.images(torch.device("cpu")) for batch in batches])
    assert squared_error(smaller, network, unseen) < before / 1000
