"""`Network` behaves as any torch module: state dicts, copies, replaced layers, hooks and other types."""

import copy
import io
import pickle
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from torch import nn

from darknet_py import DarknetError, Network
from darknet_py.dialect import ALEXEYAB, PJREDDIE
from darknet_py.formats.weights import Header, open_weights
from darknet_py.layers.pooling import MaxPool
from darknet_py.model_info import describe
from support.helpers import write_cfg
from support.stand_in import pretend

BODY = "[conv] filters=4 size=3 pad=1 batch_normalize=1 activation=leaky {} [max] stride=2 "
REGION = "[conv] filters=7 activation=linear [region] classes=2 num=1 anchors=3.33,2.17 softmax=1"
TRUTHS = torch.tensor([[0, 1, 0.5, 0.5, 0.3, 0.2], [0, 0, 0.5, 0.5, 0.3, 0.2], [1, 0, 0.2, 0.7, 0.1, 0.4]])
IMAGES = torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def build(keys="", head=REGION, path="net.cfg", **options):
    network = Network.from_cfg(write_cfg(BODY.format(keys) + head, path, "width=8 height=8 channels=3"), **options)
    network.layers[0].variance.fill_(1)
    return network


def loaded(version, **options):
    source = build()
    source.header = Header(version)
    source.seen = 2**31 + 1
    source.save_weights("a.weights")
    return build(weights="a.weights", **options)


def through_state_dict(network):
    file = io.BytesIO()
    torch.save(network.state_dict(), file)
    fresh = build()
    fresh.load_state_dict(dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True)))
    return fresh


COPIES = [through_state_dict, copy.deepcopy, lambda network: pickle.loads(pickle.dumps(network))]


@pytest.mark.parametrize("duplicate", COPIES)
@pytest.mark.parametrize(
    ("version", "given", "trained", "fit"),
    [
        ((0, 1, 0), None, False, "stretch"),
        ((0, 1, 0), None, True, "letterbox"),
        ((0, 2, 0), None, False, "letterbox"),
        ((0, 2, 0), "alexeyab", False, "stretch"),
        ((0, 2, 5), None, False, "stretch"),
    ],
)
def test_a_copy_is_the_same_model_and_saves_the_same_file(duplicate, version, given, trained, fit):
    network = loaded(version, dialect=given)
    if trained:
        network.loss(IMAGES, TRUTHS).backward()
    twin = duplicate(network)
    assert twin.dialect is network.dialect
    assert describe(twin) == describe(network)
    assert describe(twin).fit == fit
    network.save_weights("b.weights")
    twin.save_weights("c.weights")
    assert Path("b.weights").read_bytes() == Path("c.weights").read_bytes()
    assert open_weights("c.weights").header.seen == 2**31 + 1
    twin.seen = 0
    assert network.layers[-1].context.seen == 2**31 + 1


def test_a_state_dict_of_weights_alone_loads_strictly_and_in_a_parent():
    source = nn.Sequential(loaded((0, 2, 5)))
    state = source.state_dict()
    names = [f"0.layers.0.{name}" for name in ("bias", "scale", "weight", "mean", "variance")]
    assert set(state) == {"0._extra_state", *names, "0.layers.2.bias", "0.layers.2.weight"}
    target = nn.Sequential(build())
    target.load_state_dict({name: value for name, value in state.items() if name != "0._extra_state"})
    assert torch.equal(target[0].layers[0].weight, source[0].layers[0].weight)
    assert (target[0].seen, target[0].dialect) == (0, PJREDDIE)
    target.load_state_dict({name: (value + value) / 2 for name, value in state.items()})
    assert (target[0].header.version, target[0].dialect) == ((0, 2, 5), ALEXEYAB)


def test_a_given_dialect_outlasts_a_state_dict():
    network = build(dialect="pjreddie")
    network.load_state_dict(loaded((0, 2, 5)).state_dict())
    assert network.dialect is PJREDDIE


@pytest.mark.parametrize("index", [0, 2, 3])
@pytest.mark.parametrize("take", [lambda layer: layer, copy.deepcopy])
def test_a_layer_of_another_network_runs_trains_and_is_saved(notices, take, index):
    network = build()
    other = build()
    network.seen = 20000
    layer = take(other.layers[index])
    network.layers[index] = layer
    expected = build()
    expected.load_state_dict(network.state_dict())

    for each in (network, expected):
        each.loss(IMAGES, TRUTHS).backward()
    assert all(torch.equal(a.grad, b.grad) for a, b in zip(network.parameters(), expected.parameters(), strict=True))
    network.save_weights("b.weights")
    again = Network.from_cfg("net.cfg", "b.weights", whole=True)
    assert torch.equal(again.eval()(IMAGES)[0], network.eval()(IMAGES)[0])
    assert "replaced" not in notices()
    assert all(head.context.seen == 0 for head in other.heads)


