"""WordTree: a softmax for each group of siblings (Redmon and Farhadi, 2016, section 4)."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from darknet_py._utils.tracing import is_tracing
from darknet_py.dialect import Dialect
from darknet_py.formats.trees import Tree


class WordTree(nn.Module):
    """A tree as index tables. Values are (rows, nodes); a node number equal to the tree's size means "none"."""

    by_size: Tensor  # the nodes, sorted so that groups of one size lie together
    unsorted: Tensor  # the inverse of by_size
    jumps: Tensor  # (k, nodes + 1): each node's ancestor 1, 2, 4 … levels up
    paths: Tensor  # (nodes, depth): each node's ancestors and itself
    groups: Tensor  # each node's group of siblings
    entered: Tensor  # (nodes + 1, 2): the start and size of the group below each node, and lastly of the roots

    def __init__(self, tree: Tree) -> None:
        super().__init__()
        self.tree = tree
        none = len(tree)
        sizes = np.bincount(tree.groups)
        by_size = np.argsort(sizes[tree.groups], kind="stable")
        self.blocks = [(int(size), int(count)) for size, count in zip(*np.unique(sizes, return_counts=True))]

        parents = np.array([*tree.parents, none])
        parents[parents < 0] = none
        levels = [np.arange(none)]
        while (parents[levels[-1]] < none).any():
            levels.append(parents[levels[-1]])
        jumps = [parents]
        while 2 ** len(jumps) < len(levels):
            jumps.append(jumps[-1][jumps[-1]])

        # The descent enters the first group of roots, and the last group of a parent that has several.
        starts = np.cumsum(sizes) - sizes
        entered = np.zeros((none + 1, 2), int)
        for start, size in [*zip(starts, sizes), (0, sizes[0])]:
            entered[parents[start]] = start, size
        self.widest = int(sizes.max())

        tables = {
            "by_size": by_size,
            "unsorted": np.argsort(by_size),
            "jumps": np.stack(jumps),
            "paths": np.stack(levels, 1),
            "groups": tree.groups,
            "entered": entered,
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table).long(), persistent=False)

    def softmax(self, logits: Tensor) -> Tensor:
        """Each node's probability given its parent."""
        # With the nodes first, a gather copies whole rows, and one softmax serves all the groups of a size.
        rows = logits.shape[0]
        blocks = logits.T[self.by_size].split([size * count for size, count in self.blocks])
        shares = [
            block.reshape(count, size, rows).softmax(1).reshape(count * size, rows)
            for block, (size, count) in zip(blocks, self.blocks)
        ]
        return torch.cat(shares).index_select(0, self.unsorted).T

    def absolute(self, conditional: Tensor) -> Tensor:
        """Each node's product of probabilities up to the root, by pointer jumping."""
        product = F.pad(conditional.T, (0, 0, 0, 1), value=1).contiguous()
        for jump in self.jumps.unbind():
            product = product * product.index_select(0, jump)
        return product[:-1].T

    def targets(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Two (labels, nodes) masks: the nodes on each label's path, and those with a sibling on it."""
        on_path = labels.new_zeros(len(labels), len(self.tree) + 1).scatter_(1, self.paths[labels], 1)
        on_path = on_path[:, :-1]  # without the column for "none"
        counts = on_path.int()  # MPS cannot index_add int64 before torch 2.9
        by_group = torch.zeros_like(counts).index_add_(1, self.groups, counts)
        return on_path > 0, by_group[:, self.groups] > 0

    def choose(self, logits: Tensor, objectness: Tensor, dialect: Dialect, hier: float = 0.5) -> tuple[Tensor, Tensor]:
        """The one node that each row of a detector's logits stands for, and its score."""
        if dialect.tree_descends:
            return self.descend(logits, hier), objectness
        return self.most_specific(logits)

    def descend(self, logits: Tensor, hier: float) -> Tensor:
        """The node that pjreddie's walk down the tree ends on. It looks only at the groups on its way."""
        offsets = torch.arange(self.widest, device=logits.device)
        absolute = torch.ones_like(logits[:, 0])
        trust = absolute
        node = torch.full_like(absolute, len(self.tree), dtype=torch.long)
        walking = trust > 0
        for level in range(self.paths.shape[1]):
            start, size = self.entered[node].unbind(1)
            members = (start[:, None] + offsets).clamp(max=len(self.tree) - 1)
            group = logits.gather(1, members).masked_fill(offsets >= size[:, None], -1e30)  # padded to the widest
            share, best = group.softmax(1).max(1)
            absolute = absolute * share
            trust = trust * absolute  # Darknet compounds probabilities that are absolute already
            walking = walking & (size > 0) & (trust > hier)
            child = start + best
            node = child.where(walking, node) if level else child  # a root is always taken
            if not is_tracing() and not walking.any():
                break
        return node

    def most_specific(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """AlexeyAB's choice: the last node that is more likely than not, and its probability (0 if none is)."""
        absolute = self.absolute(self.softmax(logits))
        likely = absolute > 0.5
        position = torch.arange(1, len(self.tree) + 1, device=logits.device, dtype=absolute.dtype)
        node = (likely * position).argmax(1)
        probability = (absolute * likely).gather(1, node[:, None])[:, 0]
        return node, probability
