"""The layers and backward rules that no recording covers."""

import math

import numpy as np
import pytest
import torch

from darknet_py import DarknetError, Network
from darknet_py.layers.activations import ACTIVATIONS
from support.helpers import write_cfg

CLASS_0 = torch.tensor([[0, 0, 0, 0, 0, 0]])


def network_for(x, sections, dialect=None, net=""):
    torch.manual_seed(0)
    _, channels, height, width = x.shape
    cfg = write_cfg(sections, net=f"width={width} height={height} channels={channels} {net}")
    return Network.from_cfg(cfg, dialect=dialect)


def output(x, sections):
    return network_for(x, sections).eval()(x)[0]


def counting(*shape):
    return torch.arange(math.prod(shape), dtype=torch.float32).view(1, *shape)


def output_and_deltas(x, name):
    """An activation's output, the delta that a [cost] hands it, and the delta that it passes back."""
    x = x.clone().requires_grad_()
    network = network_for(x, f"[activation] activation={name} [cost]")
    (7 * network.loss(x, CLASS_0)).backward()
    y = network(x)[0].detach().flatten().numpy()
    return y, np.eye(len(y))[0] - y, -x.grad.flatten().numpy() / 7


def gelu(x):
    return 0.5 * x * (1 + math.tanh(0.797885 * x + 0.035677 * x**3))


def slope(function, x):
    return (function(x + 1e-6) - function(x - 1e-6)) / 2e-6


ELEMENTWISE = {
    "linear": lambda x: x,
    "logistic": lambda x: 1 / (1 + math.exp(-x)),
    "tanh": math.tanh,
    "relu": lambda x: max(x, 0),
    "leaky": lambda x: max(x, 0.1 * x),
    "relie": lambda x: max(x, 0.01 * x),
    "ramp": lambda x: max(x, 0) + 0.1 * x,
    "loggy": lambda x: 2 / (1 + math.exp(-x)) - 1,
    "elu": lambda x: x if x > 0 else math.expm1(x),
    "selu": lambda x: 1.0507 * (x if x > 0 else 1.6732 * math.expm1(x)),
    "hardtan": lambda x: min(max(x, -1), 1),
    "lhtan": lambda x: 0.001 * x if x < 0 else 1 + 0.001 * (x - 1) if x > 1 else x,
    "plse": lambda x: 0.01 * (x + 4) if x < -4 else 1 + 0.01 * (x - 4) if x > 4 else 0.125 * x + 0.5,
    "stair": lambda x: x // 2 + (x % 1 if x // 1 % 2 else 0),
    "relu6": lambda x: min(max(x, 0), 6),
    "swish": lambda x: x / (1 + math.exp(-x)),
    "mish": lambda x: x * math.tanh(math.log1p(math.exp(x))),
    "hard_mish": lambda x: x if x > 0 else x * x / 2 + x if x > -2 else 0,
    "gelu": gelu,
    "revleaky": lambda x: max(x, 0.1 * x),
}
NOT_DERIVATIVES = {"gelu": lambda x: slope(gelu, gelu(x)), "revleaky": lambda x: 1 if x > 0 else 10}


@pytest.mark.parametrize("name", [name for name in ACTIVATIONS if not name.startswith("normalize")])
def test_activation(name):
    points, function = np.arange(-7.05, 7, 0.4), ELEMENTWISE[name]
    y, incoming, outgoing = output_and_deltas(torch.tensor(points).float().view(1, -1, 1, 1), name)
    factors = [NOT_DERIVATIVES.get(name, lambda x: slope(function, x))(x) for x in points]
    np.testing.assert_allclose(y, [function(x) for x in points], atol=1e-5)
    np.testing.assert_allclose(outgoing, incoming * factors, atol=1e-4)


@pytest.mark.parametrize(("name", "factor"), [("relu", 0), ("leaky", 0.1), ("relie", 0.01), ("ramp", 0.1)])
def test_slope_at_zero(name, factor):
    assert output_and_deltas(torch.zeros(1, 1, 1, 1), name)[2] == pytest.approx([factor])


@pytest.mark.parametrize("ending", ["", "_softmax", "_softmax_maxval"])
def test_channel_normalisation(ending):
    x = np.array([0.5, -1, 2])
    y, incoming, outgoing = output_and_deltas(torch.tensor(x).float().view(1, 3, 1, 1), f"normalize_channels{ending}")
    positive = {"": x.clip(0), "_softmax": np.exp(x), "_softmax_maxval": np.exp(x - 2)}[ending]
    np.testing.assert_allclose(y, positive / (1e-4 + positive.sum()), rtol=1e-6)
    factors = y * (1 - y) if ending else np.where(y > 0, (y * incoming).sum(), 1)
    np.testing.assert_allclose(outgoing, incoming * factors, atol=1e-6)


