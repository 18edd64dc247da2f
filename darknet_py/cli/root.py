"""The tree of commands. Each entry names the module of this package, and the command in it."""

import click

from darknet_py.cli.options import Group, examples_text

detector = Group(
    "detector",
    {
        "train": "train:detector_train",
        "test": "detect:detector_test",
        "demo": "demo:detector_demo",
        "map": "score:detector_map",
        "valid": "score:detector_valid",
        "recall": "score:detector_recall",
        "calc_anchors": "data:calc_anchors",
    },
    help="Train, run and score a detector that a .data file describes.",
)
classifier = Group(
    "classifier",
    {"train": "train:classifier_train", "predict": "classify:classifier_predict", "valid": "score:classifier_valid"},
    help="Train, run and score a classifier.",
)
yolo = Group(
    "yolo",
    {"train": "train:yolo_train", "test": "detect:yolo_test", "valid": "score:yolo_valid"},
    help="YOLOv1's own commands, which take no .data file.",
)
data = Group(
    "data",
    {"voc": "data:data_voc", "import": "data:data_import", "pack": "data:data_pack"},
    help="Get, convert or pack a dataset.",
)

root = Group(
    "darknet-py",
    {
        "quickstart": "quickstart:quickstart",
        "detect": "detect:detect",
        "classify": "classify:classify",
        "new": "project:new",
        "check": "project:check",
        "detector": "root:detector",
        "classifier": "root:classifier",
        "yolo": "root:yolo",
        "prune": "prune:prune",
        "export": "export:export",
        "serve": "serve:serve",
        "summary": "weights:summary",
        "partial": "weights:partial",
        "average": "weights:average",
        "download": "weights:download",
        "data": "root:data",
        "wordtree": "data:wordtree",
        "doctor": "doctor:doctor",
    },
    help="Run, train and export Darknet and YOLO models from their original files.",
    epilog=examples_text(
        "quickstart",
        "detect yolov2-tiny photo.jpg",
        "detect yolov2.cfg yolov2.weights photos/ -out result.json",
        "detector train cfg/voc.data cfg/yolov2-voc.cfg darknet19_448.conv.23",
    ),
)
click.version_option(package_name="darknet-py")(root)
