"""A WordTree's scores, from the (P, nodes) logits and the (P,) objectness of P predictors."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch

from darknet_py.dialect import Dialect
from darknet_py.formats.trees import Tree
from darknet_py.heads.wordtree import WordTree
from darknet_py.inference.threads import fork_safe

_wordtree = lru_cache(4)(WordTree)


@fork_safe
@torch.inference_mode()
def best_nodes(
    tree: Tree, logits: np.ndarray, objectness: np.ndarray, dialect: Dialect, hier: float
) -> tuple[np.ndarray, np.ndarray]:
    """The (P,) nodes at which the dialect's walk down the tree stops, and their (P,) scores."""
    nodes, scores = _wordtree(tree).choose(torch.from_numpy(logits), torch.from_numpy(objectness), dialect, hier)
    return nodes.numpy(), scores.numpy()


@fork_safe
@torch.inference_mode()
def of_nodes(tree: Tree, logits: np.ndarray, objectness: np.ndarray, nodes: Sequence[int]) -> np.ndarray:
    """The (P, len(nodes)) scores of given nodes: absolute probability times objectness."""
    wordtree = _wordtree(tree)
    probabilities = wordtree.absolute(wordtree.softmax(torch.from_numpy(logits)))
    return probabilities[:, list(nodes)].numpy() * objectness[:, None]
