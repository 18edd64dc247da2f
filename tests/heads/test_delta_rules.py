"""Each head's delta rule against a plain loop, over random options, grids and truths."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from darknet_py import Network
from darknet_py.formats.trees import Tree
from darknet_py.heads.truths import split
from darknet_py.heads.wordtree import WordTree
from support import plain_rules as plain
from support.helpers import write, write_cfg

PARENTS = [-1, -1, 0, 0, 0, 1, 1, 2, 2, 0, 0]  # node 0 has two groups of children
MAP = [7, 3, 10, 6]
SCALES = "coord_scale=1.5 object_scale=5 noobject_scale=0.5 class_scale=2"
CLOSE = {"rtol": 1e-3, "atol": 1e-4}
seeds = st.integers(0, 2**32)


def words(**choices):
    """cfg keys that are each left out, or given one of their values."""
    options = [st.sampled_from(["", *(f"{key}={value}" for value in values)]) for key, values in choices.items()]
    return st.tuples(*options).map(" ".join)


def random_truths(random, classes):
    """For three images: none, a few, and either some or a crowd that is sure to collide."""
    truths = []
    for count in random.permutation([0, 2, random.choice([7, 120])]):
        boxes = np.hstack([random.uniform(0.02, 0.98, (count, 2)), random.uniform(0.05, 0.8, (count, 2))])
        truths.append(list(zip(random.integers(classes, size=count).tolist(), boxes.astype("f4").tolist())))
    return truths


def taught(network, x, truths):
    """The delta and the cost that a network's loss gives for this input, summed over images."""
    x = torch.tensor(x, dtype=torch.float32, requires_grad=True)
    rows = [[image, label, *box] for image, own in enumerate(truths) for label, box in own]
    loss = network.loss(x, torch.tensor(rows))
    loss.backward()
    return -len(x) * x.grad.numpy(), len(x) * loss.item()


def head_alone(section, shape, dialect, net=""):
    channels, height, width = shape
    cfg = write_cfg(f"[activation] {section}", net=f"width={width} height={height} channels={channels} {net}")
    return Network.from_cfg(cfg, dialect=dialect)


def as_channels(x):
    """(images, anchors, rows, columns, entries) as a head's input."""
    x = np.array(x)
    return x.transpose(0, 1, 4, 2, 3).reshape(len(x), -1, *x.shape[2:4])


def write_tree_and_map():
    write("t.tree", "".join(f"n{node} {parent}\n" for node, parent in enumerate(PARENTS)))
    write("t.map", "\n".join(map(str, MAP)))


@given(words(softmax=[1], sqrt=[1], rescore=[1], forced=[1]), seeds)
def test_detection(keys, seed):
    random, size = np.random.default_rng(seed), 9 * (4 + 3 * 5)
    network = head_alone(f"[detection] classes=4 coords=4 side=3 num=3 {SCALES} {keys}", (size, 1, 1), None)
    x, truths = random.uniform(-0.2, 1, (3, size)), random_truths(random, 4)
    delta, cost = taught(network, x[..., None, None], truths)
    expected = [plain.detection(network.heads[0].options, *image) for image in zip(x, truths)]
    np.testing.assert_allclose(delta[..., 0, 0], expected, **CLOSE)
    assert cost == pytest.approx(np.square(expected).sum(), rel=1e-4)