def test_a_wrapped_layer_keeps_darknets_backward_rule():
    network = build("[conv] filters=4 activation=stair")
    wrapped = copy.deepcopy(network)
    wrapped.layers[1] = nn.Sequential(wrapped.layers[1])
    for each in (network, wrapped):
        each.loss(IMAGES, TRUTHS).backward()
    assert torch.equal(wrapped.layers[0].weight.grad, network.layers[0].weight.grad)


def test_a_loss_that_trains_nothing_leaves_the_fit():
    network = loaded((0, 1, 0)).eval()
    network.loss(IMAGES, TRUTHS)
    assert describe(network).fit == "stretch"
    network.requires_grad_(False).loss(IMAGES.clone().requires_grad_(), TRUTHS).backward()
    assert describe(network).fit == "stretch"


def test_a_layer_may_move_and_may_be_used_twice():
    same = "[conv] filters=3 activation=leaky "
    network = Network.from_cfg(write_cfg(same * 3))
    first, _, last = network.layers
    network.layers[0] = last
    network.layers[1] = first
    assert torch.equal(network(IMAGES)[0], last(first(last(IMAGES))))


@pytest.mark.parametrize(
    "put", [lambda layers, new: layers.__setitem__(0, new), lambda layers, new: layers.add_module("0", new)]
)
def test_a_plain_module_runs_and_trains_but_has_no_weights_file(put):
    network = build()
    network.save_weights("a.weights")
    old = network.layers[0]
    new = nn.Conv2d(3, 4, 1)
    put(network.layers, new)
    assert torch.equal(network.layer_outputs(IMAGES)[0], new(IMAGES))
    network.loss(IMAGES, TRUTHS).backward()
    assert new.weight.grad.any()
    assert old.weight.grad is None
    assert torch.equal(copy.deepcopy(network).fold().decode(IMAGES).boxes.isfinite().all(), torch.tensor(True))
    for use in (network.save_weights, network.load_weights):
        with pytest.raises(DarknetError, match=r"layer 0 .* cannot hold the Conv2d .* Use state_dict"):
            use("a.weights")
    network.layers[0] = old
    network.save_weights("b.weights")


def test_a_plain_module_in_place_of_a_head_gives_the_output_but_no_loss(notices):
    network = build()
    (raw,) = network.head_inputs(IMAGES)
    network.layers[3] = nn.Identity()
    assert torch.equal(network(IMAGES)[0], raw)
    for use in (
        network.decode,
        network.predict,
        lambda images: network.loss(images, TRUTHS),
        lambda _: describe(network),
    ):
        with pytest.raises(DarknetError, match=r"layer 3 .* Use a subclass of Region"):
            use(IMAGES)
    network.save_weights("b.weights")
    assert "layer 3 was replaced" in notices()


def test_replacements_that_do_not_fit_are_refused():
    network = build()
    network.layers[0] = build(path="other.cfg", overrides={"0.size": 1}).layers[0]
    with pytest.raises(DarknetError, match=r"layer 0 .* weights of other shapes"):
        network.save_weights("b.weights")
    network.layers[2] = nn.Conv2d(4, 14, 1)
    with pytest.raises(DarknetError, match="it takes 7 channels, but the replaced layers before it give 14"):
        network.decode(IMAGES)
    network.layers.append(nn.ReLU())
    with pytest.raises(DarknetError, match=r"has 4 layers, but network\.layers now has 5"):
        network(IMAGES)


@pytest.mark.parametrize("index", range(4))
@pytest.mark.parametrize("kind", ["pre", "post", "global"])
def test_hooks_see_true_values_in_training(kind, index):
    network = build()
    layer = network.layers[index]
    expected = [IMAGES, *network.layer_outputs(IMAGES)]
    calls = []

    def note(module, inputs, *output):
        if module is layer:
            calls.append([*inputs, *output])

    register = {
        "pre": layer.register_forward_pre_hook,
        "post": layer.register_forward_hook,
        "global": nn.modules.module.register_module_forward_hook,
    }
    with register[kind](note):
        network.loss(IMAGES, TRUTHS)
    (seen,) = calls
    assert all(map(torch.equal, seen, expected[index:]))


