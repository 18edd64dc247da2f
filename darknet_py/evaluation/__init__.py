"""Scores and result files. Importing this loads no torch; only `charts` loads matplotlib."""

from darknet_py._utils.lazy import submodules
from darknet_py.evaluation.accuracy import Accuracy, evaluate_classifier
from darknet_py.evaluation.analysis import Analysis, ImageResult, Suspect
from darknet_py.evaluation.coco import CocoEvaluation, evaluate_coco
from darknet_py.evaluation.recall import Recall, evaluate_recall
from darknet_py.evaluation.result_files import write_results
from darknet_py.evaluation.scores import Evaluation
from darknet_py.evaluation.sizes import SizeTable
from darknet_py.evaluation.thresholds import F1Curves
from darknet_py.evaluation.voc import evaluate

__all__ = [
    "Accuracy",
    "Analysis",
    "CocoEvaluation",
    "Evaluation",
    "F1Curves",
    "ImageResult",
    "Recall",
    "SizeTable",
    "Suspect",
    "evaluate",
    "evaluate_classifier",
    "evaluate_coco",
    "evaluate_recall",
    "write_results",
]

__getattr__ = submodules(__name__)
