"""A WordTree's scores, computed only for the predictors whose objectness passes the threshold."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch

from darknet_py.dialect import DIALECTS
from darknet_py.heads.wordtree import WordTree
from darknet_py.model_info import ModelInfo

if TYPE_CHECKING:
    from darknet_py.inference.detector import Selection

_wordtree = lru_cache(4)(WordTree)


@torch.inference_mode()
def tree_candidates(
    info: ModelInfo, logits: np.ndarray, objectness: np.ndarray, selection: "Selection"
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The predictor, class and score of each candidate above the threshold."""
    tree, rows = _wordtree(info.tree), np.flatnonzero(objectness > selection.thresh)
    passed, sureness = torch.from_numpy(logits[rows]), torch.from_numpy(objectness[rows])
    if selection.class_map is None:
        classes, scores = (
            part.numpy() for part in tree.choose(passed, sureness, DIALECTS[info.dialect], selection.hier)
        )
        return rows[scores > selection.thresh], classes[scores > selection.thresh], scores[scores > selection.thresh]
    scores = (tree.absolute(tree.softmax(passed))[:, list(selection.class_map)] * sureness[:, None]).numpy()
    which, classes = np.nonzero(scores > selection.thresh)
    return rows[which], classes, scores[which, classes]
