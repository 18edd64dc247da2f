"""Scores and result files. Nothing here imports torch."""

from darknet_py.evaluation.accuracy import Accuracy, evaluate_classifier
from darknet_py.evaluation.scores import Evaluation
from darknet_py.evaluation.voc import evaluate

__all__ = ["Accuracy", "Evaluation", "evaluate", "evaluate_classifier"]