def test_a_pre_hook_on_a_head_changes_its_loss():
    network = build()
    hooked = copy.deepcopy(network)
    hooked.layers[3].register_forward_pre_hook(lambda _, inputs: inputs[0] * 2)
    network.layers[2].weight.data *= 2
    assert torch.equal(hooked.loss(IMAGES, TRUTHS), network.loss(IMAGES, TRUTHS))


def test_without_hooks_the_pool_goes_before_the_activation(monkeypatch):
    network = build()
    before_activation = network.layers[0].linear(IMAGES)
    real = MaxPool.forward
    pooled = []
    monkeypatch.setattr(MaxPool, "forward", lambda layer, x: pooled.append(x) or real(layer, x))
    network.loss(IMAGES, TRUTHS)
    assert torch.equal(pooled[0], before_activation)


@pytest.mark.parametrize(
    "head", [REGION, "[conv] filters=7 [yolo] classes=2 num=1 anchors=3.33,2.17", "[avg] [softmax]"]
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-4), (torch.bfloat16, 0.1)])
def test_other_types_give_the_same_loss(head, dtype, tolerance):
    torch.manual_seed(0)
    network = build("antialiasing=1", head)
    other = copy.deepcopy(network).to(dtype)
    assert all(map(torch.equal, other.layers[-1].buffers(), network.layers[-1].buffers()))
    loss = other.loss(IMAGES.to(dtype), TRUTHS)
    loss.backward()
    assert loss.item() == pytest.approx(network.loss(IMAGES, TRUTHS).item(), rel=tolerance)
    assert other.layers[0].weight.grad.dtype == dtype
    assert other(IMAGES.to(dtype))[0].dtype in (dtype, torch.promote_types(dtype, torch.float32))


def test_a_data_parallel_replica_runs_its_own_weights():
    def replicate(module):
        """What `torch.nn.parallel.replicate` does for each GPU, with weights that can be told apart."""
        replica = module._replicate_for_data_parallel()
        for name, child in module.named_children():
            setattr(replica, name, replicate(child))
        for name, parameter in module._parameters.items():
            setattr(replica, name, None if parameter is None else parameter * 2)
        return replica

    network = build().eval()
    (before,) = network(IMAGES)
    doubled = copy.deepcopy(network)
    for parameter in doubled.parameters():
        parameter.data *= 2
    assert torch.equal(replicate(network)(IMAGES)[0], doubled(IMAGES)[0])
    assert torch.equal(network(IMAGES)[0], before)


@pytest.mark.parametrize(
    "head",
    [
        REGION + " classfix=1 focal_loss=1",
        "[conv] filters=7 [yolo] classes=2 num=1 anchors=3,2 truth_thresh=.1 objectness_smooth=1",
        "[connected] output=7 [detection] classes=2 coords=4 side=1",
    ],
)
def test_the_loss_uses_nothing_that_mps_lacks(head):
    losses = []
    for device in ("cpu", "mps"):
        torch.manual_seed(0)
        network = build(head=head)
        with pretend("mps") if device == "mps" else nullcontext():
            loss = network.to(device).loss(IMAGES.to(device), TRUTHS)
            losses.append(loss.cpu().item())
    assert losses[0] == pytest.approx(losses[1])


@pytest.mark.parametrize(
    ("head", "key"),
    [
        (REGION + " jitter=-1", "jitter"),
        (REGION + " map=missing.map", "missing.map"),
        (REGION + " stopbackward=yes", "stopbackward"),
        ("[dropout] probability=1 " + REGION, "probability"),
        ("[conv] filters=7 [yolo] classes=2 num=1 iou_loss=eiou", "iou_loss"),
        ("[conv] filters=7 [yolo] classes=2 num=1 counters_per_class=1,2,3", "counters_per_class"),
        ("[connected] output=7 [detection] classes=2 coords=4 side=1 forced=1", "forced"),
    ],
)
def test_a_bad_key_that_only_training_uses_stops_only_training(head, key):
    network = build(head=head)
    assert network.eval().decode(IMAGES).scores.shape[2] == 2
    with pytest.raises(DarknetError, match=key):
        network.train().loss(IMAGES, TRUTHS)