def test_other_losses_get_the_true_derivative():
    x = torch.tensor([[[[-1.0]]]], requires_grad=True)
    output(x, "[activation] activation=revleaky").sum().backward()
    assert x.grad.item() == pytest.approx(0.1)


def test_reorg():
    expected = [0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15]
    assert output(counting(4, 2, 2), "[reorg] stride=2").flatten().tolist() == expected
    assert output(counting(2, 1, 3), "[reorg] flatten=1").flatten().tolist() == [0, 3, 1, 4, 2, 5]
    assert output(counting(2, 1, 2), "[reorg] extra=2").flatten().tolist() == [0, 1, 2, 3, 0, 0]
    x = counting(3, 4, 6)
    by_offset = [x[:, :, down::2, across::2] for down, across in np.ndindex(2, 2)]
    assert torch.equal(output(x, "[reorg3d] stride=2"), torch.cat(by_offset, 1))


@pytest.mark.parametrize(("there", "back"), [("reorg", "reorg3d"), ("reorg3d", "reorg")])
def test_each_reorg_reverses_the_other(there, back):
    x = counting(8, 4, 6)
    assert torch.equal(output(x, f"[{there}] stride=2 [{back}] stride=2 reverse=1"), x)


def test_upsample():
    assert output(counting(1, 1, 2), "[upsample] scale=3")[0, 0].tolist() == [[0, 0, 3, 3]] * 2
    assert output(counting(1, 2, 4), "[upsample] stride=-2 scale=0.5")[0, 0].tolist() == [[5, 9]]