@pytest.mark.parametrize("dialect", ["pjreddie", "alexeyab"])
@pytest.mark.parametrize("tree", [False, True])
@given(
    keys=words(softmax=[1], bias_match=[1], rescore=[1], thresh=[0.2], classfix=[-1, 1, 2], map=["t.map"]),
    focal=st.booleans(),
    seen=st.sampled_from([12799, 12800]),
    seed=seeds,
)
def test_region(dialect, tree, keys, focal, seen, seed):
    write_tree_and_map()
    random, mapping = np.random.default_rng(seed), MAP if "map" in keys else None
    keys += " tree=t.tree" * tree + " softmax=1 focal_loss=1" * (focal and dialect == "alexeyab")
    network = head_alone(f"[region] classes=11 num=2 anchors=0.6,0.9,1.7,1.1 {SCALES} {keys}", (32, 2, 3), dialect)
    network.seen = seen
    x, truths = random.normal(0, 0.8, (3, 2, 2, 3, 16)), random_truths(random, 4 if mapping else 11)
    for _ in range(random.integers(4)):  # labels for a whole image, which only a tree learns from
        truths[random.integers(3)].append((int(random.integers(11)), [0, 0, 0, 0]))
    delta, cost = taught(network, as_channels(x), truths)
    setting = dialect == "pjreddie", seen, PARENTS if tree else None, mapping
    deltas, costs = zip(*(plain.region(network.heads[0].options, *image, *setting) for image in zip(x, truths)))
    np.testing.assert_allclose(delta, as_channels(deltas), **CLOSE)
    assert cost == pytest.approx(sum(costs), rel=1e-4)


BOTH = words(ignore_thresh=[0.2, 0.7], truth_thresh=[0.3, 0.6], map=["t.map"])
ALEXEYAB = words(
    scale_x_y=[1.2],
    iou_loss=["iou", "giou", "diou", "ciou"],
    iou_thresh=[0.2, 0.45],
    iou_thresh_kind=["giou", "diou", "ciou"],
    iou_normalizer=[0.07],
    obj_normalizer=[0.4],
    cls_normalizer=[0.6],
    delta_normalizer=[2],
    max_delta=[0.5, 3],
    label_smooth_eps=[0.1],
    objectness_smooth=[1],
    counters_per_class=["9,30,5,60,7,7,12,40,1,22,15"],
)


def check_yolo(section, dialect, keys, seed):
    write_tree_and_map()
    random, mapping = np.random.default_rng(seed), MAP if "map" in keys else None
    entries = 16 if section == "yolo" else 20
    head = f"[{section}] classes=11 num=4 mask=3,0,2 anchors=0.4,0.5,0.9,0.4,1.1,1.3,2.1,0.9 {keys}"
    network = head_alone(head, (3 * entries, 2, 3), dialect)
    x, truths = random.normal(0, 0.8, (3, 3, 2, 3, entries)), random_truths(random, 4 if mapping else 11)
    x[..., -11:] -= 2.3  # so that only some predictors favour a class
    x = plain.sigmoid(x) if "new_coords" in keys else x
    delta, cost = taught(network, as_channels(x), truths)
    setting = dialect == "pjreddie", (3, 2), mapping
    expected = [plain.yolo(network.heads[0].options, *image, *setting) for image in zip(x, truths)]
    np.testing.assert_allclose(delta, as_channels(expected), **CLOSE)
    return cost, np.square(expected).sum()


@given(BOTH, seeds)
def test_yolo_of_pjreddie(keys, seed):
    cost, expected = check_yolo("yolo", "pjreddie", keys, seed)
    assert cost == pytest.approx(expected, rel=1e-4)


@given(BOTH, ALEXEYAB, words(new_coords=[1], focal_loss=[1]), seeds)
def test_yolo_of_alexeyab(keys, more, own, seed):
    check_yolo("yolo", "alexeyab", f"{keys} {more} {own}", seed)


@given(BOTH, ALEXEYAB, words(yolo_point=["left_top", "right_bottom"], uc_normalizer=[0.3]), seeds)
def test_gaussian_yolo(keys, more, own, seed):
    check_yolo("Gaussian_yolo", "alexeyab", f"{keys} {more} {own}", seed)