@pytest.mark.parametrize(
    "between", ["", "[upsample]", "[max] stride=2", "[conv] filters=2", "[conv] filters=5 stride=2"]
)
def test_shortcut_adds_where_shapes_overlap(between):
    x = counting(3, 4, 6)
    network = network_for(x, f"[activation] {between} [shortcut] from=0 alpha=2 beta=3")
    *_, before, found = (y[0].detach().numpy() for y in network.layer_outputs(x))
    expected, step, spread = before.copy(), max(6 // before.shape[2], 1), max(before.shape[2] // 6, 1)
    for channel, row, column in np.ndindex(*np.minimum(before.shape, (3, 4, 6))):
        here = channel, row * spread, column * spread
        expected[here] = 2 * before[here] + 3 * x[0, channel, row * step, column * step].item()
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_crop_is_central_at_inference():
    x = counting(1, 5, 6)
    assert torch.equal(output(x, "[crop] crop_width=3 crop_height=2 flip=1"), 2 * x[..., 1:3, 1:4] - 1)
    assert torch.equal(output(x, "[crop] crop_width=3 crop_height=2 noadjust=1"), x[..., 1:3, 1:4])


def test_crop_is_random_in_training():
    x = counting(1, 1, 8).expand(400, 1, 8, 8)  # a pixel's value is its column
    y = network_for(x, "[crop] crop_width=4 crop_height=4 flip=1 noadjust=1")(x)[0][:, 0]
    steps, left = y.diff(), y.amin((1, 2))
    np.testing.assert_allclose(steps.abs(), 1, atol=1e-4)
    assert (steps > 0).float().mean() == pytest.approx(0.5, abs=0.1)
    assert (left.min().item(), left.max().item()) == pytest.approx((0, 4), abs=0.1)


def test_dropout_works_in_place_and_only_in_training():
    x = torch.ones(1, 4, 50, 50)
    network = network_for(x, "[activation] [dropout] probability=0.75 [route] layers=0,1")
    y = network(x)[0]
    assert y.unique().tolist() == [0, 4]
    assert y.mean() == pytest.approx(1, abs=0.06)
    assert network.eval()(x)[0].unique().tolist() == [1]


@pytest.mark.parametrize(("seen", "side"), [(0, 0), (43, 2), (85, 4)])
def test_dropblock_drops_one_growing_square(seen, side):
    x = torch.ones(2, 50, 12, 12)
    network = network_for(x, "[dropout] dropblock=1 dropblock_size_abs=4 probability=0.1", net="max_batches=100")
    network.seen = seen
    y = network(x)[0]
    dropped = y == 0
    assert set(dropped.sum((2, 3)).flatten().tolist()) == {0, side**2}
    assert set(dropped.any(2).sum(2).flatten().tolist()) == {0, side}
    np.testing.assert_allclose(y.mean((1, 2, 3)), 1, rtol=1e-5)


@pytest.mark.parametrize("scale", [1, 1 / 64, 1024, 0])
def test_connected_clamps_its_delta_however_the_loss_is_scaled(scale):
    x = torch.zeros(2, 1, 1, 1)
    network = network_for(x, "[connected] output=3 activation=linear [cost]")
    network.layers[0].bias.data = torch.tensor([-5, 0.25, 3])
    (scale * network.loss(x, torch.tensor([[0, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0]]))).backward()
    assert network.layers[0].bias.grad.tolist() == pytest.approx([-scale, 0.25 * scale, scale])


@pytest.mark.parametrize(
    ("key", "dialect", "seen", "learning"),
    [
        ("stopbackward=1", "pjreddie", 0, [2]),
        ("stopbackward=5", "pjreddie", 9, [2]),
        ("stopbackward=1", "alexeyab", 9, [2]),
        ("stopbackward=5", "alexeyab", 4, [2]),
        ("stopbackward=5", "alexeyab", 6, [0, 1, 2]),
        ("onlyforward=1", "pjreddie", 0, [0, 1, 2]),
        ("onlyforward=1", "alexeyab", 0, [2]),
        ("onlyforward=1 [shortcut] from=0", "alexeyab", 0, [0, 3]),
    ],
)
def test_frozen_layers(key, dialect, seen, learning):
    x = counting(1, 2, 2)
    network = network_for(x, f"[conv] [conv] {key} [conv] [softmax]", dialect)
    network.seen = seen
    network.loss(x, CLASS_0).backward()
    assert [layer.index for layer in network.layers if any(p.grad is not None for p in layer.parameters())] == learning


@pytest.mark.parametrize(("dialect", "moves"), [("pjreddie", True), ("alexeyab", False)])
def test_statistics_before_stopbackward(dialect, moves):
    x = counting(1, 2, 2)
    network = network_for(x, "[conv] batch_normalize=1 [conv] stopbackward=1 [conv] [softmax]", dialect).train()
    network.loss(x, CLASS_0).backward()
    assert bool(network.layers[0].variance.any()) == moves


PASSTHROUGH = "[conv] filters=4 [max] stride=2 [route] layers=0 [reorg] stride=2 [route] layers=1,3 [conv] filters=6"


def test_any_valid_size_is_taken():
    network = network_for(counting(3, 8, 8), f"{PASSTHROUGH} [region] classes=1 anchors=1,1")
    x = torch.rand(2, 3, 4, 10)
    assert [y.shape[2:] for y in network.layer_outputs(x)] == [(4, 10), (2, 5), (4, 10), *[(2, 5)] * 4]
    network.layers[5].weight.data.zero_()
    network.layers[5].bias.data.fill_(-99)  # every output is 0
    assert network.decode(x).boxes[0, 8].tolist() == pytest.approx([3.5 / 5, 1.5 / 2, 1 / 5, 1 / 2])


@pytest.mark.parametrize(
    ("sections", "shape", "message"),
    [
        (PASSTHROUGH, (1, 3, 8, 7), "multiples of its total stride"),
        ("[connected]", (1, 3, 4, 16), "only images of the cfg's size, 8 x 8"),
        ("[local]", (1, 3, 9, 8), "only images of the cfg's size"),
        ("[reorg] extra=1 [conv]", (1, 3, 9, 8), "only images of the cfg's size"),
        ("[conv] size=5", (1, 3, 4, 8), "too small"),
        ("[conv]", (1, 8, 8, 3), r"shape \(N, 3, H, W\)"),
        ("[conv]", (3, 8, 8), r"shape \(N, 3, H, W\)"),
    ],
)
def test_wrong_sizes_are_refused(sections, shape, message):
    with pytest.raises(DarknetError, match=message):
        network_for(counting(3, 8, 8), sections)(torch.zeros(shape))


def test_a_classifier_without_pooling_learns_at_one_size_only():
    with pytest.raises(DarknetError, match="another number of classes"):
        network_for(counting(3, 2, 2), "[conv] [softmax]").loss(counting(3, 4, 4), CLASS_0)