@given(
    words(temperature=[2.5], noloss=[1], tree=["t.tree"]),
    st.sampled_from(["", "sse", "masked", "L1", "smooth"]),
    st.sampled_from([0, 0.1]),
    seeds,
)
def test_softmax_and_cost(keys, kind, eps, seed):
    write_tree_and_map()
    random, kind = np.random.default_rng(seed), kind or "sse" * ("noloss" in keys)
    sections = f"[softmax] {keys} " + f"[cost] type={kind} scale=3" * bool(kind)
    network = head_alone(sections, (11, 1, 1), "alexeyab", f"label_smooth_eps={eps}")
    x, labels = random.normal(0, 2, (3, 11)), random.integers(11, size=3).tolist()
    delta, cost = taught(network, x[..., None, None], [[(label, [0, 0, 0, 0])] for label in labels])

    expected, costs = np.zeros_like(x), {}
    for image, label in enumerate(labels):
        z = x[image] / network.heads[0].options.temperature
        if "tree" in keys:
            p, path = plain.conditional(PARENTS, z), plain.lineage(PARENTS, label)
            targets = {other: other == node for node in path for other in plain.siblings(PARENTS, node)}
        else:
            p, targets = plain.softmax(z), {node: 1 - eps if node == label else eps / 10 for node in range(11)}
        for node, target in targets.items():
            miss = target - p[node]
            if "noloss" not in keys:
                expected[image, node] += miss
                costs["softmax"] = costs.get("softmax", 0) - np.log(p[node]) * (target != 0)
            if kind:
                expected[image, node] += 3 * (np.sign(miss) if kind == "L1" else miss)
                costs["cost"] = costs.get("cost", 0) + (abs(miss) if kind == "L1" else miss**2)
    np.testing.assert_allclose(delta[..., 0, 0], expected, **CLOSE)
    assert cost == pytest.approx(np.mean(list(costs.values())), rel=1e-4)


def test_smooth_cost_is_linear_beyond_one():
    network = head_alone("[cost] type=smooth", (3, 1, 1), None)
    delta, cost = taught(network, np.reshape([0.5, 3, -2], (1, 3, 1, 1)), [[(0, [0, 0, 0, 0])]])
    assert delta.ravel().tolist() == [0.5, -1, 1]
    assert cost == 0.25 + 5 + 3


@st.composite
def trees(draw):
    parents = [-1] * draw(st.integers(1, 3))
    for node in range(draw(st.integers(0, 12))):
        parents += [node] * draw(st.integers(0, 3)) * (node < len(parents))
    return parents


@given(trees(), st.sampled_from([0, 0.1, 0.5, 0.9]), seeds)
def test_wordtree_choices(parents, hier, seed):
    tree = WordTree(Tree(tuple(map(str, range(len(parents)))), tuple(parents)))
    logits = np.random.default_rng(seed).normal(0, 3, (8, len(parents)))
    z = torch.tensor(logits, dtype=torch.float32)
    probabilities = [plain.absolute(parents, row) for row in logits]
    np.testing.assert_allclose(tree.absolute(tree.softmax(z)), probabilities, atol=1e-5)

    for p, walked, node, score in zip(probabilities, tree.descend(z, hier), *tree.most_specific(z)):
        at, trust = -1, 1
        while children := [child for child, parent in enumerate(parents) if parent == at]:
            best = max(children, key=p.__getitem__)
            trust *= p[best]
            if trust <= hier:
                at = best if at == -1 else at
                break
            at = best
        assert walked == at
        likely = [(child, p[child]) for child in range(len(parents)) if p[child] > 0.5]
        assert (node.item(), score.item()) == pytest.approx(likely[-1] if likely else (0, 0), abs=1e-5)


@given(st.lists(st.sampled_from([0, 0, 0, 0, 2, 3, 7]), max_size=90))
def test_blocks_hold_every_truth_with_its_image_in_any_order(images):
    rows = torch.tensor([[image, 0, 0.5, 0.5, 0.1, 0.1] for image in images])
    truths = split(rows, torch.zeros(8, 1, 1, 1), 1, 1).boxed
    assert set(truths.blocks.flatten().tolist()) == set(range(len(images)))
    assert (truths.image[truths.blocks] == truths.image[truths.blocks[:, :1]]).all()
    assert truths.blocks.numel() <= 2 * len(images)
